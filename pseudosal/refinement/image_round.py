"""Round 2: one logistic head per source and image, which is the first layer of BCNet's decoder."""

from functools import cache
from pathlib import Path

import numpy as np
import torch

from pseudosal.inference.model_directory import get_shared_model
from pseudosal.kernels.heads.logistic import ImageFeatures
from pseudosal.models.decoder import Decoder
from pseudosal.pipeline.execution.devices import use_seed


def refine_per_image(
    features: ImageFeatures, source_logits: np.ndarray, pretrained: Path | None
) -> np.ndarray:
    """Refine `source_logits` (sources, h, w) with the decoder of the model in `pretrained`.

    If `pretrained` is None, the decoder has its initial weights.
    """
    torch.set_num_threads(1)
    decoder = get_shared_model(pretrained).network.decoder if pretrained else _create_decoder()
    assert isinstance(decoder, Decoder)
    inputs = source_logits.astype(np.float32), features.patches, features.pixels
    with torch.inference_mode():
        return decoder.apply_head(*(torch.tensor(array[None]) for array in inputs))[0].numpy()


@cache
def _create_decoder() -> Decoder:
    with use_seed(0):
        return Decoder()
