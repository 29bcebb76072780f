"""Alpha matting: each pixel's opacity, and its colour with the background removed."""

import cv2
import numpy as np

from pseudosal.kernels.base.arrays import resize_image, to_float
from pseudosal.kernels.base.jit import compile_kernel
from pseudosal.kernels.outlines.laplacian import solve_opacity
from pseudosal.kernels.outlines.objects import compute_signed_distance, find_crop_window
from pseudosal.kernels.outlines.regression import compute_local_mean, fit_local_linear

MAX_SIZE = 560  # The matte is solved at up to this size, then upsampled using the image's colours.
MAX_BAND = 0.04  # Maximum distance of unknown pixels from the outline, as a fraction of that size.
STIFFNESS = 0.005  # Weight of the mask versus colour, per unit of (distance from outline / size).
MIN_BAND = 2  # In pixels.
LOW_R2, HIGH_R2 = 0.45, 0.75  # Fraction of mask variance that colour explains at those two widths.
CONTRAST = 1.3  # The solution has low contrast; this makes nearly opaque or clear pixels fully so.
BLUR_RADII = 45, 3


def estimate_matte(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return straight (not premultiplied) RGBA for a uint8 RGB `image` and its uint8 `mask`."""
    cutout = np.dstack([image, mask])
    if not (window := find_crop_window(mask)):
        return cutout
    scale = min(MAX_SIZE / max(mask[window].shape), 1)
    size = np.ceil(scale * np.array(mask[window].shape)).astype(int)
    small, prior = (to_float(resize_image(array[window], *size)) for array in (image, mask))
    stiffness = _compute_stiffness(small, prior)
    if min(size) < 3 or np.isinf(stiffness).all():
        return cutout
    opacity = solve_opacity(small, prior, stiffness).clip(0, 1)
    slopes = compute_local_mean(fit_local_linear(small, opacity, 1, 1e-4).slopes, 1)
    planes = [slopes, opacity - (slopes * small).sum(axis=-1), *_estimate_layers(small, opacity)]
    _unmix_colors(cutout[window], np.dstack(planes), np.isfinite(stiffness))
    return cutout


def _compute_stiffness(image: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the weight of `prior`: infinite outside the band, and on each part's medial axis.

    So no part vanishes. The band narrows where similar colours on both sides would blur the matte.
    """
    distance, size = abs(compute_signed_distance(prior > 0.5)), max(prior.shape)
    radius = int(MAX_BAND * size / 2)
    explained, outline = (
        fit_local_linear(image, prior, radius, 1e-4).explained,
        1 / (1 + distance) ** 2,
    )
    r_squared = compute_local_mean(explained * outline, 2 * radius) / compute_local_mean(
        outline, 2 * radius
    )
    band = np.interp(r_squared, [LOW_R2, HIGH_R2], [MIN_BAND, max(MAX_BAND * size, MIN_BAND)])
    medial = distance >= cv2.dilate(distance, np.ones((2 * radius + 1,) * 2))
    fixed = (distance > band) | (medial & (prior > 0.5))
    return np.where(fixed, np.float32("inf"), STIFFNESS * (distance + 1) / size)


def _estimate_layers(image: np.ndarray, opacity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Estimate smooth foreground and background colours by blur fusion (Forte and Pitié 2021)."""
    alpha, front, back = opacity[..., None], image, image
    fractions = alpha, 1 - alpha
    weights = [np.square(np.square(fraction)) for fraction in fractions]
    for radius in BLUR_RADII:
        residual = image - alpha * front - (1 - alpha) * back
        front, back = (
            compute_local_mean(weight * (layer + fraction * residual), radius)
            / (compute_local_mean(weight, radius) + 1e-9)
            for fraction, weight, layer in zip(fractions, weights, (front, back), strict=True)
        )
    return front, back


@compile_kernel
def _unmix_colors(cutout: np.ndarray, planes: np.ndarray, unknown: np.ndarray) -> None:
    """Update `cutout` from coarse `planes`: 3 slopes, an offset, foreground and background RGB."""
    rows, columns = unknown.shape
    local = np.empty(10, np.float32)
    for y in range(cutout.shape[0]):
        row = min(max((y + 0.5) * rows / cutout.shape[0] - 0.5, 0), rows - 1.001)
        for x in range(cutout.shape[1]):
            column = min(max((x + 0.5) * columns / cutout.shape[1] - 0.5, 0), columns - 1.001)
            if not unknown[int(row + 0.5), int(column + 0.5)]:
                continue
            _sample_bilinear(planes, row, column, local)
            alpha = local[3]
            for channel in range(3):
                alpha += local[channel] * cutout[y, x, channel] / 255
            alpha = min(max(alpha, 0), 1)
            cutout[y, x, 3] = _to_byte(0.5 + CONTRAST * (alpha - 0.5))
            for channel in range(3):
                front, back = local[4 + channel], local[7 + channel]
                residual = cutout[y, x, channel] / 255 - alpha * front - (1 - alpha) * back
                cutout[y, x, channel] = _to_byte(front + residual * alpha / (0.7 * alpha**2 + 0.3))


@compile_kernel
def _sample_bilinear(planes: np.ndarray, row: float, column: float, values: np.ndarray) -> None:
    top, left = int(row), int(column)
    dy, dx = row - top, column - left
    for k in range(len(values)):
        upper = planes[top, left, k] * (1 - dx) + planes[top, left + 1, k] * dx
        lower = planes[top + 1, left, k] * (1 - dx) + planes[top + 1, left + 1, k] * dx
        values[k] = upper + dy * (lower - upper)


@compile_kernel
def _to_byte(value: float) -> int:
    return int(255 * min(max(value, 0), 1) + 0.5)
