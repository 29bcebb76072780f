"""Exact sparse coding of short vectors by an active-set method (Lawson and Hanson 1974)."""

import numpy as np

from pseudosal.kernels.base.jit import compile_kernel

_RIDGE = 1e-10  # Keeps linearly dependent atoms solvable until one of them is dropped.
_MAX_STEPS = 100


@compile_kernel
def compute_lasso_errors(signals: np.ndarray, atoms: np.ndarray, penalty: float) -> np.ndarray:
    """Return `|x - D a|^2` per signal x, where a minimizes `|x - D a|^2 / 2 + penalty |a|_1`."""
    gram, projections = _dot_rows(atoms, atoms), _dot_rows(signals, atoms)
    capacity = signals.shape[1] + 1
    active, sign = np.empty(capacity, np.uint32), np.empty(capacity)
    codes, optimum, factor = np.empty(capacity), np.empty(capacity), np.empty((capacity, capacity))
    correlations, errors = np.empty(len(atoms)), np.zeros(len(signals))
    size = 0  # Consecutive signals are similar, so each is warm-started from the previous code.
    for i in range(len(signals)):
        for _ in range(_MAX_STEPS):
            while size > 0:
                for k in range(size):
                    optimum[k] = projections[i, active[k]] - penalty * sign[k]
                _solve_gram(gram, active, size, factor, optimum)
                blocking = _advance_codes(codes, optimum, sign, size)
                if blocking < 0:
                    break
                size -= 1
                active[blocking], sign[blocking] = active[size], sign[size]
                codes[blocking] = codes[size]
            for j in range(len(atoms)):
                correlations[j] = projections[i, j]
            for k in range(size):
                atom, code = active[k], codes[k]
                for j in range(len(atoms)):
                    correlations[j] -= code * gram[atom, j]
            best, max_abs = -1, penalty + 1e-8
            for j in range(len(atoms)):
                if abs(correlations[j]) > max_abs:
                    best, max_abs = j, abs(correlations[j])
            if best < 0 or size == capacity:
                break
            active[size], sign[size], codes[size] = best, np.sign(correlations[best]), 0
            size += 1
        for axis in range(signals.shape[1]):
            residual = signals[i, axis]
            for k in range(size):
                residual -= codes[k] * atoms[active[k], axis]
            errors[i] += residual * residual
    return errors


@compile_kernel
def _dot_rows(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    columns, products = right.T.copy(), np.zeros((len(left), len(right)))
    for i in range(len(left)):
        for axis in range(len(columns)):
            value = left[i, axis]
            for j in range(len(right)):
                products[i, j] += value * columns[axis, j]
    return products


@compile_kernel
def _solve_gram(
    gram: np.ndarray, active: np.ndarray, size: int, factor: np.ndarray, values: np.ndarray
) -> None:
    """Solve the active atoms' normal equations in place, by Gaussian elimination."""
    for i in range(size):
        for j in range(i + 1):
            factor[i, j] = gram[active[i], active[j]]
        factor[i, i] += _RIDGE
    for pivot in range(size):
        factor[pivot, pivot] = 1 / factor[pivot, pivot]
        for i in range(pivot + 1, size):
            ratio = factor[i, pivot] * factor[pivot, pivot]
            values[i] -= ratio * values[pivot]
            for j in range(pivot + 1, i + 1):
                factor[i, j] -= ratio * factor[j, pivot]
    for pivot in range(size - 1, -1, -1):
        values[pivot] *= factor[pivot, pivot]
        for j in range(pivot):
            values[j] -= factor[pivot, j] * values[pivot]


@compile_kernel
def _advance_codes(codes: np.ndarray, optimum: np.ndarray, sign: np.ndarray, size: int) -> int:
    """Move `codes` toward `optimum` until one would change sign; return its index, or -1."""
    blocking, step = -1, 1.0
    for k in range(size):
        if optimum[k] * sign[k] < 0 and codes[k] / (codes[k] - optimum[k]) < step:
            blocking, step = k, codes[k] / (codes[k] - optimum[k])
    for k in range(size):
        codes[k] += step * (optimum[k] - codes[k])
    return blocking
