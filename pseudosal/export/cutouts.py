"""Rendering of a cutout: the masked object without its background."""

import cv2
import numpy as np
from PIL import Image

from pseudosal.kernels.outlines.matting import estimate_matte
from pseudosal.pipeline.config.params import Export
from pseudosal.storage.images.pillow_limits import use_pillow_limits
from pseudosal.storage.images.reading import DecodedImage


def render_cutout(image: DecodedImage, mask: np.ndarray, params: Export, exact: bool) -> np.ndarray:
    """Return RGBA, or RGB on `params.background`. Alpha is `mask` if `exact`, else its matte."""
    cutout = (
        np.dstack([image.pixels, mask])
        if exact
        else estimate_matte(image.composite_on_gray(), mask)
    )
    if image.alpha is not None:  # Pixels that are already transparent need no matting.
        has_alpha = image.alpha < 255
        cutout[has_alpha, :3], cutout[has_alpha, 3] = image.pixels[has_alpha], mask[has_alpha]
    alpha = np.ascontiguousarray(cutout[..., 3])
    # Zero the fully transparent pixels, so that the output has no hidden image content.
    pil_image = Image.fromarray(cv2.copyTo(cutout, alpha))
    left, top, width, height = cv2.boundingRect(alpha)
    if (params.crop or params.margin) and width:
        margin = round(params.margin * max(width, height))
        box = left - margin, top - margin, left + width + margin, top + height + margin
        with use_pillow_limits():
            pil_image = pil_image.crop(box)
    if params.background is None:
        return np.asarray(pil_image)
    background = Image.new("RGB", pil_image.size, params.background)
    background.paste(pil_image, mask=pil_image)
    return np.asarray(background)
