"""Resizing an image to a square, and mapping results back to the original image."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pseudosal.kernels.base.arrays import resize_image
from pseudosal.kernels.borders import find_content_box
from pseudosal.storage.images.reading import DecodedImage

if TYPE_CHECKING:  # `predict` does not import Zarr, which is slow to load.
    from pseudosal.storage.store import Store


class Frame(NamedTuple):
    """An image's size and its content box, which excludes a uniform border, in pixels."""

    height: int
    width: int
    top: int
    left: int
    bottom: int
    right: int

    def crop_content(self, array: np.ndarray) -> np.ndarray:
        """Return a view of the content box of `array`, which covers the image at any resolution."""
        return array[self._get_slices(*array.shape[:2])]

    def paste_content(self, content: np.ndarray) -> np.ndarray:
        """Return a map of the image's size, with `content` in the content box and 0 elsewhere."""
        full_map = np.zeros((self.height, self.width), content.dtype)
        region = self.crop_content(full_map)
        region[:] = resize_image(content, *region.shape)
        return full_map

    def _get_slices(self, height: int, width: int) -> tuple[slice, slice]:
        rows = (round(y * height / self.height) for y in (self.top, self.bottom))
        columns = (round(x * width / self.width) for x in (self.left, self.right))
        return slice(*rows), slice(*columns)


def resize_to_square(image: DecodedImage, size: int) -> tuple[np.ndarray, np.ndarray, Frame]:
    """Crop any uniform border and resize to `size` x `size`; return pixels, alpha and frame."""
    pixels, shape = image.composite_on_gray(), (image.height, image.width)
    box = np.reshape(find_content_box(pixels), (2, 2)) / pixels.shape[:2] * shape
    frame = Frame(*shape, *box.round().astype(int).ravel().tolist())
    alpha = None if image.alpha is None else frame.crop_content(image.alpha)
    content = replace(image, pixels=frame.crop_content(image.pixels), alpha=alpha)
    return *content.resize_square(size), frame


def read_frames(images: "Store") -> list[Frame]:
    """Return the frame of each row of the `images` store."""
    sizes = np.stack([images.read("height"), images.read("width")], 1)
    return [Frame(*values) for values in np.hstack([sizes, images.read("box")]).tolist()]
