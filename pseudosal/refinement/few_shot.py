"""Few-shot adaptation of a data set's labels to the user's corrections.

Kernel ridge regression on the corrected images' patches locates the intended object. A small head
combines that score with the current label and the pixels' colours. Leave-one-out (loo) predictions
are used both to fit that head and to choose the result's blend weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from scipy.linalg import inv

from pseudosal.kernels.base.arrays import compute_iou, resize_image
from pseudosal.kernels.base.logits import sigmoid
from pseudosal.kernels.heads.logistic import ImageFeatures, fit_head
from pseudosal.refinement.image_round import refine_per_image

MAX_PATCHES = 2400  # Over all corrections. The cost is cubic in this number.
RIDGE = 0.6
CENTERING = 0.5  # Fraction of an image's mean patch that is subtracted from each of its patches.
COLOR_WEIGHTS = np.array([2] * 3 + [3] * 3, np.float32)
MIN_PEAK = 0.08  # Scores are divided by the image's highest score, or by this if it is greater.
PRIOR_HEAD = np.array([0.4, 9, 0, 0, 0, 0, 0, 0, -4.1], np.float32)  # Label, score, colours, bias.
HEAD_SCALES = np.array([0.25, 3, *[1.5] * 6, 1], np.float32)  # Relative widths of the prior.
HEAD_RIDGE = 0.004  # Divided by the number of corrections.
BLEND_WEIGHTS = np.linspace(0, 1, 5, dtype=np.float32)
IOU_NOISE = 0.04  # The uncertainty of a mean IoU over so few corrections.
MIN_COSINE, MAX_COSINE = 0.5, 0.65  # Mean cosine to the nearest corrected patch for weight 0, 1.


@dataclass(frozen=True)
class Correction:
    """An image's features, its label's logits and the user's mask in [0, 1], at GRID_SIZE."""

    features: ImageFeatures
    label: np.ndarray
    mask: np.ndarray


@dataclass(frozen=True)
class FewShotModel:
    """The kernel regression and the logistic head fitted to the corrections."""

    patches: np.ndarray  # (N, C), the images' patch features.
    points: np.ndarray  # (N, C + 6), the regression's inputs.
    coefficients: np.ndarray  # (N,)
    mean: float
    head: np.ndarray
    weight: float  # Blend weight of the prediction, for an image similar to the corrected ones.
    pretrained: Path | None = None  # The model whose per-image head refines the prediction.

    def measure_resemblance(self, image: ImageFeatures) -> float:
        """Return the similarity of `image` to the corrected images, from 0 to 1."""
        patches = image.patches[::2, ::2].reshape(-1, self.patches.shape[1])
        similarity = (patches @ self.patches.T).max(axis=1).mean()
        return float(np.interp(similarity, [MIN_COSINE, MAX_COSINE], [0, 1]))

    def predict_logits(self, image: ImageFeatures, label: np.ndarray) -> np.ndarray:
        """Return the logits for `image` given its `label` logits, regardless of resemblance."""
        logits = self.build_inputs(image, label) @ self.head
        return refine_per_image(image, logits[None], self.pretrained)[0]

    def build_inputs(self, image: ImageFeatures, label: np.ndarray) -> np.ndarray:
        """Return the head's inputs for each pixel: label, regression score, colours and a 1."""
        scores = _compute_kernel(_build_points(image), self.points) @ self.coefficients + self.mean
        scores = scores.reshape(image.patches.shape[:2])
        scores = cv2.resize(scores, label.shape, interpolation=cv2.INTER_CUBIC)
        scores /= max(scores.max(), MIN_PEAK)
        return np.dstack([label, scores, image.colors, np.ones_like(label)])


def fit_few_shot(
    corrections: Sequence[Correction], pretrained: Path | None = None
) -> tuple[FewShotModel, list[np.ndarray]]:
    """Return the fitted model, and the leave-one-out logits of each corrected image."""
    full, loo_models = _fit_regression(corrections)
    # A single correction cannot be left out, so the full model is used.
    pairs = list(zip(loo_models if len(loo_models) > 1 else [full], corrections, strict=True))
    design = np.array(
        [model.build_inputs(item.features, item.label)[::2, ::2] for model, item in pairs]
    )
    pos, neg = _balance_weights(
        np.array([item.mask[::2, ::2].ravel() for item in corrections]), 0.5
    )
    design, ridge = design.reshape(-1, len(PRIOR_HEAD)), HEAD_RIDGE / len(pairs) / HEAD_SCALES**2
    head = fit_head(design, pos.ravel(), neg.ravel(), ridge, PRIOR_HEAD)
    left_out = [
        replace(model, head=head, pretrained=pretrained).predict_logits(item.features, item.label)
        for model, item in pairs
    ]
    scores = [
        [
            compute_iou(item.label + weight * (logits - item.label) > 0, item.mask > 0.5)
            for weight in BLEND_WEIGHTS
        ]
        for item, logits in zip(corrections, left_out, strict=True)
    ]
    softmax = np.exp(np.mean(scores, axis=0) / IOU_NOISE)
    weight = float(np.average(BLEND_WEIGHTS, weights=softmax))
    return replace(full, head=head, weight=weight, pretrained=pretrained), left_out


def compute_descriptor(image: ImageFeatures, label: np.ndarray) -> np.ndarray:
    """Return a unit vector that joins the mean patch of the object and that of the whole image."""
    inside = resize_image(sigmoid(label), *image.patches.shape[:2])
    means = np.average(image.patches, (0, 1), inside + 1e-6), image.patches.mean((0, 1))
    return np.concatenate(means) / max(np.linalg.norm(means), 1e-12)


def select_representatives(descriptors: np.ndarray, corrected: np.ndarray, count: int) -> list[int]:
    """Greedily pick `count` indices that maximise total similarity to the nearest correction."""
    similarity, chosen = descriptors @ descriptors.T, np.flatnonzero(corrected).tolist()
    for _ in range(min(count, (~corrected).sum())):
        gains = np.maximum(similarity, similarity[chosen].max(axis=0, initial=-1)).sum(axis=1)
        gains[chosen] = -np.inf
        chosen.append(int(gains.argmax()))
    return chosen[corrected.sum() :]


def _fit_regression(corrections: Sequence[Correction]) -> tuple[FewShotModel, list[FewShotModel]]:
    """Fit the regression on all corrections, and without each in turn, from one matrix inverse."""
    shape = corrections[0].features.patches.shape[:2]
    pos, neg = _balance_weights(
        np.array([resize_image(item.mask, *shape).ravel() for item in corrections])
    )
    # Sample each image's patches by weight; the randomness also includes background patches.
    keys = np.random.default_rng(0).exponential(size=pos.shape) / (pos + neg) ** 2
    rows = keys.argsort(axis=1)[:, : MAX_PATCHES // len(corrections)]
    pos, neg = (np.take_along_axis(weights, rows, 1).ravel() for weights in (pos, neg))
    chosen = list(zip((item.features for item in corrections), rows, strict=True))
    points = np.vstack([_build_points(image)[index] for image, index in chosen])
    patches = np.vstack([np.concatenate(image.patches)[index] for image, index in chosen])
    targets, noise = pos / (pos + neg), RIDGE * (pos + neg).mean() / (pos + neg)
    inverse = inv(_compute_kernel(points, points) + np.diag(noise))  # NumPy's uses float64.
    coefficients = inverse @ (targets - targets.mean())
    full, loo_models = (
        FewShotModel(patches, points, coefficients, targets.mean(), PRIOR_HEAD, 1),
        [],
    )
    for index in np.split(np.arange(len(points)), len(corrections)):
        change = inverse[:, index] @ np.linalg.solve(
            inverse[np.ix_(index, index)], coefficients[index]
        )
        loo_models.append(replace(full, coefficients=coefficients - change))
    return full, loo_models


def _balance_weights(masks: np.ndarray, evenness: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return positive and negative sample weights. Small objects and their images weigh more."""
    areas = masks.mean(axis=1, keepdims=True) + 0.005
    return masks * areas ** -(0.3 + evenness), (1 - masks) * (
        1.01 - areas
    ) ** -0.3 / areas**evenness


def _build_points(image: ImageFeatures) -> np.ndarray:
    patches = image.patches - CENTERING * image.patches.mean((0, 1))
    colors = [resize_image(part, *patches.shape[:2]) for part in np.dsplit(image.colors, 2)]
    return np.concatenate(np.dstack([patches, np.dstack(colors) * COLOR_WEIGHTS]))


def _compute_kernel(points: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return the Gaussian kernel matrix, with a bandwidth set by the variance of `known`."""
    squared_norms = np.einsum("nc,nc->n", known, known)
    bandwidth = 2 * (squared_norms.mean() - np.square(known.mean(axis=0)).sum()) + 1e-4
    exponents = (2 / bandwidth * points) @ known.T
    exponents -= squared_norms / bandwidth
    exponents -= np.square(points).sum(axis=1, keepdims=True) / bandwidth
    return np.exp(np.minimum(exponents, 0, out=exponents), out=exponents)
