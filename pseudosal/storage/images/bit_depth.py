"""Converting samples of any numeric type to uint8."""

import cv2
import numpy as np

_WHITE_LEVELS = 1, *(2**bits - 1 for bits in (8, 10, 12, 14, 16, 24, 31, 32))
MAX_OUTLIER_FRACTION = 1e-3
OUTLIER_MARGIN = 0.5  # Fraction of the robust range. Samples farther outside it are defective.


def convert_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Scale (H, W) or (H, W, 3) `samples` by their range: 16-bit files often use only 10 or 12.

    White is the smallest of `_WHITE_LEVELS` that covers the values. Values that are negative, or
    that span under 1/8 of that level, are stretched from minimum to maximum. Hot and dead pixels
    are clipped, and do not affect the range. NaN becomes 0.
    """
    if samples.dtype == np.uint8:
        return samples
    scaled: np.ndarray = samples.astype(np.float32 if samples.itemsize < 8 else np.float64)
    finite = np.isfinite(scaled)
    if not finite.any():
        return np.zeros(samples.shape, np.uint8)
    robust_low, robust_high = _compute_robust_range(scaled, finite)
    margin = OUTLIER_MARGIN * (robust_high - robust_low)
    inliers = finite & (scaled >= robust_low - margin) & (scaled <= robust_high + margin)
    low = float(scaled.min(where=inliers, initial=robust_low))
    high = float(scaled.max(where=inliers, initial=robust_high))
    black = 0.0
    white = next((level for level in _WHITE_LEVELS if robust_high <= np.float32(level)), high)
    if low < high and (low < 0 or high - low < white / 8):
        black, white = low, high
    scaled -= black
    scaled *= 255 / (white - black)
    return np.nan_to_num(scaled, copy=False).clip(0, 255, scaled).round(out=scaled).astype(np.uint8)


def _compute_robust_range(samples: np.ndarray, finite: np.ndarray) -> tuple[float, float]:
    """Return (low, high) without rare, isolated samples, or the full range if low equals high."""
    values = samples[finite]
    stride = 1 + values.size // 1_000_000
    quantiles = MAX_OUTLIER_FRACTION, 1 - MAX_OUTLIER_FRACTION
    low, high = np.quantile(values[::stride], quantiles, method="nearest")
    median = cv2.medianBlur(np.where(finite, samples, low).astype(np.float32), 3)
    low, high = min(low, median.min()), max(high, median.max())
    return (float(low), float(high)) if low < high else (float(values.min()), float(values.max()))
