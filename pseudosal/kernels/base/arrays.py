"""Small array operations used by many kernels."""

import cv2
import numpy as np


def normalize_range(values: np.ndarray) -> np.ndarray:
    """Min-max normalize `values` to [0, 1]; return zeros if they differ only by round-off."""
    low, high = values.min(), values.max()
    if high - low <= 1e-6 * max(abs(low), abs(high), 1e-3):
        return np.zeros_like(values)
    return (values - low) / (high - low)


def resize_image(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize (H, W) or (H, W, C) by area averaging when shrinking, otherwise bilinearly."""
    if image.shape[:2] == (height, width):
        return image
    shrinking = height <= image.shape[0] and width <= image.shape[1]
    interpolation = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=interpolation)


def to_uint8(maps: np.ndarray) -> np.ndarray:
    """Convert float `maps` in [0, 1] to uint8, rounding to nearest."""
    return (maps * 255 + 0.5).astype(np.uint8)


def to_float(maps: np.ndarray) -> np.ndarray:
    """Convert uint8 `maps` to float32 in [0, 1]."""
    return maps / np.float32(255)


def resize_maps(maps: np.ndarray, size: int) -> np.ndarray:
    """Resize `maps` (..., H, W) to (..., size, size)."""
    outputs = [resize_image(plane, size, size) for plane in maps.reshape(-1, *maps.shape[-2:])]
    return np.reshape(outputs, (*maps.shape[:-2], size, size))


def compute_iou(first: np.ndarray, second: np.ndarray) -> float:
    """Return the IoU of two bool masks, or 1 if both are empty."""
    return float((first & second).sum() / union) if (union := (first | second).sum()) else 1.0
