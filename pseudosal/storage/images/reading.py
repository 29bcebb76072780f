"""Reading image files: decoding, EXIF orientation and alpha."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from pseudosal.storage.images import decoders
from pseudosal.storage.images.decoders import UnreadableError
from pseudosal.storage.images.pillow_limits import use_pillow_limits

RAW_SUFFIXES = {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2"}
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".heic"}
SUFFIXES |= {".heif", ".avif", *RAW_SUFFIXES}
FIRST_PAGE = "only the first page of several was used"

_T = Image.Transpose
_AXIS_PRESERVING = {2: _T.FLIP_LEFT_RIGHT, 3: _T.ROTATE_180, 4: _T.FLIP_TOP_BOTTOM}
_AXIS_SWAPPING = {5: _T.TRANSPOSE, 6: _T.ROTATE_270, 7: _T.TRANSVERSE, 8: _T.ROTATE_90}


@dataclass(frozen=True)
class DecodedImage:
    """An upright image. `height` and `width` are the full size, even if `pixels` is reduced."""

    pixels: np.ndarray  # uint8 RGB
    alpha: np.ndarray | None  # uint8; None if every pixel is opaque
    height: int
    width: int
    note: str = ""  # Describes content that decoding omitted.
    tags: dict[str, Any] = field(default_factory=dict)  # ICC profile and dpi, for saved copies.
    is_plain: bool = False  # Whether every decoder returns these same pixels for the file.

    def composite_on_gray(self) -> np.ndarray:
        """Return the pixels composited on gray, so that transparent pixels' colors are ignored."""
        if self.alpha is None:
            return self.pixels
        background = Image.new("RGB", self.pixels.shape[1::-1], (128,) * 3)
        background.paste(Image.fromarray(self.pixels), mask=Image.fromarray(self.alpha))
        return np.asarray(background)

    def resize_square(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels and alpha, resized bicubically to `size` x `size`."""

        def resize_plane(array: np.ndarray) -> np.ndarray:
            image = Image.fromarray(array)
            return np.array(image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3))

        opaque = np.full((size, size), 255, np.uint8)
        return resize_plane(
            self.composite_on_gray()
        ), opaque if self.alpha is None else resize_plane(self.alpha)


def read_image(path: Path, min_size: int | None = None) -> DecodedImage:
    """Decode `path`. A JPEG may be downscaled, to no less than `min_size` pixels on each axis."""
    if path.suffix.lower() in RAW_SUFFIXES:
        raise UnreadableError("camera RAW: export it as JPEG or TIFF")
    with open_stream(path) as stream:
        return _convert_page(decoders.decode_page(stream, min_size))


def convert_image(image: np.ndarray | Image.Image) -> DecodedImage:
    """Convert an in-memory `image` as `read_image` would convert its file."""
    with use_pillow_limits():
        return _convert_page(decoders.convert_to_page(image))


def _convert_page(page: decoders.Page) -> DecodedImage:
    image, alpha = page.image, None
    if (transpose := (_AXIS_PRESERVING | _AXIS_SWAPPING).get(page.orientation)) is not None:
        image = image.transpose(transpose)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        opacity = np.asarray(image.getchannel("A"))
        alpha = opacity if opacity.min() < 255 else None
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    height, width = page.size if page.orientation in _AXIS_SWAPPING else page.size[::-1]
    note, is_plain = (
        FIRST_PAGE if page.has_more else "",
        page.is_plain and transpose is None and alpha is None,
    )
    return DecodedImage(pixels, alpha, height, width, note, _extract_tags(page), is_plain)


def apply_orientation(array: np.ndarray, orientation: Any) -> np.ndarray:
    """Rotate or flip a uint8 `array` according to an EXIF `orientation`."""
    transpose = (_AXIS_PRESERVING | _AXIS_SWAPPING).get(orientation)
    return array if transpose is None else np.asarray(Image.fromarray(array).transpose(transpose))


def has_image_header(path: Path) -> bool:
    """Return whether `path` starts with a supported image header, regardless of its suffix."""
    try:
        with open_stream(path) as stream:
            return decoders.is_tiff(stream) or bool(decoders.open_image(stream))
    except UnreadableError:
        return False


def _extract_tags(page: decoders.Page) -> dict[str, Any]:
    """Return the dpi and any RGB ICC profile. Gray and CMYK profiles do not apply to RGB output."""
    profile, dpi, tags = page.info.get("icc_profile"), page.info.get("dpi"), dict[str, Any]()
    if isinstance(profile, bytes) and profile[16:20] == b"RGB ":
        tags["icc_profile"] = profile
    if dpi and all(0 < float(value) < 1e6 for value in dpi):
        tags["dpi"] = [*map(float, dpi[::-1] if page.orientation in _AXIS_SWAPPING else dpi)]
    return tags


@contextmanager
def open_stream(path: Path) -> Iterator[BinaryIO]:
    """Open an image file. Any decoder error in the block becomes an `UnreadableError`."""
    try:
        if not path.is_file():
            raise UnreadableError("a broken link, or not a readable file")
        # A stream prevents decoders from memory-mapping the file, which would hide truncation.
        with path.open("rb") as stream, use_pillow_limits():
            yield stream
    except (UnreadableError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableError(decoders.TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise UnreadableError("not an image" if path.stat().st_size else "empty file") from error
    except Exception as error:  # Decoders raise many exception types for a corrupt file.
        reason = getattr(error, "strerror", None) or f"damaged or cut off: {error}"
        raise UnreadableError(reason.strip()) from error
