"""Boundary connectivity (Zhu et al. 2014): how strongly a region touches the image border."""

import numpy as np

from pseudosal.kernels.base.jit import compile_kernel

_FIXED_POINT_SCALE = 1024
_INFINITY = 2**29


def apply_gaussian(distance: np.ndarray, sigma: float) -> np.ndarray:
    """Return the Gaussian weight of each `distance`, truncated to 0 beyond 3 * `sigma`."""
    scaled = (distance / sigma).astype(np.float32, copy=False)
    return np.exp(-0.5 * np.minimum(scaled, 3) ** 2) * (scaled <= 3)


def compute_boundary_connectivity(affinity: np.ndarray, border: np.ndarray) -> np.ndarray:
    """Return border length / sqrt(area) of each node's soft region, a row of `affinity` (N, N)."""
    return (affinity * border).sum(axis=1) / np.sqrt(affinity.sum(axis=1))


@compile_kernel
def compute_shortest_paths(lengths: np.ndarray) -> np.ndarray:
    """Return all-pairs shortest path lengths by Floyd-Warshall (vectorized).

    It is faster than Dijkstra on small graphs. In `lengths` (N, N), inf is no edge; 0 is an edge.
    """
    size = len(lengths)
    # Fixed point, since integer min vectorizes well; rows are padded to avoid a scalar remainder.
    paths = np.full((size, -(-size // 32) * 32), _INFINITY, np.int32)
    for i in range(size):
        for j in range(size):
            paths[i, j] = min(lengths[i, j] * _FIXED_POINT_SCALE + 0.5, _INFINITY) if i != j else 0
    for via in range(size):
        from_via = paths[via].copy()
        for i in range(size):
            to_via = paths[i, via]
            if to_via < _INFINITY:
                for j in range(len(from_via)):
                    paths[i, j] = min(paths[i, j], np.int32(to_via + from_via[j]))
    return np.where(paths[:, :size] < _INFINITY, paths[:, :size] / _FIXED_POINT_SCALE, np.inf)
