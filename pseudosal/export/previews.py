"""Images and their exported masks, at the sizes that the report and the editor display."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import product

import cv2
import numpy as np

from pseudosal.errors import PseudosalError
from pseudosal.inference.framing import read_frames
from pseudosal.kernels.base.arrays import resize_image
from pseudosal.kernels.drawing import draw_overlay
from pseudosal.pipeline.workspace import Workspace
from pseudosal.storage.directories import get_mask_names
from pseudosal.storage.files import hash_values
from pseudosal.storage.images.masks import read_map
from pseudosal.storage.images.reading import UnreadableError, read_image
from pseudosal.storage.store import Store

OVERLAY_SIZE_RANGE = 400, 800  # Minimum and maximum of the longer edge, in pixels.


def get_preview_name(image: str) -> str:
    """Return a URL-safe digest of the name `image`, independent of the other images."""
    return hash_values(image)[:16]


class PreviewSource:
    """A reader of images and exported masks, with mappings to and from the resized images."""

    def __init__(self, workspace: Workspace, images: Store) -> None:
        self.images, self.ids = images, images.ids
        self.mask_names = get_mask_names(workspace.read_listing("images"))
        frames = np.array(read_frames(images))
        self.sizes, boxes = frames[:, :2], frames[:, 2:]
        self._corners = boxes.reshape(-1, 2, 2) / self.sizes[:, None]
        self._image_root, self._export_root = workspace.image_directory, workspace.export_path

    def scale_size(self, row: int, max_size: float) -> tuple[int, int]:
        """Return the (height, width) of image `row`, scaled to a longer edge of `max_size`."""
        height, width = np.rint(self.sizes[row] * max_size / self.sizes[row].max()).clip(1)
        return int(height), int(width)

    def map_point(self, row: int, y: float, x: float) -> tuple[float, float]:
        """Map (y, x) to the nearest point of the resized image, both in [0, 1] coordinates."""
        start, end = self._corners[row]
        y, x = ((np.array([y, x]) - start) / (end - start)).clip(0, 1)
        return y, x

    def paste_resized(self, row: int, array: np.ndarray, height: int, width: int) -> np.ndarray:
        """Resize `array` into the content box of a black image of size (height, width)."""
        start, end = self._corners[row] * (height, width)
        (top, left), (bottom, right) = np.floor(start).astype(int), np.ceil(end).astype(int)
        content = resize_image(array, bottom - top, right - left)
        return cv2.copyMakeBorder(
            content, top, height - bottom, left, width - right, cv2.BORDER_CONSTANT
        )

    def read_preview(self, row: int, height: int, width: int) -> np.ndarray:
        """Read image `row` at this size, from the store if its file is missing, as in a clone."""
        with suppress(UnreadableError):
            image = read_image(self._image_root / self.ids[row], min_size=min(height, width))
            if [image.height, image.width] == self.sizes[row].tolist():
                return resize_image(image.composite_on_gray(), height, width)
        return self.paste_resized(row, self.images.read("pixels", row), height, width)

    def read_mask(self, row: int) -> np.ndarray:
        """Read the exported mask of image `row`."""
        for directory in "masks", "weeded":
            with suppress(UnreadableError):
                return read_map(self._export_root / directory / self.mask_names[self.ids[row]])
        raise PseudosalError(f"{self.ids[row]!r} has no exported mask: run `dvc repro export`")

    def draw_overlay(self, row: int, mask: np.ndarray) -> np.ndarray:
        """Draw `mask` over image `row`, at a size large enough to inspect its boundary."""
        size = self.scale_size(row, np.clip(self.sizes[row].max(), *OVERLAY_SIZE_RANGE))
        return draw_overlay(self.read_preview(row, *size), mask, *size)


def remove_previews(workspace: Workspace, images: Iterable[str]) -> None:
    """Delete the report's copies of `images`, which the user has dropped."""
    for image, kind in product(images, ("overlays", "ways")):
        (workspace.outputs / "report" / kind / f"{get_preview_name(image)}.jpg").unlink(
            missing_ok=True
        )
