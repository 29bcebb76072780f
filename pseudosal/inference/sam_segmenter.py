"""A NumPy interface to SAM on the selected device."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch

from pseudosal.models.backbones import Weights
from pseudosal.models.sam import INPUT_SIZE, Sam
from pseudosal.pipeline.execution.devices import (
    acquire_device_lock,
    choose_device,
    run_inference,
    to_device,
    use_seed,
)

__all__ = ["INPUT_SIZE", "get_shared_segmenter"]


class Segmenter:
    """A thread-safe SAM encoder and decoder."""

    def __init__(self, weights: Weights) -> None:
        self._device = choose_device()
        self._network = Sam(weights).to(self._device)

    def encode_image(self, image: np.ndarray) -> Sequence[np.ndarray]:
        """Return the feature levels of a uint8 `image` of shape (INPUT_SIZE, INPUT_SIZE, 3)."""
        torch.set_num_threads(1)
        return run_inference(self._network.encode_image, self._device, np.array([image]))

    def decode_prompts(
        self, levels: Sequence[np.ndarray], boxes: np.ndarray, points: np.ndarray
    ) -> np.ndarray:
        """Return three logit maps per prompt, in float32 because bfloat16 is less precise."""
        with acquire_device_lock(self._device), torch.inference_mode():
            *features, box_tensor, point_tensor = (
                to_device(array.astype(np.float32), self._device)
                for array in (*levels, boxes, points)
            )
            return self._network.decode_prompts(features, box_tensor, point_tensor).cpu().numpy()


def get_shared_segmenter(weights: Weights, version: str) -> Segmenter:
    """Return this process's cached segmenter for `weights` and `version`."""
    with use_seed(0):
        return _load_segmenter(weights, version)


@lru_cache(maxsize=1)
def _load_segmenter(weights: Weights, version: str) -> Segmenter:
    return Segmenter(weights)
