import cv2
import numpy as np
import pytest
import torch
from helpers import generate_scene, measure_iou
from hypothesis import given, settings
from hypothesis import strategies as st

from pseudosal.inference.model_directory import load_model
from pseudosal.models.calibration import calibrate_logits, diffuse_masks
from pseudosal.models.decoder import Decoder
from pseudosal.models.evidence import resize_maps, to_bounded_logits
from pseudosal.models.networks.bcnet import BCNet
from pseudosal.models.segmenter import Segmenter, compute_confidence_features
from pseudosal.plugins import PRETRAINED_DIRECTORY


def make_inputs(seed, size=176):
    """Return a scene's mask, features that separate its object, and its pixels, as batches."""
    pixels, mask = (torch.tensor(part)[None] for part in generate_scene(seed, size, size))
    masks = mask[None] / 255
    coverage = resize_maps(masks, 11).permute(0, 2, 3, 1)
    noise = torch.randn(1, 11, 11, 16, generator=torch.Generator().manual_seed(seed))
    return masks, 4 * torch.cat([coverage, 1 - coverage], 3).repeat(1, 1, 1, 8) + noise, pixels


@pytest.fixture(params=["initial", "pretrained"])
def decoder(request):
    torch.manual_seed(0)
    if request.param == "initial":
        return Decoder().requires_grad_(False)
    return load_model(PRETRAINED_DIRECTORY).network.decoder.cpu().requires_grad_(False)


def test_decoder_aligns_shifted_coarse_mask_at_input_size(decoder):
    masks, features, pixels = make_inputs(0)
    coarse, expected = resize_maps(masks.roll(4, 3), 11), masks.numpy() * 255
    assert measure_iou(resize_maps(coarse, 176).numpy() * 255, expected) < 0.9
    assert (
        measure_iou(decoder(coarse, features, pixels)[0].sigmoid().numpy() * 255, expected) > 0.99
    )


def test_decoder_treats_images_and_maps_independently(decoder):
    masks, features, pixels = map(
        torch.cat, zip(make_inputs(0, 88), make_inputs(1, 88), strict=True)
    )
    masks = torch.cat([masks, 1 - masks], 1)
    together = decoder(masks, features, pixels)[0][1:, 1:]
    alone = decoder(masks[1:, 1:], features[1:], pixels[1:])[0]
    torch.testing.assert_close(together, alone, atol=1e-2, rtol=1e-2)


def test_decoder_keeps_empty_mask_empty(decoder):
    masks, features, pixels = make_inputs(0)
    assert decoder(0 * masks, features, pixels)[0].max() < 0


def test_decoder_parameters_all_receive_gradients():
    torch.manual_seed(0)
    decoder, (masks, features, pixels) = Decoder(), make_inputs(0, 88)
    for name, parameter in decoder.named_parameters():
        if name.endswith("output"):  # It starts at zero, which blocks the hidden layer's gradient.
            parameter.data.normal_(0, 0.01)
    (decoder(resize_maps(masks, 11), features, pixels)[0] * masks).sum().backward()
    assert [name for name, p in decoder.named_parameters() if not p.grad.abs().sum() > 0] == []


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(4, 9), st.sampled_from([0, 1, 100]), st.integers(32, 70))
def test_segmenter_outputs_stay_in_unit_range(seed, grid_size, scale, size):
    torch.manual_seed(seed)
    segmenter = Segmenter(BCNet(None, grid_size, 8), None, 2, calibrate=True, diffuse=True)
    pixels = torch.randint(0, 1 + 2 * scale, (2, size, size, 3))
    masks, confidence = segmenter(pixels, scale * torch.randn(2, grid_size, grid_size, 8))
    assert (masks.shape, confidence.shape) == ((2, 1, size, size), (2,))
    assert all(0 <= values.min() <= values.max() <= 1 for values in (masks, confidence))


@pytest.mark.parametrize("streams", [0, 2])
def test_class_masks_sum_to_one(streams):
    _, features, pixels = make_inputs(0, 88)
    masks, _ = Segmenter(BCNet(None, 11, 16, streams, classes=3), None, 2)(pixels, features)
    assert masks.shape == (1, 4, 88, 88)
    torch.testing.assert_close(masks.sum(1), torch.ones(1, 88, 88))


def test_bfloat16_outputs_match_float32():
    torch.manual_seed(0)
    _, features, pixels = make_inputs(0, 88)
    segmenter = Segmenter(BCNet(None, 11, 16), None, 2, calibrate=False, diffuse=True)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = segmenter(pixels, features)
    for actual, expected in zip(outputs, segmenter(pixels, features), strict=True):
        assert actual.dtype == torch.float32
        assert (actual - expected).abs().mean() < 0.02


def test_image_without_object_has_empty_mask_and_zero_confidence():
    segmenter = Segmenter(BCNet(None, 11, 16), None, 2, min_variance=0.4, calibrate=True)
    masks, confidence = segmenter(torch.full((1, 88, 88, 3), 200), make_inputs(0)[1])
    assert (masks.max(), confidence) == (0, 0)


@pytest.mark.parametrize("shift", [-3, 3])
def test_calibration_is_shift_invariant(shift):
    logits = torch.tensor(np.pad(np.full((20, 20), 12, np.float32), 30, constant_values=-12))
    torch.testing.assert_close(
        calibrate_logits(logits + shift), calibrate_logits(logits), atol=0.05, rtol=0
    )


def test_diffusion_fills_holes_and_removes_false_positives():
    masks = torch.zeros(1, 1, 88, 88)
    masks[..., 24:64, 24:64] = 1
    coverage = resize_maps(masks, 11).permute(0, 2, 3, 1)
    masks[..., 40:48, 40:48], masks[..., 80:, :8] = 0, 1
    diffused = to_bounded_logits(diffuse_masks(masks, torch.cat([coverage, 1 - coverage], 3)))[0, 0]
    assert diffused[40:48, 40:48].mean() > 1 > -1 > diffused[80:, :8].mean()


def test_confidence_features_match_formula():
    mask = generate_scene(0, 40, 40)[1] // 255
    soft_map = cv2.blur(np.roll(mask, 2, 1).astype(np.float32), (5, 5))
    expected = [
        soft_map[mask > 0].mean(),
        measure_iou(soft_map * 255, mask * 255),
        cv2.erode(mask, np.ones((3, 3))).sum() / mask.sum(),
    ]
    actual = compute_confidence_features(*(torch.tensor(m)[None, None] for m in (soft_map, mask)))
    assert actual.flatten().tolist() == pytest.approx(expected)
