"""Logistic heads on a pixel's colour and on principal components of its patch's features."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from pseudosal.kernels.base.arrays import resize_image
from pseudosal.kernels.base.color import to_lab_planes
from pseudosal.kernels.base.logits import sigmoid

GRID_SIZE = 88  # Size of the maps in refinement; only post-processing needs the full grid.
COLOR_WEIGHT = 0.1  # Relative to unit-length features. Higher values select bright clutter.
CONTRAST_SCALE = 15  # In Lab units. Higher contrast saturates, so that no head extrapolates.
BALANCE = 0.5  # Foreground and background are weighted by area ** -BALANCE.
AREA_EPSILON = 0.002  # Added to an area, so that the weights of an empty target are finite.
NEWTON_STEPS, SUBSPACE_STEPS = 5, 3


class ImageFeatures:
    """The refinement inputs for resized uint8 RGB `pixels` and their `features` (h, w, C)."""

    def __init__(self, pixels: np.ndarray, features: np.ndarray) -> None:
        patches = features.astype(np.float32)
        self.patches = patches / np.maximum(np.linalg.norm(patches, axis=-1, keepdims=True), 1e-12)
        self.pixels = resize_image(pixels, GRID_SIZE, GRID_SIZE)
        self.lab = to_lab_planes(self.pixels)
        self.colors = compute_color_features(self.lab)


@dataclass(frozen=True)
class HeadInputs:
    """The input features of a head for one image."""

    patches: np.ndarray  # (h, w, components)
    colors: np.ndarray  # (size, size, channels)

    def build_design_matrix(self) -> np.ndarray:
        """Return one row per pixel of `compute_sample_weights`, with a last column of ones."""
        colors = self.colors[1::2, 1::2]
        patches = cv2.resize(self.patches, colors.shape[:2], interpolation=cv2.INTER_LINEAR)
        rows = np.dstack([patches, colors, np.ones(colors.shape[:2], np.float32)])
        return rows.reshape(-1, rows.shape[-1])

    def predict_logits(self, head: np.ndarray) -> np.ndarray:
        """Return the logits (size, size) for the coefficients `head`."""
        count, size = self.patches.shape[-1], len(self.colors)
        coarse = resize_image(self.patches @ head[:count], size, size)
        return coarse + self.colors @ head[count:-1] + head[-1]


def compute_color_features(lab: np.ndarray) -> np.ndarray:
    """Convert Lab planes (3, H, W) to (H, W, 6): contrast to the median, then absolute colour."""
    contrast = np.tanh((lab - np.median(lab, (1, 2), keepdims=True)) / CONTRAST_SCALE)
    absolute = (lab - np.array([50, 0, 0], np.float32)[:, None, None]) / 50
    return np.dstack([*contrast, *absolute]) * np.float32(COLOR_WEIGHT)


def compute_pca(scatter: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` largest eigenvalues of `scatter`, and their eigenvectors as columns.

    Subspace iteration only approximates the minor ones, but they capture nearly the same variance.
    """
    basis = np.random.default_rng(0).standard_normal((len(scatter), 2 * count), np.float32)
    for _ in range(SUBSPACE_STEPS):
        basis = np.linalg.qr(scatter @ basis)[0]
    values, rotation = np.linalg.eigh(basis.T @ scatter @ basis)
    return values[-count:], basis @ rotation[:, -count:]


def compute_sample_weights(target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return positive and negative weights of every second pixel. Small objects weigh more."""
    values = target[1::2, 1::2].ravel()
    area = float(values.mean())
    positive, negative = (area + AREA_EPSILON) ** -BALANCE, (1 - area + AREA_EPSILON) ** -BALANCE
    return values * positive, (1 - values) * negative


def fit_head(
    design: np.ndarray, positive: np.ndarray, negative: np.ndarray, ridge: Any, prior: Any = 0
) -> np.ndarray:
    """Fit a logistic regression to the rows of `design`, with a weight per row for each class.

    `ridge` regularises the coefficients towards `prior`. A scalar `ridge` leaves the bias free.
    """
    total, count = positive.sum() + negative.sum(), design.shape[1]
    positive, weights = positive / total, (positive + negative) / total
    head = np.full(count, prior, np.float32)
    penalty = ridge if np.ndim(ridge) else np.array([*[ridge] * (count - 1), 1e-6])
    for _ in range(NEWTON_STEPS):
        predicted = sigmoid(design @ head)
        scaled = design * np.sqrt(weights * (predicted * (1 - predicted) + 1e-4))[:, None]
        gradient = design.T @ (positive - weights * predicted) - penalty * (head - prior)
        head += np.linalg.solve(scaled.T @ scaled + np.diag(penalty), gradient).astype(np.float32)
    return head
