import cv2
import numpy as np
from helpers import generate_scene, measure_iou
from hypothesis import given
from hypothesis import strategies as st

from pseudosal.kernels.base.arrays import to_float, to_uint8
from pseudosal.kernels.base.color import to_lab_planes
from pseudosal.kernels.outlines.snapping import COLOR_SCALES, Neighborhood, snap_to_edges


def test_neighborhood_votes_match_formula():
    lab = to_lab_planes(generate_scene(0, 30, 30)[0])
    saliency = np.random.default_rng(0).random((30, 30), np.float32)
    neighborhood = Neighborhood(lab, 4.5, 12)
    neighbors = tuple((neighborhood._window - neighborhood._margin + (15, 9)).T)
    differences = (lab[:, *neighbors].T - lab[:, 15, 9]) / COLOR_SCALES
    weights = 1 / (1 + (differences**2).sum(axis=1)) ** 2
    expected = np.average(saliency[neighbors], weights=weights), saliency[neighbors].mean()
    np.testing.assert_allclose(
        np.array(neighborhood.compute_votes(saliency))[:, 15, 9], expected, 1e-5
    )


def test_snapping_aligns_shifted_blurred_mask():
    image, mask = generate_scene(0, 176, 176)
    blurred = cv2.GaussianBlur(to_float(np.roll(mask, 3, axis=1)), (0, 0), 3)
    assert measure_iou(to_uint8(blurred), mask) < 0.92
    assert measure_iou(to_uint8(snap_to_edges(blurred, image, 176)), mask) > 0.995


def test_snapping_preserves_thin_low_contrast_part():
    mask = np.zeros((176, 176), np.uint8)
    mask[40:90, 40:140], mask[90:150, 60:70] = 255, 255
    image = np.dstack([100 + mask // 24] * 3)
    assert snap_to_edges(to_float(mask), image, 176)[95:140, 62:68].min() > 0.5


def test_snapping_opens_hole_with_background_color():
    ring = cv2.circle(np.zeros((176, 176), np.uint8), (88, 88), 40, 255, 20)
    disc = np.maximum(cv2.circle(np.zeros((176, 176), np.float32), (88, 88), 40, 0.8, -1), ring > 0)
    assert (
        measure_iou(to_uint8(snap_to_edges(disc, np.dstack([255 - ring // 2] * 3), 176)), ring)
        > 0.98
    )


@given(st.integers(0, 10**6), st.integers(1, 99), st.sampled_from([1, 2, 256]))
def test_snapping_stays_in_unit_range_and_preserves_empty_map(seed, size, levels):
    random = np.random.default_rng(seed)
    image = random.integers(0, levels, (size, size, 3), np.uint8)
    saliency = random.choice(np.linspace(0, 1, levels, dtype=np.float32), (9, 9))
    snapped = snap_to_edges(saliency, image, 32)
    assert 0 <= snapped.min() <= snapped.max() <= 1
    assert not to_uint8(snap_to_edges(saliency * 0, image, 32)).any()
