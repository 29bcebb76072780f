"""Nested segmentations: watershed, then merging until each region contains a square."""

from typing import NamedTuple

import numpy as np

from pseudosal.kernels.base.jit import compile_kernel
from pseudosal.kernels.graphs.regions import find_root


class Layer(NamedTuple):
    """One segmentation of the hierarchy: pixel labels, adjacency and per-region sums."""

    labels: np.ndarray  # (H, W)
    edges: np.ndarray  # (E, 2): each adjacent pair once
    sums: np.ndarray  # (N, C): sums of three color channels, other values, and last the area


def segment_watershed(gradient: np.ndarray, values: np.ndarray) -> Layer:
    """Segment `gradient` (H, W) into catchment basins and sum `values` (C, H, W) over each."""
    labels, count = _label_basins(gradient)
    return Layer(
        labels, _dedupe_pairs(_get_edges(labels), count), _sum_pixels(labels, count, values)
    )


def coarsen_layer(layer: Layer, size: int) -> tuple[Layer, np.ndarray]:
    """Merge regions until each contains a `size`-pixel square; return the layer and the label map.

    Each pass merges the failing regions, smallest first, into the neighbor nearest in color.
    """
    labels, edges, sums = layer
    parents = np.arange(len(sums), dtype=np.uint32)
    passed = np.zeros(len(sums), bool)
    while len(sums) > 1:
        if (sums[~passed, -1] >= size * size).any():
            _mark_squares(labels, parents, size, passed)
        if passed.all():
            break
        failing = np.flatnonzero(~passed)
        areas = np.minimum(sums[failing, -1], 2**16 - 1).astype(np.uint16)  # for a radix sort
        order = failing[areas.argsort(kind="stable")]
        merged, sums, passed = _merge_regions(order, _find_nearest(edges, sums), sums, passed)
        parents, edges = merged.take(parents), _dedupe_pairs(merged.take(edges), len(sums))
    return Layer(parents.take(labels), edges, sums), parents


@compile_kernel
def _label_basins(gradient: np.ndarray) -> tuple[np.ndarray, int]:
    """Label basins by steepest descent; ties go up and left, so that plateaus are not split."""
    height, width = gradient.shape
    flow = np.empty(height * width, np.int32)
    for y in range(height):
        up, down = max(y - 1, 0), min(y + 1, height - 1)
        for x in range(width):
            left, right = max(x - 1, 0), min(x + 1, width - 1)
            minimum, target = gradient[up, x], up * width + x
            for row, column in ((y, left), (y, x), (y, right), (down, x)):
                level = gradient[np.uint32(row), np.uint32(column)]
                target += (row * width + column - target) * (level < minimum)
                minimum = min(minimum, level)
            flow[y * width + x] = target
    labels, count = np.empty(height * width, np.uint32), 0
    for pixel in range(height * width):
        labels[pixel] = count
        count += flow[pixel] == pixel
    for pixel in range(height * width):
        labels[pixel] = labels[find_root(flow, flow[flow[flow[pixel]]])]
    return labels.reshape(height, width), count


@compile_kernel
def _sum_pixels(labels: np.ndarray, count: int, values: np.ndarray) -> np.ndarray:
    sums = np.zeros((count, len(values) + 1))
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            for channel in range(len(values)):
                sums[labels[y, x], channel] += values[channel, y, x]
            sums[labels[y, x], len(values)] += 1
    return sums


@compile_kernel
def _get_edges(labels: np.ndarray) -> np.ndarray:
    height, width = labels.shape
    pairs, count = np.empty((2 * labels.size, 2), np.uint32), 0
    for y in range(height):
        for x in range(width):
            for other in (labels[y, min(x + 1, width - 1)], labels[min(y + 1, height - 1), x]):
                pairs[np.uint32(count), 0], pairs[np.uint32(count), 1] = labels[y, x], other
                count += other != labels[y, x]
    return pairs[:count]


@compile_kernel
def _dedupe_pairs(pairs: np.ndarray, count: int) -> np.ndarray:
    """Drop self-loops and, by a lossy hash table, most duplicates; the rest only cost time."""
    slot_count = 1 << int(np.log2(8 * count))
    seen, kept, kept_count = np.zeros(slot_count, np.uint64), np.empty_like(pairs), 0
    for i in range(len(pairs)):
        low, high = min(pairs[i, 0], pairs[i, 1]), max(pairs[i, 0], pairs[i, 1])
        key = np.uint64(low) << np.uint64(32) | np.uint64(high)
        slot = np.uint32((low * 7 + high * 1031) & (slot_count - 1))
        kept[np.uint32(kept_count), 0], kept[np.uint32(kept_count), 1] = low, high
        kept_count += (low != high) & (seen[slot] != key)
        seen[slot] = key
    return kept[:kept_count]


@compile_kernel
def _mark_squares(labels: np.ndarray, parents: np.ndarray, size: int, passed: np.ndarray) -> None:
    height, width = labels.shape
    ids, heights = np.zeros(width, np.uint32), np.zeros(width, np.int32)
    for y in range(height):
        for x in range(width):
            region_id = parents[labels[y, x]]
            heights[x] = heights[x] * (region_id == ids[x]) + 1
            ids[x] = region_id
        # The bottom edge of any `size` square crosses one of these columns.
        for x in range(size - 1, width, size):
            if heights[x] >= size and not passed[ids[x]]:
                left = right = x
                while left > 0 and heights[left - 1] >= size and ids[left - 1] == ids[x]:
                    left -= 1
                while right < width and heights[right] >= size and ids[right] == ids[x]:
                    right += 1
                passed[ids[x]] = right - left >= size


@compile_kernel
def _find_nearest(edges: np.ndarray, sums: np.ndarray) -> np.ndarray:
    colors = np.empty((len(sums), 3), np.float32)
    for region in range(len(sums)):
        for channel in range(3):
            colors[region, channel] = sums[region, channel] / sums[region, -1]
    # Distance in the high bits, neighbor index in the low bits: one minimum finds both.
    best = np.full(len(sums), 2**62)
    for i in range(len(edges)):
        first, second, distance = edges[i, 0], edges[i, 1], np.float32(0)
        for channel in range(3):
            distance += (colors[first, channel] - colors[second, channel]) ** 2
        best[first] = min(best[first], int(distance * 1024) << 32 | second)
        best[second] = min(best[second], int(distance * 1024) << 32 | first)
    return best & (2**32 - 1)


@compile_kernel
def _merge_regions(
    order: np.ndarray, nearest: np.ndarray, sums: np.ndarray, passed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    targets, grown = np.arange(len(sums)), np.zeros(len(sums), np.bool_)
    for region in order:
        target = nearest[region]
        if not grown[region] and targets[target] == target:
            targets[region], grown[target] = target, True
    merged, count = np.empty(len(sums), np.uint32), 0
    for region in range(len(sums)):
        merged[region] = count
        count += targets[region] == region
    new_sums, new_passed = np.zeros((count, sums.shape[1])), np.zeros(count, np.bool_)
    for region in range(len(sums)):
        merged[region] = new_index = merged[targets[region]]
        new_passed[new_index] |= passed[region]
        for channel in range(sums.shape[1]):
            new_sums[new_index, channel] += sums[region, channel]
    return merged, new_sums, new_passed
