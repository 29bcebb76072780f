"""Detection of whether an image has an object: dissimilar patches, a color blob or structure."""

import torch
from torch import Tensor
from torch.nn import functional

from pseudosal.models.evidence import resize_maps, to_opponent_colors

SIZE, MARGIN = 88, 6
BLOB_SIGMAS = 1, 2, 4  # In pixels of the (SIZE, SIZE) image.
BLOB_FLOOR = 0.15  # In color units: the response to quantization noise alone.
FULL_CONTRAST = 5  # The highest blob contrast of a texture with no object.
ILLUMINATION_DEGREE = 4  # Of the polynomial surface that models uneven lighting.
STRUCTURE_SIGMA = 3  # In pixels of the resized image: the boundary between coarse and fine.
NOISE_FLOOR = 0.5  # In color units. Weaker structure is invisible.

_POSITIONS = torch.arange(SIZE, dtype=torch.float32)
_BASIS = torch.linalg.qr(torch.vander(torch.linspace(-1, 1, SIZE), ILLUMINATION_DEGREE + 1))[0]


def compute_feature_variance(pixels: Tensor, features: Tensor, block_count: int) -> Tensor:
    """Return the largest cosine distance between patches, increased by a blob or by structure.

    `pixels` is RGB (B, H, W, 3), and `features` (B, h, w, C) holds `block_count` blocks. Below
    `refine.least_variety` there is no object. The result (B,) is 0 for an image of one color.
    """
    planes = resize_maps(to_opponent_colors(pixels), SIZE)
    contrast = measure_blob_contrast(planes)
    last = features[:, 1:-1, 1:-1, -features.shape[-1] // block_count :].float()
    pooled = last[:, 1:, 1:] + last[:, 1:, :-1] + last[:, :-1, 1:] + last[:, :-1, :-1]
    pooled = functional.normalize(pooled.flatten(1, 2), dim=2)
    distance = 1 - (pooled @ pooled.mT).amin((1, 2))
    variance = distance * (contrast / FULL_CONTRAST).clamp(min=1)
    return variance.maximum(_measure_structure(planes[:, 0])).clamp(0, 1) * (contrast >= 1)


def measure_blob_contrast(planes: Tensor) -> Tensor:
    """Return the peak-to-median blob response, maximized over scale and channel. Ramps give 0."""
    detrended = planes - planes.mean(2, keepdim=True) - planes.mean(3, keepdim=True)
    blobs = [_filter_blobs(detrended, sigma) for sigma in BLOB_SIGMAS]
    # Detrending spreads a large shape over its plain background, so also use the raw planes.
    peaks = torch.cat([*blobs, blobs[0]], 1).amax((2, 3))
    samples = torch.cat([*blobs, _filter_blobs(planes, BLOB_SIGMAS[0])], 1)[..., ::3, ::3].flatten(
        2
    )
    medians = samples.topk(samples.shape[2] // 2, sorted=False).values.amin(2)
    return (peaks / (medians + BLOB_FLOOR)).amax(1)


def _measure_structure(lightness: Tensor) -> Tensor:
    """Return the ratio of coarse to fine variation in `lightness`, with illumination removed.

    It is low for a texture, a gradient or a vignette, and high for a radiograph, whose patches
    all have similar backbone features.
    """
    projection = (_BASIS @ _BASIS.T).to(lightness.device)
    residual = lightness - projection @ lightness @ projection
    coarse = _blur_planes(residual, STRUCTURE_SIGMA)
    return coarse.std((1, 2)) / ((residual - coarse).std((1, 2)) + NOISE_FLOOR)


def _filter_blobs(planes: Tensor, sigma: int) -> Tensor:
    difference = _blur_planes(planes, sigma) - _blur_planes(planes, 3 * sigma)
    return difference.abs()[..., MARGIN:-MARGIN, MARGIN:-MARGIN]


def _blur_planes(planes: Tensor, sigma: int) -> Tensor:
    exponents = (_POSITIONS[:, None] - _POSITIONS).square() / (-2 * sigma**2)
    gaussian = exponents.clamp(min=-30).softmax(1).to(planes.device)  # Subnormal values are slow.
    return gaussian @ planes @ gaussian.T
