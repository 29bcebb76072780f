"""RMMDF: Wu, Li, Chen, Hao and Qin, Recursive Multi-model Complementary Deep Fusion.

A VGG and a ResNet run in parallel. At each stage the ResNet's map refines the VGG's features, and
the VGG's details are aggregated into the ResNet's; selective deep fusion joins the two at the end.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from pseudosal.models.backbones import Weights
from pseudosal.models.convolutional import Pyramid, build_conv_block
from pseudosal.models.losses import (
    compute_cross_entropy_loss,
    compute_f_measure_loss,
    to_binary_logits,
)


def _resize_like(maps: Tensor, reference: Tensor) -> Tensor:
    if maps.shape[-2:] == reference.shape[-2:]:
        return maps
    return functional.interpolate(maps, reference.shape[-2:], mode="bilinear")


def _build_pointwise(channels: list[int], outputs: int) -> nn.ModuleList:
    return nn.ModuleList(nn.Conv2d(inputs, outputs, 1) for inputs in channels)


def _build_bottlenecks(
    channels: list[int], widths: list[int], norm: Callable[[int], nn.Module]
) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Sequential(nn.Conv2d(inputs, width, 1, bias=False), norm(width), nn.ReLU())
        for inputs, width in zip(channels, widths, strict=True)
    )


def _map_layers(layers: nn.ModuleList, *levels: list[Tensor]) -> list[Tensor]:
    return [layer(*inputs) for layer, *inputs in zip(layers, *levels, strict=True)]


class Update(nn.Module):
    """Mixes one extra channel into features. A near-identity init preserves pretrained ones."""

    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__()
        weight = 0.01 * torch.randn(channels, channels + 1, kernel, kernel)
        nn.init.dirac_(weight[:, :-1])
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(torch.zeros(channels))

    def forward(self, features: Tensor, extra: Tensor) -> Tensor:
        combined = torch.cat([features, _resize_like(extra, features).to(features.dtype)], 1)
        combined = combined.contiguous(memory_format=torch.channels_last)
        return functional.conv2d(combined, self.weight, self.bias, padding="same").relu()


class Decoder(nn.Module):
    """Five deconvolutions with skip connections. Stages share weights but not batch norms."""

    def __init__(self, channels: list[int], width: int, stages: int, halve: bool) -> None:
        super().__init__()
        widths = [4 * width, 2 * width, width, width, width]
        strides = [2, 2, 2, 2, 1 if halve else 2]
        self.steps = nn.ModuleList(
            nn.ConvTranspose2d(*in_out, 3, stride, padding=1, output_padding=stride - 1, bias=False)
            for in_out, stride in zip(pairwise([channels[-1], *widths]), strides, strict=True)
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(w) for _ in range(stages) for w in widths)
        skips = zip(channels[-2::-1], widths, strict=False)
        self.skips = nn.ModuleList(nn.Conv2d(inputs, outputs, 1) for inputs, outputs in skips)
        self.classifier = nn.Conv2d(width, 2, 1)

    def forward(self, levels: list[Tensor], stage: int) -> tuple[Tensor, Tensor]:
        """Return the final features Z and the logits of the map M."""
        features = levels[-1]
        for index, step in enumerate(self.steps):
            features = self.norms[stage * len(self.steps) + index](step(features)).relu()
            if index < len(self.skips):
                features = features + self.skips[index](levels[-2 - index])
        return features, to_binary_logits(self.classifier(features), features.shape[-1])


class DenseAggregation(nn.Module):
    """Dense aggregation module (DAM): mixes every VGG level into every ResNet level."""

    def __init__(self, vgg_channels: list[int], resnet_channels: list[int]) -> None:
        super().__init__()
        self.reduce = _build_pointwise(vgg_channels, 1)
        self.gather = _build_pointwise([len(vgg_channels)] * len(resnet_channels), 1)
        self.updates = nn.ModuleList(Update(channels, 1) for channels in resnet_channels)

    def forward(self, details: list[Tensor], levels: list[Tensor]) -> list[Tensor]:
        reduced = _map_layers(self.reduce, details)
        stacks = [
            torch.cat([_resize_like(detail, level) for detail in reduced], 1) for level in levels
        ]
        return _map_layers(self.updates, levels, _map_layers(self.gather, stacks))


class SelectiveFusion(nn.Module):
    """Selective deep fusion (SDF): a small SegNet over the sum of both subnetworks' features."""

    def __init__(self, vgg_channels: list[int], width: int) -> None:
        super().__init__()
        self.project = _build_pointwise(vgg_channels, width)
        self.encoder = nn.ModuleList(build_conv_block(width, width) for _ in range(4))
        self.decoder = nn.ModuleList(
            build_conv_block(width, width)[:2] for _ in range(4)
        )  # No ReLU.
        self.classifier = nn.Conv2d(width, 2, 1)

    def forward(self, details: list[Tensor], decoded: Tensor) -> Tensor:
        features = sum(
            (_resize_like(part, decoded) for part in _map_layers(self.project, details)), decoded
        )
        features, pool_indices = self.encoder[0](features), []
        for layer in self.encoder[1:]:
            features, indices = functional.max_pool2d(features, 2, return_indices=True)
            features = layer(features)
            pool_indices.append(indices)
        features = self.decoder[0](features)
        for layer in self.decoder[1:]:
            features = layer(functional.max_unpool2d(features, pool_indices.pop(), (2, 2)))
        return to_binary_logits(self.classifier(features), features.shape[-1])


class RMMDF(nn.Module):
    """The parallel-subnetwork model.

    Args:
        variant: C1 is the ResNet alone and C2 the VGG alone; C3 lacks dense aggregation, C4 lacks
            detail refinement, and C5 has everything.
        light_vgg: freeze the VGG and reduce its features to `width` channels, for CPU training.
        light_resnet: freeze the ResNet's first blocks and reduce its channel counts.
        halve: run the VGG, and output the map, at half of `size`. Only the ResNet, which locates
            the object, then processes the full-size input.
    """

    def __init__(
        self,
        resnet: str,
        vgg: str,
        size: int = 256,
        width: int = 64,
        stages: int = 3,
        variant: str = "C5",
        light_vgg: bool = False,
        resnet_weights: Weights = False,
        vgg_weights: Weights = False,
        light_resnet: bool = False,
        halve: bool = False,
    ) -> None:
        super().__init__()
        self.output_size = size // 2 if halve else size
        self.stages = stages if variant in ("C3", "C4", "C5") else 1
        self.resnet = Pyramid(resnet, resnet_weights, size) if variant != "C2" else None
        self.vgg = Pyramid(vgg, vgg_weights, self.output_size) if variant != "C1" else None
        self.narrow = self.narrow_levels = self.refinement = self.aggregation = self.fusion = None
        if self.resnet:
            levels = self.resnet.channels
            if light_resnet:
                self.resnet.freeze_blocks(3)
                widths = [width * factor for factor in (1, 1, 2, 4, 8)]
                self.narrow_levels = _build_bottlenecks(levels, widths, partial(nn.GroupNorm, 1))
                levels = widths
            # Only detail refinement needs a map before the last stage.
            decoder_passes = self.stages if variant != "C4" else 1
            self.decoder = Decoder(levels, width, decoder_passes, halve)
        if not self.vgg:
            return
        channels = self.vgg.channels
        if light_vgg:
            self.vgg.requires_grad_(False)
            channels = [width] * len(channels)
            self.narrow = _build_bottlenecks(self.vgg.channels, channels, nn.BatchNorm2d)
        self.vgg_head = _build_pointwise(channels, 2)
        if self.resnet:
            self.fusion = SelectiveFusion(channels, width)
            if stages > 1 and variant != "C4":
                self.refinement = nn.ModuleList(Update(inputs, 3) for inputs in channels)
            if stages > 1 and variant != "C3":
                self.aggregation = DenseAggregation(channels, levels)

    def train(self, mode: bool = True) -> Self:
        """Set the mode, keeping the backbones in eval: batches are too small for statistics."""
        super().train(mode)
        for backbone in filter(None, (self.resnet, self.vgg)):
            backbone.eval()
        return self

    def forward(self, pixels: Tensor) -> Tensor:
        """Map uint8 (B, H, W, 3) to logits (B, heads, size, size). Head 0 is the prediction."""
        details = self.vgg(pixels) if self.vgg else []
        details = _map_layers(self.narrow, details) if self.narrow else details
        if not self.resnet:
            return self._predict_vgg(details)
        levels = self.resnet(pixels)
        levels = _map_layers(self.narrow_levels, levels) if self.narrow_levels else levels
        for stage in range(self.stages - 1):
            aggregated = self.aggregation(details, levels) if self.aggregation else levels
            if self.refinement:
                saliency = self.decoder(levels, stage)[1].sigmoid()
                details = _map_layers(self.refinement, details, [saliency] * len(details))
            levels = aggregated
        decoded, logits = self.decoder(levels, -1)
        if not self.fusion:
            return logits
        return torch.cat([self.fusion(details, decoded), logits, self._predict_vgg(details)], 1)

    def _predict_vgg(self, details: list[Tensor]) -> Tensor:
        return torch.stack(
            [
                to_binary_logits(logits, self.output_size)
                for logits in _map_layers(self.vgg_head, details)
            ]
        ).sum(0)


def compute_loss(logits: Tensor, labels: Tensor, f_measure: float) -> Tensor:
    """Return the paper's cross-entropies plus each head's F-measure loss, to sharpen outlines."""
    f_loss = compute_f_measure_loss(logits, labels, beta_squared=0.3) * logits.shape[1]
    return compute_cross_entropy_loss(logits, labels) + f_measure * f_loss


Network = RMMDF
