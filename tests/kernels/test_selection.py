import numpy as np
import pytest
from helpers import generate_scene, measure_iou

from pseudosal.kernels.base.arrays import resize_image, to_uint8
from pseudosal.kernels.selection import SIZE, select_region


def select_mask(image, point, features=None, radius=0.5):
    return to_uint8(select_region(image, features, point, radius))


def test_selection_separates_object_and_background_by_color():
    image, mask = generate_scene(0)
    mask = resize_image(mask, SIZE, SIZE)
    assert measure_iou(select_mask(image, (0.5, 0.5)), mask) > 0.95
    assert measure_iou(select_mask(image, (1, 1)), 255 - mask) > 0.95


def test_selection_excludes_disconnected_duplicate():
    duplicated = np.hstack([generate_scene(0)[0]] * 2)
    region = select_mask(duplicated, (0.5, 0.25)) > 127
    assert (region[:, : SIZE // 2].any(), region[:, SIZE // 2 :].any()) == (True, False)


def test_selection_merges_colors_with_equal_features():
    image, mask = np.full((SIZE, SIZE, 3), 90, np.uint8), np.zeros((SIZE, SIZE), np.uint8)
    image[44:132, 44:88], image[44:132, 88:132] = (200, 60, 50), (200, 110, 50)
    mask[44:132, 44:132] = 255
    features = np.eye(2, dtype=np.float16)[resize_image(mask, 20, 20) // 255]
    assert measure_iou(select_mask(image, (0.5, 0.3)), mask) < 0.6
    assert measure_iou(select_mask(image, (0.5, 0.3), features), mask) > 0.9


def test_selection_grows_with_radius():
    ramp = np.tile(np.linspace(0, 255, SIZE).astype(np.uint8)[:, None], (SIZE, 1, 3))
    areas = [(select_mask(ramp, (0.5, 0), radius=radius) > 127).sum() for radius in (0, 0.5, 1)]
    assert 0 < areas[0] < areas[1] < areas[2]


@pytest.mark.parametrize("features", [None, np.ones((24, 24, 8), np.float16)])
def test_selection_includes_clicked_pixel_of_blank_image(features):
    assert select_mask(np.zeros((1, 1, 3), np.uint8), (0, 1), features)[0, -1] == 255
