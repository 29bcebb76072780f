"""Conversion of images and color lists from sRGB to CIELAB (D65, L in 0..100)."""

import cv2
import numpy as np


def to_lab_planes(image: np.ndarray) -> np.ndarray:
    """Convert uint8 sRGB (H, W, 3) to float32 Lab (3, H, W) by lookup table, within one unit."""
    planes = np.array(cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2Lab)), np.float32)
    planes[0] *= 100 / 255
    planes[1:] -= 128
    return planes


def to_lab_colors(colors: np.ndarray) -> np.ndarray:
    """Convert sRGB `colors` (N, 3) in 0..255 to exact float64 Lab."""
    rgb = colors / 255
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    return cv2.cvtColor(linear[None].astype(np.float32), cv2.COLOR_LRGB2Lab)[0].astype(np.float64)
