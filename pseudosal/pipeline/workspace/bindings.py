"""`corrections.lock`: the image that each correction was made for.

A correction pairs with an image by name. The binding detects that another image has since taken
that name. A copy that was only resized, recompressed or brightened still matches.
"""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock
from pydantic import BaseModel, TypeAdapter, ValidationError

from pseudosal.errors import PseudosalError
from pseudosal.pipeline.workspace import Workspace
from pseudosal.storage.files import write_json
from pseudosal.storage.images.reading import read_image

BINDINGS_FILE = "corrections.lock"
THUMBNAIL_SIZE = 16
MAX_THUMBNAIL_ERROR = 0.4  # Per pixel after fitting a tone curve, in standard deviations.


class Binding(BaseModel):
    """The digests of a correction and of its image, and that image's thumbnail once it is known."""

    correction: str
    image: str
    thumbnail: str = ""
    is_mismatched: bool = False


def read_bindings(workspace: Workspace) -> dict[str, Binding]:
    """Return the bindings in `corrections.lock`, by image id."""
    path = workspace.home / BINDINGS_FILE
    try:
        content = path.read_text("utf-8-sig") if path.exists() else "{}"
        return TypeAdapter(dict[str, Binding]).validate_json(content)
    except ValidationError as error:
        raise PseudosalError(
            f"{path} is not valid ({error.errors()[0]['msg']}): repair it, or delete it to "
            "accept every correction for its current image"
        ) from error


@contextmanager
def edit_bindings(workspace: Workspace) -> Iterator[dict[str, Binding]]:
    """Yield the bindings under a lock, and save them if the block changed them."""
    with FileLock(workspace.private / "bindings.lock"):
        previous = read_bindings(workspace)
        bindings = dict(previous)
        yield bindings
        if bindings != previous:
            records = {
                image: bindings[image].model_dump(exclude_defaults=True)
                for image in sorted(bindings)
            }
            write_json(workspace.home / BINDINGS_FILE, records)


def verify_binding(binding: Binding, image_path: Path, image_digest: str) -> Binding:
    """Compare `binding` with the current image at `image_path`, and return the updated binding."""
    is_same_file = binding.image == image_digest
    if is_same_file and binding.thumbnail:
        return binding.model_copy(update={"is_mismatched": False})
    pixels = read_image(image_path, min_size=16 * THUMBNAIL_SIZE).composite_on_gray()
    thumbnail = cv2.resize(pixels, (THUMBNAIL_SIZE,) * 2, interpolation=cv2.INTER_AREA)
    if not is_same_file and not _is_same_scene(binding.thumbnail, thumbnail):
        return binding.model_copy(update={"is_mismatched": True})
    encoded = binding.thumbnail or base64.b64encode(thumbnail.tobytes()).decode()
    return Binding(correction=binding.correction, image=image_digest, thumbnail=encoded)


def _is_same_scene(encoded: str, thumbnail: np.ndarray) -> bool:
    """Return whether a per-channel quadratic tone curve maps each thumbnail to the other."""
    if not encoded:
        return False
    pair = [
        np.frombuffer(pixels, np.uint8).reshape(-1, 3).T / 255
        for pixels in (base64.b64decode(encoded), thumbnail.tobytes())
    ]
    for source, target in pair, pair[::-1]:
        tolerance = MAX_THUMBNAIL_ERROR * target.std(axis=1).max() + 5 / 255
        for source_channel, target_channel in zip(source, target, strict=True):
            basis = np.vander(source_channel, 3)
            fitted = basis @ np.linalg.lstsq(basis, target_channel)[0]
            if np.abs(fitted - target_channel).max() > tolerance:
                return False
    return True
