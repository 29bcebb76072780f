"""Estimation of a label's IoU from a few features, without ground truth.

The coefficients are fitted to ground-truth masks by `benchmarks/folders.py calibrate`.
"""

import numpy as np

from pseudosal.kernels.base.arrays import compute_iou
from pseudosal.kernels.base.logits import sigmoid, to_logits

# A logistic fit to the IoU: a weight for each confidence feature, then a bias.
LABEL_COEFFICIENTS = np.array([4.86, -1.6, -0.5, 2.3, -2.48])
PRIOR_COUNT = 3  # Weight of the fitted estimates, as an equivalent number of corrections.


def compute_source_agreement(
    maps: np.ndarray, weights: np.ndarray | None, mask: np.ndarray
) -> float:
    """Return a label's fourth confidence feature: the weighted mean IoU of `maps` with `mask`."""
    return float(np.average([compute_iou(mask, source > 0.5) for source in maps], weights=weights))


def estimate_confidence(features: list[float]) -> float:
    """Return the estimated IoU in [0, 1]; 0 for an empty mask."""
    return float(sigmoid(LABEL_COEFFICIENTS @ [*features, 1])) if features[0] else 0.0


def recalibrate_confidence(estimates: np.ndarray, true_ious: np.ndarray) -> np.ndarray:
    """Shift `estimates` in logit space towards `true_ious`, which are NaN where unknown."""
    known = ~np.isnan(true_ious)
    if not known.any():
        return estimates
    shift = to_logits(true_ious[known].mean()) - to_logits(estimates[known].mean())
    factor = np.exp(shift * known.sum() / (known.sum() + PRIOR_COUNT))
    return estimates * factor / (1 + estimates * (factor - 1))
