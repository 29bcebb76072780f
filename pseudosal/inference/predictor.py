"""Prediction of an image's mask with a loaded model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image

from pseudosal.errors import PseudosalError
from pseudosal.inference.crop_refiners import SamRefiner, SmallObjectRefiner
from pseudosal.inference.embedding import Embedder
from pseudosal.inference.framing import Frame, resize_to_square
from pseudosal.inference.model_directory import load_backbone, load_model, read_model_version
from pseudosal.inference.postprocessing import CropRefiner, build_full_size_mask, postprocess_mask
from pseudosal.kernels.base.arrays import to_float, to_uint8
from pseudosal.models.backbones import Weights
from pseudosal.pipeline.execution.devices import run_inference
from pseudosal.plugins import PRETRAINED_DIRECTORY
from pseudosal.storage.images.reading import (
    DecodedImage,
    UnreadableError,
    convert_image,
    read_image,
)

Reader = Callable[[int | None], DecodedImage]  # The argument is the minimum size to decode.


@dataclass(frozen=True)
class Prediction:
    """An image, its uint8 mask, and the estimated IoU of that mask."""

    image: DecodedImage
    mask: np.ndarray
    confidence: float


def predict(
    image: np.ndarray | Image.Image | str | PathLike[str], model: str | PathLike[str] | None = None
) -> np.ndarray:
    """Predict the mask of one image, as ``pseudosal predict`` would write it.

    Parameters
    ----------
    image : ndarray, PIL image or path-like
        An array is grayscale (H, W), RGB (H, W, 3) or RGBA (H, W, 4).
    model : path-like, optional
        A trained model's directory; by default, the pretrained network. It is loaded only once.

    Returns
    -------
    mask : (H, W) ndarray of float32
        Saliency in [0, 1], with the image's orientation tag applied.

    Examples
    --------
    >>> from skimage import data
    >>> mask = predict(data.coffee())
    >>> mask.shape, bool(mask[150, 290] > 0.5), bool(mask[10, 10] > 0.5)
    ((400, 600), True, False)
    """
    directory = Path(model).resolve() if model else PRETRAINED_DIRECTORY
    predictor = _get_shared_predictor(directory, read_model_version(directory))
    if not isinstance(image, str | PathLike):
        decoded = convert_image(image)
        return to_float(predictor.predict_image(lambda min_size: decoded).mask)
    try:
        return to_float(predictor.predict_image(partial(read_image, Path(image))).mask)
    except UnreadableError as error:
        raise PseudosalError(f"{image}: {error}") from error


@lru_cache(maxsize=4)
def _get_shared_predictor(directory: Path, version: bytes) -> "Predictor":
    return Predictor(directory)


class Predictor:
    """A thread-safe model on its device. `sam_weights` enables boundary refinement with SAM."""

    def __init__(
        self, directory: Path, backbone_weights: Path | None = None, sam_weights: Weights = False
    ) -> None:
        self._model = load_model(directory)
        embed = load_backbone(self._model, directory, backbone_weights, Embedder)
        self._segmenter = self._model.build_segmenter(embed.network if embed else None)
        self.image_size = self._model.config.canvas
        self._refiners: list[CropRefiner] = []
        if embed and self._model.config.snap:
            self._refiners.append(SmallObjectRefiner(lambda: self._model, lambda: embed))
        if sam_weights:
            self._refiners.append(SamRefiner(sam_weights))

    def predict_image(self, read: Reader) -> Prediction:
        """Return the prediction for the image that `read` decodes, in the calling thread."""
        pixels, _, frame = resize_to_square(read(self.image_size), self.image_size)
        return next(self.predict_batch([(read, pixels, frame)]))

    def predict_batch(
        self, jobs: Sequence[tuple[Reader, np.ndarray, Frame]]
    ) -> Iterator[Prediction]:
        """Yield a prediction for each (reader, resized image, frame) in `jobs`."""
        images, config = np.array([pixels for _, pixels, _ in jobs]), self._model.config
        all_masks, confidences = run_inference(self._segmenter, self._model.device, images)
        for (read, pixels, frame), masks, confidence in zip(
            jobs, all_masks, confidences, strict=True
        ):
            label = to_uint8(masks[0])
            if config.needs_snapping:
                label = postprocess_mask(masks[0], pixels, len(pixels) // 2, snap=True)
            # Decode again at full size, so that only one large image is in memory at a time.
            decoded = read(None)
            mask = build_full_size_mask(label, decoded, frame, config.snap, self._refiners)
            yield Prediction(decoded, mask, float(confidence))
