"""Visualizations of masks and maps. All outputs are uint8 RGB."""

from collections.abc import Sequence

import cv2
import numpy as np

from pseudosal.kernels.base.arrays import resize_image
from pseudosal.threshold import binarize

BACKGROUND = 250
TEXT_RGB = 30, 30, 30
OUTLINE_RGB = 255, 40, 140
LINE_HEIGHT = 18  # In pixels.
GAP = 4

Panel = tuple[str, np.ndarray]


def draw_overlay(image: np.ndarray, mask: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return `image` at `height` x `width`, dimmed outside `mask` and with the mask outlined."""
    image, mask = resize_image(image, height, width), resize_image(mask, height, width)
    gain = cv2.cvtColor(cv2.convertScaleAbs(mask, alpha=0.5, beta=0.5 * 255), cv2.COLOR_GRAY2RGB)
    overlay = cv2.multiply(image, gain, scale=1 / 255)
    outlines, _ = cv2.findContours(
        binarize(mask).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE
    )
    thickness = 1 + max(height, width) // 450  # Stays visible when a large image is downscaled.
    return cv2.drawContours(overlay, outlines, -1, OUTLINE_RGB, thickness, cv2.LINE_AA)


def draw_agreement(maps: np.ndarray) -> np.ndarray:
    """Return a heat map of how many uint8 `maps` mark each pixel: black (none), red, pale (all)."""
    votes = binarize(maps).sum(axis=0, dtype=np.uint8) * np.uint8(255 // len(maps))
    return cv2.cvtColor(cv2.applyColorMap(votes, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)


def draw_sheet(
    rows: Sequence[Sequence[Panel]], notes: Sequence[str], height: int, width: int
) -> np.ndarray:
    """Return a grid of captioned `height` x `width` panels, with `notes` as text lines below."""
    x_step, y_step = max(width, 110) + GAP, height + LINE_HEIGHT + GAP
    size = len(rows) * y_step + len(notes) * LINE_HEIGHT + GAP, max(map(len, rows)) * x_step + GAP
    page = np.full((*size, 3), BACKGROUND, np.uint8)
    for row, panels in enumerate(rows):
        for column, (caption, panel) in enumerate(panels):
            top, left = row * y_step + LINE_HEIGHT, column * x_step + GAP
            panel = resize_image(panel, height, width)
            rgb = panel if panel.ndim == 3 else cv2.cvtColor(panel, cv2.COLOR_GRAY2RGB)
            page[top : top + height, left : left + width] = rgb
            _put_text(page, caption, top, left)
    for line, note in enumerate(notes, 1):
        _put_text(page, note, len(rows) * y_step + line * LINE_HEIGHT, GAP)
    return page


def _put_text(page: np.ndarray, text: str, bottom: int, left: int) -> None:
    cv2.putText(
        page, text, (left, bottom - 5), cv2.FONT_HERSHEY_SIMPLEX, 0.4, TEXT_RGB, 1, cv2.LINE_AA
    )
