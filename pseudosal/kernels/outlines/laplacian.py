"""Closed-form matting: Levin, Lischinski and Weiss (2008).

Within each 3 x 3 window, opacity is taken to be a linear function of colour.
"""

from functools import partial

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from pseudosal.kernels.base.jit import compile_kernel

COVARIANCE_EPSILON = 1e-7  # A window with less colour variation than this has constant opacity.
TOLERANCE, MAX_STEPS = 1e-4, 300


def solve_opacity(image: np.ndarray, prior: np.ndarray, stiffness: np.ndarray) -> np.ndarray:
    """Solve for the opacity of `image` (float32 RGB in [0, 1]), regularised towards `prior`.

    `stiffness` is the prior's weight per pixel. Where it is infinite, the result equals `prior`.
    """
    free = np.isfinite(stiffness)
    indices = np.where(free, free.cumsum().reshape(free.shape) - 1, -1).astype(np.int32)
    count = int(free.sum())
    weights, fixed_term = _build_stencils(image, prior, indices, count)
    weights[12] += stiffness[free]
    grid = np.zeros(np.add(free.shape, 4), np.float32)
    runs = np.flatnonzero(np.diff(np.pad(free, 2).ravel(), prepend=False)).reshape(-1, 2)
    system, jacobi = (
        LinearOperator((count, count), product, dtype=np.float32)
        for product in (
            partial(_apply_stencils, weights, runs, grid),
            partial(np.multiply, 1 / weights[12]),
        )
    )
    target, opacity = fixed_term + stiffness[free] * prior[free], prior.copy()
    opacity[free] = cg(system, target, prior[free], rtol=TOLERANCE, maxiter=MAX_STEPS, M=jacobi)[0]
    return opacity


@compile_kernel
def _apply_stencils(
    weights: np.ndarray, runs: np.ndarray, grid: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Multiply the free pixels' `values` by the stencils, vectorised along `runs` of `grid`."""
    flat, width, products = grid.reshape(-1), grid.shape[1], np.zeros(len(values), np.float32)
    offset = 0
    for run in range(len(runs)):
        start, length = runs[run, 0], runs[run, 1] - runs[run, 0]
        for i in range(np.uint32(length)):
            flat[np.uint32(start) + i] = values[np.uint32(offset) + i]
        offset += length
    offset = 0
    for run in range(len(runs)):
        start, length = runs[run, 0], runs[run, 1] - runs[run, 0]
        for row in range(5):
            corner = np.uint32(start + (row - 2) * width - 2)
            for i in range(np.uint32(length)):
                index, total = np.uint32(offset) + i, np.float32(0)
                for column in range(5):
                    total += weights[5 * row + column, index] * flat[corner + i + np.uint32(column)]
                products[index] += total
        offset += length
    return products


@compile_kernel
def _build_stencils(
    image: np.ndarray, prior: np.ndarray, indices: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each free pixel's Laplacian row (a 5 x 5 stencil), and the fixed pixels' term."""
    weights = np.zeros((25, count), np.float32)
    fixed_term, colors = np.zeros(count, np.float32), np.empty((3, 9))
    for top in range(image.shape[0] - 2):
        for left in range(image.shape[1] - 2):
            if indices[top : top + 3, left : left + 3].max() < 0:
                continue
            for channel in range(3):
                for i in range(9):
                    colors[channel, i] = image[top + i // 3, left + i % 3, channel]
            _whiten_colors(colors)
            for i in range(9):
                index = indices[top + i // 3, left + i % 3]
                if index < 0:
                    continue
                for j in range(9):
                    weight = (i == j) - 1 / 9
                    for channel in range(3):
                        weight -= colors[channel, i] * colors[channel, j]
                    neighbor = indices[top + j // 3, left + j % 3]
                    if neighbor < 0:
                        fixed_term[index] -= weight * prior[top + j // 3, left + j % 3]
                    else:
                        weights[12 + 5 * (j // 3 - i // 3) + j % 3 - i % 3, index] += weight
    return weights, fixed_term


@compile_kernel
def _whiten_colors(colors: np.ndarray) -> None:
    """Centre 3 rows in place; divide by the Cholesky factor of their scatter plus FLATNESS."""
    for channel in range(3):
        row = colors[channel]
        row -= row.mean()
        length = _compute_dot(row, row) + COVARIANCE_EPSILON
        first = _compute_dot(row, colors[0]) if channel > 0 else 0.0
        second = _compute_dot(row, colors[1]) if channel > 1 else 0.0
        scale = (length - first**2 - second**2) ** -0.5
        for i in range(9):
            row[i] = (row[i] - first * colors[0, i] - second * colors[1, i]) * scale


@compile_kernel
def _compute_dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total
