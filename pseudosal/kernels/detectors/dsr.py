"""DSR: saliency as the error of reconstructing each region from the border regions.

Li, Lu, Zhang, Ruan and Yang (2013), Saliency Detection via Dense and Sparse Reconstruction.
"""

import cv2
import numpy as np

from pseudosal.kernels.base.arrays import normalize_range
from pseudosal.kernels.base.jit import compile_kernel
from pseudosal.kernels.graphs import regions as graph
from pseudosal.kernels.graphs.lasso import compute_lasso_errors
from pseudosal.kernels.graphs.slic import Slic

SCALES = (50, 10), (100, 10), (150, 20), (200, 20), (250, 25), (300, 25), (350, 30), (400, 30)
SPARSITY = 0.01
CLUSTER_COUNT = 8
BIN_COUNT = 60


def compute_saliency(image: np.ndarray) -> np.ndarray:
    """Return the float32 (H, W) saliency in [0, 1] of a uint8 RGB (H, W, 3) `image`."""
    # The authors' Lab conversion omits the gamma curve.
    images = image, cv2.cvtColor(image, cv2.COLOR_LRGB2Lab)
    low, high = np.array([cv2.minMaxLoc(c)[:2] for space in images for c in cv2.split(space)]).T
    ranges = np.where(high - low > 2, high - low, np.inf)  # Gray images: a and b are round-off.
    sums = np.concatenate([graph.compute_row_sums(space) for space in images])

    slic = Slic(image)
    deltas = np.zeros((2, image.shape[0] * image.shape[1] + 1))
    for count, compactness in SCALES:
        regions = slic(count, compactness)
        means, centroids, _ = graph.describe_regions(regions, sums)
        features = np.hstack([(means - low) / ranges, centroids])
        border = graph.find_border_regions(regions, 1)
        errors = np.stack([_score_sparse(features, border), _score_dense(features, border)])
        _propagate_errors(errors, np.argsort(-errors), features, 2 * features.var(axis=0).mean())
        for total, error in zip(deltas, errors, strict=True):
            _add_runs(total, regions, normalize_range(error))
    sparse, dense = (_apply_prior(_sum_deltas(total).reshape(image.shape[:2])) for total in deltas)
    return normalize_range(_compute_posterior(sparse, dense) + _compute_posterior(dense, sparse))


def _score_sparse(features: np.ndarray, border: np.ndarray) -> np.ndarray:
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    return normalize_range(compute_lasso_errors(unit, unit[border], SPARSITY))


def _score_dense(features: np.ndarray, border: np.ndarray) -> np.ndarray:
    templates = features[border] - features[border].mean(axis=0)
    variances, axes = np.linalg.eigh(templates.T @ templates)
    component_count = np.searchsorted(variances[::-1].cumsum(), 0.95 * variances.sum()) + 1
    kept = min(component_count + 1, (variances > 1e-10).sum(), len(axes) - 1)
    residuals = (features - features.mean(axis=0)) @ axes[:, : len(axes) - kept]
    return normalize_range(np.linalg.norm(residuals, axis=1))


@compile_kernel
def _cluster_regions(features: np.ndarray) -> np.ndarray:
    """Return k-means labels of `features`; evenly spaced initial centers make it deterministic."""
    size, count = len(features), min(CLUSTER_COUNT, len(features))
    axes, centers = features.T.copy(), np.empty((count, features.shape[1]))
    for cluster in range(count):
        for axis in range(len(axes)):
            centers[cluster, axis] = axes[axis, (2 * cluster + 1) * size // (2 * count)]
    labels, distances = np.full(size, -1), np.empty((count, size))
    for _ in range(200):
        distances.fill(0)
        for cluster in range(count):
            for axis in range(len(axes)):
                center = centers[cluster, axis]
                for i in range(size):
                    distances[cluster, i] += (axes[axis, i] - center) ** 2
        moved, sizes = False, np.zeros(count)
        for i in range(size):
            best = 0
            for cluster in range(1, count):
                best = cluster if distances[cluster, i] < distances[best, i] else best
            moved |= best != labels[i]
            labels[i] = best
            sizes[best] += 1
            for axis in range(len(axes)):
                centers[best, axis] += (features[i, axis] - centers[best, axis]) / sizes[best]
        if not moved:
            break
    return labels


@compile_kernel
def _propagate_errors(
    errors: np.ndarray, orders: np.ndarray, features: np.ndarray, scale: float
) -> None:
    """Average `errors` in place with those of similar regions, visiting regions in `orders`."""
    labels = _cluster_regions(features)
    for cluster in range(CLUSTER_COUNT):
        group = np.flatnonzero(labels == cluster)
        ranks, weights = np.empty(len(features), np.uint32), np.zeros((len(group), len(group)))
        for i in range(len(group)):
            ranks[group[i]] = i
            for j in range(i):
                distance = 0.0
                for axis in range(features.shape[1]):
                    distance += (features[group[i], axis] - features[group[j], axis]) ** 2
                weights[i, j] = weights[j, i] = np.exp(np.float32(-distance / scale))
        for kind in range(len(errors)):
            for region in orders[kind]:
                if labels[region] == cluster:
                    context = total = 0.0
                    for j in range(len(group)):
                        context += weights[ranks[region], j] * errors[kind, group[j]]
                        total += weights[ranks[region], j]
                    context = context / total if total > 0 else 0
                    errors[kind, region] = (errors[kind, region] + context) / 2


@compile_kernel
def _add_runs(deltas: np.ndarray, regions: graph.Regions, values: np.ndarray) -> None:
    """Add region `values` to `deltas`, a difference-encoded map, with two writes per run."""
    for run, label in enumerate(regions.labels):
        deltas[regions.starts[run]] += values[label]
        deltas[regions.starts[run + 1]] -= values[label]


@compile_kernel
def _sum_deltas(deltas: np.ndarray) -> np.ndarray:
    values, total = np.empty(len(deltas) - 1, np.float32), 0.0
    for i in range(len(values)):
        total += deltas[i]
        values[i] = total
    return values


def _apply_prior(errors: np.ndarray) -> np.ndarray:
    """Weight `errors` (H, W) by a Gaussian at their centroid and normalize to [0, 1]."""
    errors = normalize_range(errors)
    if not errors.any():
        return errors
    gaussians = []
    for profile in errors.sum(axis=1), errors.sum(axis=0):
        positions = np.arange(len(profile), dtype=np.float32) / len(profile)
        gaussians.append(np.exp(-8 * (positions - np.average(positions, weights=profile)) ** 2))
    return normalize_range(errors * np.outer(*gaussians))


def _compute_posterior(prior: np.ndarray, observed: np.ndarray) -> np.ndarray:
    return normalize_range(
        _apply_bayes_rule(prior.ravel(), observed.ravel(), prior.mean())
    ).reshape(prior.shape)


@compile_kernel
def _apply_bayes_rule(prior: np.ndarray, observed: np.ndarray, threshold: float) -> np.ndarray:
    """Return the posterior; as in the authors' code, each class is binned over its own range."""
    low, high = np.ones(2, np.float32), np.zeros(2, np.float32)
    for i in range(len(prior)):
        group = np.uint8(prior[i] > threshold)
        if not low[group] <= observed[i] <= high[group]:
            low[group], high[group] = min(low[group], observed[i]), max(high[group], observed[i])
    scales = BIN_COUNT / np.maximum(high - low, 1e-12)
    bins, counts = np.empty(len(prior), np.uint8), np.zeros((2, BIN_COUNT), np.int32)
    for i in range(len(prior)):
        group = np.uint8(prior[i] > threshold)
        bins[i] = min(max(np.ceil((observed[i] - low[group]) * scales[group]), 1), BIN_COUNT) - 1
        counts[group, bins[i]] += 1
    p_bg, p_fg = counts[0] / max(counts[0].sum(), 1), counts[1] / max(counts[1].sum(), 1)
    posterior = np.empty_like(prior)
    for i in range(len(prior)):
        salient = prior[i] * p_fg[bins[i]]
        posterior[i] = salient / (salient + (1 - prior[i]) * p_bg[bins[i]] + 1e-30)
    return posterior
