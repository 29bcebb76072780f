"""Agreement between any number of maps of one image (Liu, Dong, Zhang and Xu)."""

from itertools import combinations
from math import comb

import cv2
import numpy as np

from pseudosal.outcomes import Reason

# The paper's product treats subsets of maps as independent, so low background values grow with
# the subset count. Beyond four maps it is tempered to the paper's largest count, 6.
_MAX_SUBSETS = 6


def count_majority(source_count: int) -> int:
    """Return the smallest majority of `source_count` maps, such as 3 of 4."""
    return source_count // 2 + 1


def compute_agreement_maps(maps: np.ndarray) -> np.ndarray:
    """Return u_1..u_N for (N, H, W) `maps`: soft masks of where at least k maps are salient."""
    count = len(maps)
    levels = np.empty_like(maps)
    for k in range(1, count + 1):
        complement = np.ones_like(maps[0])
        for subset in combinations(maps, k):
            product = subset[0]
            for other in subset[1:]:
                product = product * other
            complement *= 1 - product
        excess = comb(count, k) / _MAX_SUBSETS
        levels[k - 1] = 1 - (complement ** (1 / excess) if excess > 1 else complement)
    return levels


def compute_agreement_areas(
    maps: np.ndarray, binarise: bool = False, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return f_1..f_N: the area, in pixels, that exactly k of the `maps` mark as salient.

    With per-map `weights`, f_k is the area marked by k whole Nths of the total weight.
    """
    if binarise or weights is not None:
        votes = len(maps) * np.average(maps > 0.5 if binarise else maps, 0, weights)
        votes = (votes + (1e-3 if binarise else 0.5)).astype(np.intp)
        return np.bincount(votes.ravel(), minlength=len(maps) + 1)[1:] * 1.0
    totals = compute_agreement_maps(maps).sum(axis=(1, 2), dtype=np.float64)
    return totals - np.append(totals[1:], 0)


def compute_consistency(areas: np.ndarray, min_votes: int = 1) -> float:
    """Return the area that a majority marks over the area with at least `min_votes`; 0 if empty."""
    total = areas[min_votes - 1 :].sum()
    return (
        float(np.clip(areas[count_majority(len(areas)) - 1 :].sum() / total, 0, 1))
        if total
        else 0.0
    )


def find_rejection_reason(
    maps: np.ndarray, ratio: float, mu: float, weights: np.ndarray | None = None
) -> Reason:
    """Return why to reject (N, H, W) `maps` with consistency `ratio`, or `Reason.NONE`."""
    if maps.max() <= 0.5:
        return Reason.NO_OBJECT
    if not cv2.erode((np.average(maps, 0, weights) > 0.5).view(np.uint8), np.ones((3, 3))).any():
        return Reason.TOO_SMALL
    return Reason.NONE if ratio >= mu else Reason.INCONSISTENT


def prefers_union(areas: np.ndarray, theta: float) -> bool:
    """Return whether f_1 < `theta` * f_majority, the paper's criterion for taking the union."""
    return bool(areas[0] < theta * areas[count_majority(len(areas)) - 1])
