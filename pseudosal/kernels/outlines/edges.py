"""Snapping of maps to image edges by mean-field iterations over a small window."""

import numpy as np

from pseudosal.kernels.base.color import to_lab_planes
from pseudosal.kernels.base.jit import compile_kernel

COLOR_SCALE = 6  # In Lab units. Neighbours much further apart than this have little weight.
VOTE_WEIGHT = 8  # Weight of the neighbours' vote, relative to the map's logits.


class EdgeSnapper:
    """Snaps maps to the edges of one image, whose colour affinities it computes once."""

    def __init__(self, image: np.ndarray, radius: int, dilation: int) -> None:
        window = np.mgrid[: 2 * radius + 1, : 2 * radius + 1].reshape(2, -1).T * dilation
        self._margin = margin = radius * dilation
        self._window = np.delete(window, len(window) // 2, axis=0)
        planes = np.pad(
            to_lab_planes(image) / COLOR_SCALE, [(0, 0), (margin,) * 2, (margin,) * 2], "edge"
        )
        self._weights = compute_affinities(planes, self._window, margin)

    def __call__(self, saliency: np.ndarray, steps: int) -> np.ndarray:
        """Smooth a float32 map in [0, 1], of the image's size, over pixels of similar colour."""
        contiguous = np.ascontiguousarray(saliency, np.float32)
        return _run_mean_field(contiguous, self._weights, self._window, self._margin, steps)


@compile_kernel
def compute_affinities(planes: np.ndarray, window: np.ndarray, margin: int) -> np.ndarray:
    """Return (H, neighbours, W) weights that sum to 1, from padded and scaled Lab `planes`."""
    height, width = planes.shape[1] - 2 * margin, planes.shape[2] - 2 * margin
    weights = np.empty((height, len(window), width), np.float32)
    unity = np.float32(1)
    for y in range(height):
        totals = np.zeros(width, np.float32)
        for k in range(len(window)):
            row, shift, center = y + window[k, 0], np.uint32(window[k, 1]), np.uint32(margin)
            for x in range(np.uint32(width)):
                cost = unity
                for channel in range(3):
                    cost += (
                        planes[channel, y + margin, x + center] - planes[channel, row, x + shift]
                    ) ** 2
                weights[y, k, x] = unity / (cost * cost)
                totals[x] += weights[y, k, x]
        for x in range(width):
            totals[x] = unity / totals[x]
        for k in range(len(window)):
            for x in range(width):
                weights[y, k, x] *= totals[x]
    return weights


@compile_kernel
def _run_mean_field(
    saliency: np.ndarray, weights: np.ndarray, window: np.ndarray, margin: int, steps: int
) -> np.ndarray:
    height, width = saliency.shape
    padded = np.empty((height + 2 * margin, width + 2 * margin), np.float32)
    snapped, votes = saliency.copy(), np.empty(width, np.float32)
    for _ in range(steps):
        _pad_edges(snapped, padded, margin)
        for y in range(height):
            votes[:] = -0.5  # The weights sum to 1, so a tie gives 0.
            for k in range(len(window)):
                row, shift = y + window[k, 0], np.uint32(window[k, 1])
                for x in range(np.uint32(width)):
                    votes[x] += weights[y, k, x] * padded[row, x + shift]
            for x in range(width):
                snapped[y, x] = _add_logit(saliency[y, x], votes[x] * np.float32(2 * VOTE_WEIGHT))
    return snapped


@compile_kernel
def _pad_edges(inner: np.ndarray, padded: np.ndarray, margin: int) -> None:
    height, width = inner.shape
    for y in range(len(padded)):
        row = inner[min(max(y - margin, 0), height - 1)]
        padded[y, :margin], padded[y, margin + width :] = row[0], row[-1]
        for x in range(np.uint32(width)):
            padded[y, x + np.uint32(margin)] = row[x]


@compile_kernel
def _add_logit(prob: np.float32, logit: np.float32) -> np.float32:
    """Add `logit` in logit space, by a Padé approximant to the 16th: `exp` won't vectorise."""
    prob = min(max(prob, np.float32(0.01)), np.float32(0.99))
    odd = logit / np.float32(32)
    even = np.float32(1) + odd * odd / np.float32(3)
    salient, rest = prob * (even + odd) ** 16, (np.float32(1) - prob) * (even - odd) ** 16
    return salient / (salient + rest)
