"""Aligning a mask with an image that has an EXIF orientation.

Some annotation tools show such an image upright, and others show its stored pixels.
"""

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from pseudosal.storage.images import decoders
from pseudosal.storage.images.decoders import UnreadableError
from pseudosal.storage.images.masks import read_mask
from pseudosal.storage.images.reading import apply_orientation, open_stream, read_image
from pseudosal.storage.images.writing import is_signed

SIZE = 128  # Width and height at which mask outlines are compared with image edges.
MIN_SCORE_RATIO = 1.5  # Minimum ratio of the better alignment's score to the other's.
MIN_EQUIVALENT_IOU = 0.95  # Above it, the mask is symmetric and either alignment is valid.
ASPECT_TOLERANCE = 0.02


def infer_mask_orientation(mask: np.ndarray, mask_path: Path, image_path: Path) -> int:
    """Return the EXIF orientation to apply to `mask` so that it matches the upright image.

    The aspect ratio is compared first, then the image's edges. If both are inconclusive,
    `UnreadableError` is raised.
    """
    orientation = _read_orientation(image_path)
    if orientation not in range(2, 9) or is_signed(mask_path) or _read_orientation(mask_path):
        return 1
    image = read_image(image_path, min_size=SIZE)
    candidates = {
        key: cv2.resize(rotated, (SIZE, SIZE), interpolation=cv2.INTER_AREA)
        for key in (1, orientation)
        if has_same_aspect(
            (rotated := apply_orientation(mask, key)).shape, (image.height, image.width)
        )
    }
    if len(candidates) < 2:
        return next(iter(candidates), 1)
    upright, stored = candidates.values()
    if np.minimum(upright, stored).sum() >= MIN_EQUIVALENT_IOU * np.maximum(upright, stored).sum():
        return 1
    pixels = cv2.resize(image.composite_on_gray(), (SIZE, SIZE), interpolation=cv2.INTER_AREA)
    upright_score, stored_score = (_score_alignment(pixels, option) for option in (upright, stored))
    if max(upright_score, stored_score) > MIN_SCORE_RATIO * min(upright_score, stored_score):
        return 1 if upright_score > stored_score else orientation
    raise UnreadableError(
        f"ambiguous: {image_path.name} has EXIF orientation {orientation}, and the mask may be "
        "drawn on the upright or the stored pixels. Tag the mask with `exiftool -Orientation#=1` "
        f"for upright or `#={orientation}` for stored, or save the image without rotation"
    )


def read_aligned_mask(
    mask_path: Path, image_path: Path | None, background: str | None
) -> np.ndarray:
    """Read `mask_path`, rotated to match the upright image at `image_path` if that is given."""
    mask = read_mask(mask_path, background)
    orientation = infer_mask_orientation(mask, mask_path, image_path) if image_path else 1
    return apply_orientation(mask, orientation)


def has_same_aspect(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Return whether two (height, width) shapes have the same aspect ratio."""
    return bool(np.isclose(first[0] / first[1], second[0] / second[1], ASPECT_TOLERANCE))


def _read_orientation(path: Path) -> int:
    """Return the EXIF orientation, or 0 if `path` has no such tag or cannot be read."""
    with suppress(UnreadableError), open_stream(path) as stream:
        return decoders.read_orientation(stream) or 0
    return 0


def _score_alignment(pixels: np.ndarray, mask: np.ndarray) -> float:
    """Return the ratio of the image gradient across the mask's outline to that along it."""
    image_dy, image_dx = np.gradient(cv2.blur(pixels.astype(np.float32), (3, 3)), axis=(0, 1))
    mask_dy, mask_dx = np.gradient(
        cv2.blur(mask.astype(np.float32), (3, 3))[..., None], axis=(0, 1)
    )
    across = np.abs(image_dy * mask_dy + image_dx * mask_dx).sum()
    along = np.abs(image_dy * mask_dx - image_dx * mask_dy).sum()
    return float((across + 1) / (along + 1))
