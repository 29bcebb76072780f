import cv2
import numpy as np
import pytest
import torch
from skimage import data

from pseudosal.models.evidence import resize_maps, to_opponent_colors
from pseudosal.models.presence import (
    FULL_CONTRAST,
    SIZE,
    compute_feature_variance,
    measure_blob_contrast,
)


@pytest.mark.parametrize("thickness", [20, 42, -1])
def test_blob_contrast_is_high_for_large_flat_shape(thickness):
    resized_image = np.full((352, 352, 3), 245, np.uint8)
    cv2.ellipse(resized_image, (176, 176), (94, 70), 0, 0, 360, (200, 90, 30), thickness)
    planes = resize_maps(to_opponent_colors(torch.tensor(resized_image[None])), SIZE)
    assert measure_blob_contrast(planes) > 2 * FULL_CONTRAST


def measure_feature_variance(gray):
    """Return the feature variance of `gray` with constant features, so only pixels contribute."""
    resized_image = cv2.resize(np.dstack([gray] * 3).astype(np.uint8), (352, 352))
    return compute_feature_variance(torch.tensor(resized_image[None]), torch.ones(1, 22, 22, 8), 2)


@pytest.mark.parametrize("contrast", [20, 120])
def test_feature_variance_accepts_smooth_gray_structure(contrast):
    ellipses = np.zeros((352, 352), np.float32)
    for x in 110, 240:
        cv2.ellipse(ellipses, (x, 170), (45, 110), 0, 0, 360, 1, -1)
    noise = np.random.default_rng(0).normal(0, 2, ellipses.shape)
    assert (
        measure_feature_variance(160 - contrast * cv2.GaussianBlur(ellipses, (0, 0), 12) + noise)
        > 0.45
    )


def test_feature_variance_rejects_texture_and_vignette():
    vignette = 220 * np.exp(-(np.mgrid[-1:1:99j, -1:1:99j] ** 2).sum(axis=0))
    assert max(map(measure_feature_variance, [data.gravel(), data.brick(), vignette])) < 0.45
