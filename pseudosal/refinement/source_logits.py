"""Each kind of source as logits on a common scale, and its weight in the fusion."""

from pathlib import Path

import numpy as np
import torch

from pseudosal.inference.model_directory import get_shared_model
from pseudosal.kernels.base.arrays import resize_image, to_uint8
from pseudosal.kernels.base.logits import to_logits
from pseudosal.kernels.heads.logistic import GRID_SIZE
from pseudosal.models import calibration

DETECTOR_BIAS = 1.25  # Detector maps have low values: threshold near 0.25, much as in the paper.
ATTENTION_FLOOR, ATTENTION_GAIN = 0.1, 1.3  # The map is rescaled to [0, 1], so clip its extremes.
KAPPA_POWER = 3.3  # A source's weight is proportional to sharpness_kappa to this power.


def convert_detector_map(saliency: np.ndarray) -> np.ndarray:
    """Convert a detector's or an external float32 map in [0, 1] to logits at GRID_SIZE."""
    return to_logits(resize_image(saliency, GRID_SIZE, GRID_SIZE)) + DETECTOR_BIAS


def convert_attention_map(attention: np.ndarray) -> np.ndarray:
    """Convert the attention map, which has no absolute scale, to centred logits at GRID_SIZE."""
    logits = calibration.center_logits(torch.tensor(to_logits(attention, ATTENTION_FLOOR)))
    return resize_image(ATTENTION_GAIN * logits.numpy(), GRID_SIZE, GRID_SIZE)


def predict_pretrained_maps(directory: Path, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coarse uint8 maps of the model in `directory`, and the size bias of each."""
    logits = torch.tensor(get_shared_model(directory).predict_logits(features))[:, None]
    calibrated = calibration.calibrate_logits(logits)
    biases = calibration.compute_size_bias(calibrated).flatten()
    return to_uint8(calibrated[:, 0].sigmoid().numpy()), biases.numpy()


def convert_pretrained_map(saliency: np.ndarray, bias: float, patches: np.ndarray) -> np.ndarray:
    """Bias the pretrained network's map, diffuse it over `patches`, and return it as logits."""
    logits = to_logits(resize_image(saliency, GRID_SIZE, GRID_SIZE), floor=1e-3) + bias
    masks = torch.tensor(logits[None, None]).sigmoid()
    return to_logits(calibration.diffuse_masks(masks, torch.tensor(patches[None]))[0, 0].numpy())


def compute_source_weights(sharpness_kappa: np.ndarray, detectors: int) -> np.ndarray:
    """Return weights that sum to 1, from each source's mean `sharpness_kappa` over the data set.

    The first `detectors` sources use the same cues and have correlated errors, so share one vote.
    """
    votes = (sharpness_kappa + 1e-3) ** KAPPA_POWER
    if detectors:
        votes[:detectors] = (sharpness_kappa[:detectors].mean() + 1e-3) ** KAPPA_POWER / detectors
    return votes / votes.sum()
