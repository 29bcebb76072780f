"""Networks that refine a mask on a crop around its objects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from pseudosal.inference.embedding import Embedder
from pseudosal.inference.model_directory import Model
from pseudosal.kernels.base.arrays import resize_image, to_float, to_uint8
from pseudosal.kernels.outlines.objects import find_objects
from pseudosal.kernels.outlines.prompts import build_prompt, merge_sam_masks
from pseudosal.pipeline.disk_cache import DiskCache
from pseudosal.pipeline.execution.devices import run_inference

Compute = Callable[[np.ndarray], Sequence[np.ndarray]]

CROP_SIZE = 352
MAX_AREA, MIN_SIZE = 0.25, 1.5 * CROP_SIZE  # Crop area / image area; the image's longer edge.
SAM_SIZE, MAX_PROMPTS = 256, 8


def _compute_cached(
    cache: DiskCache | None, compute: Compute, pixels: np.ndarray
) -> Sequence[np.ndarray]:
    if cache is None:
        return compute(pixels)
    outputs = cache.get_or_compute(
        pixels, lambda: {str(i): x for i, x in enumerate(compute(pixels))}
    )
    return [*outputs.values()]


@dataclass(frozen=True)
class SmallObjectRefiner:
    """Decodes a mask again on the crop around a small object, which covers too few patches."""

    load_model: Callable[[], Model]
    load_embedder: Callable[[], Embedder]
    cache: DiskCache | None = None

    def is_applicable(self, crop: np.ndarray, full_mask: np.ndarray) -> bool:
        return crop.size <= MAX_AREA * full_mask.size and max(full_mask.shape) > MIN_SIZE

    def __call__(self, image: np.ndarray, mask: np.ndarray) -> np.ndarray:
        model, pixels = self.load_model(), resize_image(image, CROP_SIZE, CROP_SIZE)[None]
        [features] = _compute_cached(self.cache, lambda x: self.load_embedder()(x)[:1], pixels)
        prior = to_float(resize_image(mask, CROP_SIZE // 4, CROP_SIZE // 4))[None, None]
        segmenter = model.build_segmenter()
        [masks] = run_inference(segmenter.refine_masks, model.device, prior, features, pixels)
        return to_uint8(masks[0, 0])


@dataclass(frozen=True)
class SamRefiner:
    """Refines a mask with SAM, using one prompt per object."""

    weights: Path | bool
    version: str = ""  # Cache key that changes with the content of the weights file.
    cache: DiskCache | None = None

    def is_applicable(self, crop: np.ndarray, full_mask: np.ndarray) -> bool:
        return True

    def __call__(self, image: np.ndarray, mask: np.ndarray) -> np.ndarray:
        from pseudosal.inference.sam_segmenter import INPUT_SIZE, get_shared_segmenter

        sam, resized_mask = (
            get_shared_segmenter(self.weights, self.version),
            resize_image(mask, SAM_SIZE, SAM_SIZE),
        )
        if not (objects := [*islice(find_objects(resized_mask), MAX_PROMPTS)]):
            return mask
        levels = _compute_cached(
            self.cache, sam.encode_image, resize_image(image, INPUT_SIZE, INPUT_SIZE)
        )
        prompts = zip(*map(build_prompt, objects), strict=True)
        logits = sam.decode_prompts(
            levels, *(np.array(xy) * INPUT_SIZE / SAM_SIZE for xy in prompts)
        )
        colors = to_float(resize_image(image, SAM_SIZE, SAM_SIZE))
        return to_uint8(merge_sam_masks(colors, to_float(resized_mask), objects, logits))
