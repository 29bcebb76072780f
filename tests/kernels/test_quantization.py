import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from pseudosal.kernels.quantization import (
    exponentiate_scores,
    quantize_gelu,
    quantize_layer_norm,
    quantize_rows,
)


@st.composite
def generate_rows(draw):
    """Generate 7 rows of a random width and different magnitudes; row 0 is all zeros."""
    random = torch.Generator().manual_seed(draw(st.integers(0, 1000)))
    values = torch.randn(7, draw(st.integers(2, 200)), generator=random)
    return values * torch.tensor([0, 1e-3, 0.1, 1, 3, 30, 1e3])[:, None]


def assert_quantized_close(quantized, exact, tolerance=1e-6):
    levels, scales = quantized
    half_steps = exact.abs().amax(1, keepdim=True).numpy() / 254
    errors = abs((levels - 128.0) * scales - exact.numpy())
    assert (errors <= 1.01 * half_steps + tolerance).all()


@given(generate_rows())
def test_quantization_error_is_within_half_step(values):
    assert_quantized_close(quantize_rows(values.numpy()), values)


@given(generate_rows())
def test_layer_norm_matches_pytorch(values):
    gains = torch.linspace(-2, 3, values.shape[1])
    exact = functional.layer_norm(values, gains.shape, gains, eps=1e-6)
    assert_quantized_close(quantize_layer_norm(values.numpy(), gains.numpy()), exact)


@given(generate_rows())
def test_gelu_matches_pytorch(values):
    factors, bias = torch.linspace(0.5, 2, 7)[:, None], torch.linspace(-1, 1, values.shape[1])
    quantized = quantize_gelu(values.numpy(), factors.numpy(), bias.numpy())
    assert_quantized_close(quantized, functional.gelu(values * factors + bias), tolerance=1e-3)


@given(generate_rows(), st.sampled_from([-200, 0, 200]))
def test_softmax_matches_pytorch_within_bfloat16(values, shift):
    scores = (values + shift).bfloat16()
    exact = scores.double().softmax(1)
    factors = exponentiate_scores(scores.view(torch.int16).numpy())
    np.testing.assert_allclose(scores.float().numpy() * factors, exact, rtol=5e-3, atol=1e-15)
