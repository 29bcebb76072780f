"""Detection of a plain border or letterbox, so that it is cropped before the image is resized."""

import cv2
import numpy as np

TOLERANCE = 10  # In 8-bit levels: the JPEG noise on a flat colour.
MIN_THICKNESS = 0.02  # As a fraction of the height or width. A thinner border changes no mask.
INSET = 3  # Distance in pixels from the border at which content is tested, past JPEG ringing.
MIN_CONTACT = 0.8  # Content meets its border along this fraction of an edge; an object does not.
MIN_AREA = 0.1  # A smaller rectangle is an object on a plain background.
MIN_EVENNESS = 0.85  # A frame's narrowest margin over its widest; lower around a book.


def find_content_box(pixels: np.ndarray) -> tuple[int, int, int, int]:
    """Return (top, left, bottom, right) of the content inside any plain border of uint8 RGB."""
    height, width = pixels.shape[:2]
    full_box, color = (0, 0, height, width), pixels[0, 0]
    if _find_different(pixels[-1:, -1:], color).any():
        return full_box
    content = _find_different(pixels, color)
    (top, bottom), (left, right) = (_measure_margins(content.max(axis=axis)) for axis in (1, 0))
    box = np.s_[top : height - bottom, left : width - right]
    inner = content[box]
    if not (top or left) or min(inner.shape) <= 4 * INSET or inner.size < MIN_AREA * content.size:
        return full_box
    margins = np.array([top, bottom, left, right])
    is_even = any(
        m.min() >= MIN_EVENNESS * m.max()
        for m in (margins, margins * [width, width, *[height] * 2])
    )
    edges = inner[INSET], inner[-1 - INSET], inner[:, INSET], inner[:, -1 - INSET]
    is_straight = all(
        edge.mean() >= MIN_CONTACT for edge, m in zip(edges, margins, strict=True) if m
    )
    inside = pixels[box][INSET:-INSET, INSET:-INSET]
    has_detail = _find_different(inside, inside[0, 0]).mean() >= 0.01  # A plain one is an object.
    if is_straight and has_detail and (is_even or not margins.all()):
        return top, left, height - bottom, width - right
    return full_box


def _find_different(pixels: np.ndarray, color: np.ndarray) -> np.ndarray:
    return cv2.inRange(pixels, color.astype(int) - TOLERANCE, color.astype(int) + TOLERANCE) == 0


def _measure_margins(used: np.ndarray) -> tuple[int, int]:
    """Count the unused lines at each end of `used`; return (0, 0) if either margin is too thin."""
    margins = int(used.argmax()), int(used[::-1].argmax())
    return margins if min(margins) >= MIN_THICKNESS * len(used) else (0, 0)
