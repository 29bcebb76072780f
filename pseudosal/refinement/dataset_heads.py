"""Round 1: one logistic head per source, fitted on a sample of the whole data set."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pseudosal.kernels.base.logits import sigmoid, to_logits
from pseudosal.kernels.heads.logistic import (
    GRID_SIZE,
    HeadInputs,
    ImageFeatures,
    compute_pca,
    compute_sample_weights,
    fit_head,
)
from pseudosal.kernels.outlines.snapping import WIDE_RADIUS, Neighborhood

COMPONENT_COUNT, RIDGE = 32, 6e-4  # Too few to learn a source's mistakes.
HEAD_WEIGHT_GAIN = 1.3  # head_weight = min(1, gain * (1 - sharpness_kappa))
TARGET_GAIN = 1.6  # Weight of a source's logits relative to color, when targets are snapped.


@dataclass(frozen=True)
class DatasetHeads:
    """The parameters that round 1 fits on a data set."""

    center: np.ndarray  # (C,)
    axes: np.ndarray  # (C, components)
    heads: np.ndarray  # (sources, inputs)
    head_weights: np.ndarray  # (sources,): each head's weight when blended with its source.


def fit_dataset_heads(
    images: Sequence[ImageFeatures],
    source_logits: Sequence[np.ndarray],
    kappas: np.ndarray,
    mapper: Callable[..., Iterator[np.ndarray]] = map,
) -> DatasetHeads:
    """Fit on `images`, their logits (sources, GRID_SIZE, GRID_SIZE) and sharpness `kappas`.

    `mapper` is a replacement for `map`, and may use threads.
    """
    flats = [image.patches.reshape(-1, image.patches.shape[-1]) for image in images]
    center = np.mean([flat.mean(axis=0) for flat in flats], axis=0)
    scatter = sum(mapper(lambda flat: (centered := flat - center).T @ centered, flats))
    axes = compute_pca(np.asarray(scatter), COMPONENT_COUNT)[1]
    design = np.vstack(
        [*mapper(lambda sample: _build_inputs(sample, center, axes).build_design_matrix(), images)]
    )
    all_targets = [*mapper(_build_targets, images, source_logits)]

    def fit_source(source: int) -> np.ndarray:
        targets = (image_targets[source] for image_targets in all_targets)
        # Normalise by object area so that, as in a mean IoU, every image counts equally.
        positive, negative = np.hstack(
            [
                np.array(compute_sample_weights(target)) / (target.mean() + 0.01)
                for target in targets
            ]
        )
        return fit_head(design, positive, negative, RIDGE)

    heads = np.array([*mapper(fit_source, range(len(kappas)))])
    return DatasetHeads(center, axes, heads, np.minimum(HEAD_WEIGHT_GAIN * (1 - kappas), 1))


def refine_with_dataset_heads(
    image: ImageFeatures, source_logits: np.ndarray, model: DatasetHeads
) -> np.ndarray:
    """Blend `source_logits` (sources, GRID_SIZE, GRID_SIZE) with the predictions of `model`."""
    inputs = _build_inputs(image, model.center, model.axes)
    predicted = np.array([inputs.predict_logits(head) for head in model.heads])
    change = to_logits(sigmoid(predicted)) - source_logits
    return source_logits + model.head_weights[:, None, None] * change


def _build_targets(image: ImageFeatures, source_logits: np.ndarray) -> list[np.ndarray]:
    """Return the heads' training targets: each source's map, snapped to the image's edges."""
    neighbors = Neighborhood(image.lab, WIDE_RADIUS * GRID_SIZE, 24)
    return [neighbors.snap_logits(TARGET_GAIN * logits) for logits in source_logits]


def _build_inputs(image: ImageFeatures, center: np.ndarray, axes: np.ndarray) -> HeadInputs:
    return HeadInputs((image.patches - center) @ axes, image.colors)
