"""The objects of a mask: its connected components, excluding very small ones (specks)."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from pseudosal.threshold import binarize

MAX_SPECK_AREA = 0.001  # As a fraction of the image. A larger component is always an object.
MAX_SPECK_TOTAL = 0.01  # As a fraction of the mask, so a mask of many small objects keeps them.
MARGIN, MIN_MARGIN = 0.2, 16  # As a fraction of the objects' longer side, and in pixels.
GRID_LINES = 16  # Windows align to this many lines, so a slightly changed mask keeps its window.

Window = tuple[slice, slice]


class MaskObject(NamedTuple):
    """One object, as a bool mask of its bounding box."""

    top: int
    left: int
    mask: np.ndarray

    def paste_into(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the object's bool mask in a full image of the given `shape`."""
        full_mask = np.zeros(shape, bool)
        full_mask[self.top :, self.left :][: len(self.mask), : self.mask.shape[1]] = self.mask
        return full_mask


def find_objects(mask: np.ndarray) -> Iterator[MaskObject]:
    """Yield the objects of a uint8 `mask`, largest first."""
    x, y, width, height = cv2.boundingRect(binarize(mask).view(np.uint8))
    if not width:
        return
    inside = binarize(mask[y : y + height, x : x + width]).view(np.uint8)
    _, parts, stats, _ = cv2.connectedComponentsWithStats(inside)
    remaining = total = stats[1:, 4].sum()
    for part in np.argsort(-stats[1:, 4], kind="stable") + 1:
        left, top, width, height, area = stats[part].tolist()
        if remaining <= MAX_SPECK_TOTAL * total and area < MAX_SPECK_AREA * mask.size:
            return
        remaining -= area
        yield MaskObject(y + top, x + left, parts[top : top + height, left : left + width] == part)


def find_crop_window(mask: np.ndarray) -> Window | None:
    """Return slices around the foreground of a uint8 `mask`, with a margin; None if it is empty."""
    left, top, width, height = cv2.boundingRect(binarize(mask).view(np.uint8))
    margin = max(MARGIN * max(width, height), MIN_MARGIN)

    def get_span(start: int, length: int, size: int) -> slice:
        step = -(-size // GRID_LINES)
        first, last = (start - margin) // step, -(-(start + length + margin) // step)
        return slice(max(int(first) * step, 0), min(int(last) * step, size))

    return (
        (get_span(top, height, len(mask)), get_span(left, width, mask.shape[1])) if width else None
    )


def compute_signed_distance(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's distance from the outline of a bool `mask`, negative outside."""
    inside, outside = (
        cv2.distanceTransform(region.view(np.uint8), cv2.DIST_L2, 3).clip(max=sum(mask.shape))
        for region in (mask, ~mask)
    )
    return inside - outside
