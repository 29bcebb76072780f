"""The one graph from an image to its masks and confidence, which `predict` and ONNX both run."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pseudosal.models.calibration import calibrate_logits, compute_size_bias, diffuse_masks
from pseudosal.models.evidence import resize_maps
from pseudosal.models.presence import compute_feature_variance

CONFIDENCE_SIZE = 176
MIN_IOU = 0.5  # Two masks with a lower IoU mark different objects.
# A logistic fit to the IoU, by `benchmarks/folders.py calibrate`: feature weights, then a bias.
CONFIDENCE_COEFFICIENTS = [3.98, 0.58, -0.19, -2.13]

Backbone = Callable[[Tensor], Sequence[Tensor]]


class Segmenter(nn.Module):
    """A trained `network` with every step around it.

    Args:
        network: takes pixels, or else takes the features of `backbone` and has a `decoder`.
        block_count: the number of backbone blocks in the features; 0 if `network` takes pixels.
        min_variance: an image with a lower feature variance has no object.
        calibrate: whether to center and bias the coarse logits.
        diffuse: whether to diffuse the coarse masks over similar patches.
    """

    def __init__(
        self,
        network: nn.Module,
        backbone: Backbone | None = None,
        block_count: int = 0,
        min_variance: float = 0,
        calibrate: bool = False,
        diffuse: bool = False,
    ) -> None:
        super().__init__()
        self.network, self.backbone, self.block_count = network, backbone, block_count
        self.min_variance, self.calibrate, self.diffuse = min_variance, calibrate, diffuse

    def forward(self, pixels: Tensor, features: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the masks (B, C, s, s) in [0, 1] of RGB `pixels` (B, S, S, 3), and their IoU (B,).

        C is 1, or with classes 1 plus their number. `features` replaces the backbone's output.
        """
        masks, confidence_features = self.segment_images(pixels, features)
        coefficients = torch.tensor(CONFIDENCE_COEFFICIENTS, device=masks.device)
        scores = (confidence_features * coefficients[:-1]).sum(2) + coefficients[-1]
        is_present = confidence_features[..., 0] > 0
        return masks, (scores.sigmoid() * is_present).sum(1) / is_present.sum(1).clamp(min=1)

    def segment_images(self, pixels: Tensor, features: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the masks as `forward` does, and their confidence features (B, C, 3)."""
        if not self.block_count:
            masks = self.network(pixels)[:, :1].float().sigmoid()
            return masks, _measure_masks(masks, masks)
        if features is None:
            assert self.backbone
            features = self.backbone(pixels)[0]
        coarse = self.predict_coarse_masks(features)
        logits, first = self.network.get_submodule("decoder")(coarse, features, pixels)
        if logits.shape[1] > 1:
            masks = functional.logsigmoid(logits).softmax(1)
        else:
            with torch.autocast(pixels.device.type, enabled=False):
                variance = compute_feature_variance(pixels, features, self.block_count)
            masks = logits.sigmoid() * (variance >= self.min_variance)[:, None, None, None]
        return masks, _measure_masks(first.sigmoid(), masks)

    def refine_masks(self, priors: Tensor, features: Tensor, pixels: Tensor) -> tuple[Tensor]:
        """Decode `priors` (B, 1, h, w), averaged with the network's masks of the same objects."""
        coarse = resize_maps(self.predict_coarse_masks(features), priors.shape[-1])
        is_same = compute_confidence_features(coarse, priors)[..., 1, None, None] >= MIN_IOU
        priors = torch.where(is_same, (priors + coarse) / 2, priors)
        return (self.network.get_submodule("decoder")(priors, features, pixels)[0].sigmoid(),)

    def predict_coarse_masks(self, features: Tensor) -> Tensor:
        """Return the decoder's input for `features`: probabilities (B, C, h, w)."""
        logits = self.network(features).float()
        with torch.autocast(features.device.type, enabled=False):
            if self.calibrate:
                logits = calibrate_logits(logits)
                logits = logits + compute_size_bias(logits)
            return diffuse_masks(logits.sigmoid(), features) if self.diffuse else logits.sigmoid()


def compute_confidence_features(soft_maps: Tensor, masks: Tensor) -> Tensor:
    """Return (B, C, 3): the mean of `soft_maps` in the final `masks`, their IoU, and the solidity.

    A solid region needs a higher mean than a thin shape, which is uncertain only along its outline.
    """
    inside, before = (masks > 0.5).float(), (soft_maps > 0.5).float()
    eroded = -functional.max_pool2d(-inside, 3, 1, 1)
    area, union = (maps.sum((2, 3)).clamp(min=1) for maps in (inside, inside.maximum(before)))
    certainty, overlap = ((maps * inside).sum((2, 3)) for maps in (soft_maps, before))
    return torch.stack([certainty / area, overlap / union, eroded.sum((2, 3)) / area], 2)


def _measure_masks(soft_maps: Tensor, masks: Tensor) -> Tensor:
    return compute_confidence_features(
        *(resize_maps(m, CONFIDENCE_SIZE) for m in (soft_maps, masks))
    )
