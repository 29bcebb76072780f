import cv2
import numpy as np
from helpers import generate_scene, measure_iou
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

from pseudosal.kernels.base.arrays import resize_image
from pseudosal.kernels.base.color import to_lab_planes
from pseudosal.kernels.outlines import edges
from pseudosal.kernels.outlines.upsampling import upsample_mask


def test_edge_snapper_step_matches_formula():
    image = generate_scene(0, 12, 14)[0]
    saliency = np.random.default_rng(0).uniform(0.1, 0.9, (12, 14)).astype(np.float32)
    lab, expected = to_lab_planes(image).transpose(1, 2, 0), np.zeros((12, 14))
    offsets = np.array([(dy, dx) for dy in (-2, 0, 2) for dx in (-2, 0, 2) if dy or dx])
    for position, probability in np.ndenumerate(saliency):
        neighbors = tuple((position + offsets).clip(0, (11, 13)).T)
        weights = 1 / (1 + ((lab[neighbors] - lab[position]) ** 2).sum(axis=1) / 36) ** 2
        logit = np.log(probability / (1 - probability)) + 8 * np.average(
            2 * saliency[neighbors] - 1, weights=weights
        )
        expected[position] = 1 / (1 + np.exp(-logit))
    np.testing.assert_allclose(edges.EdgeSnapper(image, 1, 2)(saliency, 1), expected, atol=1e-5)


def test_upsampling_is_pixel_accurate_at_12_megapixels():
    mask = cv2.ellipse(
        np.zeros((3000, 4000), np.uint8), (2000, 1500), (1100, 700), 20, 0, 360, 255, -1
    )
    image = cv2.merge([mask, mask // 3, 255 - mask])
    small_mask = (resize_image(mask, 176, 176) > 127) * np.uint8(255)
    outline = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0
    assert ((resize_image(small_mask, 3000, 4000) > 127) != (mask > 127))[~outline].sum() > 5000
    assert ((upsample_mask(small_mask, image) > 127) != (mask > 127))[~outline].sum() < 50


def test_upsampling_preserves_low_saliency():
    image, mask = generate_scene(0)
    assert upsample_mask(resize_image(mask, 48, 48) // 4, image).max() < 64


@given(
    st.integers(0, 10**6), st.integers(1, 300), st.integers(1, 300), st.sampled_from([1, 2, 256])
)
def test_upsampling_matches_image_shape(seed, height, width, levels):
    random = np.random.default_rng(seed)
    image = random.integers(0, levels, (height, width, 3), np.uint8)
    saliency = random.integers(0, levels, (32, 32), np.uint8)
    assert upsample_mask(saliency, image).shape == (height, width)


def test_upsampling_restores_mask_on_unrelated_image():
    mask = cv2.resize(~data.horse() * np.uint8(255), (600, 400), interpolation=cv2.INTER_NEAREST)
    assert measure_iou(upsample_mask(resize_image(mask, 176, 176), data.coffee()), mask) > 0.985
