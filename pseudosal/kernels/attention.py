"""A saliency map from a vision transformer's features and attention, with no fitting."""

import numpy as np

from pseudosal.kernels.base.arrays import normalize_range
from pseudosal.kernels.graphs.geodesic import compute_boundary_connectivity

EARLY_WEIGHT = 0.15  # Earlier blocks give more accurate outlines, the last one better objects.
DIFFUSION_TEMPERATURE = 0.2
AFFINITY_TEMPERATURE = 0.25
CONTACT_SCALE = 0.7
BOTTOM_WEIGHT = 0.5  # Portraits and close-ups touch the bottom edge.
CLS_WEIGHT = 0.15


def compute_attention_map(features: np.ndarray, attention: np.ndarray, blocks: int) -> np.ndarray:
    """Return an (h, w) map of patches with high class-token attention that differ from the border.

    `features` is (h, w, blocks * width), with the last block last, and `attention` is (h, w).
    """
    patches = _normalize_vectors(features.astype(np.float32).reshape(attention.size, blocks, -1))
    if blocks > 1:
        patches[:, :-1] *= (EARLY_WEIGHT / (blocks - 1)) ** 0.5
        patches[:, -1] *= (1 - EARLY_WEIGHT) ** 0.5
    patches = patches.reshape(attention.size, -1)
    scores = patches @ patches.T - 1
    diffusion = _compute_transitions(scores, DIFFUSION_TEMPERATURE)
    # Attention peaks on a few distinctive parts; the root and diffusion spread it over the object.
    attended = normalize_range(diffusion @ (diffusion @ attention.ravel() ** 0.25))
    border = np.pad(np.zeros(np.subtract(attention.shape, 2), np.float32), 1, constant_values=1)
    border[-1, 1:-1] = BOTTOM_WEIGHT
    contact = compute_boundary_connectivity(np.exp(scores / AFFINITY_TEMPERATURE), border.ravel())
    enclosed = normalize_range(diffusion @ np.exp(-((contact / CONTACT_SCALE) ** 2) / 2))
    return (attended**CLS_WEIGHT * enclosed ** (1 - CLS_WEIGHT)).reshape(attention.shape)


def _compute_transitions(scores: np.ndarray, temperature: float) -> np.ndarray:
    """Return a random walk's transition matrix; `scores` are cosine similarities minus 1."""
    weights = np.exp(scores / temperature)
    return weights / weights.sum(axis=1, keepdims=True)


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
