"""MC: saliency as the time until a random walk is absorbed at the image border.

Jiang, Zhang, Lu, Yang and Yang (2013), Saliency Detection via Absorbing Markov Chain.
"""

import numpy as np

from pseudosal.kernels.base.arrays import normalize_range
from pseudosal.kernels.base.color import to_lab_colors
from pseudosal.kernels.graphs import regions as graph
from pseudosal.kernels.graphs.slic import Slic

FRAME_COUPLING = 13  # A border with at most this total edge weight to the interior is a frame.
OUTLIER_DEGREE = 1.1  # A region with a lower degree would trap the random walk.


def compute_saliency(image: np.ndarray) -> np.ndarray:
    """Return the float32 (H, W) saliency in [0, 1] of a uint8 RGB (H, W, 3) `image`."""
    regions = Slic(image)(250, 20)
    if regions.size < 2:
        return np.zeros(image.shape[:2], np.float32)
    adjacent = graph.compute_adjacency(regions, True)
    adjacent |= adjacent.T
    colors = to_lab_colors(graph.describe_regions(regions, graph.compute_row_sums(image))[0])
    weights = _compute_weights(graph.expand_adjacency(_wrap_adjacency(regions, adjacent)), colors)
    degrees = weights.sum(axis=1)

    absorbing = border = graph.find_border_regions(regions, 1)
    outliers = degrees < OUTLIER_DEGREE
    transient = ~outliers
    if (weights[border] * adjacent[border])[:, ~border].sum() <= FRAME_COUPLING:
        absorbing = adjacent[border].any(axis=0) & ~border
        transient &= ~border

    scores = np.zeros(regions.size)
    if (absorbing & transient).any():
        scores[transient] = _solve_absorption(weights, degrees, transient, absorbing & transient)
    for region in np.flatnonzero(outliers):
        scores[region] = (scores[adjacent[region]] > 0.3).any()
    return graph.paint_regions(regions, scores)


def _wrap_adjacency(regions: graph.Regions, adjacent: np.ndarray) -> np.ndarray:
    """Return `adjacent` with added edges between regions on opposite image borders."""
    height, width = regions.height, regions.width
    top, left = np.arange(width), np.arange(height) * width
    first = graph.find_regions_at(regions, np.concatenate([top, left]))
    last = graph.find_regions_at(
        regions, np.concatenate([top + (height - 1) * width, left + width - 1])
    )
    wrapped = adjacent.copy()
    wrapped[first, last] = wrapped[last, first] = True
    return wrapped


def _compute_weights(edges: np.ndarray, colors: np.ndarray) -> np.ndarray:
    weights = np.eye(len(edges))
    weights[edges] = np.exp(-10 * normalize_range(graph.compute_distances(colors)[edges])) + 1e-5
    return weights


def _solve_absorption(
    weights: np.ndarray, degrees: np.ndarray, transient: np.ndarray, absorbing: np.ndarray
) -> np.ndarray:
    weights, degrees = weights[transient], degrees[transient]
    outflow = degrees + weights[:, absorbing].sum(axis=1)
    system = np.diag(outflow) - weights[:, transient]
    unweighted, weighted = np.linalg.solve(system, np.stack([outflow, outflow / degrees], axis=1)).T
    times = normalize_range(unweighted)
    # Many mid-range times indicate a large smooth background, which the weighted time suppresses.
    bins = np.minimum(times * 10, 9).astype(int)
    return normalize_range(weighted) if np.minimum(bins + 1, 10 - bins).mean() >= 2 else times
