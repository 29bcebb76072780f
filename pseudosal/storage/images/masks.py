"""Reading masks and saliency maps: label images, color masks and soft masks.

A label image is piecewise constant, and every label but the background is foreground. A soft
mask has gradual transitions, and keeps its values.
"""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ImageColor

from pseudosal.storage.images import decoders
from pseudosal.storage.images.decoders import UnreadableError
from pseudosal.storage.images.reading import apply_orientation, open_stream
from pseudosal.storage.images.writing import is_signed
from pseudosal.threshold import binarize

INDEX_LIMIT = 32  # A lower level looks black, so it is a class index and not a display color.
VOID_INDEX = 255  # Among class indices it means "ignore", and is read as background.
MIN_RAMP_FRACTION = 0.1  # Fraction of value changes that continue a ramp in a soft mask.
MAX_BORDER_FRACTION = 2 / 3  # Foreground on more of the border suggests an inverted mask.
MIN_COLOR_FRACTION = 0.05  # A color in fewer of the flat foreground pixels is an artifact.
HINT = (
    "Say which value is background with --mask-background, or scan.mask_background in "
    "params.yaml: white, black, a number such as 1, '#rrggbb' or transparent"
)
_KERNEL = np.ones((3, 3), np.uint8)

Background = int | tuple[int, ...]  # A gray level or label, or an RGB color.


@dataclass(frozen=True)
class _Raster:
    """The decoded pixels of a mask file, before any interpretation."""

    pixels: np.ndarray  # uint8 (H, W) if gray, else (H, W, 3).
    labels: np.ndarray | None  # Stored values or palette indices (H, W). None for direct color.
    is_lossy: bool = False


def read_mask(path: Path, background: str | None = None) -> np.ndarray:
    """Read a correction or a ground-truth mask as uint8 (H, W), with 255 for foreground.

    `background` is the user's `mask_background`. Without it, a file whose background value is
    ambiguous raises `UnreadableError`.
    """
    return _read_foreground(path, background, is_map=False)


def read_map(path: Path) -> np.ndarray:
    """Read a saliency map as uint8 (H, W). Gray levels are saliency, even in constant regions."""
    return _read_foreground(path, "black", is_map=True)


def parse_background(text: str) -> Background:
    """Parse a `mask_background` value. Raises `ValueError` for an unknown color."""
    if text.isdecimal():
        return int(text)
    return 0 if text == "transparent" else ImageColor.getcolor(text, "RGB")


def _read_foreground(path: Path, background: str | None, is_map: bool) -> np.ndarray:
    with open_stream(path) as stream:
        page = decoders.decode_page(stream, None)
        raster, alpha = _split_alpha(page)
    is_photo = raster.pixels.ndim == 3 and _is_photo(raster.pixels)
    if alpha is not None and (is_photo or _is_brush_layer(raster.pixels, alpha, background)):
        if raster.labels is not None and page.image.mode == "P":
            alpha = alpha * ~_find_void(raster.labels)
        raster, alpha = _Raster(alpha, alpha), None
    elif is_photo:
        raise UnreadableError("a colour image, not a map or a mask")
    if is_signed(path):  # Written by pseudosal, possibly edited: white is foreground.
        mask = _compute_brightness(raster.pixels)
    else:
        mask = _resolve_background(raster, background, is_map)
    return apply_orientation(mask if alpha is None else np.minimum(mask, alpha), page.orientation)


def _split_alpha(page: decoders.Page) -> tuple[_Raster, np.ndarray | None]:
    image, alpha = page.image, None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = np.asarray(image.getchannel("A"))
        alpha = alpha if alpha.min() < 255 else None
    pixels = np.asarray(image if image.mode == "L" else image.convert("RGB"))
    if pixels.ndim == 3 and (pixels[..., 1:] == pixels[..., :1]).all():
        pixels = np.ascontiguousarray(pixels[..., 0])
    if pixels.ndim == 2:
        labels = pixels if page.samples is None else np.nan_to_num(page.samples[..., 0])
    else:
        labels = np.asarray(page.image) if page.image.mode == "P" else None
    return _Raster(pixels, labels, page.is_lossy), alpha


def _is_brush_layer(pixels: np.ndarray, alpha: np.ndarray, background: str | None) -> bool:
    """Return whether `alpha` alone is the mask. Otherwise opaque black is background as well."""
    is_black = _compute_brightness(pixels)[alpha >= alpha.max() / 2] < INDEX_LIMIT
    if background == "transparent" or is_black.all() or not is_black.any():
        return True
    if pixels.ndim == 3 and background is None:
        raise UnreadableError(f"ambiguous: it has black, colored and transparent areas. {HINT}")
    return False


def _resolve_background(raster: _Raster, background: str | None, is_map: bool) -> np.ndarray:
    """Return the mask for `background`, unless only a background of 0 gives a plausible mask.

    One setting then works for corrections and ground-truth masks that come from different tools.
    """
    if is_map:
        return _extract_foreground(raster, 0, is_map)
    user_mask = None
    if background is not None:
        value = parse_background(background)
        user_mask = _extract_foreground(raster, value, is_map)
        if user_mask.all() and np.any(value):  # The file does not have that value.
            user_mask = None
        elif _has_plausible_border(user_mask):
            return user_mask
    mask = _extract_foreground(raster, 0, is_map)
    if (
        _has_plausible_border(mask)
        or (raster.pixels == raster.pixels[0, 0]).all()
        or (raster.labels is not None and _is_indexed(raster.labels) and not mask.all())
    ):
        return mask
    if user_mask is not None:
        return user_mask
    corner = raster.pixels[0, 0]
    value_text = corner if raster.labels is None else raster.labels[0, 0]
    value_text = f"#{corner.tobytes().hex()}" if corner.ndim else value_text
    raise UnreadableError(
        f"ambiguous: most of its border is not 0 or black (its corner is {value_text}), so the "
        f"mask may be inverted or have another background. {HINT}"
    )


def _extract_foreground(raster: _Raster, background: Background, is_map: bool) -> np.ndarray:
    """Return the uint8 mask of the pixels in `raster` that differ from `background`."""
    pixels, labels = raster.pixels, raster.labels
    color = np.broadcast_to(np.minimum(background, 255), 3).astype(np.uint8)
    if pixels.ndim == 3:
        distance = cv2.absdiff(pixels, color[None] * 1.0).sum(axis=2, dtype=np.uint16)
        if raster.is_lossy or _is_soft(distance):
            return _normalize_distance(distance, raster.is_lossy)
        if labels is None:
            return (distance > 0) * np.uint8(255)
        is_index = isinstance(background, int) and background > 0
        foreground = labels != background if is_index else distance > 0
        return (foreground & ~_find_void(labels)) * np.uint8(255)
    assert labels is not None
    if not raster.is_lossy and _is_label_image(labels, is_map):
        is_white = (color == 255).all() and labels.max() > 255
        foreground = pixels != 255 if is_white else labels != np.max(background)
        return (foreground & ~_find_void(labels)) * np.uint8(255)
    level = int(color.max())
    distance = cv2.absdiff(pixels, np.full_like(pixels, level)) if level else pixels
    is_faint = not is_map and distance.any() and not binarize(distance).any()
    return _normalize_distance(distance, raster.is_lossy) if is_faint else distance


def _is_indexed(labels: np.ndarray) -> bool:
    """Return whether `labels` has class indices, and otherwise only 0 and `VOID_INDEX`."""
    return bool(1 <= np.where(labels == VOID_INDEX, 0, labels).max() < INDEX_LIMIT)


def _is_label_image(labels: np.ndarray, is_map: bool) -> bool:
    if labels.dtype.kind == "f" and (labels % 1).any():
        return False
    if labels.max() < (2 if is_map else INDEX_LIMIT):
        return True
    if ((labels == 0) | (labels == 255)).all():
        return False
    if (is_map and not _is_indexed(labels)) or _is_soft(labels):
        return False
    if labels.max() != 255:
        return True
    # A few isolated gray pixels in a black-and-white mask are not labels.
    return bool((_find_flat_pixels(labels) & (labels > 0) & (labels < 255)).any())


def _is_soft(values: np.ndarray) -> bool:
    """Return whether rows and columns have ramps: consecutive changes in the same direction.

    Nested labels also form ramps, but with wide steps, so those count only if there are many
    levels and the highest is white.
    """
    change_count = ramp_count = 0
    for lines in values, values.T:
        sample = lines[:: 1 + len(lines) // 512].astype(np.float32)
        steps = np.diff(sample).ravel()
        positions = np.flatnonzero(steps)
        is_ramp = np.diff(steps[positions] > 0) == 0
        levels = np.unique(sample[:, 1:].ravel()[positions])
        if len(levels) <= INDEX_LIMIT or levels[-1] not in (255, 65535):
            is_ramp &= np.diff(positions) == 1
        change_count, ramp_count = change_count + len(positions), ramp_count + is_ramp.sum()
    return bool(ramp_count > MIN_RAMP_FRACTION * change_count)


def _find_void(labels: np.ndarray) -> np.ndarray:
    has_indices = labels.max() == VOID_INDEX and ((labels > 0) & (labels < INDEX_LIMIT)).any()
    return (labels == VOID_INDEX) & has_indices


def _find_flat_pixels(values: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(values.astype(np.float32), cv2.MORPH_GRADIENT, _KERNEL) == 0


def _normalize_distance(distance: np.ndarray, is_lossy: bool) -> np.ndarray:
    """Scale `distance` from the background so that the nearest foreground color maps to 255."""
    if 0 < distance.max() < INDEX_LIMIT:
        raise UnreadableError("its values are lost in compression noise: save it as a PNG")
    counts = np.bincount(distance[_find_flat_pixels(distance) & (distance >= INDEX_LIMIT)])
    foreground_levels = np.flatnonzero(counts > MIN_COLOR_FRACTION * counts.sum())
    opaque_level = foreground_levels.min(initial=max(int(distance.max()), 1))
    if is_lossy:
        return (distance > opaque_level / 2) * np.uint8(255)
    return cv2.convertScaleAbs(distance, alpha=255 / opaque_level)


def _compute_brightness(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 2 else pixels.max(axis=2)


def _has_plausible_border(mask: np.ndarray) -> bool:
    border = np.hstack([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    return bool(binarize(border).mean() <= MAX_BORDER_FRACTION)


def _is_photo(pixels: np.ndarray) -> bool:
    """Return whether `pixels` has both ramps and many colors. A JPEG mask has only ramps."""
    sample = cv2.resize(pixels, (48, 48), interpolation=cv2.INTER_NEAREST).reshape(-1, 3)
    chromatic = sample[np.ptp(sample, axis=1) > 8]
    counts = np.sort(np.unique(chromatic @ [1 << 16, 1 << 8, 1], return_counts=True)[1])
    has_many_colors = counts[:-32].sum() > 0.08 * len(sample)
    # An instance mask has many colors too, in flat regions of a lossless file.
    return has_many_colors and _is_soft(pixels.sum(axis=2, dtype=np.uint16) / 4)
