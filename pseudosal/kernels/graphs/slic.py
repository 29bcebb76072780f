"""SLIC superpixels (Achanta et al. 2012), with two optimizations.

Pixels are stored in 8 x 8 tiles, so a center is compared with a tile in one fixed-length loop,
which vectorizes. Centers converge on a subsampled image: only the last assignment visits every
pixel.
"""

import numpy as np

from pseudosal.kernels.base.color import to_lab_planes
from pseudosal.kernels.base.jit import compile_kernel
from pseudosal.kernels.graphs.regions import Regions, find_root

ITERATIONS = 10
_SIZE = 8
_AREA = _SIZE * _SIZE
# A key packs the cost above the center's label, so one integer minimum picks the nearest center.
# With float comparison LLVM emits a masked store, which is several times slower on AMD processors.
_LABEL_BITS = 11
_LABEL_MASK = 2**_LABEL_BITS - 1
_MAX_COST = 2**31 - 1 - _LABEL_MASK
_TILE = np.dtype([(field, np.float32, _AREA) for field in "labyx"] + [("key", np.int32, _AREA)])


class Slic:
    """Superpixel segmenter for one uint8 RGB image; call it once per scale."""

    def __init__(self, image: np.ndarray) -> None:
        planes = to_lab_planes(image)
        self._height, self._width = image.shape[:2]
        self._fine = _make_tiles(planes, 1)
        self._coarse = _make_tiles(planes, 2)

    def __call__(self, count: int, compactness: float) -> Regions:
        """Return about `count` connected regions; higher `compactness` favors shape over color."""
        height, width = self._height, self._width
        step = max(1, round((height * width / max(count, 1)) ** 0.5))
        rows, columns = max(1, height // step), max(1, width // step)
        if rows * columns > _LABEL_MASK:
            raise ValueError(f"at most {_LABEL_MASK} superpixels, not {rows * columns}")
        spacing = max(height / rows, width / columns) if min(rows, columns) == 1 else float(step)
        centers = _init_grid(self._fine, height, width, rows, columns)
        weight = (compactness / step) ** 2
        tiles, stride = (self._coarse, 2) if step >= 8 else (self._fine, 1)
        _run_kmeans(tiles, stride, centers, spacing, weight, height, width)
        _assign_pixels(self._fine, 1, centers, spacing, weight)
        return Regions(*_label_components(self._fine, height, width, step * step // 4))


def _make_tiles(planes: np.ndarray, stride: int) -> np.ndarray:
    tiles = np.empty([-(-size // (_SIZE * stride)) for size in planes.shape[1:]], _TILE)
    _fill_tiles(tiles, planes, stride)
    return tiles


@compile_kernel
def _fill_tiles(tiles: np.ndarray, planes: np.ndarray, stride: int) -> None:
    _, height, width = planes.shape
    for row in range(tiles.shape[0]):
        for column in range(tiles.shape[1]):
            tile = tiles[row, column]
            for i in range(_AREA):
                y, x = (row * _SIZE + i // _SIZE) * stride, (column * _SIZE + i % _SIZE) * stride
                tile.y[i], tile.x[i], tile.key[i] = y, x, 0
                y, x = min(y, height - 1), min(x, width - 1)
                tile.l[i], tile.a[i], tile.b[i] = planes[0, y, x], planes[1, y, x], planes[2, y, x]


@compile_kernel
def _init_grid(tiles: np.ndarray, height: int, width: int, rows: int, columns: int) -> np.ndarray:
    centers = np.empty((rows * columns, 5), np.float32)
    for k in range(rows * columns):
        y = int((k // columns + 0.5) * height / rows)
        x = int((k % columns + 0.5) * width / columns)
        tile, i = tiles[y // _SIZE, x // _SIZE], y % _SIZE * _SIZE + x % _SIZE
        centers[k, 0], centers[k, 1], centers[k, 2] = tile.l[i], tile.a[i], tile.b[i]
        centers[k, 3], centers[k, 4] = y, x
    return centers


@compile_kernel
def _run_kmeans(
    tiles: np.ndarray,
    stride: int,
    centers: np.ndarray,
    step: float,
    weight: float,
    height: int,
    width: int,
) -> None:
    """Update `centers` in place, in one kernel: each return to Python may wait for the GIL."""
    for _ in range(ITERATIONS - 1):
        _assign_pixels(tiles, stride, centers, step, weight)
        _update_centers(tiles, height, width, centers)


@compile_kernel
def _get_tile_range(center: float, radius: float, span: int, count: int) -> tuple[int, int]:
    return max(0, int((center - radius) / span + 0.5)), min(
        count, int((center + radius) / span + 0.5)
    )


@compile_kernel
def _assign_pixels(
    tiles: np.ndarray, stride: int, centers: np.ndarray, step: float, weight: float
) -> None:
    for row in range(tiles.shape[0]):
        for column in range(tiles.shape[1]):
            tile = tiles[row, column]
            for i in range(_AREA):
                tile.key[i] |= _MAX_COST  # A pixel that no center covers keeps its label.
    span, spatial = _SIZE * stride, np.float32(weight)
    for k in range(len(centers)):
        light, a, b = centers[k, 0], centers[k, 1], centers[k, 2]
        y, x, label = centers[k, 3], centers[k, 4], np.int32(k)
        top, bottom = _get_tile_range(y, max(step, span), span, tiles.shape[0])
        left, right = _get_tile_range(x, max(step, span), span, tiles.shape[1])
        for row in range(top, bottom):
            for column in range(left, right):
                tile = tiles[row, column]
                for i in range(_AREA):
                    dl, da, db = tile.l[i] - light, tile.a[i] - a, tile.b[i] - b
                    dy, dx = tile.y[i] - y, tile.x[i] - x
                    cost = dl * dl + da * da + db * db + spatial * (dy * dy + dx * dx)
                    int_cost = np.int32(min(cost, np.float32(2**17)) * np.float32(4))
                    tile.key[i] = min(tile.key[i], np.int32(int_cost << _LABEL_BITS | label))


@compile_kernel
def _update_centers(tiles: np.ndarray, height: int, width: int, centers: np.ndarray) -> None:
    sums = np.zeros((len(centers), 6), np.float32)
    for row in range(tiles.shape[0]):
        for column in range(tiles.shape[1]):
            tile = tiles[row, column]
            for i in range(_AREA):
                light, a, b, y, x = tile.l[i], tile.a[i], tile.b[i], tile.y[i], tile.x[i]
                if y < height and x < width:
                    k = np.uint32(tile.key[i] & _LABEL_MASK)
                    sums[k, 0] += light
                    sums[k, 1] += a
                    sums[k, 2] += b
                    sums[k, 3] += y
                    sums[k, 4] += x
                    sums[k, 5] += np.float32(1)
    for center in range(len(centers)):
        if sums[center, 5] > 0:
            for axis in range(5):
                centers[center, axis] = sums[center, axis] / sums[center, 5]


@compile_kernel
def _encode_runs(tiles: np.ndarray, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat start index and the label of each horizontal run of equal labels."""
    starts = np.empty(height * width + 1, np.int32)
    labels = np.empty(height * width + 1, np.int32)
    count = 0
    for y in range(height):
        previous = np.int32(-1)
        for column in range(tiles.shape[1]):
            tile = tiles[y // _SIZE, column]
            for i in range(min(_SIZE, width - column * _SIZE)):
                label = tile.key[np.uint32(y % _SIZE * _SIZE + i)] & _LABEL_MASK
                starts[np.uint32(count)] = y * width + column * _SIZE + i
                labels[np.uint32(count)] = label
                count += label != previous
                previous = label
    starts[count] = height * width
    return starts[: count + 1], labels[:count]


@compile_kernel
def _label_components(
    tiles: np.ndarray, height: int, width: int, fragment_area: int
) -> tuple[int, int, int, np.ndarray, np.ndarray]:
    """Label 4-connected components; those up to `fragment_area` pixels join a previous neighbor."""
    starts, labels = _encode_runs(tiles, height, width)
    parents = np.arange(len(labels), dtype=np.int32)
    neighbors = np.empty(len(labels), np.int32)
    above = 0
    for run in range(len(labels)):
        neighbors[run] = run - 1
        if starts[run] < width:
            continue
        while starts[above + 1] <= starts[run] - width:
            above += 1
        neighbors[run] = other = above
        while starts[other] < starts[run + 1] - width:
            if labels[other] == labels[run]:
                first, second = find_root(parents, other), find_root(parents, run)
                parents[max(first, second)] = min(first, second)
            other += 1
    areas = np.zeros(len(labels), np.int32)
    for run in range(len(labels)):
        parents[run] = parents[parents[run]]
        areas[parents[run]] += starts[run + 1] - starts[run]
    count = 0
    for run in range(len(labels)):
        if parents[run] != run:
            labels[run] = labels[parents[run]]
        elif areas[run] <= fragment_area and run > 0:
            labels[run] = labels[neighbors[run]]
        else:
            labels[run] = count
            count += 1
    return height, width, count, starts, labels
