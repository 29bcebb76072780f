"""Validation of a trained network against the labels."""

from dataclasses import dataclass, replace

import numpy as np

from pseudosal.errors import PseudosalError
from pseudosal.inference.model_directory import Model
from pseudosal.inference.postprocessing import postprocess_mask
from pseudosal.kernels.base.arrays import compute_iou, resize_maps
from pseudosal.pipeline.execution.devices import run_inference
from pseudosal.storage.store import Store
from pseudosal.threshold import binarize
from pseudosal.training.tasks import read_inputs

MIN_KAPPA = 0.05  # Cohen's kappa, which is 0 for a constant mask.
GOOD_IOU, IOU_TOLERANCE = 0.7, 0.02  # A good IoU; the smallest difference that counts.
MIN_HELD_OUT_COUNT = 10


@dataclass(frozen=True)
class Validator:
    """Compares a model's masks with the `labels` of the resized `images`."""

    images: Store
    labels: Store

    def measure_agreement(self, model: Model, inputs: Store, rows: np.ndarray) -> float:
        """Return the mean IoU between the model's postprocessed masks and the labels of `rows`."""
        images, labels = self.images.read("pixels", rows), self.labels.read("label", rows)
        arrays = [images, *([inputs.read("features", rows)] if model.config.features else [])]
        masks = run_inference(model.build_segmenter(), model.device, *arrays)[0][:, 0]
        snap = model.config.needs_snapping
        scores = [
            compute_iou(binarize(postprocess_mask(mask, image, len(label), snap)), binarize(label))
            for mask, image, label in zip(masks, images, labels, strict=True)
        ]
        return round(float(np.mean(scores)), 4)

    def select_diffusion(self, model: Model, inputs: Store, rows: np.ndarray) -> Model:
        """Disable diffusion if that raises IoU, as when object and background patches are alike."""
        if not model.config.features:
            return model
        undiffused = replace(model, config=model.config.model_copy(update={"walk": False}))
        gain = self.measure_agreement(undiffused, inputs, rows) - self.measure_agreement(
            model, inputs, rows
        )
        return undiffused if gain > IOU_TOLERANCE else model

    def require_learned(self, model: Model, inputs: Store, rows: np.ndarray) -> None:
        """Raise PseudosalError if `model` is no better than chance on the training `rows`."""
        target = binarize(self.labels.read("label", rows))
        actual = resize_maps(model.predict_logits(read_inputs(inputs, rows)), target.shape[-1]) > 0
        chance_error = actual.mean() * (1 - target.mean()) + target.mean() * (1 - actual.mean())
        if target.std() and (actual != target).mean() > (1 - MIN_KAPPA) * chance_error:
            name = model.config.network
            raise PseudosalError(
                f"{name} collapsed: it marks {actual.mean():.0%} of every image, and matches its "
                f"labels no better than chance. Raise train.{name}.least_steps, or lower its "
                "learning_rate"
            )


def format_validation(name: str, metrics: dict[str, float]) -> str:
    """Format the validation `metrics` of network `name`, with advice, for the terminal."""
    count, iou, pretrained_iou = metrics["held_out"], metrics["iou"], metrics.get("shipped_iou")
    noun = "label" if count == 1 else "labels"
    labels = f"{count} {noun} that it did not see" if count else "the labels that it learned from"
    summary = f"{name} agrees with {labels} by an IoU of {iou:.2f}"
    if pretrained_iou is not None:
        summary += f", and the pretrained network by {pretrained_iou:.2f}"
    if not count:
        return f"{summary}. None was held out, so that says little of new images."
    if count < MIN_HELD_OUT_COUNT:
        return f"{summary}. That is too few to judge by: it takes {MIN_HELD_OUT_COUNT}."
    if pretrained_iou is not None and iou < pretrained_iou - IOU_TOLERANCE:
        return f"{summary}. Prefer the pretrained network for images like these."
    advice = (
        "It reproduces the labels, with any errors in them"
        if iou >= GOOD_IOU
        else "That is poor: add or correct some"
    )
    return f"{summary}. {advice}."
