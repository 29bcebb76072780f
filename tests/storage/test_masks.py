import cv2
import numpy as np
import pytest
from helpers import generate_scene, measure_iou, save_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pseudosal.kernels.metrics import score_map
from pseudosal.storage.directories import index_by_stem
from pseudosal.storage.images.mask_orientation import read_aligned_mask
from pseudosal.storage.images.masks import read_map, read_mask
from pseudosal.storage.images.reading import UnreadableError

PIXELS, MASK = generate_scene(0)
GRAY = PIXELS[..., 0]
CLASSES = (MASK > 0) * np.uint8([1, 2]).repeat(60)
WITH_VOID = np.where(cv2.dilate(MASK, np.ones((5, 5))) > MASK, np.uint8(255), CLASSES)
SOFT = cv2.GaussianBlur(MASK, (0, 0), 2)


def compute_mae(first, second):
    return np.abs(first.astype(int) - second).mean()


def colorize_classes(*colors):
    return np.uint8(colors)[CLASSES]


def make_palette_image(labels, **info):
    image = Image.fromarray(labels)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, *[9, 9, 99] * 252, 224, 224, 192])
    image.info |= info
    return image


LABEL_IMAGES = {
    "indices.png": CLASSES,
    "indices-with-void.png": WITH_VOID,
    "palette-with-void.png": make_palette_image(WITH_VOID),
    "palette-with-void.tif": make_palette_image(WITH_VOID),
    "transparent-palette.png": make_palette_image(WITH_VOID, transparency=0),
    "instances.png": CLASSES.astype(np.uint16),
    "large-ids.png": CLASSES * np.uint16(26_001),
    "32-bit.tif": CLASSES.astype(np.int32),
    "float.tif": CLASSES.astype(np.float32),
    "gray-classes.png": np.uint8([0, 76, 255])[CLASSES],
    "dark-gray.png": MASK // 5,
    "two-colors.png": colorize_classes((0, 0, 0), (48, 112, 32), (176, 112, 32)),
    "black-brush.png": colorize_classes((0, 0, 0, 0), (0, 0, 0, 255), (0, 0, 0, 255)),
    "translucent-brush.png": colorize_classes((9, 9, 9, 0), (255, 0, 0, 100), (0, 0, 255, 100)),
    "cutout.png": np.dstack([PIXELS, MASK]),
}
AMBIGUOUS = {
    "black-on-white.png": (~MASK, "white"),
    "16-bit.png": (~MASK * np.uint16(257), "white"),
    "red-on-white.png": (colorize_classes((255,) * 3, (255, 0, 0), (255, 0, 0)), "white"),
    "one-and-two.png": (MASK // 255 + 1, "1"),
    "viridis.png": (colorize_classes((68, 1, 84), (253, 231, 36), (32, 144, 140)), "#440154"),
    "two-brushes.png": (
        colorize_classes((0, 0, 0, 0), (0, 0, 0, 255), (255, 0, 0, 255)),
        "transparent",
    ),
}


@pytest.mark.parametrize("background", [None, "white", "1"])
@pytest.mark.parametrize("name", LABEL_IMAGES)
def test_non_background_labels_are_foreground(tmp_path, name, background):
    path = save_image(tmp_path / name, LABEL_IMAGES[name])
    np.testing.assert_array_equal(read_mask(path, background), MASK)


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_ambiguous_mask_requires_explicit_background(tmp_path, name):
    pixels, background = AMBIGUOUS[name]
    with pytest.raises(UnreadableError, match=r"ambiguous.*--mask-background"):
        read_mask(save_image(tmp_path / name, pixels))
    np.testing.assert_array_equal(read_mask(tmp_path / name, background), MASK)


def test_explicit_black_background_accepts_border_foreground(tmp_path):
    np.testing.assert_array_equal(read_mask(save_image(tmp_path / "a.png", ~MASK), "black"), ~MASK)


@pytest.mark.parametrize("color", [(128, 0, 0), (0, 0, 255), (90, 90, 90)])
def test_read_mask_accepts_dark_color_jpeg(tmp_path, color):
    path = save_image(tmp_path / "a.jpg", colorize_classes((0, 0, 0), color, color))
    assert measure_iou(read_mask(path), MASK) > 0.98


def test_jpeg_class_indices_are_rejected(tmp_path):
    with pytest.raises(UnreadableError, match="save it as a PNG"):
        read_mask(save_image(tmp_path / "a.jpg", CLASSES))


@pytest.mark.parametrize(
    "encode",
    [
        lambda mask: mask,
        lambda mask: mask * np.uint16(257),
        lambda mask: np.dstack([mask * 0] * 3 + [mask]),
        lambda mask: np.dstack([mask, mask * 0, mask * 0]),
    ],
    ids=["gray", "16-bit", "alpha", "red"],
)
@pytest.mark.parametrize(
    "soft", [SOFT, SOFT.repeat(4, 0).repeat(4, 1), cv2.resize(MASK, (100, 70))], ids=len
)
def test_soft_mask_preserves_values(tmp_path, encode, soft):
    np.testing.assert_array_equal(read_mask(save_image(tmp_path / "a.png", encode(soft))), soft)


def test_stray_low_values_do_not_make_white_void(tmp_path):
    mask = MASK.copy()
    mask[3, 3] = 1
    assert measure_iou(read_mask(save_image(tmp_path / "a.png", mask)), MASK) == 1


@given(st.integers(0, 99), st.integers(2, 90), st.sampled_from(["uint8", "uint16", "color"]))
def test_instance_map_reads_as_union(tmp_path_factory, seed, count, encoding):
    random, labels = np.random.default_rng(seed), np.zeros((200, 200), np.uint8)
    for label in range(1, count + 1):
        cv2.circle(labels, random.integers(20, 180, 2).tolist(), 9, label, -1)
    colors = random.integers(20, 256, (256, 3), np.uint8) * (np.arange(256) > 0)[:, None]
    pixels = colors[labels] if encoding == "color" else labels.astype(encoding)
    path = save_image(tmp_path_factory.mktemp("instances") / "a.png", pixels)
    np.testing.assert_array_equal(read_mask(path), (labels > 0) * 255)


def test_saliency_map_preserves_flat_levels(tmp_path):
    saliency = np.uint8([10, 76, 255])[CLASSES]
    np.testing.assert_array_equal(read_map(save_image(tmp_path / "a.png", saliency)), saliency)


@pytest.mark.parametrize("name", ["indices-with-void.png", "instances.png", "two-colors.png"])
def test_predicted_label_image_is_read_as_labels(tmp_path, name):
    np.testing.assert_array_equal(read_map(save_image(tmp_path / name, LABEL_IMAGES[name])), MASK)


@pytest.mark.parametrize(("level", "expected"), [(127, 0), (128, 1)])
def test_scoring_uses_export_threshold(level, expected):
    assert score_map(MASK, MASK // 255 * np.uint8(level)).get_mean("iou") == expected


def test_stem_index_prefers_lossless_file():
    assert index_by_stem(["x.bmp", "x.jpg", "y.jpg", "y.png", "y.tif"]) == {
        "x": "x.bmp",
        "y": "y.png",
    }


def save_rotated(path, pixels, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return save_image(path, pixels, exif=exif)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
@pytest.mark.parametrize("width", [90, 120])
@pytest.mark.parametrize("drawn_on", ["stored", "upright"])
def test_mask_is_aligned_with_rotated_image(tmp_path, orientation, turns, width, drawn_on):
    pixels, mask = (array[:90, :width] for array in generate_scene(0, 130, 150))
    image_path = save_rotated(tmp_path / "a.jpg", np.rot90(pixels, turns), orientation)
    mask_path = save_image(tmp_path / "a.png", np.rot90(mask, turns * (drawn_on == "stored")))
    np.testing.assert_array_equal(read_aligned_mask(mask_path, image_path, None), mask)


def test_ambiguous_orientation_requires_tagged_mask(tmp_path):
    mask = generate_scene(0, 130, 150)[1][:90, :120]
    image_path = save_rotated(tmp_path / "a.jpg", PIXELS * 0, 3)
    with pytest.raises(UnreadableError, match="EXIF orientation 3"):
        read_aligned_mask(save_image(tmp_path / "a.png", mask), image_path, None)
    tagged = save_rotated(tmp_path / "a.png", mask, 1)
    np.testing.assert_array_equal(read_aligned_mask(tagged, image_path, None), mask)


def encode_with_palette(mask):
    image = Image.fromarray(mask // 255)
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


@pytest.mark.parametrize("mask", [MASK, MASK * 0, MASK | 255], ids=["object", "empty", "full"])
@pytest.mark.parametrize(
    "encode",
    [
        lambda mask: mask // 255,
        lambda mask: mask > 0,
        lambda mask: np.dstack([mask] * 3),
        lambda mask: np.dstack([mask | 255] * 3 + [mask]),
        lambda mask: mask * np.uint16(257),
        lambda mask: (mask > 0).astype(np.uint16),
        encode_with_palette,
    ],
    ids=["0/1", "1-bit", "RGB", "alpha", "16-bit", "16-bit 0/1", "palette"],
)
def test_binary_mask_encodings_read_identically(tmp_path, mask, encode):
    np.testing.assert_array_equal(read_mask(save_image(tmp_path / "a.png", encode(mask))), mask)


def test_read_mask_accepts_16_bit_rgb_binary_values(tmp_path):
    for suffix in ".png", ".tif":
        cv2.imwrite(str(tmp_path / f"a{suffix}"), np.dstack([MASK // 255] * 3).astype(np.uint16))
        np.testing.assert_array_equal(read_mask(tmp_path / f"a{suffix}"), MASK)


def test_read_map_does_not_multiply_gray_by_equal_alpha(tmp_path):
    np.testing.assert_array_equal(
        read_map(save_image(tmp_path / "a.png", np.dstack([GRAY] * 4))), GRAY
    )


def test_read_map_rejects_color_image_and_accepts_red_jpeg_mask(tmp_path):
    with pytest.raises(UnreadableError, match="a colour image"):
        read_map(save_image(tmp_path / "a.jpg", PIXELS))
    mask = generate_scene(0, 300, 400)[1]
    assert (
        compute_mae(
            read_map(save_image(tmp_path / "b.jpg", np.dstack([mask, mask * 0, mask * 0]))), mask
        )
        < 4
    )
