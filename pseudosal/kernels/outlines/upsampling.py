"""Edge-aware upsampling of a mask to the size of its image."""

from itertools import product

import cv2
import numpy as np

from pseudosal.kernels.base.arrays import resize_image, to_float, to_uint8
from pseudosal.kernels.base.color import to_lab_planes
from pseudosal.kernels.base.logits import sigmoid, to_logits
from pseudosal.kernels.outlines.snapping import Neighborhood

TILE_SIZE = 128
RADIUS, STEPS = 4, 2  # The radius is in pixels of each doubled size.
COLOR_SCALE = 2  # Multiplies the Lab distance at which colours count as different.
VOTE_WEIGHT = 14  # Weight of the signed square of (colour-weighted vote - uniform vote).


def upsample_mask(saliency: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Upsample a uint8 map to the size of `image`, doubling and sharpening it step by step.

    Small colour differences have no effect, so corners and thin parts are preserved.
    """
    height, width = image.shape[:2]
    if max(height, width) > 3 * max(saliency.shape):
        saliency = upsample_mask(saliency, resize_image(image, -(-height // 2), -(-width // 2)))
    coarse = resize_image(saliency, height, width)
    fine, margin = coarse.copy(), RADIUS * STEPS
    for top, left in product(range(0, height, TILE_SIZE), range(0, width, TILE_SIZE)):
        tile = coarse[top : top + TILE_SIZE, left : left + TILE_SIZE]
        x, y, columns, rows = cv2.boundingRect(cv2.inRange(tile, np.array(2), np.array(253)))
        if rows:  # Only pixels near the outline are uncertain.
            y, x = y + top, x + left
            window = np.s_[
                max(y - margin, 0) : y + rows + margin, max(x - margin, 0) : x + columns + margin
            ]
            sharp = _sharpen_map(to_float(coarse[window]), image[window])
            inner = sharp[min(y, margin) :, min(x, margin) :][:rows, :columns]
            fine[y : y + rows, x : x + columns] = to_uint8(inner)
    return fine


def _sharpen_map(saliency: np.ndarray, image: np.ndarray) -> np.ndarray:
    neighbors = Neighborhood(to_lab_planes(image) / COLOR_SCALE, RADIUS, 16)
    logits = 2 * to_logits(saliency)
    for _ in range(STEPS):
        weighted, uniform = neighbors.compute_votes(saliency)
        saliency = sigmoid(logits + VOTE_WEIGHT * (weighted - uniform) * abs(weighted - uniform))
    return saliency
