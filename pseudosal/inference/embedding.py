"""Extraction of frozen features from resized images, for `embed` and for prediction."""

import platform
from functools import lru_cache

import numpy as np

from pseudosal.inference.quantized_vit import NAME, QuantizedDinov2
from pseudosal.models.backbones import FrozenViT, Weights
from pseudosal.pipeline.execution.devices import choose_device, run_inference, use_seed


class Embedder:
    """A thread-safe frozen backbone on its device."""

    def __init__(self, backbone: str, weights: Weights, size: int, blocks: list[int]) -> None:
        self.network: FrozenViT | QuantizedDinov2
        if (backbone, choose_device().type, platform.machine()) == (NAME, "cpu", "x86_64"):
            self.network = QuantizedDinov2(weights, size, blocks)
        else:
            self.network = FrozenViT(backbone, weights, size, blocks).to(choose_device())

    def __call__(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return float16 features (B, h, w, C) and attention (B, h, w) of uint8 (B, H, W, 3)."""
        features, attention = run_inference(self.network, choose_device(), images)
        return features, attention


def get_shared_embedder(
    backbone: str, weights: Weights, size: int, blocks: list[int], version: str
) -> Embedder:
    """Return this process's cached embedder. `version` identifies the weights file's content."""
    with use_seed(0):
        return _load_embedder(backbone, weights, size, tuple(blocks), version)


@lru_cache(maxsize=1)
def _load_embedder(
    backbone: str, weights: Weights, size: int, blocks: tuple[int, ...], version: str
) -> Embedder:
    return Embedder(backbone, weights, size, list(blocks))
