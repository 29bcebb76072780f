"""Postprocessing of a low-resolution map into a final mask, for labels and predictions."""

from collections.abc import Sequence
from typing import Protocol

import cv2
import numpy as np

from pseudosal.inference.framing import Frame
from pseudosal.kernels.base.arrays import resize_image, to_uint8
from pseudosal.kernels.outlines.objects import find_crop_window
from pseudosal.kernels.outlines.snapping import refine_boundary, snap_to_edges
from pseudosal.kernels.outlines.upsampling import upsample_mask
from pseudosal.storage.images.reading import DecodedImage


class CropRefiner(Protocol):
    """A refiner of a mask on the crop around its objects."""

    def is_applicable(self, crop: np.ndarray, full_mask: np.ndarray) -> bool:
        """Return whether `crop`, a region of `full_mask`, benefits from this refiner."""

    def __call__(self, image: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return a refined uint8 mask, of any size, for the cropped `image` and `mask`."""


def build_full_size_mask(
    saliency: np.ndarray,
    image: DecodedImage,
    frame: Frame,
    snap: bool,
    refiners: Sequence[CropRefiner] = (),
) -> np.ndarray:
    """Upsample `saliency` to a uint8 mask of `image`'s size, refine it, and multiply by alpha."""
    content = frame.crop_content(image.composite_on_gray())

    def upsample_map(coarse: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        return (
            upsample_mask(coarse, pixels)
            if snap
            else resize_image(coarse, *pixels.shape[:2]).copy()
        )

    mask = upsample_map(saliency, content)
    for refiner in refiners:
        if (window := find_crop_window(mask)) and refiner.is_applicable(mask[window], mask):
            mask[window] = upsample_map(refiner(content[window], mask[window]), content[window])
    mask = frame.paste_content(mask)
    return mask if image.alpha is None else cv2.multiply(mask, image.alpha, scale=1 / 255)


def postprocess_mask(saliency: np.ndarray, image: np.ndarray, size: int, snap: bool) -> np.ndarray:
    """Convert the float32 map `saliency` of a resized `image` to a uint8 (size, size) label."""
    if not snap:
        return to_uint8(resize_image(saliency, size, size))
    return to_uint8(refine_boundary(snap_to_edges(saliency, image, size), image))
