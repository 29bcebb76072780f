"""Operators without weights that compare a mask with its own image.

Each one tells a pixel what the mask says about similar pixels. None depends on what the object
is, so a decoder that is trained on photographs also applies to other kinds of image. `masks` are
probabilities (B, C, H, W), and each of the C maps is treated independently.
"""

import math
from collections.abc import Iterable
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

# RGB in [0, 255] to lightness and two opponent colors: a least-squares fit to CIELAB.
OPPONENT_COLORS = [[0.1, 0.27, 0.03], [0.32, -0.49, 0.17], [0.15, 0.35, -0.5]]
FLOOR = 0.02
GOLDEN_ANGLE = math.pi * (3 - 5**0.5)
BIN_WIDTH, BIN_COUNT = 6, 21  # Of the color histogram, per channel.
PLAIN_POWER = 8  # Exponent of the matching fraction of a background; excludes skin and water.

Offsets = list[tuple[int, int]]


def to_opponent_colors(pixels: Tensor) -> Tensor:
    """Convert RGB `pixels` (B, H, W, 3) in [0, 255] to opponent colors (B, 3, H, W)."""
    transform = torch.tensor(OPPONENT_COLORS, device=pixels.device)
    return (transform @ pixels.float().flatten(1, 2).mT).unflatten(2, pixels.shape[1:3])


def to_bounded_logits(masks: Tensor) -> Tensor:
    """Convert `masks` to logits; `FLOOR` keeps them finite at 0 and 1."""
    return ((masks + FLOOR) / (1 + FLOOR - masks)).log()


def resize_maps(maps: Tensor, size: int) -> Tensor:
    """Resize square `maps` (B, C, H, W): by averaging when shrinking, otherwise bilinearly."""
    if maps.shape[-1] == size:
        return maps
    if maps.shape[-1] % size == 0:
        return functional.avg_pool2d(maps, maps.shape[-1] // size)
    return functional.interpolate(maps, size, mode="bilinear", antialias=maps.shape[-1] > size)


def project_patches(features: Tensor, region_count: int) -> Tensor:
    """Project `features` (B, h, w, C) onto the mean features of `region_count` squared regions.

    The result (B, regions, h, w) spans the image's dominant features, as its principal components
    would, but needs no eigendecomposition.
    """
    size = features.shape[1]
    patches = functional.normalize(features.float().flatten(1, 2), dim=2)
    patches = patches - patches.mean(1, keepdim=True)
    positions = (torch.arange(size, device=features.device) + 0.5) * (region_count / size) - 0.5
    regions = torch.arange(region_count, device=features.device)[:, None]
    weights = (1 - (positions - regions).abs()).clamp(min=0)
    pooling = (weights[:, None, :, None] * weights[None, :, None]).reshape(-1, size * size)
    axes = functional.normalize(pooling @ patches, dim=2, eps=1e-4)
    return (axes @ patches.mT).unflatten(2, (size, size))


def fit_logistic_regression(
    design: Tensor, positive: Tensor, negative: Tensor, ridge: Tensor, steps: int
) -> Tensor:
    """Return the coefficients (B, C, D) of a regression per map, after `steps` Newton steps.

    `design` is (B, D, N), `positive` and `negative` (B, C, N) weight each of its N samples as
    either class, and `ridge` (D,) penalizes each coefficient.
    """
    weights = positive + negative
    positive, weights = (part / weights.sum(2, keepdim=True) for part in (positive, weights))
    coefficients = weights.new_zeros(*weights.shape[:2], len(ridge))
    penalty = torch.eye(len(ridge), device=ridge.device) * ridge
    for _ in range(steps):
        predicted = (coefficients @ design).sigmoid()
        curvature = weights * (predicted * (1 - predicted) + 1e-3)
        hessian = (design[:, None] * curvature[:, :, None]) @ design[:, None].mT + penalty
        gradient = (positive - weights * predicted) @ design.mT - ridge * coefficients
        coefficients = coefficients + (gradient[:, :, None] @ invert_matrices(hessian))[:, :, 0]
    return coefficients


def invert_matrices(matrices: Tensor, iterations: int = 15) -> Tensor:
    """Invert positive definite `matrices` by Newton-Schulz iteration, since ONNX has no inverse.

    Eigenvalues below the trace over 2 ** `iterations` are damped. The gradient flows through the
    last iteration only, which is exact at convergence.
    """
    identity = torch.eye(matrices.shape[-1], device=matrices.device)
    constant = matrices.detach()
    inverse = identity / (constant * identity).sum((-2, -1), keepdim=True)
    for factor in [constant] * (iterations - 1) + [matrices]:
        inverse = inverse @ (2 * identity - factor @ inverse)
    return inverse


def count_colors(masks: Tensor, colors: Tensor) -> list[Tensor]:
    """Return the foreground area and the background area that have each pixel's color.

    The areas are fractions of the image, from a histogram of opponent `colors` (B, 3, H, W).
    """
    flat = colors.flatten(2)
    bins = ((flat - flat.mean(2, keepdim=True)) / BIN_WIDTH + BIN_COUNT / 2).clamp(0, BIN_COUNT - 1)
    lightness, red, yellow = bins.long().split(1, 1)
    values = torch.cat([masks, 1 - masks], 1).flatten(2)
    index = ((lightness * BIN_COUNT + red) * BIN_COUNT + yellow).expand_as(values)
    totals = values.new_zeros(*values.shape[:2], BIN_COUNT**3).scatter_add(2, index, values)
    return [*(totals.gather(2, index) / flat.shape[2]).unflatten(2, masks.shape[2:]).chunk(2, 1)]


def match_plain_background(masks: Tensor, colors: Tensor) -> Tensor:
    """Return 1 where a pixel has the color of a uniform background, and 0 if there is none."""
    weights = (masks < 0.5).float()
    weights = weights / weights.sum((2, 3), keepdim=True).clamp(min=1)
    means = weights.flatten(2) @ colors.flatten(2).mT
    distances = (colors[:, None] - means[..., None, None]).square().sum(2) / BIN_WIDTH**2
    matches = (1 + distances.square()).reciprocal()
    return matches * (matches * weights).sum((2, 3), keepdim=True) ** PLAIN_POWER


def list_spiral_offsets(radius: float, count: int) -> Offsets:
    """Return `count` point-symmetric pixel offsets that cover a disk of `radius` evenly."""
    offsets = []
    for index in range(count // 2):
        distance = 1 + (radius - 1) * math.sqrt((2 * index + 1) / count)
        y, x = (round(distance * f(index * GOLDEN_ANGLE)) for f in (math.sin, math.cos))
        offsets += [(y, x), (-y, -x)]
    return offsets


class Neighborhood:
    """Each pixel's neighbors at `offsets`, weighted by the similarity of their scaled `colors`."""

    def __init__(self, colors: Tensor, offsets: Offsets) -> None:
        self._offsets, self._weights = offsets, []
        for group in self._list_neighbors(colors):
            difference = colors[:, :, None] - group
            cost = 1 + (difference * difference).sum(1, keepdim=True)
            self._weights.append((cost * cost).reciprocal())
        self.total_weight = _sum_groups(self._weights)

    def compute_votes(self, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean of `masks` over each pixel's neighbors: color-weighted, and uniform.

        Their difference tells how much more frequent the pixel's color is in the object than
        around it. The weighted mean alone would erode thin structures.
        """
        groups = self._list_neighbors(masks)
        weighted = _sum_groups(map(torch.mul, groups, self._weights))
        return weighted / self.total_weight, _sum_groups(groups) / len(self._offsets)

    def _list_neighbors(self, maps: Tensor) -> list[Tensor]:
        """Return the shifted `maps` in groups (B, C, neighbors, H, W).

        Groups of one are views, and fit in the processor's cache. ONNX gets a single group,
        since thousands of operators would take minutes to export.
        """
        margin, (height, width) = max(map(max, self._offsets)), maps.shape[-2:]
        padded = functional.pad(maps, [margin] * 4, "replicate")
        corners = [(margin + y, margin + x) for y, x in self._offsets]
        if not torch.compiler.is_exporting():
            return [padded[:, :, None, y : y + height, x : x + width] for y, x in corners]
        stride = padded.shape[-1]
        starts = torch.tensor([y * stride + x for y, x in corners])[:, None, None]
        index = starts + stride * torch.arange(height)[:, None] + torch.arange(width)
        return [padded.flatten(2).index_select(2, index.flatten().int()).unflatten(2, index.shape)]


def _sum_groups(groups: Iterable[Tensor]) -> Tensor:
    return reduce(torch.add, groups).sum(2)
