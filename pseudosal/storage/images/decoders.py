"""Decoding the first page of an image file to 8 bits, with a library chosen by its format."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import pi_heif
import simplejpeg
import tifffile
from PIL import ExifTags, Image, UnidentifiedImageError
from tifffile import EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from pseudosal.errors import PseudosalError
from pseudosal.storage.images.bit_depth import convert_to_uint8
from pseudosal.storage.images.pillow_limits import MAX_PIXELS

TOO_LARGE = f"{MAX_PIXELS // 10**6} megapixels or more"
PILLOW_FORMATS = "JPEG", "PNG", "WEBP", "BMP", "GIF", "AVIF"  # Formats that Pillow opens.
_OTHER_MODES = {
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.CIELAB: "LAB",
    PHOTOMETRIC.YCBCR: "YCbCr",
}
_DATA_LOSS = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)


class UnreadableError(PseudosalError):
    """A file that cannot be used as an image. The message is the reason."""


@dataclass(frozen=True)
class Page:
    """The first image in a file, before its EXIF orientation is applied."""

    image: Image.Image
    size: tuple[int, int]  # The file's width and height, which `image` may be reduced from.
    orientation: Any  # The EXIF tag's value, which may be invalid or of any type.
    has_more: bool
    info: dict[Any, Any]  # Its `icc_profile` and `dpi`, as Pillow names them.
    is_plain: bool = False  # An 8-bit JPEG or PNG, which all programs decode identically.
    samples: np.ndarray | None = None  # The stored (H, W, bands), where they exceed 8 bits.
    is_lossy: bool = False


def decode_page(stream: BinaryIO, min_size: int | None) -> Page:
    """Decode the first page. A JPEG may be downscaled, to no less than `min_size` on each axis."""
    if is_tiff(stream):
        return _decode_tiff(stream)
    image, samples = open_image(stream), None
    _require_size(*image.size)
    if image.format in ("JPEG", "MPO"):  # An MPO's other frames are previews and depth maps.
        size, is_plain = image.size, image.mode != "CMYK"
        # Pillow defaults to 72 dpi if the file specifies no resolution.
        has_dpi = image.info.get("jfif_unit") or _read_tag(image, ExifTags.Base.XResolution)
        info = image.info | ({} if has_dpi else {"dpi": None})
        decoded = _decode_jpeg(image, stream, min_size)
        orientation = _read_tag(image, ExifTags.Base.Orientation)
        return Page(decoded, size, orientation, False, info, is_plain, is_lossy=True)
    has_more = getattr(image, "is_animated", False)
    if image.format == "PNG" and _peek_bytes(stream, 25)[24] == 16:  # Pillow drops the low bytes.
        samples = np.atleast_3d(imagecodecs.png_decode(_peek_bytes(stream)))
        decoded = _to_image(samples, has_alpha=samples.shape[2] in (2, 4))
    else:
        image.load()
        decoded = image
    is_plain = image.format == "PNG" and decoded is image and not has_more
    orientation = _read_tag(image, ExifTags.Base.Orientation)
    return Page(decoded, decoded.size, orientation, has_more, image.info, is_plain, samples)


def open_image(stream: BinaryIO) -> Image.Image:
    """Parse the header of any format but TIFF, without registering a Pillow plugin."""
    try:
        return Image.open(stream, formats=PILLOW_FORMATS)
    except UnidentifiedImageError:
        if not pi_heif.is_supported(_peek_bytes(stream, 12)):
            raise
        return pi_heif.HeifImageFile(stream)


def read_orientation(stream: BinaryIO) -> Any:
    """Return the EXIF orientation, or None. A JPEG's or TIFF's pixels are not decoded."""
    if is_tiff(stream):
        with tifffile.TiffFile(stream) as tiff:
            return tiff.pages.first.tags.valueof("Orientation")
    return _read_tag(open_image(stream), ExifTags.Base.Orientation)


def convert_to_page(image: np.ndarray | Image.Image) -> Page:
    """Convert a PIL image, or an (H, W) or (H, W, bands) array of any dtype, to a `Page`."""
    if isinstance(image, Image.Image):
        image.load()  # Pillow rotates a TIFF here, and removes its orientation tag.
        is_deep = image.mode.startswith(("I", "F"))
        result = _to_image(np.atleast_3d(np.asarray(image))) if is_deep else image
        return Page(result, result.size, _read_tag(image, ExifTags.Base.Orientation), False, {})
    samples = np.atleast_3d(array := np.asarray(image))
    if array.ndim not in (2, 3) or not array.size or samples.shape[2] > 4:
        raise UnreadableError(f"an image is (H, W) or (H, W, up to 4 bands), not {array.shape}")
    result = _to_image(samples, has_alpha=samples.shape[2] in (2, 4))
    return Page(result, result.size, None, False, {})


def is_tiff(stream: BinaryIO) -> bool:
    """Return whether `stream` starts with a TIFF or BigTIFF header, in either byte order."""
    return _peek_bytes(stream, 4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def _decode_jpeg(image: Image.Image, stream: BinaryIO, min_size: int | None) -> Image.Image:
    """Decode strictly, since Pillow conceals missing data. Use Pillow if the error is harmless."""
    if min_size:
        image.draft(None, (min_size, min_size))
    try:
        pixels = simplejpeg.decode_jpeg(
            _peek_bytes(stream), min_height=image.height, min_width=image.width
        )
    except ValueError as error:
        if _DATA_LOSS.search(str(error)):
            raise
        return image
    return image if image.mode == "CMYK" else Image.fromarray(pixels)


def _decode_tiff(stream: BinaryIO) -> Page:
    with tifffile.TiffFile(stream) as tiff:
        page, series = tiff.pages.first, tiff.series[0]
        size, bands = (page.imagewidth, page.imagelength), page.samplesperpixel
        if series.axes == "QYX" and 4 < page.imagewidth < 32 <= series.shape[0]:
            bands = page.imagewidth  # An (H, W, bands) array, saved as a page for each row.
        if bands - (page.photometric == PHOTOMETRIC.SEPARATED) > 4:
            raise UnreadableError(f"{bands} bands: export the three to use as RGB")
        _require_size(page.imagewidth, page.imagelength * page.imagedepth)
        if max(np.add(page.dataoffsets, page.databytecounts)) > tiff.filehandle.size:
            raise EOFError("the image ends early")
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        samples = np.moveaxis(planes, 0, -1).reshape(*size[::-1], -1)
        image = _convert_tiff_samples(page, samples)
        main_series = [s for s in tiff.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
        has_more = series.size > page.size or len(main_series) > 1 or page.imagedepth > 1
        info = {"icc_profile": page.tags.valueof("InterColorProfile"), "dpi": _read_tiff_dpi(page)}
        orientation = page.tags.valueof("Orientation")
        is_deep = samples.itemsize > 1 and page.photometric != PHOTOMETRIC.MINISWHITE
        return Page(image, size, orientation, has_more, info, samples=samples if is_deep else None)


def _read_tiff_dpi(page: Any) -> Any:
    with suppress(Exception):  # An invalid resolution tag does not affect the pixels.
        if "XResolution" in page.tags and page.resolutionunit != RESUNIT.NONE:
            return page.get_resolution(RESUNIT.INCH)
    return None


def _convert_tiff_samples(page: Any, samples: np.ndarray) -> Image.Image:
    photometric = page.photometric
    if photometric == PHOTOMETRIC.PALETTE:
        palette = page.colormap.T >> 8 * (page.colormap.max() > 255)  # Some writers use 8 bits.
        if len(palette) > 256:
            return _to_image(palette.astype(np.uint8)[samples[..., 0].astype(np.uint16)])
        image = Image.fromarray(samples[..., 0].astype(np.uint8))
        image.putpalette(palette.astype(np.uint8).tobytes())
        return image
    if (mode := _OTHER_MODES.get(photometric)) and (
        mode != "YCbCr" or "JPEG" not in page.compression.name
    ):
        high_bytes = samples[..., : Image.getmodebands(mode)] >> 8 * (samples.itemsize - 1)
        return Image.frombytes(mode, samples.shape[1::-1], high_bytes.astype(np.uint8).tobytes())
    if page.bitspersample < 8:
        samples = samples * np.uint8(255 // (2**page.bitspersample - 1))
    if page.nodata and samples.itemsize > 1:  # A nodata value of -9999 would dominate the range.
        samples = np.where(samples == page.nodata, np.float32("nan"), samples)
    extra_sample = page.extrasamples[-1] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
    has_alpha = extra_sample != EXTRASAMPLE.UNSPECIFIED and samples.shape[2] in (2, 4)
    image = _to_image(samples, has_alpha, inverted=photometric == PHOTOMETRIC.MINISWHITE)
    if has_alpha and extra_sample == EXTRASAMPLE.ASSOCALPHA:
        premultiplied = Image.frombytes(image.mode[:-1] + "a", image.size, image.tobytes())
        return premultiplied.convert(image.mode)
    return image


def _to_image(samples: np.ndarray, has_alpha: bool = False, inverted: bool = False) -> Image.Image:
    """Convert (H, W, bands) of any dtype to 8 bits, dropping an extra band such as infrared."""
    colors = convert_to_uint8(samples[..., :3] if samples.shape[2] > 2 else samples[..., 0])
    image = Image.fromarray(~colors if inverted else colors)
    if has_alpha:
        image.putalpha(Image.fromarray(convert_to_uint8(samples[..., -1])))
    return image


def _read_tag(image: Image.Image, tag: int) -> Any:
    with suppress(Exception):  # Ignore corrupt EXIF data, as image viewers do.
        return image.getexif().get(tag)


def _require_size(width: int, height: int) -> None:
    if width * height >= MAX_PIXELS:
        raise UnreadableError(TOO_LARGE)


def _peek_bytes(stream: BinaryIO, size: int = -1) -> bytes:
    stream.seek(0)
    content = stream.read(size)
    stream.seek(0)
    return content
