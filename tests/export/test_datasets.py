import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as rle

from pseudosal.export.datasets import select_validation_split
from pseudosal.kernels.outlines.objects import find_objects
from pseudosal.storage.files import hash_values
from pseudosal.storage.formats import coco, yolo


@st.composite
def generate_masks(draw):
    size = draw(st.integers(1, 50)), draw(st.integers(1, 50))
    noise = np.random.default_rng(draw(st.integers(0, 10**6))).random(size)
    return (cv2.blur(noise, (4, 4)) > draw(st.floats(0.3, 0.6))) * np.uint8(255)


@given(generate_masks())
def test_coco_rle_matches_pycocotools(mask):
    for instance in find_objects(mask):
        expected = rle.encode(np.asfortranarray(instance.paste_into(mask.shape), np.uint8))
        actual = coco.encode_object(instance.mask, instance.top, instance.left, mask.shape)
        assert actual["segmentation"]["counts"].encode() == expected["counts"]
        assert (actual["bbox"], actual["area"]) == (
            rle.toBbox(expected).tolist(),
            rle.area(expected),
        )


@given(generate_masks())
def test_yolo_polygon_covers_object_tightly(mask):
    for instance in find_objects(mask):
        values = yolo.format_polygon(
            0, instance.mask, instance.top, instance.left, mask.shape
        ).split()[1:]
        points = np.array(values, float).reshape(-1, 2) * mask.shape[::-1]
        rasterized = cv2.fillPoly(np.zeros_like(mask), [points.astype(np.int32)], 1) > 0
        assert len(points) >= 3
        assert rasterized[instance.paste_into(mask.shape)].all()
        assert instance.mask.sum() >= 0.97 * rasterized.sum()


def test_find_objects_drops_specks_and_keeps_many_small_parts():
    mask = np.zeros((200, 200), np.uint8)
    mask[5:190:10, 5:190:10] = 255
    assert len([*find_objects(mask)]) >= 0.99 * 19**2
    mask[:] = 0
    mask[20:90, 20:90] = mask[150:160, 150:160] = mask[120:122, 5:7] = 255
    assert [instance.mask.shape for instance in find_objects(mask)] == [(70, 70), (10, 10)]


def test_flattened_names_are_unique():
    stems = yolo.flatten_names(
        ["a/b.jpg", "a__b.png", "c.jpg", "C.png", "d/" * 150 + "e.jpg", "f/g.jpg"]
    )
    assert len({stem.casefold() for stem in stems.values()}) == 6
    assert (stems["f/g.jpg"], max(map(len, stems.values())) < 100) == ("f__g", True)


def test_validation_split_is_stable_and_nonempty():
    checksums = np.array([hash_values(number) for number in range(500)])
    full_split = select_validation_split(checksums, 0.2)
    assert 80 < full_split.sum() < 120
    np.testing.assert_array_equal(select_validation_split(checksums[:50], 0.2), full_split[:50])
    assert {select_validation_split(pair, 0.2).sum() for pair in checksums.reshape(-1, 2)} == {1}
    assert not select_validation_split(checksums[:1], 0.2).any()
