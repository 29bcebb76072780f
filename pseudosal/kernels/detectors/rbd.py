"""RBD: saliency as contrast to the regions that are strongly connected to the image border.

Zhu, Liang, Wei and Sun (2014), Saliency Optimization from Robust Background Detection.
The constants are those of the authors' code, which differ from the paper's.
"""

import cv2
import numpy as np

from pseudosal.kernels.base.arrays import normalize_range, to_uint8
from pseudosal.kernels.base.color import to_lab_colors
from pseudosal.kernels.graphs import regions as graph
from pseudosal.kernels.graphs.geodesic import (
    apply_gaussian,
    compute_boundary_connectivity,
    compute_shortest_paths,
)
from pseudosal.kernels.graphs.slic import Slic

REGION_AREA = 600
MAX_FRAME_WIDTH = 30


def compute_saliency(image: np.ndarray) -> np.ndarray:
    """Return the float32 (H, W) saliency in [0, 1] of a uint8 RGB (H, W, 3) `image`."""
    result = np.zeros(image.shape[:2], np.float32)
    interior = _find_frame_interior(image)
    image = np.ascontiguousarray(image[interior])
    regions = Slic(image)(round(image.shape[0] * image.shape[1] / REGION_AREA), 20)
    if regions.size > 1:
        result[interior] = graph.paint_regions(regions, _score_regions(image, regions))
    return result


def _score_regions(image: np.ndarray, regions: graph.Regions) -> np.ndarray:
    means, centroids, _ = graph.describe_regions(regions, graph.compute_row_sums(image))
    contrast = graph.compute_distances(to_lab_colors(means)).astype(np.float32)
    precedes = graph.compute_adjacency(regions, False)
    adjacent = precedes | precedes.T
    near = graph.expand_adjacency(adjacent)
    border = graph.find_border_regions(regions, 8)
    border_pairs = np.outer(border, border)

    low = np.where(adjacent, contrast, np.inf).min(axis=1).mean()
    noise = np.where(near, contrast, np.inf).min(axis=1).mean()
    edges = np.sort(contrast[adjacent])[::2]  # Each edge appears twice.
    high = edges[-max(1, round(len(edges) / 100)) :].mean()

    lengths = np.where(adjacent | border_pairs, np.maximum(contrast - noise, 0), np.inf)
    sigma = max(5, min(10, 3 * low, high / 10))
    connectivity = compute_boundary_connectivity(
        apply_gaussian(compute_shortest_paths(lengths), sigma), border
    )
    background = 1 - np.exp(-(connectivity**2) / 2)

    foreground = normalize_range(
        (contrast * apply_gaussian(graph.compute_distances(centroids), 0.4)) @ background
    )
    otsu, _ = cv2.threshold(to_uint8(foreground), 0, 255, cv2.THRESH_OTSU)
    foreground[foreground < otsu / 255] = 0

    smoothness = apply_gaussian(contrast, max(1e-6, min(3 * low, high / 5, 20)))
    smoothness = smoothness * (near | border_pairs) + 0.1 * precedes + 0.1 * precedes.T
    data_weights = 5 * np.where(connectivity > 3, 1000, background) + foreground
    system = np.diag(smoothness.sum(axis=1) + data_weights) - smoothness
    return normalize_range(np.linalg.solve(system, foreground))


def _find_frame_interior(image: np.ndarray) -> tuple[slice, slice]:
    """Return row and column slices that exclude a decorative frame, if `image` has one."""
    height, width = image.shape[:2]
    if min(height, width) < 100:
        return slice(None), slice(None)
    dy, dx = cv2.spatialGradient(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))[::-1]
    magnitude = np.square(dy, dtype=np.float32) + np.square(dx, dtype=np.float32)
    threshold = 4 * magnitude.mean()
    views = magnitude, magnitude[::-1], magnitude.T, magnitude.T[::-1]
    widths = [_measure_frame_width(view[: MAX_FRAME_WIDTH + 1], threshold) for view in views]
    top, bottom, left, right = (margin or max(widths) for margin in widths)
    return slice(top, height - bottom), slice(left, width - right)


def _measure_frame_width(magnitude: np.ndarray, threshold: float) -> int:
    """Return the row count up to the innermost row that is mostly a gradient ridge, or 0."""
    rows = magnitude[1:-1]
    # A sharp step gives a ridge two rows wide; a strict maximum would pick one of them by noise.
    edges = (rows > threshold) & (rows >= 0.8 * np.maximum(magnitude[:-2], magnitude[2:]))
    lines = np.flatnonzero(edges.mean(axis=1) > 0.6)
    return int(lines[-1]) + 2 if len(lines) else 0
