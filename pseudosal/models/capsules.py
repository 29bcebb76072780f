"""Matrix capsules with EM routing (Hinton, Sabour and Frosst 2018), as BCNet uses them."""

from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

POSE_SIZE = 16  # A 4 x 4 matrix.
EPS = 1e-8
INVERSE_TEMPERATURE = 1e-3
CPU_CHUNK_SIZE = 128  # Positions routed at a time, so that their votes fit in the CPU cache.
MIN_FUSED_POSITIONS = 4096  # From this count, compiling the routing speeds up GPU training.
Confidence = Literal["sigmoid", "linear", "none"]


def route_em(
    votes: Tensor, activations: Tensor, beta_u: Tensor, beta_a: Tensor, iterations: int = 2
) -> tuple[Tensor, Tensor]:
    """Cluster the votes of the child (part) capsules for each parent (whole) capsule.

    Args:
        votes: (children, parents, pose, positions). With positions last, every step vectorizes.
        activations: the children's activations, (children, positions).
        beta_u, beta_a: the learned costs, one per parent.

    Returns:
        The parents' poses (parents, pose, positions) and activations (parents, positions).
    """
    assignment: Tensor | float = 1 / votes.shape[1]
    for iteration in range(iterations):
        weights = assignment * activations[:, None, None]
        mass = weights.sum(0)
        fractions = weights / (mass + EPS)
        mean = (fractions * votes).sum(0)
        deviations = (votes - mean).square()
        variance = (fractions * deviations).sum(0) + EPS
        log_std = 0.5 * variance.log().sum(1, keepdim=True)
        cost = mass * (POSE_SIZE * beta_u[:, None, None] + log_std)
        logits = INVERSE_TEMPERATURE * (beta_a[:, None, None] - cost)
        if iteration < iterations - 1:
            distance = (deviations * (0.5 / variance)).sum(2, keepdim=True)
            assignment = (functional.logsigmoid(logits) - log_std - distance).softmax(1)
    return mean, logits.sigmoid().squeeze(1)


@cache
def _compile_routing() -> Any:
    """Compile `route_em` to fuse its passes over the votes. Without a C compiler, run eagerly."""
    return torch._dynamo.config.patch(suppress_errors=True)(torch.compile(route_em))


class ConvCapsules(nn.Module):
    """Routes the capsules of each 3 x 3 window to the activations of `parents` capsule types."""

    def __init__(self, children: int, parents: int) -> None:
        super().__init__()
        self.transforms = nn.Parameter(torch.randn(9 * children, parents, 4, 4))
        self.beta_u = nn.Parameter(torch.zeros(parents))
        self.beta_a = nn.Parameter(torch.zeros(parents))

    def forward(self, poses: Tensor, activations: Tensor) -> Tensor:
        """Map (B, children * 16, H, W) and (B, children, H, W) to (B, parents, H, W)."""
        batch, _, height, width = activations.shape
        with torch.autocast(poses.device.type, enabled=False):  # Variances underflow in 16 bits.
            windows = [_extract_windows(maps.float()) for maps in (poses, activations)]
            if poses.is_cpu and not torch.compiler.is_exporting():
                chunks = zip(*(window.split(CPU_CHUNK_SIZE, 1) for window in windows), strict=True)
                parents = torch.cat([self._route_windows(*chunk) for chunk in chunks], 1)
            else:
                parents = self._route_windows(*windows)
        return parents.unflatten(1, (batch, height, width)).transpose(0, 1)

    def _route_windows(self, poses: Tensor, activations: Tensor) -> Tensor:
        # Each vote is transposed, which is harmless: routing treats its 16 values independently.
        columns = poses.unflatten(0, (-1, 4, 4)).transpose(1, 2).flatten(2)
        votes = self.transforms.mT.flatten(1, 2) @ columns
        votes = votes.view(*self.transforms.shape[:2], POSE_SIZE, -1)
        fused = self.training and votes.is_cuda and votes.shape[-1] >= MIN_FUSED_POSITIONS
        routing = _compile_routing() if fused else route_em
        return routing(votes, activations, self.beta_u, self.beta_a)[1]


def _extract_windows(maps: Tensor) -> Tensor:
    """Unfold (B, C, H, W) to (9 * C, B * H * W): each position's 3 x 3 window, cell by cell."""
    windows = functional.pad(maps, (1, 1, 1, 1)).unfold(2, 3, 1).unfold(3, 3, 1)
    return windows.permute(4, 5, 1, 0, 2, 3).reshape(9 * maps.shape[1], -1)


class Stream(nn.Module):
    """Computes part-whole logits for the two classes, weighted by a learned confidence."""

    def __init__(
        self, channels: int, size: int, types: int, two_types: bool, confidence: Confidence
    ) -> None:
        super().__init__()
        self.reduce = nn.Sequential(
            nn.Conv2d(channels, types, 5, stride=2, padding=2, bias=False),
            nn.BatchNorm2d(types, eps=1e-3),
            nn.ReLU(inplace=True),
        )
        self.poses = nn.Conv2d(types, types * POSE_SIZE, 1)
        self.activations = nn.Conv2d(types, types, 1)
        self.capsules = ConvCapsules(types, 2 if two_types else types)
        self.classifier = nn.Identity() if two_types else build_published_classifier(types)
        self.confidence = confidence
        if confidence != "none":
            self.judge = nn.Parameter(torch.zeros(channels, size, size))

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` (B, channels, H, W) to logits (B, 2, H, W)."""
        reduced = self.reduce(features)
        parents = self.capsules(self.poses(reduced), self.activations(reduced).sigmoid())
        logits = functional.interpolate(
            self.classifier(parents), features.shape[-2:], mode="bilinear"
        )
        if self.confidence == "none":
            return logits
        # Unscaled, one Adam step on so many weights would move the score by several units.
        score = (features * self.judge).sum((1, 2, 3), keepdim=True) / self.judge.numel() ** 0.5
        return logits * (score.sigmoid() if self.confidence == "sigmoid" else 1 + score)


def build_published_classifier(channels: int) -> nn.Conv2d:
    """Build a 1 x 1 convolution to the two classes, initialized as in the authors' code."""
    classifier = nn.Conv2d(channels, 2, 1)
    classifier.weight.data.normal_()
    nn.init.zeros_(classifier.bias)  # type: ignore[arg-type]
    return classifier
