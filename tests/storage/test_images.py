import struct
import sys
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import generate_scene, run_command, save_image
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from pseudosal.storage.images.reading import FIRST_PAGE, UnreadableError, convert_image, read_image

PIXELS, MASK = generate_scene(0)
GRAY = PIXELS[..., 0]
T = Image.Transpose
INVERSE_TRANSPOSES = [
    None,
    T.FLIP_LEFT_RIGHT,
    T.ROTATE_180,
    T.FLIP_TOP_BOTTOM,
    T.TRANSPOSE,
    T.ROTATE_90,
    T.TRANSVERSE,
    T.ROTATE_270,
]


def compute_mae(first, second):
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_applies_exif_orientation(tmp_path, orientation, suffix):
    upright = PIXELS.copy()
    upright[:30, :30] = 255
    exif, stored = Image.Exif(), Image.fromarray(upright)
    exif[0x0112] = orientation
    stored = stored.transpose(INVERSE_TRANSPOSES[orientation - 1]) if orientation > 1 else stored
    path = save_image(tmp_path / f"a{suffix}", stored, exif=exif.tobytes())
    assert compute_mae(read_image(path).pixels, upright) < 6
    reduced = read_image(path, min_size=20)
    assert (reduced.height, reduced.width) == (90, 120)
    assert (
        compute_mae(
            reduced.resize_square(20)[0],
            cv2.resize(upright, (20, 20), interpolation=cv2.INTER_AREA),
        )
        < 8
    )


@pytest.mark.parametrize(
    ("name", "kind", "mode"),
    [
        *[(f"a.{kind}", kind, "RGB") for kind in ("jpeg", "png", "webp", "tiff", "bmp")],
        ("a.heic", "heif", "RGB"),
        ("wrong.jpg", "png", "RGB"),
        ("LOUD.JPG", "jpeg", "RGB"),
        ("a.jpg", "jpeg", "CMYK"),
        ("a.tif", "tiff", "CMYK"),
        ("a.png", "png", "P"),
        ("a.png", "png", "RGBA"),
    ],
)
def test_formats_and_modes_read_as_rgb(tmp_path, name, kind, mode):
    image = Image.fromarray(PIXELS).convert(mode, palette=Image.Palette.ADAPTIVE)
    decoded = read_image(save_image(tmp_path / name, image, format=kind))
    assert decoded.alpha is None
    assert compute_mae(decoded.pixels, PIXELS) < 5


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("pixels", [GRAY, PIXELS], ids=["grey", "colour"])
@pytest.mark.parametrize("bits", [8, 16])
def test_gray_and_16_bit_are_not_clipped(tmp_path, suffix, pixels, bits):
    stored = pixels if pixels.ndim == 2 else pixels[..., ::-1]
    cv2.imwrite(str(tmp_path / f"a{suffix}"), stored if bits == 8 else stored * np.uint16(257))
    assert compute_mae(read_image(tmp_path / f"a{suffix}").pixels, np.atleast_3d(pixels)) == 0


def test_resize_ignores_transparent_pixel_colors(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, PIXELS.shape, np.uint8)
    resized_images = [
        read_image(save_image(tmp_path / "a.png", np.dstack([pixels, MASK]))).resize_square(64)
        for pixels in (PIXELS, np.where(MASK[..., None], PIXELS, noise))
    ]
    np.testing.assert_array_equal(resized_images[0][0], resized_images[1][0])


@pytest.mark.parametrize("kind", ["jpeg", "png", "webp", "tiff", "bmp", "heif"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.7])
def test_truncated_file_is_rejected(tmp_path, kind, fraction):
    encoded = save_image(tmp_path / "a", PIXELS, format=kind).read_bytes()
    (tmp_path / "a").write_bytes(encoded[: int(fraction * len(encoded))])
    with pytest.raises(UnreadableError, match="empty" if fraction == 0 else "cut off|not an image"):
        read_image(tmp_path / "a", min_size=20)


parametrize_jpeg_variants = pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {}),
        ("L", {}),
        ("CMYK", {}),
        ("RGB", {"restart_marker_rows": 1}),
        ("RGB", {"progressive": True}),
    ],
)


@parametrize_jpeg_variants
@pytest.mark.parametrize("min_size", [None, 20])
@pytest.mark.parametrize("trailer", [b"\xff\xd9", bytes(100_000)], ids=["closed", "padded"])
def test_truncated_jpeg_is_rejected_with_any_trailer(tmp_path, mode, options, min_size, trailer):
    path = save_image(tmp_path / "a.jpg", Image.fromarray(PIXELS).convert(mode), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4] + trailer)
    with pytest.raises(UnreadableError, match="cut off"):
        read_image(path, min_size)


@parametrize_jpeg_variants
@pytest.mark.parametrize("trailer", [b"", bytes(100), b"a video\xff\xd9"], ids=len)
def test_complete_jpeg_allows_gray_rows_and_trailing_data(tmp_path, mode, options, trailer):
    pixels = np.vstack([PIXELS, np.full_like(PIXELS, 128)])
    image = Image.fromarray(pixels).convert(mode)
    path = save_image(tmp_path / "a.jpg", image, comment=b"a thumbnail\xff\xd9", **options)
    path.write_bytes(path.read_bytes() + trailer)
    assert (read_image(path).pixels[-8:] == 128).all()


@pytest.mark.parametrize("width", [20_000, 900_000])
def test_oversized_image_is_rejected_from_header(tmp_path, width):
    png = bytearray(save_image(tmp_path / "a.png", PIXELS).read_bytes())
    png[16:24] = struct.pack(">II", width, 10_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    with pytest.raises(UnreadableError, match="200 megapixels or more"):
        read_image(tmp_path / "a.png")


FULL_RANGE = PIXELS.astype(np.int64)
FULL_RANGE[0, :2] = [[0], [255]]
DEPTHS = {
    "10-bit": (FULL_RANGE * 4).astype(np.uint16),
    "12-bit": (FULL_RANGE * 16).astype(np.uint16),
    "14-bit": (FULL_RANGE * 64).astype(np.uint16),
    "big-endian": (FULL_RANGE * 257).astype(">u2"),
    "offset": (FULL_RANGE * 8 + 30_000).astype(np.uint16),
    "signed": (FULL_RANGE * 8 - 1000).astype(np.int16),
    "signed 8-bit": (FULL_RANGE - 128).astype(np.int8),
    "32-bit": (FULL_RANGE * 0x01010101).astype(np.uint32),
    "20 of 32 bits": (FULL_RANGE * 4000).astype(np.int32),
    "half": (FULL_RANGE / 255).astype(np.float16),
    "float": (FULL_RANGE / 255).astype(np.float32),
    "float to 255": FULL_RANGE.astype(np.float64),
    "over-bright": (FULL_RANGE / 200).astype(np.float32),
    "faint": (FULL_RANGE * 1e-7).astype(np.float32),
}


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("layout", ["grey", "rgb", "planar"])
def test_high_depth_tiff_matches_8_bit_equivalent(tmp_path, depth, layout):
    values = DEPTHS[depth]
    stored = {"grey": values[..., 0], "rgb": values, "planar": values.transpose(2, 0, 1)}[layout]
    kind = "minisblack" if layout == "grey" else "rgb"
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric=kind, compression="lzw")
    expected = FULL_RANGE[..., :1] if layout == "grey" else FULL_RANGE
    assert np.abs(read_image(tmp_path / "a.tif").pixels - expected).max() <= 1


@pytest.mark.parametrize("depth", ["10-bit", "12-bit", "offset", "signed", "float"])
@pytest.mark.parametrize("extreme", ["min", "max"])
def test_defective_pixels_do_not_set_range(tmp_path, depth, extreme):
    samples = DEPTHS[depth][..., 0].copy()
    limits = np.iinfo(np.int16) if depth == "float" else np.iinfo(samples.dtype)
    defects = [5, 40, 41], [7, 90, 90]
    samples[defects] = getattr(limits, extreme)
    tifffile.imwrite(tmp_path / "a.tif", samples)
    errors = np.abs(read_image(tmp_path / "a.tif").pixels[..., 0] - FULL_RANGE[..., 0])
    errors[defects] = 0
    assert errors.max() <= 1


def test_small_bright_object_is_not_clipped_as_defect(tmp_path):
    samples = np.random.default_rng(0).integers(0, 200, (400, 400), np.uint16)
    samples[10:16, 10:16], samples[20:26, 20:26] = 4095, 2048
    tifffile.imwrite(tmp_path / "a.tif", samples)
    assert read_image(tmp_path / "a.tif").pixels[[12, 22], [12, 22], 0].tolist() == [255, 128]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", [3, 6])
def test_pil_image_is_rotated_once(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save_image(tmp_path / f"a{suffix}", PIXELS, exif=exif.tobytes())
    with Image.open(path) as image:
        assert compute_mae(convert_image(image).pixels, read_image(path).pixels) < 1


def test_api_leaves_host_pillow_settings_unchanged(labeled_workspace, tmp_path):
    program = f"""
import warnings
from PIL import Image, PngImagePlugin
import pseudosal
Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = 123, 456
pseudosal.LabelDataset({str(labeled_workspace)!r})[0]
from pseudosal.storage.images.reading import Path, read_image
read_image(Path({str(save_image(tmp_path / "a.heic", PIXELS))!r}))
print(Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, "HEIF" in Image.OPEN)
print("PIL" in str(warnings.filters))
"""
    assert run_command(sys.executable, "-c", program, cwd=tmp_path).split() == [
        "123",
        "456",
        "False",
        "False",
    ]


def test_12_bit_png_matches_8_bit_equivalent(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(DEPTHS["12-bit"]))
    assert np.abs(read_image(tmp_path / "a.png").pixels - FULL_RANGE).max() <= 1


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (~GRAY, {"photometric": "miniswhite"}, GRAY),
        (~GRAY * np.uint16(257), {"photometric": "miniswhite"}, GRAY),
        (MASK == 0, {"photometric": "miniswhite"}, MASK),
        (np.dstack([PIXELS, MASK]), {"photometric": "rgb", "extrasamples": [0]}, PIXELS),
        (PIXELS, {"photometric": "minisblack", "planarconfig": "contig"}, PIXELS),
        (np.where(MASK, GRAY / 255, np.nan), {}, GRAY & MASK),
        (np.where(MASK, GRAY / 255, -9999), {"extratags": [(42113, "s", 0, "-9999")]}, GRAY & MASK),
    ],
    ids=["white", "16-bit white", "1-bit", "infrared", "three bands", "NaN", "no data"],
)
def test_read_decodes_scientific_tiff(tmp_path, stored, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    decoded = read_image(tmp_path / "a.tif")
    assert compute_mae(decoded.pixels, np.atleast_3d(expected)) == 0
    assert (decoded.alpha, decoded.note) == (None, "")


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("P", "raw"), ("LAB", "raw"), ("YCbCr", "raw"), ("RGB", "jpeg"), ("YCbCr", "jpeg")],
)
def test_read_decodes_tiff_color_modes(tmp_path, mode, compression):
    image = Image.fromarray(PIXELS).convert(mode, palette=Image.Palette.ADAPTIVE)
    path = save_image(tmp_path / "a.tif", image, compression=compression)
    assert compute_mae(read_image(path).pixels, PIXELS) < 5


def test_read_decodes_4_bit_tiff(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GRAY[:, ::2] & 0xF0 | GRAY[:, 1::2] >> 4, metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        for tag, value in {"BitsPerSample": 4, "ImageWidth": 120}.items():
            tiff.pages.first.tags[tag].overwrite(value)
    assert compute_mae(read_image(tmp_path / "a.tif").pixels[..., 0], (GRAY >> 4) * 17) == 0


def test_read_unpremultiplies_associated_alpha(tmp_path):
    stored = np.dstack([PIXELS // 2, np.full_like(GRAY, 128)])
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", extrasamples=["assocalpha"])
    assert compute_mae(read_image(tmp_path / "a.tif").pixels, PIXELS) < 2


@pytest.mark.parametrize("options", [{}, {"planarconfig": "contig"}], ids=["pages", "samples"])
def test_five_band_tiff_is_rejected_with_band_count(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", np.dstack([GRAY] * 5), photometric="minisblack", **options)
    with pytest.raises(UnreadableError, match="5 bands"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", [".tif", ".gif", ".png"])
def test_multipage_image_reads_first_page_with_note(tmp_path, suffix):
    extra_pages = [Image.fromarray(MASK)]
    decoded = read_image(
        save_image(tmp_path / f"a{suffix}", GRAY, save_all=True, append_images=extra_pages)
    )
    assert (compute_mae(decoded.pixels[..., 0], GRAY), decoded.note) == (0, FIRST_PAGE)


def test_tiff_thumbnail_is_not_counted_as_page(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(PIXELS, metadata=None)
        tiff.write(PIXELS[::3, ::3], subfiletype=1, metadata=None)
    assert read_image(tmp_path / "a.tif").note == ""


def test_read_accepts_png_with_large_xmp(tmp_path):
    history = PngInfo()
    history.add_itxt("XML:com.adobe.xmp", "<rdf:li/>" * 500_000, zip=True)
    assert (
        compute_mae(
            read_image(save_image(tmp_path / "a.png", PIXELS, pnginfo=history)).pixels, PIXELS
        )
        == 0
    )


def test_read_ignores_heic_thumbnail(tmp_path):
    path = save_image(tmp_path / "a.heic", PIXELS, thumbnails=[64])
    assert read_image(path, min_size=20).pixels.shape == PIXELS.shape


def test_jpeg_with_mistyped_exif_tag_is_rotated(tmp_path):
    # The XResolution tag has type ASCII instead of RATIONAL.
    tags = struct.pack("<HHI4sHHI4s", 0x0112, 3, 1, b"\6", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    path = save_image(tmp_path / "a.jpg", np.rot90(PIXELS), exif=exif)
    assert compute_mae(read_image(path).pixels, PIXELS) < 6


@pytest.mark.parametrize("marker", [b"\xff\xdb", b"\xff\xd9"])
def test_read_accepts_jpeg_with_bytes_between_segments(tmp_path, marker):
    path = save_image(tmp_path / "a.jpg", PIXELS)
    path.write_bytes(path.read_bytes().replace(marker, bytes(20) + marker))
    assert compute_mae(read_image(path).pixels, PIXELS) < 6
