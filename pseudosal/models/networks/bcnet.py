"""BCNet: Liu, Dong, Zhang and Xu, Deep Unsupervised Part-Whole Relational Visual Saliency.

Without capsule streams it is the paper's Base, which is also the refinement network.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from pseudosal.models.backbones import Weights
from pseudosal.models.capsules import Confidence, Stream, build_published_classifier
from pseudosal.models.convolutional import DilatedResNet
from pseudosal.models.decoder import Decoder
from pseudosal.models.losses import (
    compute_cross_entropy_loss,
    compute_f_measure_loss,
    to_binary_logits,
)

CAPSULE_TYPES = 32  # Divided among the streams.
NECK_WIDTH = 64
SUBGRID = 4  # Output pixels per patch along each axis.


class ContextNeck(nn.Module):
    """Combines each frozen patch feature with features pooled over the entire image.

    Saliency depends on context: a building is the subject of one image and the background of
    another, depending on whether the image contains a more object-like region.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.local = nn.Linear(channels, NECK_WIDTH)
        self.context = nn.Linear(2 * NECK_WIDTH, NECK_WIDTH)

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` (B, h, w, C) to (B, NECK_WIDTH, h, w)."""
        local = functional.gelu(self.local(features.float()))
        pooled = torch.cat([local.mean((1, 2)), local.amax((1, 2))], -1)
        return (local + functional.gelu(local + self.context(pooled)[:, None, None])).permute(
            0, 3, 1, 2
        )


class BCNet(nn.Module):
    """Merges a trunk's prediction with the part-whole attention of capsule streams.

    Args:
        backbone: the ResNet to dilate and fine-tune on pixels, or None to use frozen features.
        size: the ResNet's input size, or the size of the feature grid.
        channels: the channel count of the frozen features.
        levels: the number of ResNet levels to keep.
        classes: the number of foreground classes, or 0 for one salient map. Needs frozen features.
    """

    def __init__(
        self,
        backbone: str | None,
        size: int,
        channels: int = 0,
        streams: int = 0,
        two_types: bool = False,
        confidence: Confidence = "sigmoid",
        weights: Weights = False,
        levels: int = 4,
        classes: int = 0,
    ) -> None:
        super().__init__()
        self.trunk: nn.Module
        self.classifier: nn.Module
        self.classes, outputs = classes, max(classes, 1) + 1
        if backbone:
            self.trunk = DilatedResNet(backbone, weights, size, levels)
            width = DilatedResNet.channels
            self.classifier = build_published_classifier(width)
            grid, self.output_size = -(-size // 8), size
        else:
            self.trunk, width = ContextNeck(channels), NECK_WIDTH
            self.classifier = nn.Sequential(
                nn.Conv2d(width, outputs * SUBGRID**2, 1), nn.PixelShuffle(SUBGRID)
            )
            grid, self.output_size = size, 0  # 0 keeps the classifier's output size.
            self.decoder = Decoder()
        splits = zip(
            _split_sizes(width, streams), _split_sizes(CAPSULE_TYPES, streams), strict=True
        )
        self.streams = nn.ModuleList(Stream(c, grid, n, two_types, confidence) for c, n in splits)
        if streams:
            self.merge = nn.Conv2d(outputs + 2, outputs, 1, bias=False)
            identities = torch.cat([torch.eye(outputs), torch.eye(outputs, 2)], 1)
            self.merge.weight.data.copy_(identities[..., None, None])

    def forward(self, inputs: Tensor) -> Tensor:
        """Map channels-last pixels or features to logits (B, C, h, w), before the decoder.

        C is 1, or 1 plus the number of `classes`. The sigmoid of a logit is its probability.
        """
        features = self.trunk(inputs)
        logits = self.classifier(features)
        if self.streams:
            groups = features.tensor_split(len(self.streams), dim=1)
            outputs = [stream(group) for stream, group in zip(self.streams, groups, strict=True)]
            attention = torch.stack(outputs).sum(0)
            attention = functional.interpolate(attention, logits.shape[-2:], mode="bilinear")
            logits = self.merge(torch.cat([logits, attention], 1))
        if self.classes:
            return logits.float().softmax(1).logit(1e-6)
        return to_binary_logits(logits, self.output_size or logits.shape[-1])

    def without_streams(self) -> "BCNet":
        """Return the paper's Base network, with no decoder. It shares this network's weights."""
        base = copy.copy(self)
        base._modules = {
            "trunk": self.trunk,
            "classifier": self.classifier,
            "streams": nn.ModuleList(),
        }
        return base

    def silence_streams(self) -> None:
        """Zero the streams' merge weights, so that only the trunk contributes until trained."""
        self.merge.weight.data[:, -2:] = 0


def _split_sizes(total: int, part_count: int) -> list[int]:
    """Split `total` into `part_count` near-equal sizes, largest first, like `tensor_split`."""
    return [total // part_count + (part < total % part_count) for part in range(part_count)]


def compute_loss(
    logits: Tensor, labels: Tensor, beta_squared: float, cross_entropy: float
) -> Tensor:
    """Return F-measure loss plus cross-entropy, which has a gradient if all pixels are salient."""
    bce_loss = compute_cross_entropy_loss(logits, labels.mean(1, keepdim=True))
    return compute_f_measure_loss(logits, labels, beta_squared) + cross_entropy * bce_loss


Network = BCNet
