"""Loss functions for logits (B, heads, H, W) and labels (B, labels, h, w) in [0, 1]."""

import torch
from torch import Tensor
from torch.nn import functional

EPS = 1e-5


def to_binary_logits(logits: Tensor, size: int) -> Tensor:
    """Reduce two class logits (salient first) to one at `size`, whose sigmoid is their softmax."""
    diff = logits[:, :1].float() - logits[:, 1:].float()
    return diff if diff.shape[-1] == size else functional.interpolate(diff, size, mode="bilinear")


def compute_f_measure_loss(
    logits: Tensor, labels: Tensor, beta_squared: float, threshold: float = 0.5
) -> Tensor:
    """Return 1 - soft F-measure, averaged over the images and over each image's labels.

    A prediction that is already more extreme than the soft label counts as perfect.
    """
    labels, predicted = _resize_labels(labels, logits), logits.float().sigmoid()
    salient = labels > threshold
    exceeds = torch.where(salient, predicted > labels, (predicted < labels) & (labels < threshold))
    predicted = torch.where(exceeds, salient, predicted)
    hits = (predicted * salient).sum((2, 3))
    precision, recall = hits / (predicted.sum((2, 3)) + EPS), hits / (salient.sum((2, 3)) + EPS)
    f_measure = (1 + beta_squared) * precision * recall / (beta_squared * precision + recall + EPS)
    return 1 - f_measure.mean()


def compute_cross_entropy_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the sum of the heads' cross-entropies, each averaged over the pixels."""
    labels = _resize_labels(labels, logits).expand_as(logits)
    return functional.binary_cross_entropy_with_logits(logits.float(), labels) * logits.shape[1]


def _resize_labels(labels: Tensor, logits: Tensor) -> Tensor:
    return functional.interpolate(labels, logits.shape[-2:], mode="nearest-exact")
