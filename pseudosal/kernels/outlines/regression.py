"""Local linear regression of a map on colour, as in the guided filter (He, Sun and Tang 2010)."""

from typing import NamedTuple

import cv2
import numpy as np

from pseudosal.kernels.base.jit import compile_kernel


class LocalFit(NamedTuple):
    """In the window around each pixel, the map changes by about `slopes @ colour`."""

    slopes: np.ndarray
    explained: np.ndarray  # Fraction of the map's local variance (R^2); 0 where it is constant.


def fit_local_linear(image: np.ndarray, values: np.ndarray, radius: int, ridge: float) -> LocalFit:
    """Regress float32 `values` on a float32 RGB `image`, in the window around each pixel."""
    color, mean = compute_local_mean(image, radius), compute_local_mean(values, radius)
    variance = compute_local_mean(values**2, radius) - mean**2
    cov = compute_local_mean(image * values[..., None], radius) - color * mean[..., None]
    slopes = _solve_slopes(
        compute_local_mean(_multiply_channels(image), radius), color, cov, variance > 1e-6, ridge
    )
    explained = (slopes * cov).sum(axis=-1) / (variance + 1e-3)
    return LocalFit(slopes, explained.clip(0, 1))


def _multiply_channels(image: np.ndarray) -> np.ndarray:
    red, green, blue = cv2.split(image)
    return cv2.merge([red * red, red * green, red * blue, green * green, green * blue, blue * blue])


@compile_kernel
def _solve_slopes(
    products: np.ndarray, color: np.ndarray, cov: np.ndarray, varied: np.ndarray, ridge: float
) -> np.ndarray:
    """Solve each pixel's three normal equations by the cofactors of its colour covariance."""
    slopes = np.zeros(cov.shape, np.float32)
    for y, x in zip(*np.nonzero(varied)):  # noqa: B905, since Numba's has no `strict`.
        r, g, b = color[y, x, 0] * 1.0, color[y, x, 1] * 1.0, color[y, x, 2] * 1.0
        means = products[y, x]
        rr, rg, rb = means[0] - r * r + ridge, means[1] - r * g, means[2] - r * b
        gg, gb, bb = means[3] - g * g + ridge, means[4] - g * b, means[5] - b * b + ridge
        red = gg * bb - gb * gb, rb * gb - rg * bb, rg * gb - rb * gg
        green = red[1], rr * bb - rb * rb, rg * rb - rr * gb
        blue = red[2], green[2], rr * gg - rg * rg
        determinant = rr * red[0] + rg * red[1] + rb * red[2]
        for channel, row in enumerate((red, green, blue)):
            total = row[0] * cov[y, x, 0] + row[1] * cov[y, x, 1] + row[2] * cov[y, x, 2]
            slopes[y, x, channel] = total / determinant
    return slopes


def compute_local_mean(values: np.ndarray, radius: int) -> np.ndarray:
    """Return the box-filtered mean of `values`, (H, W) or (H, W, C), within `radius` pixels."""
    return cv2.blur(values, (2 * radius + 1,) * 2).reshape(values.shape)
