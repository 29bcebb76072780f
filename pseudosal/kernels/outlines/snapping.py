"""Snapping of a coarse map's outline to image edges, without eroding thin parts.

A vote of similarly coloured neighbours shrinks small regions, since most neighbours are background.
Subtracting the vote of all neighbours leaves a local likelihood ratio: how much more frequent the
pixel's colour is in the object than around it.
"""

import cv2
import numpy as np

from pseudosal.kernels.base.arrays import resize_image
from pseudosal.kernels.base.color import to_lab_planes
from pseudosal.kernels.base.jit import compile_kernel
from pseudosal.kernels.base.logits import sigmoid, to_logits
from pseudosal.kernels.outlines.edges import EdgeSnapper, compute_affinities

COLOR_SCALES = np.array([8, 4, 4], np.float32)  # In Lab units. Lightness counts less than hue.
WIDE_RADIUS = 0.05  # As a fraction of the size: one patch, the typical error of an outline.
CLOSE_RADIUS = 0.012  # As a fraction of the size: two pixels of the grid.
VOTE_WEIGHT = 3.3  # Weight of the colour-weighted vote's logit, relative to the map's.
DISCOUNT = 0.65  # Fraction of the uniform vote that is subtracted. The remainder removes specks.
CLOSE_WEIGHT = 5  # The weight of the close neighbours' vote.
GAIN = 2  # Refined maps are averages, and so are underconfident.
BIAS = 0.2  # Towards the foreground, in logits.
MIN_PEAK, PEAK_GAIN = 2.5, 0.17  # A map with a lower peak logit is raised by gain * deficit.
PLAIN_PENALTY = 7  # In logits, for the colour of a plain background, as in the hole of a ring.
PLAIN_POWER = 8  # Exponent of that colour's background fraction; excludes skin and water.
BIN_WIDTH = 2  # Of the background's colour histogram, in Lab units.
STEPS = 3
GOLDEN_ANGLE = 2.39996


def snap_to_edges(saliency: np.ndarray, image: np.ndarray, size: int) -> np.ndarray:
    """Snap a soft float32 map to the edges of a uint8 RGB `image`; return it as (size, size)."""
    logits = resize_image(to_logits(saliency, 0.01), size, size)
    deficit = max(0, MIN_PEAK - float(cv2.blur(logits, (5, 5)).max()))
    lab = to_lab_planes(resize_image(image, size, size))
    logits = (
        GAIN * (logits + PEAK_GAIN * deficit)
        + BIAS
        - PLAIN_PENALTY * _match_background(lab, logits < 0) ** PLAIN_POWER
    )
    wide, close = (
        Neighborhood(lab, WIDE_RADIUS * size, 48),
        Neighborhood(lab, CLOSE_RADIUS * size, 16),
    )
    mask = sigmoid(logits)
    for _ in range(STEPS):
        updated = logits + wide.compute_color_logits(mask)
        mask = sigmoid(updated + CLOSE_WEIGHT * (2 * close.compute_votes(sigmoid(updated))[0] - 1))
    return mask


def refine_boundary(mask: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Snap a square `mask` to the edges of `image` at twice its size, for sub-pixel accuracy."""
    size = len(mask)
    snapper = EdgeSnapper(resize_image(image, 2 * size, 2 * size), radius=2, dilation=2)
    return resize_image(snapper(resize_image(mask, 2 * size, 2 * size), STEPS), size, size)


def _match_background(lab: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return, for each pixel, the fraction of the `background` with nearly the same colour."""
    bins = (lab - lab.min((1, 2), keepdims=True)) / BIN_WIDTH + 1  # An empty bin at each end.
    shape = tuple(int(maximum) + 2 for maximum in bins.max((1, 2)))
    index = np.ravel_multi_index(tuple(bins.astype(np.intp)), shape)
    counts = np.bincount(index[background], minlength=np.prod(shape)).astype(np.float32)
    for step in 1, shape[2], shape[1] * shape[2]:
        counts[step:-step] += counts[: -2 * step] + counts[2 * step :]
    return counts[index] / max(int(background.sum()), 1)


class Neighborhood:
    """For each pixel of Lab planes (3, H, W), `count` neighbours on a spiral within `radius`."""

    def __init__(self, lab: np.ndarray, radius: float, count: int) -> None:
        indices = np.arange(count // 2)
        radii = 1 + max(radius - 1, 0) * np.sqrt((indices + 0.5) / len(indices))
        angles = indices * GOLDEN_ANGLE
        offsets = np.rint(radii * [np.sin(angles), np.cos(angles)]).T.astype(np.int64)
        self._margin = int(abs(offsets).max())
        self._window = np.ascontiguousarray(np.vstack([offsets, -offsets]) + self._margin)
        planes = np.array([self._pad_plane(p / s) for p, s in zip(lab, COLOR_SCALES, strict=True)])
        self._weights = compute_affinities(planes, self._window, self._margin)

    def compute_votes(self, saliency: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a float32 map's mean over the neighbours: colour-weighted, and uniform."""
        return _sum_votes(self._pad_plane(saliency), self._weights, self._window)

    def compute_color_logits(self, saliency: np.ndarray) -> np.ndarray:
        """Return the term that each pixel's colour adds to its logit."""
        weighted, uniform = self.compute_votes(saliency)
        return VOTE_WEIGHT * (to_logits(weighted) - DISCOUNT * to_logits(uniform))

    def snap_logits(self, logits: np.ndarray) -> np.ndarray:
        """Convert `logits` to an edge-aligned map, in two steps without the close neighbours."""
        return sigmoid(
            logits
            + self.compute_color_logits(
                sigmoid(logits + self.compute_color_logits(sigmoid(logits)))
            )
        )

    def _pad_plane(self, plane: np.ndarray) -> np.ndarray:
        margin = self._margin
        return cv2.copyMakeBorder(plane, margin, margin, margin, margin, cv2.BORDER_REFLECT)


@compile_kernel
def _sum_votes(
    padded: np.ndarray, weights: np.ndarray, window: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    height, count, width = weights.shape
    weighted, uniform = np.zeros((height, width), np.float32), np.zeros((height, width), np.float32)
    for y in range(height):
        for k in range(count):
            row, shift = y + window[k, 0], np.uint32(window[k, 1])
            for x in range(np.uint32(width)):
                value = padded[row, x + shift]
                weighted[y, x] += weights[y, k, x] * value
                uniform[y, x] += value
    return weighted, uniform / np.float32(count)
