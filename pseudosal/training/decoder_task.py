"""Training of BCNet's decoder to recover labels from the network's corrupted coarse masks.

It trains at half scale. A label is then twice as precise, relative to a patch, as a map that
could be made from the decoder's input, and each step costs a quarter as much.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pseudosal.models.evidence import resize_maps, to_bounded_logits
from pseudosal.models.segmenter import Segmenter
from pseudosal.pipeline.config.params import Schedule
from pseudosal.pipeline.execution.devices import to_device
from pseudosal.storage.store import Store
from pseudosal.training.loop import Batch, TrainingTask, train_network

BATCH_SIZE, LEARNING_RATE = 4, 3e-4
BETA_SQUARED, FIRST_HEAD_WEIGHT = 0.3, 0.3  # Of the loss.
MAX_SHIFT, MAX_NOISE, MIN_GAIN = 0.15, 0.3, 0.6  # In patches; in logits; a factor of the logits.


class _SupervisedDecoder(nn.Module):
    """Outputs the final logits, and those of the first head, which refinement uses by itself."""

    def __init__(self, decoder: nn.Module) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, masks: Tensor, features: Tensor, pixels: Tensor) -> Tensor:
        logits, first = self.decoder(masks, features, pixels)
        return torch.cat([logits, resize_maps(first, logits.shape[-1])], 1)


def train_decoder(
    segmenter: Segmenter,
    images: Store,
    task: TrainingTask,
    steps: int,
    seed: int,
    device: torch.device,
) -> list[float]:
    """Train the decoder of `segmenter` on the features and labels of `task`. Return the losses."""

    def read_batch(rows: np.ndarray) -> Batch:
        features, labels = task.read(rows)
        return features, images.read("pixels", rows), labels

    rows = np.random.default_rng(seed).permutation(task.rows)[: steps * BATCH_SIZE]
    return train_network(
        _SupervisedDecoder(segmenter.network.get_submodule("decoder")),
        TrainingTask(rows, read_batch, _compute_loss, partial(_build_example, segmenter.eval())),
        Schedule(
            epochs=1, least_steps=steps, batch=BATCH_SIZE, learning_rate=LEARNING_RATE, seed=seed
        ),
        device,
        name="decoder",
    )


def _compute_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return cross-entropy plus an F-measure loss on soft labels, which keep sub-pixel outlines."""
    masks, labels = logits.sigmoid(), labels.expand_as(logits)
    entropy = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    hits, total = (masks * labels).sum((2, 3)), (masks + BETA_SQUARED * labels).sum((2, 3))
    final, first = (entropy.mean((2, 3)) + 1 - (1 + BETA_SQUARED) * hits / (total + 1e-3)).mean(0)
    return final + FIRST_HEAD_WEIGHT * first


@torch.no_grad()
def _build_example(
    segmenter: Segmenter, features: Tensor, pixels: Tensor, labels: Tensor, rng: np.random.Generator
) -> tuple[Tensor, ...]:
    """Return the corrupted coarse masks, the features, the pixels and the labels, at half scale."""
    grid_size, size = max(features.shape[1] // 2, 1), pixels.shape[1] // 2
    masks = resize_maps(segmenter.predict_coarse_masks(features), size // 4)
    features, pixels = (
        resize_maps(maps.permute(0, 3, 1, 2).float(), new_size).permute(0, 2, 3, 1)
        for maps, new_size in ((features, grid_size), (pixels, size))
    )
    labels = resize_maps(labels.float().mean(1, keepdim=True), size)
    return _corrupt_masks(masks, grid_size, rng), features, pixels, labels


def _corrupt_masks(masks: Tensor, grid_size: int, rng: np.random.Generator) -> Tensor:
    """Warp, blur, perturb and attenuate `masks`, each by a random amount per image."""
    count, size = len(masks), masks.shape[-1]

    def draw_amounts() -> Tensor:
        return to_device(rng.random((count, 1, 1, 1), np.float32), masks.device)

    def draw_field(channels: int, cells: int) -> Tensor:
        noise = rng.standard_normal((count, channels, cells, cells), np.float32)
        field = functional.interpolate(to_device(noise, masks.device), size, mode="bicubic")
        return field * draw_amounts()

    identity = torch.eye(2, 3, device=masks.device).expand(count, 2, 3)
    grid = functional.affine_grid(identity, [*masks.shape], align_corners=False)
    grid += (2 * MAX_SHIFT / grid_size * draw_field(2, grid_size)).permute(0, 2, 3, 1)
    masks = functional.grid_sample(masks, grid, padding_mode="border", align_corners=False)
    masks = masks.lerp(resize_maps(resize_maps(masks, grid_size), size), draw_amounts().sqrt())
    logits = to_bounded_logits(masks) + MAX_NOISE * draw_field(1, -(-grid_size // 2))
    return (logits * MIN_GAIN ** draw_amounts()).sigmoid()
