"""Salient-object metrics as defined by PySODMetrics 1.6, and boundary IoU.

A map has 256 levels, so all metrics except weighted F and boundary IoU are computed from a joint
histogram of level and ground truth, one for each of the S-measure's four blocks.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import cv2
import numpy as np

from pseudosal.kernels.base.arrays import compute_iou
from pseudosal.kernels.base.jit import compile_kernel
from pseudosal.threshold import binarize

EPS = np.spacing(1)
BETA_SQUARED = 0.3
BAND_FRACTION = 0.02  # Width of the boundary band, as a fraction of the image diagonal.

_BLUR = cv2.getGaussianKernel(7, 5).ravel()
# Offsets within the blur radius, nearest first. Ties break as in SciPy's distance transform.
_OFFSETS = np.array(
    sorted(np.mgrid[-4:5, -4:5].reshape(2, -1).T, key=lambda step: (step @ step, step[1], step[0]))
)


@dataclass(frozen=True)
class Scores:
    """Sums over `count` images of scalar metrics and of curves over the thresholds 0..255."""

    count: int = 0
    sums: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def sum_all(cls, parts: Iterable["Scores"]) -> "Scores":
        """Combine the scores of several image sets by adding their counts and sums."""
        count, sums = 0, dict[str, np.ndarray]()
        for part in parts:
            count += part.count
            sums.update({name: sums.get(name, 0) + value for name, value in part.sums.items()})
        return cls(count, sums)

    def get_mean(self, name: str) -> np.ndarray:
        """Return the metric or curve `name`, averaged over the images."""
        return self.sums[name] / self.count

    def compute_summary(self) -> dict[str, float]:
        """Return the dataset-level value of each metric, keyed by metric name."""
        f, e = self.get_mean("f"), self.get_mean("e")
        names = "iou", "boundary_iou", "mae", "s_measure", "weighted_f", "adaptive_f", "adaptive_e"
        return {name: float(self.get_mean(name)) for name in names if name in self.sums} | {
            "mean_f": float(f.mean()),
            "max_f": float(f.max()),
            "pooled_max_f": float(
                _compute_f_measure(self.get_mean("precision"), self.get_mean("recall")).max()
            ),
            "mean_e": float(e.mean()),
            "max_e": float(e.max()),
        }


def score_map(prediction: np.ndarray, mask: np.ndarray, slow: bool = True) -> Scores:
    """Score a uint8 `prediction` against a uint8 ground-truth `mask` of the same shape.

    `slow` adds weighted F and boundary IoU, which take longer than all other metrics together.
    """
    truth = binarize(mask)
    prediction = np.require(prediction, requirements=["C", "W"])
    blocks = _count_levels(prediction, truth, *_compute_centroid(truth))
    counts = blocks.sum(axis=0)
    used = np.flatnonzero(counts.any(axis=0))
    levels = np.arange(256) / 255
    if len(used) > 1:
        levels = ((levels - levels[used[0]]) / (levels[used[-1]] - levels[used[0]])).clip(0, 1)

    # False and true positives at each swept threshold, at the adaptive threshold, and at 0.5.
    adaptive = min(2 * counts.sum(axis=0) @ levels / truth.size, 1)
    first = np.searchsorted((levels * 255).astype(np.uint8), np.arange(256))
    first = np.append(first, [np.searchsorted(levels, adaptive), (levels <= 0.5).sum()])
    fp, tp = np.pad(counts[:, ::-1].cumsum(axis=1)[:, ::-1], [(0, 0), (0, 1)])[:, first]
    area = counts[1].sum()
    precision, recall = tp / np.maximum(tp + fp, 1), tp / max(area, 1)
    f, e = _compute_f_measure(precision, recall), _compute_e_measure(tp, fp, area, truth.size)
    sums = {
        "iou": tp[-1] / (area + fp[-1]) if area + fp[-1] else 1.0,
        "mae": (counts[0] @ levels + counts[1] @ (1 - levels)) / truth.size,
        "s_measure": _compute_s_measure(blocks, levels),
        "adaptive_f": f[256],
        "adaptive_e": e[256],
        "precision": precision[:256],
        "recall": recall[:256],
        "f": f[:256],
        "e": e[:256],
    }
    if slow:
        sums["boundary_iou"] = compute_boundary_iou(prediction >= (levels <= 0.5).sum(), truth)
        sums["weighted_f"] = _compute_weighted_f(prediction, truth, levels) if area else 0.0
    return Scores(1, {name: np.asarray(value) for name, value in sums.items()})


def compute_boundary_iou(first: np.ndarray, second: np.ndarray) -> float:
    """Return two bool masks' boundary IoU (Cheng, Girshick, Dollár, Berg and Kirillov 2021)."""
    width = max(1, round(BAND_FRACTION * np.hypot(*first.shape)))

    def extract_band(mask: np.ndarray) -> np.ndarray:
        depth = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_C, 3)
        return mask & (depth[1:-1, 1:-1] <= width)

    return compute_iou(extract_band(first), extract_band(second))


def _compute_centroid(truth: np.ndarray) -> tuple[int, int]:
    moments = cv2.moments(truth.view(np.uint8))
    area = moments["m00"] or 1
    return round(moments["m01"] / area) + 1, round(moments["m10"] / area) + 1


@compile_kernel
def _count_levels(prediction: np.ndarray, truth: np.ndarray, row: int, column: int) -> np.ndarray:
    counts = np.zeros((4, 2, 256), np.int64)
    for y in range(truth.shape[0]):
        for x in range(truth.shape[1]):
            block = np.uint8(2 * (y >= row) + (x >= column))
            counts[block, np.uint8(truth[y, x]), prediction[y, x]] += 1
    return counts


def _compute_f_measure(precision: np.ndarray, recall: np.ndarray) -> np.ndarray:
    product = (1 + BETA_SQUARED) * precision * recall
    return product / np.where(product > 0, BETA_SQUARED * precision + recall, 1)


def _compute_e_measure(tp: np.ndarray, fp: np.ndarray, area: int, size: int) -> np.ndarray:
    selected = tp + fp
    if area in (0, size):
        total = selected if area else size - selected
    else:
        pixels = np.array([tp, fp, area - tp, size - area - fp])
        x = np.array([[1], [1], [0], [0]]) - selected / size
        y = np.array([[1], [0], [1], [0]]) - area / size
        total = (pixels * (1 + 2 * x * y / (x * x + y * y + EPS)) ** 2 / 4).sum(axis=0)
    return total / max(size - 1, 1)


def _compute_s_measure(blocks: np.ndarray, levels: np.ndarray) -> float:
    counts = blocks.sum(axis=0)
    size, fraction = counts.sum(), counts[1].sum() / counts.sum()
    if fraction in (0, 1):
        return float((counts[0] @ (1 - levels) + counts[1] @ levels) / size)
    objects = fraction * _score_object(counts[1], levels) + (1 - fraction) * _score_object(
        counts[0], 1 - levels
    )
    regions = sum(
        block.sum() / size * _compute_ssim(block, levels) for block in blocks if block.any()
    )
    return float(max(0, (objects + regions) / 2))


def _compute_moments(counts: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """Return the mean and sample variance of `values` with histogram `counts`."""
    mean = (counts / counts.sum()) @ values
    return mean, counts @ (values - mean) ** 2 / (counts.sum() - 1 + EPS)


def _score_object(counts: np.ndarray, values: np.ndarray) -> float:
    mean, variance = _compute_moments(counts, values)
    return 2 * mean / (mean**2 + 1 + variance**0.5 + EPS)


def _compute_ssim(block: np.ndarray, levels: np.ndarray) -> float:
    x, x_variance = _compute_moments(block.sum(axis=0), levels)
    y, y_variance = _compute_moments(block.sum(axis=1), np.arange(2))
    covariance = (np.arange(2) - y) @ block @ (levels - x) / (block.sum() - 1 + EPS)
    numerator, denominator = 4 * x * y * covariance, (x * x + y * y) * (x_variance + y_variance)
    return numerator / (denominator + EPS) if numerator else float(denominator == 0)


def _compute_weighted_f(prediction: np.ndarray, truth: np.ndarray, levels: np.ndarray) -> float:
    """Return the weighted F-measure of Margolin, Zelnik-Manor and Tal (2014)."""
    distance = cv2.distanceTransform((~truth).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    weights = 2 - np.exp(np.minimum(distance, 200) * np.float32(np.log(0.5) / 5))
    left, top, width, height = cv2.boundingRect(truth.view(np.uint8))
    box = np.s_[max(top - 3, 0) : top + height + 3, max(left - 3, 0) : left + width + 3]
    errors, fp = _propagate_errors(prediction, truth, levels, distance, weights, _OFFSETS)
    blurred = cv2.sepFilter2D(errors[box], -1, _BLUR, _BLUR, borderType=cv2.BORDER_CONSTANT)
    missed = np.minimum(errors[box], blurred)[truth[box]]
    tp = len(missed) - missed.sum(dtype=np.float64)
    recall, precision = tp / len(missed), tp / (tp + fp + EPS)
    return float(2 * recall * precision / (recall + precision + EPS))


@compile_kernel
def _propagate_errors(
    prediction: np.ndarray,
    truth: np.ndarray,
    levels: np.ndarray,
    distance: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Return foreground errors extended to nearby background, and the weighted false positives."""
    height, width = truth.shape
    errors, fp = np.zeros((height, width), np.float32), 0.0
    for y in range(height):
        for x in range(width):
            if truth[y, x]:
                errors[y, x] = 1 - levels[prediction[y, x]]
                continue
            fp += levels[prediction[y, x]] * weights[y, x]
            if distance[y, x] < 4.3:
                for k in range(len(offsets)):
                    row, column = y + offsets[k, 0], x + offsets[k, 1]
                    if 0 <= row < height and 0 <= column < width and truth[row, column]:
                        errors[y, x] = 1 - levels[prediction[row, column]]
                        break
    return errors, fp
