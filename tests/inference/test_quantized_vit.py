import platform

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from skimage import data

from pseudosal.inference.quantized_vit import NAME, Linear, QuantizedDinov2
from pseudosal.kernels.quantization import quantize_rows
from pseudosal.models.backbones import FrozenViT

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN's 8-bit products")
PIXELS = torch.tensor(data.astronaut()[None, ::2, ::2])


@pytest.fixture(scope="module")
def float_vit():
    return FrozenViT(NAME, True, 224, [3, 12])


@pytest.mark.parametrize("seed", range(5))
def test_linear_scales_per_token_and_output(seed):
    generator = torch.Generator().manual_seed(seed)
    tokens, weight = (
        torch.randn(count, 96, generator=generator) * torch.logspace(-3, 3, count)[:, None]
        for count in (7, 20)
    )
    tokens[0] = 0
    errors = Linear(weight, torch.zeros(20))(quantize_rows(tokens.numpy())) - tokens @ weight.T
    assert (errors.abs() <= 0.01 * tokens.norm(dim=1)[:, None] * weight.norm(dim=1)).all()


def test_linear_does_not_overflow():
    sums = Linear(torch.ones(4, 1536), torch.ones(4))(quantize_rows(np.ones((2, 1536), np.float32)))
    torch.testing.assert_close(sums, torch.full((2, 4), 1537.0))


@pytest.mark.parametrize("bfloat16", [False, True])
def test_quantized_vit_matches_timm(float_vit, bfloat16):
    with torch.autocast("cpu", enabled=bfloat16):
        features, attention = QuantizedDinov2(True, 224, [3, 12])(PIXELS)
    expected, expected_attention = float_vit(PIXELS)
    assert (features.shape, features.dtype) == (expected.shape, expected.dtype)
    assert torch.cosine_similarity(features.float(), expected.float(), -1).mean() > 0.99
    assert (attention - expected_attention).abs().sum() < 0.1 * expected_attention.sum()


def test_local_weights_match_published_weights(float_vit, tmp_path):
    path = tmp_path / "backbone.safetensors"
    save_file(
        {key: value.contiguous() for key, value in float_vit.model.state_dict().items()}, path
    )
    stored, published = (QuantizedDinov2(weights, 224, [12])(PIXELS)[0] for weights in (path, True))
    torch.testing.assert_close(stored, published, rtol=0, atol=0)


def test_quantization_preserves_uniform_background(float_vit):
    pixels = torch.tensor(~data.horse()[None, ..., None] * np.uint8([200, 90, 30]))
    features = QuantizedDinov2(True, 224, [3, 12])(pixels)[0]
    assert torch.cosine_similarity(features.float(), float_vit(pixels)[0].float(), -1).mean() > 0.98
