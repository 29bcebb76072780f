import cv2
import numpy as np
import pytest
from helpers import generate_scene
from hypothesis import given
from hypothesis import strategies as st

from pseudosal.kernels.base.arrays import to_float, to_uint8
from pseudosal.kernels.outlines.laplacian import COVARIANCE_EPSILON, solve_opacity
from pseudosal.kernels.outlines.matting import estimate_matte
from pseudosal.kernels.outlines.regression import fit_local_linear


def test_opacity_solves_matting_laplacian_system():
    random = np.random.default_rng(0)
    image, prior = random.random((7, 8, 3), np.float32), random.random((7, 8), np.float32)
    prior_weights = np.where(random.random((7, 8)) < 0.3, np.float32("inf"), np.float32(0.5))
    indices, laplacian = np.arange(56).reshape(7, 8), np.zeros((56, 56))
    for top, left in np.ndindex(5, 6):
        window = indices[top : top + 3, left : left + 3].ravel()
        colors = image.reshape(-1, 3)[window] - image.reshape(-1, 3)[window].mean(axis=0)
        inverse = np.linalg.inv(colors.T @ colors + COVARIANCE_EPSILON * np.eye(3))
        laplacian[np.ix_(window, window)] += np.eye(9) - 1 / 9 - colors @ inverse @ colors.T
    data_term = np.diag(prior_weights.clip(max=1e9).ravel())
    expected = np.linalg.solve(laplacian + data_term, data_term @ prior.ravel())
    np.testing.assert_allclose(
        solve_opacity(image, prior, prior_weights).ravel(), expected, atol=1e-3
    )


@pytest.mark.parametrize("size", [300, 1800])
def test_matte_removes_green_screen_fringe(size):
    mask = generate_scene(0, size, size)[1]
    alpha = cv2.GaussianBlur(to_float(mask), (0, 0), size / 150)[..., None]
    image = (alpha * (200, 120, 90) + (1 - alpha) * (0, 255, 0)).round().astype(np.uint8)
    cutout = estimate_matte(image, mask)
    assert (
        abs(to_float(cutout[..., 3:]) - alpha).sum() < 0.5 * abs(mask / 255 - alpha[..., 0]).sum()
    )
    color_error = (cutout[..., :3] - np.array([200, 120, 90])) * to_float(cutout[..., 3:])
    assert abs(color_error).max() < 12


def test_matte_preserves_thin_camouflaged_object():
    mask = cv2.line(np.zeros((200, 200), np.uint8), (20, 100), (180, 100), 255, 5)
    assert estimate_matte(np.full((200, 200, 3), 90, np.uint8), mask)[100, 30:170, 3].min() > 200


@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(1, 40), st.floats(0, 1))
def test_matte_accepts_arbitrary_image_and_mask(seed, height, width, fraction):
    random = np.random.default_rng(seed)
    image = random.integers(0, 256, (height, width, 3), np.uint8)
    mask = to_uint8(random.random((height, width)) < fraction)
    cutout = estimate_matte(image, mask)
    assert cutout.shape == (height, width, 4)
    assert cutout[..., 3].any() == mask.any()


def test_local_linear_fit_matches_ridge_regression():
    random = np.random.default_rng(0)
    image, values = random.random((5, 5, 3), np.float32), random.random((5, 5), np.float32)
    scatter = np.cov(np.dstack([image, values]).reshape(25, 4).T, bias=True)
    expected = np.linalg.solve(scatter[:3, :3] + 0.01 * np.eye(3), scatter[:3, 3])
    np.testing.assert_allclose(
        fit_local_linear(image, values, 2, 0.01).slopes[2, 2], expected, atol=1e-5
    )
