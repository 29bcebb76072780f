"""The region adjacency graph used by the detectors.

A segmentation is run-length encoded by rows: there are about 10 times fewer runs than pixels.
"""

from typing import NamedTuple

import numpy as np

from pseudosal.kernels.base.jit import compile_kernel


class Regions(NamedTuple):
    """A segmentation into `size` regions; run r is flat pixels `starts[r]:starts[r + 1]`.

    Each run lies in one row and belongs to region `labels[r]`.
    """

    height: int
    width: int
    size: int
    starts: np.ndarray
    labels: np.ndarray


@compile_kernel
def find_root(parents: np.ndarray, node: int) -> int:
    """Return the root of `node` in the union-find forest `parents`, with path halving."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@compile_kernel
def compute_row_sums(image: np.ndarray) -> np.ndarray:
    """Return prefix sums (C, H * W + 1) of uint8 (H, W, C); a run's sum is one subtraction."""
    pixels = image.reshape(-1, image.shape[2])
    sums = np.empty((image.shape[2], len(pixels) + 1), np.int32)
    for channel in range(image.shape[2]):
        sums[channel, 0] = total = 0
        for i in range(len(pixels)):
            total += pixels[i, channel]
            sums[channel, i + 1] = total
    return sums


@compile_kernel
def describe_regions(
    regions: Regions, sums: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each region's channel means from `sums`, centroid (row / H, column / W) and area."""
    means, centroids = np.zeros((regions.size, len(sums))), np.zeros((regions.size, 2))
    areas = np.zeros(regions.size)
    row = 0
    for run, label in enumerate(regions.labels):
        start, stop = regions.starts[run], regions.starts[run + 1]
        row += start >= (row + 1) * regions.width
        areas[label] += stop - start
        centroids[label, 0] += (stop - start) * (row + 1)
        centroids[label, 1] += (stop - start) * ((start + stop + 1) / 2 - row * regions.width)
        for channel in range(len(sums)):
            means[label, channel] += sums[channel, stop] - sums[channel, start]
    for region in range(regions.size):
        centroids[region, 0] /= areas[region] * regions.height
        centroids[region, 1] /= areas[region] * regions.width
        for channel in range(len(sums)):
            means[region, channel] /= areas[region]
    return means, centroids, areas


@compile_kernel
def compute_adjacency(regions: Regions, diagonal: bool) -> np.ndarray:
    """Return bool (N, N), true at `[i, j]` if a pixel of i is just above or left of one of j."""
    starts, labels, width = regions.starts, regions.labels, regions.width
    adjacent = np.zeros((regions.size, regions.size), np.bool_)
    above = row_start = 0
    for run in range(len(labels)):
        if starts[run] == row_start + width:
            row_start += width
        if starts[run] > row_start:
            adjacent[labels[run - 1], labels[run]] = True
        if row_start > 0:
            while starts[above + 1] <= max(starts[run] - diagonal, row_start) - width:
                above += 1
            other = above
            while starts[other] < min(starts[run + 1] + diagonal - width, row_start):
                adjacent[labels[other], labels[run]] = True
                other += 1
    for region in range(regions.size):
        adjacent[region, region] = False
    return adjacent


@compile_kernel
def expand_adjacency(adjacent: np.ndarray) -> np.ndarray:
    """Return bool (N, N), true for distinct regions at most two edges apart in `adjacent`."""
    near = adjacent.copy()
    for i in range(len(adjacent)):
        for j in range(len(adjacent)):
            if adjacent[i, j]:
                for k in range(len(adjacent)):
                    near[i, k] |= adjacent[j, k]
        near[i, i] = False
    return near


@compile_kernel
def find_border_regions(regions: Regions, thickness: int) -> np.ndarray:
    """Return bool (N,), true for regions within `thickness` pixels of the image border."""
    border = np.zeros(regions.size, np.bool_)
    row = 0
    for run, label in enumerate(regions.labels):
        row += regions.starts[run] >= (row + 1) * regions.width
        left = regions.starts[run] - row * regions.width
        right = (row + 1) * regions.width - regions.starts[run + 1]
        border[label] |= min(row, regions.height - 1 - row, left, right) < thickness
    return border


def find_regions_at(regions: Regions, pixels: np.ndarray) -> np.ndarray:
    """Return the region label at each flat index in `pixels`."""
    return regions.labels[np.searchsorted(regions.starts, pixels, side="right") - 1]


@compile_kernel
def paint_regions(regions: Regions, values: np.ndarray) -> np.ndarray:
    """Return a float32 (H, W) map in which each pixel has its region's entry of `values`."""
    output = np.empty(regions.height * regions.width, np.float32)
    for run, label in enumerate(regions.labels):
        value = values[label]
        for i in range(np.uint32(regions.starts[run]), np.uint32(regions.starts[run + 1])):
            output[i] = value
    return output.reshape(regions.height, regions.width)


@compile_kernel
def compute_distances(points: np.ndarray) -> np.ndarray:
    """Return the (N, N) Euclidean distances between the rows of `points` (N, D)."""
    axes = points.T.copy()
    squared = np.zeros((len(points), len(points)))
    for i in range(len(points)):
        for axis in range(len(axes)):
            value = axes[axis, i]
            for j in range(len(points)):
                squared[i, j] += (value - axes[axis, j]) ** 2
    return np.sqrt(squared)
