"""BCNet's decoder, which turns coarse masks into sharp ones at the image's resolution.

It sees the image only through the operators of `evidence.py`, and learns how to combine them.
Its initial weights already snap a mask to edges, so it is usable without training.
"""

from collections.abc import Sequence
from itertools import cycle

import torch
from torch import Tensor, nn

from pseudosal.models.evidence import (
    Neighborhood,
    count_colors,
    fit_logistic_regression,
    list_spiral_offsets,
    match_plain_background,
    project_patches,
    resize_maps,
    to_bounded_logits,
    to_opponent_colors,
)

HIDDEN_WIDTH, TEXTURE_CHANNELS = 8, 5
REGION_COUNT, NEWTON_STEPS = 5, 2  # Of the per-image head.
OUTPUT_SCALE = 4  # Keeps the weights near 1, so that one learning rate suits them all.
PLAIN_PENALTY = 5  # In logits. It opens holes, which the training images too rarely have.
COLOR_SCALES = [8.0, 4.0, 4.0]  # The differences at which two colors count as distinct.
# Initial weights of the inputs of a snapping step.
WIDE_WEIGHTS, CLOSE_WEIGHTS = (1.8, 0, 1.1, 2.2, 0), (0.4, 0.8, 1.3, 0, 0)

Window = tuple[float, int, Sequence[float]]  # The radius, the neighbor count, the initial weights.


class Mixer(nn.Module):
    """Combines five evidence maps into logits at each pixel: linearly, plus one hidden layer."""

    def __init__(self, initial_weights: Sequence[float]) -> None:
        super().__init__()
        self.linear = nn.Parameter(torch.tensor([initial_weights]) / OUTPUT_SCALE)
        self.hidden = nn.Linear(len(initial_weights), HIDDEN_WIDTH)
        self.output = nn.Parameter(torch.zeros(1, HIDDEN_WIDTH))

    def forward(self, *evidence: Tensor) -> Tensor:
        """Map `evidence`, each broadcastable to the first (B, C, H, W), to logits of that shape."""
        maps = torch.stack(torch.broadcast_tensors(*evidence)).flatten(1)
        hidden = torch.addmm(self.hidden.bias[:, None], self.hidden.weight, maps).relu_()
        logits = torch.addmm(self.linear @ maps, self.output, hidden)
        return OUTPUT_SCALE * logits.reshape(evidence[0].shape)


class Snapping(nn.Module):
    """Moves outlines to the image's edges, by mean-field `iterations` over each of `windows`."""

    def __init__(self, windows: Sequence[Window], iterations: int = 2) -> None:
        super().__init__()
        self.offsets = [list_spiral_offsets(radius, count) for radius, count, _ in windows]
        self.steps = nn.ModuleList(Mixer(weights) for *_, weights in [*windows] * iterations)

    def forward(self, logits: Tensor, colors: Tensor) -> Tensor:
        """Map `logits` (B, C, h, w) to logits at the size of the opponent `colors`."""
        colors = colors / torch.tensor(COLOR_SCALES, device=colors.device)[:, None, None]
        windows = [Neighborhood(colors, offsets) for offsets in self.offsets]
        logits = resize_maps(logits, colors.shape[-1])
        unary = to_bounded_logits(logits.sigmoid())
        for step, window in zip(self.steps, cycle(windows)):
            masks, support = logits.sigmoid(), window.total_weight.sqrt()
            current, weighted, uniform = map(
                to_bounded_logits, (masks, *window.compute_votes(masks))
            )
            logits = step(unary, current, weighted, weighted - uniform, support)
        return logits


class ImageHead(nn.Module):
    """Refines each mask with a logistic head that is fitted to it, on its own image.

    The head's inputs are patch features, colors and learned texture. It has too few coefficients
    to fit the mask's errors, so it learns what the object's pixels have in common.
    """

    def __init__(self) -> None:
        super().__init__()
        self.snapping = Snapping([(4.5, 24, WIDE_WEIGHTS)])
        self.stem = nn.Sequential(
            nn.Conv2d(3, HIDDEN_WIDTH, 3, padding=1, padding_mode="replicate"),
            nn.ReLU(),
            nn.Conv2d(HIDDEN_WIDTH, TEXTURE_CHANNELS, 1),
        )
        self.log_ridge = nn.Parameter(torch.full([REGION_COUNT**2 + TEXTURE_CHANNELS + 4], -9.0))
        self.balance = nn.Parameter(torch.tensor(0.5))  # A class is weighted by area ** -balance.
        self.mixer = Mixer((0.6, 0, 0.5, 0, 0))

    def forward(self, logits: Tensor, patches: Tensor, colors: Tensor) -> Tensor:
        """Refine `logits` (B, C, H, W), given the projected `patches` and the opponent `colors`."""
        targets = self.snapping(logits, colors).sigmoid()
        masks = logits.sigmoid(), targets, self._predict_masks(targets, patches, colors)
        areas = [(area / 3e-4).log1p() - 2 for area in count_colors(targets, colors)]
        return self.mixer(*map(to_bounded_logits, masks), *areas)

    def _predict_masks(self, targets: Tensor, patches: Tensor, colors: Tensor) -> Tensor:
        contrast = (colors - colors.mean((2, 3), keepdim=True)) / 15
        detail = torch.cat([contrast, self.stem(contrast), torch.ones_like(contrast[:, :1])], 1)
        inputs = torch.cat([resize_maps(patches, colors.shape[-1]), 0.3 * detail.tanh()], 1)
        design, samples = (maps[..., 1::2, 1::2].flatten(2) for maps in (inputs, targets))
        positive, negative = (
            part * (part.mean(2, keepdim=True) + 0.002) ** -self.balance
            for part in (samples, 1 - samples)
        )
        head = fit_logistic_regression(
            design, positive, negative, self.log_ridge.exp(), NEWTON_STEPS
        )
        return (head @ inputs.flatten(2)).sigmoid().reshape(targets.shape)


class Decoder(nn.Module):
    """Two per-image heads at a quarter of the image's size, then snapping at half and full size."""

    def __init__(self) -> None:
        super().__init__()
        self.heads = nn.ModuleList([ImageHead(), ImageHead()])
        self.half_size = Snapping([(9, 24, WIDE_WEIGHTS), (2, 12, CLOSE_WEIGHTS)])
        self.full_size = Snapping([(4.5, 16, (1, 0, 1.5, 0, 0))], iterations=1)

    def forward(self, masks: Tensor, features: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits (B, C, S, S) for coarse `masks`, and those of the first head.

        `masks` (B, C, h, w) are probabilities, `features` are (B, g, g, D), and `pixels` are
        RGB (B, S, S, 3). The C masks of an image are decoded independently, with the same weights.
        """
        with torch.autocast(masks.device.type, enabled=False):  # The Hessians need float32.
            colors, size = to_opponent_colors(pixels), pixels.shape[1]
            inputs = project_patches(features, REGION_COUNT), resize_maps(colors, size // 4)
            first = self.heads[0](to_bounded_logits(resize_maps(masks, size // 4)), *inputs)
            logits = self.heads[1](first, *inputs)
            logits = logits - PLAIN_PENALTY * match_plain_background(logits.sigmoid(), inputs[1])
            logits = self.half_size(logits, resize_maps(colors, size // 2))
            return self.full_size(logits, colors), first

    def apply_head(self, logits: Tensor, features: Tensor, pixels: Tensor) -> Tensor:
        """Refine `logits` (B, C, h, w) with the first per-image head only, at their own size."""
        colors = resize_maps(to_opponent_colors(pixels), logits.shape[-1])
        return self.heads[0](logits, project_patches(features, REGION_COUNT), colors)
