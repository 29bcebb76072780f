"""Construction of SAM prompts from a mask, and merging of SAM's predictions into that mask."""

from collections.abc import Sequence

import cv2
import numpy as np

from pseudosal.kernels.base.arrays import compute_iou, resize_image
from pseudosal.kernels.base.logits import sigmoid, to_logits
from pseudosal.kernels.outlines.objects import MaskObject, compute_signed_distance
from pseudosal.kernels.outlines.regression import fit_local_linear

POINT_COUNT = 5
MIN_IOU = 0.6  # A prediction with a lower IoU with the prompted object is of a different object.
PRIOR_GAIN, MAX_DEPTH = 0.1, 20  # Logits per pixel of depth in the object, and maximum depth.
MAX_LOGIT = 6
COLOR_WEIGHT, COLOR_POWER = 1.5, 8  # The input outline is finer where colour alone explains it.


def build_prompt(instance: MaskObject) -> tuple[np.ndarray, np.ndarray]:
    """Return an object's box (left, top, right, bottom), and points (x, y) spread inside it."""
    inside = compute_signed_distance(np.pad(instance.mask, 1))[1:-1, 1:-1]
    positions = np.argwhere(inside >= min(inside.max() / 2, 8))
    scores, chosen = 4 * inside[*positions.T], []
    for _ in range(POINT_COUNT):
        chosen.append(positions[scores.argmax()])
        scores = np.minimum(scores, np.hypot(*(positions - chosen[-1]).T))
    corner = np.array([instance.left, instance.top])
    box = np.hstack([corner, corner + instance.mask.shape[::-1]])
    return box, corner + np.array(chosen)[:, ::-1] + 0.5


def merge_sam_masks(
    image: np.ndarray, mask: np.ndarray, prompted: Sequence[MaskObject], sam_logits: np.ndarray
) -> np.ndarray:
    """Replace each `prompted` object in `mask` by SAM's best prediction, if IoU >= MIN_IOU.

    `image` is float32 RGB, `mask` and the result are float32, `sam_logits` is (objects, 3, h, w).
    """
    prior = to_logits(mask)
    retained, merged = prior.copy(), np.full_like(prior, -MAX_LOGIT)
    for instance, outputs in zip(prompted, sam_logits, strict=True):
        part, candidates = (
            instance.paste_into(mask.shape),
            [resize_image(output, *mask.shape) for output in outputs],
        )
        ious = [compute_iou(candidate > 0, part) for candidate in candidates]
        if max(ious) >= MIN_IOU:
            retained[cv2.dilate(part.view(np.uint8), np.ones((3, 3))) > 0] = -MAX_LOGIT
            biased = candidates[np.argmax(ious)] + PRIOR_GAIN * compute_signed_distance(part).clip(
                -MAX_DEPTH, MAX_DEPTH
            )
            merged = np.maximum(merged, biased)
    weight = COLOR_WEIGHT * fit_local_linear(image, mask, 5, 1e-4).explained ** COLOR_POWER
    return sigmoid(np.maximum(retained, merged.clip(max=MAX_LOGIT)) + weight * prior)
