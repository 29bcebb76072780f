"""Click selection: the connected region that is similar to the clicked point."""

import cv2
import numpy as np

from pseudosal.kernels.base.arrays import resize_image
from pseudosal.kernels.base.color import to_lab_planes
from pseudosal.kernels.outlines.edges import EdgeSnapper

SIZE = 176
COLOR_SCALE = 20  # The Lab distance that is normalized to 1.
FEATURE_SCALE = 0.7  # The feature cosine distance that is normalized to 1.
COLOR_WEIGHT = 0.2  # Features group an object across its colors; color locates its boundary.
LIGHTNESS_WEIGHT = 0.5  # Lower than for hue, since shading varies lightness within an object.
SHARPNESS = 8  # Slope of the sigmoid at the cutoff. A lower value relies more on edge snapping.
CUTOFFS = np.geomspace(0.5, 1.2, 8)  # Distances to try; the sharpest outline is chosen.

_KERNEL = np.ones((3, 3), np.uint8)


def select_region(
    image: np.ndarray, features: np.ndarray | None, point: tuple[float, float], tolerance: float
) -> np.ndarray:
    """Return the region selected by a click, as float32 (SIDE, SIDE) in [0, 1].

    Args:
        image: uint8 RGB.
        features: (h, w, C) covering the same area, or None to use color only.
        point: y and x, as fractions of the height and width.
        tolerance: from 0 to 1; a higher value includes less similar pixels.
    """
    image = resize_image(image, SIZE, SIZE)
    y, x = (min(int(fraction * SIZE), SIZE - 1) for fraction in point)
    distance = _compute_color_distance(image, y, x) / COLOR_SCALE
    if features is not None:
        feature_distance = _compute_feature_distance(features, y, x) / FEATURE_SCALE
        distance = COLOR_WEIGHT * distance + (1 - COLOR_WEIGHT) * feature_distance
    slope, cutoffs = np.hypot(*np.gradient(distance)), CUTOFFS * 4 ** (tolerance - 0.5)
    cutoff = max(
        cutoffs, key=lambda cutoff: _score_outline(slope, _get_component(distance < cutoff, y, x))
    )
    similarity = 0.5 + 0.5 * np.tanh(SHARPNESS / 2 * (1 - distance / cutoff))
    similarity = EdgeSnapper(image, radius=2, dilation=2)(similarity, steps=3)
    similarity[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] = 1  # The selection is never empty.
    # Dilation keeps the soft boundary, so that the outline is smooth after upscaling.
    return similarity * cv2.dilate(_get_component(similarity > 0.5, y, x), _KERNEL)


def _get_component(mask: np.ndarray, y: int, x: int) -> np.ndarray:
    _, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
    return (mask & (labels == labels[y, x])).view(np.uint8)


def _score_outline(slope: np.ndarray, region: np.ndarray) -> float:
    """Return the mean of `slope` along the outline of `region`."""
    return cv2.mean(slope, cv2.morphologyEx(region, cv2.MORPH_GRADIENT, _KERNEL))[0]


def _compute_color_distance(image: np.ndarray, y: int, x: int) -> np.ndarray:
    planes = to_lab_planes(cv2.medianBlur(image, 3))
    planes[0] *= LIGHTNESS_WEIGHT
    return np.linalg.norm(planes - planes[:, y, x, None, None], axis=0)


def _compute_feature_distance(features: np.ndarray, y: int, x: int) -> np.ndarray:
    """Return the cosine distance to the feature at (y, x), after subtracting the image mean."""
    centered = features.astype(np.float32)
    centered -= centered.mean(axis=(0, 1))
    centered /= np.linalg.norm(centered, axis=2, keepdims=True) + 1e-6
    clicked = centered[y * len(centered) // SIZE, x * centered.shape[1] // SIZE]
    return 1 - resize_image(np.einsum("yxc,c->yx", centered, clicked), SIZE, SIZE)
