import numpy as np
import pytest
from helpers import generate_scene
from hypothesis import given
from hypothesis import strategies as st

from pseudosal.kernels.borders import find_content_box

PIXELS = generate_scene(0)[0]


def pad_image(pixels, rows, columns, color=255):
    return np.pad(pixels, [rows, columns, (0, 0)], constant_values=color)


@given(st.integers(5, 60), st.sampled_from([0, 255]), st.sampled_from([(1, 1), (1, 0), (0, 1)]))
def test_content_box_excludes_frame_and_letterbox(width, color, padded_axes):
    top, left = np.multiply(padded_axes, width)
    box = find_content_box(pad_image(PIXELS, (top, top), (left, left), color))
    assert box == (top, left, top + 90, left + 120)


@pytest.mark.parametrize(
    "pixels",
    [
        PIXELS,
        PIXELS * 0,
        pad_image(PIXELS, (15, 15), (60, 60)),
        pad_image(PIXELS * 0, (30, 30), (30, 30)),
        pad_image(PIXELS, (30, 0), (0, 0)),
        np.where(generate_scene(0)[1][..., None], PIXELS, 255),
    ],
    ids=["none", "blank", "a book", "a plain card", "a white sky", "an object on white"],
)
def test_content_box_keeps_borderless_image(pixels):
    assert find_content_box(pixels) == (0, 0, *pixels.shape[:2])
