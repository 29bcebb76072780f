"""Conversion between maps and logits, and a measure of map sharpness."""

import numpy as np

FLOOR = 0.02  # Smoothing that bounds the logits, so that no single map can dominate all others.


def to_logits(maps: np.ndarray, floor: float = FLOOR) -> np.ndarray:
    """Convert float32 `maps` in [0, 1] to logits; `floor` keeps them finite at 0 and 1."""
    return np.log((maps + floor) / (1 + floor - maps))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Convert `logits` to probabilities with the logistic function."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def compute_sharpness_kappa(maps: np.ndarray) -> np.ndarray:
    """Return Cohen's kappa between each of `maps` (..., H, W) and itself thresholded at 0.5.

    It is 1 for a binary map, and 0 for a uniform map or one entirely above or below 0.5.
    """
    binary = maps > 0.5
    soft, hard, both = (values.mean((-2, -1)) for values in (maps, binary, maps * binary))
    chance = soft * hard
    return (2 * (both - chance) / (soft + hard - 2 * chance + 1e-6)).clip(0, 1).astype(np.float32)
