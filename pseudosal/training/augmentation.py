"""Random batch augmentation, on the device. Inputs are (B, H, W, C), and labels (B, L, h, w)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pseudosal.pipeline.execution.devices import to_device

Augment = Callable[..., tuple[Tensor, ...]]  # Takes the tensors of a batch, then a generator.
SCALES, MAX_SHIFT, MAX_ANGLE = (0.75, 1.3), 0.15, 0.15  # Shift: half-sizes; angle: radians.
GAIN, TINT = 0.2, 0.05  # Gain jitter for all channels, and per channel.


def skip_augmentation(
    inputs: Tensor, labels: Tensor, _: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return the batch unchanged, as in the BCNet paper."""
    return inputs, labels


def flip_horizontal(
    inputs: Tensor, labels: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Flip the whole batch horizontally with probability 0.5, as RMMDF's authors do."""
    return (inputs.flip(2), labels.flip(3)) if rng.random() < 0.5 else (inputs, labels)


def drop_channels(
    fraction: float, features: Tensor, labels: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Zero a random `fraction` of the channels of `features`, which cannot be warped or tinted."""
    keep_mask = rng.random((len(features), 1, 1, features.shape[-1])) >= fraction
    scales = to_device(keep_mask / np.float32(1 - fraction), features.device)
    return features.to(torch.float32, copy=True).mul_(scales), labels


def warp_images(pixels: Tensor, labels: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Apply a random scale, shift, rotation, horizontal flip and color gain to each image."""
    count = len(pixels)
    angles, scales = rng.uniform(-MAX_ANGLE, MAX_ANGLE, count), rng.uniform(*SCALES, (count, 1, 1))
    rotations = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]).T
    rotations[:, 0] *= rng.choice([-1, 1], (count, 1))
    affine = np.dstack([rotations * scales, rng.uniform(-MAX_SHIFT, MAX_SHIFT, (count, 2))])
    gains = 1 + rng.uniform(-GAIN, GAIN, (count, 1)) + rng.uniform(-TINT, TINT, (count, 3))
    theta, tints = (to_device(array.astype(np.float32), pixels.device) for array in (affine, gains))

    def warp_maps(maps: Tensor) -> Tensor:
        grid = functional.affine_grid(theta, [*maps.shape], align_corners=False)
        return functional.grid_sample(maps.float(), grid, "bilinear", "border", align_corners=False)

    images = warp_maps(pixels.permute(0, 3, 1, 2)) * tints[..., None, None]
    return images.clamp(max=255).permute(0, 2, 3, 1), warp_maps(labels)
