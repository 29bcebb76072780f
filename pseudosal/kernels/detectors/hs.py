"""HS: local contrast in three nested segmentations, combined by inference on their tree.

Yan, Xu, Shi and Jia (2013), Hierarchical Saliency Detection. No source was published, so the
constants here are a reconstruction.
"""

import cv2
import numpy as np

from pseudosal.kernels.base.arrays import normalize_range
from pseudosal.kernels.base.jit import compile_kernel
from pseudosal.kernels.graphs.hierarchy import Layer, coarsen_layer, segment_watershed

SIZES = 5, 17, 33  # Per layer: every region contains a square of this size, in pixels.
DATA_WEIGHTS = (
    0.5,
    4.0,
    2.0,
)  # Per layer: weight of the data term, which ties scores to the layer's cue.
COUPLING = 4.0  # Weight of the term that ties a region's score to its parent's.
CENTER_BIAS = 6
STEEPNESS = 8  # Slope of the final sigmoid; without it maps have less contrast than the authors'.


def compute_saliency(image: np.ndarray) -> np.ndarray:
    """Return the float32 (H, W) saliency in [0, 1] of a uint8 RGB (H, W, 3) `image`."""
    layer = _oversegment_image(image)
    layers, parents = [], []
    for size in SIZES:
        layer, merged_into = coarsen_layer(layer, size)
        layers.append(layer)
        parents.append(merged_into)
    cues = [_compute_cue(layer, 0.04 * size) for layer, size in zip(layers, SIZES, strict=True)]
    scores = np.tanh(STEEPNESS / 2 * (normalize_range(infer_hierarchy(cues, parents[1:])) - 0.5))
    return normalize_range(scores).astype(np.float32).take(layers[0].labels)


def infer_hierarchy(cues: list[np.ndarray], parents: list[np.ndarray]) -> np.ndarray:
    """Return the finest layer's scores at the exact minimum of the tree's quadratic energy."""
    diagonal = [np.full(len(cue), weight) for cue, weight in zip(cues, DATA_WEIGHTS, strict=True)]
    rhs = [weight * cue for cue, weight in zip(cues, DATA_WEIGHTS, strict=True)]
    for level, parent in enumerate(parents):
        factor = COUPLING / (diagonal[level] + COUPLING)
        diagonal[level + 1] += np.bincount(parent, factor * diagonal[level])
        rhs[level + 1] += np.bincount(parent, factor * rhs[level])
    scores = rhs[-1] / diagonal[-1]
    for level in reversed(range(len(parents))):
        scores = (rhs[level] + COUPLING * scores[parents[level]]) / (diagonal[level] + COUPLING)
    return scores


def _oversegment_image(image: np.ndarray) -> Layer:
    """Return color-gradient basins, with sums of L, u, v, row, column and the center prior."""
    height, width = image.shape[:2]
    values = np.empty((6, height, width), np.float32)
    values[:3] = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2Luv))
    values[:3] *= np.array([100, 354, 262], np.float32)[:, None, None] / 255
    rows, columns = ((np.arange(size, dtype=np.float32) + 0.5) / size for size in (height, width))
    values[3], values[4] = rows[:, None], columns
    values[5] = np.outer(*(np.exp(-CENTER_BIAS * (axis - 0.5) ** 2) for axis in (rows, columns)))
    gradient = np.zeros((height, width), np.float32)
    for plane in values[:3]:
        for order in (0, 1):
            cv2.accumulateSquare(cv2.Sobel(plane, -1, order, 1 - order), gradient)
    return segment_watershed(gradient, values)


def _compute_cue(layer: Layer, radius: float) -> np.ndarray:
    areas = layer.sums[:, -1].astype(np.float32)
    means = np.ascontiguousarray(layer.sums.T / areas, np.float32)
    return normalize_range(_compute_contrast(means, areas, radius) * means[5])


@compile_kernel
def _compute_contrast(means: np.ndarray, areas: np.ndarray, radius: float) -> np.ndarray:
    contrast, step = np.empty(len(areas)), np.float32(1 / (256 * radius))
    light, u, v, y, x = means[0], means[1], means[2], means[3], means[4]
    for i in range(len(areas)):
        total = np.float32(0)
        for j in range(len(areas)):
            # (1 - z / 256)^256 approximates exp(-z) within 0.002 and, unlike exp, vectorizes.
            weight = np.float32(1) - step * ((y[i] - y[j]) ** 2 + (x[i] - x[j]) ** 2)
            for _ in range(8):
                weight *= weight
            distance = (light[i] - light[j]) ** 2 + (u[i] - u[j]) ** 2 + (v[i] - v[j]) ** 2
            total += areas[j] * weight * np.sqrt(distance)
        contrast[i] = total
    return contrast
