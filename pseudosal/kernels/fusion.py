"""Fusion of several maps of one image into its label (Liu, Dong, Zhang and Xu)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pseudosal.kernels.base.jit import compile_kernel
from pseudosal.kernels.consistency import (
    compute_agreement_areas,
    compute_consistency,
    find_rejection_reason,
    prefers_union,
)

Route = Literal["criterion", "union", "dynamic"]
MAX_SOURCES = 10  # Soft agreement visits every subset of the maps.


@dataclass(frozen=True)
class Fusion:
    """The result of `fuse` for one image."""

    label: np.ndarray  # float32 (H, W) in [0, 1]
    keep: bool
    consistency: float
    areas: np.ndarray  # f_1..f_N
    route: str  # "union" or "dynamic"
    weights: np.ndarray  # One per source; equal for a union.


def fuse(
    maps: np.ndarray,
    *,
    mu: float = 0.4,
    theta: float = 0.625,
    iterations: int = 3,
    route: Route = "dynamic",
    binarise: bool = True,
) -> Fusion:
    """Score and fuse the maps of one image as in [1]_, with the pipeline's defaults.

    Parameters
    ----------
    maps : (sources, H, W) array_like
        From 2 to 10 maps, in [0, 1].
    mu : float, optional
        The minimum consistency at which `keep` is true.
    theta : float, optional
        With ``route="criterion"``, the union is taken where f_1 < theta f_3.
    iterations : int, optional
        The number of iterations of dynamic fusion; 0 gives the unweighted mean.
    route : {"dynamic", "union", "criterion"}, optional
        The paper uses "criterion", which chooses between the other two for each image.
    binarise : bool, optional
        Threshold the maps at 0.5 before measuring their agreement. The paper does not.

    Returns
    -------
    fusion : Fusion
        The fields are `label`, `keep`, `consistency`, `areas`, `route` and `weights`.

    References
    ----------
    .. [1] Liu, Dong, Zhang and Xu, "Deep Unsupervised Part-Whole Relational Visual Saliency",
           Neurocomputing.

    Examples
    --------
    Three maps agree on a square, and the fourth is outvoted:

    >>> maps = np.zeros((4, 20, 20))
    >>> maps[:3, 5:15, 5:15] = maps[3, :4] = 1
    >>> fused = fuse(maps)
    >>> print(fused.keep, fused.route, fused.label.round().sum())
    True dynamic 100.0
    """
    maps = np.asarray(maps, np.float32)
    if maps.ndim != 3 or not 2 <= len(maps) <= MAX_SOURCES or not maps.size:
        raise ValueError(f"maps must be (2 to {MAX_SOURCES} sources, H, W), not {maps.shape}")
    if not (maps.min() >= 0 and maps.max() <= 1):
        raise ValueError("maps must lie in [0, 1]; divide 8-bit maps by 255")
    if route not in ("criterion", "union", "dynamic"):
        raise ValueError(f"route must be criterion, union or dynamic, not {route!r}")
    areas = compute_agreement_areas(maps, binarise)
    ratio = compute_consistency(areas)
    label, used, weights = fuse_by_route(maps, areas, route, theta, iterations)
    return Fusion(label, not find_rejection_reason(maps, ratio, mu), ratio, areas, used, weights)


def fuse_by_route(
    maps: np.ndarray,
    areas: np.ndarray,
    route: Route,
    theta: float,
    iterations: int,
    beta_squared: float = 3,
    source_weights: np.ndarray | None = None,
) -> tuple[np.ndarray, str, np.ndarray]:
    """Return the label, the route used and the weights. Equal `source_weights` match the paper."""
    if route == "union" or (route == "criterion" and prefers_union(areas, theta)):
        powers = (
            np.ones(len(maps), np.float32)
            if source_weights is None
            else source_weights / source_weights.max()
        )
        return (
            1 - ((1 - maps) ** powers[:, None, None]).prod(axis=0),
            "union",
            powers / powers.sum(),
        )
    label, weights = fuse_dynamically(maps, iterations, beta_squared, source_weights)
    return label, "dynamic", weights


def fuse_dynamically(
    maps: np.ndarray,
    iterations: int = 3,
    beta_squared: float = 3,
    source_weights: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of `maps` weighted by agreement and `source_weights`, and its weights."""
    if source_weights is None or not iterations:  # Zero iterations give the unweighted mean.
        source_weights = np.full(len(maps), 1 / len(maps))
    flat, weights = maps.reshape(len(maps), -1), source_weights
    for _ in range(iterations):
        label = weights.astype(np.float32) @ flat
        similarity = np.array([compute_snapped_f(source, label, beta_squared) for source in flat])
        weights = source_weights / np.maximum(1 - similarity**2, 1e-12)
        weights /= weights.sum()
    return (weights.astype(np.float32) @ flat).clip(0, 1).reshape(maps.shape[1:]), weights


@compile_kernel
def compute_snapped_f(prediction: np.ndarray, label: np.ndarray, beta_squared: float) -> float:
    """Return the soft F-measure of flat maps; a prediction more extreme than `label` is perfect."""
    true_positives = predicted = salient = 0.0
    for i in range(len(label)):
        p, y = prediction[i], label[i]
        p = 1.0 if (y > 0.5) & (p > y) else p
        p = 0.0 if (y < 0.5) & (p < y) else p
        true_positives += p * (y > 0.5)
        predicted += p
        salient += y > 0.5
    precision, recall = true_positives / (predicted + 1e-5), true_positives / (salient + 1e-5)
    return (1 + beta_squared) * precision * recall / (beta_squared * precision + recall + 1e-5)
