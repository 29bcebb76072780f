"""Estimation of the CPU time of fine-tuning, from one small timed training step."""

import logging
import time

import torch

from pseudosal.models.networks.bcnet import BCNet
from pseudosal.pipeline.config.params import Params
from pseudosal.pipeline.execution.devices import choose_device, use_mixed_precision

TRIAL_SIZE = 96

logger = logging.getLogger(__name__)


def log_finetuning_forecast(params: Params, image_count: int) -> None:
    """Log the expected duration if there is no GPU. The settings are never reduced to save time."""
    device, refine, bcnet = choose_device(), params.refine, params.train.bcnet
    if device.type != "cpu":
        return
    network = BCNet(refine.backbone, TRIAL_SIZE, levels=refine.levels)
    pixels = torch.zeros(2, TRIAL_SIZE, TRIAL_SIZE, 3, dtype=torch.uint8)
    for _ in range(2):  # The first step includes one-off work.
        start = time.perf_counter()
        with use_mixed_precision(device):
            network(pixels).sum().backward()
    pixel_hours = (time.perf_counter() - start) / (2 * TRIAL_SIZE**2) / 3600
    epochs = len(params.sources) * len(refine.learning_rates) * refine.epochs
    labeling = image_count * epochs * refine.size**2 * pixel_hours
    training = image_count * bcnet.epochs * bcnet.size**2 * pixel_hours if bcnet.backbone else 0
    logger.info(
        f"There is no GPU. For {image_count} images, expect about {labeling:.2f} hours of "
        f"refinement and {training:.2f} of BCNet's training. The default recipe takes minutes."
    )
