"""Calibration of BCNet's coarse logits (B, C, H, W), which shift on an unfamiliar kind of image."""

import torch
from torch import Tensor
from torch.nn import functional

from pseudosal.models.evidence import resize_maps

GAIN, OFFSET = 0.85, -4.5  # Applied to the centered logits.
CONFIDENT_LOGIT, BIAS_PER_AREA = 4, 19  # The network underestimates large objects.
TEMPERATURE = 0.165  # Of the random walk, as a fraction of the image's mean patch distance.
SINKHORN_STEPS, WALK_STEPS = 5, 3


def center_logits(logits: Tensor) -> Tensor:
    """Shift each map so that zero lies midway between its foreground and background means."""
    foreground = logits.sigmoid()
    weights = [part + 1e-6 for part in (foreground, 1 - foreground)]
    means = [(logits * w).sum((-2, -1), True) / w.sum((-2, -1), True) for w in weights]
    return logits - (means[0] + means[1]) / 2


def calibrate_logits(logits: Tensor) -> Tensor:
    """Center and rescale `logits`, so that the most salient region is foreground in any image."""
    return GAIN * center_logits(logits) + OFFSET


def compute_size_bias(calibrated: Tensor) -> Tensor:
    """Return a logit bias (B, C, 1, 1) that grows with the confidently salient area of each map."""
    return BIAS_PER_AREA * (calibrated - CONFIDENT_LOGIT).sigmoid().mean((2, 3), keepdim=True)


def diffuse_masks(masks: Tensor, features: Tensor) -> Tensor:
    """Diffuse `masks` by a random walk over similar patches, keeping the detail within each patch.

    The temperature scales with the image's mean patch distance, and the transitions are balanced
    to conserve area, so neither a flat drawing nor a small object loses contrast.
    """
    patches = functional.normalize(features.float().flatten(1, 2), dim=2)
    distances = (1 - patches @ patches.mT).clamp(min=0)
    kernel = (
        (distances / (-TEMPERATURE * distances.mean((1, 2), keepdim=True) - 1e-4))
        .clamp(min=-30)
        .exp()
    )
    scales = torch.ones_like(kernel[:, :1])
    for _ in range(SINKHORN_STEPS):
        scales = (scales / (scales @ kernel)).sqrt()
    for _ in range(WALK_STEPS):
        coarse = resize_maps(masks, features.shape[1])
        diffused = (coarse.flatten(2) * scales) @ kernel / (scales @ kernel)
        change = diffused.reshape(coarse.shape) - coarse
        masks = (masks + resize_maps(change, masks.shape[-1])).clamp(0, 1)
    return masks
