"""One module for each data set format, enabled by the `export` parameter of the same name.

A module defines `Writer`, a subclass of `DatasetWriter`.
"""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pseudosal.storage.files import replace_atomically
from pseudosal.storage.images.reading import DecodedImage
from pseudosal.storage.images.writing import write_untagged

_PORTABLE_SUFFIXES = ".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff"


@dataclass(frozen=True)
class AnnotatedImage:
    """An image that is kept for export, with its class and object masks."""

    name: str
    path: Path
    image: DecodedImage
    class_index: int
    objects: Sequence[tuple[int, int, np.ndarray]]  # Top, left, and the bool mask of the box.

    @property
    def shape(self) -> tuple[int, int]:
        """The upright height and width."""
        return self.image.height, self.image.width

    @property
    def is_portable(self) -> bool:
        """Whether training libraries read its file format. If not, it is exported as a PNG."""
        return Path(self.name).suffix.lower() in _PORTABLE_SUFFIXES

    def copy_upright(self, target: Path) -> None:
        """Write a copy with no EXIF rotation, which only some training libraries apply."""
        if self.image.is_plain and target.suffix.lower() in (".jpg", ".jpeg", ".png"):
            with replace_atomically(target) as temporary:
                shutil.copyfile(self.path, temporary)
        else:
            write_untagged(target, self.image.composite_on_gray())


@dataclass
class DatasetWriter(ABC):
    """Writes one format into `directory`. Each worker calls `add_image` on a separate copy."""

    directory: Path
    scratch: Path  # Directory for intermediate files. It persists after an interruption.
    names: Sequence[str]  # The ids of all listed images, kept or not.
    classes: Sequence[str]
    splits: dict[str, str]  # "train" or "val", for each kept image.

    @abstractmethod
    def add_image(self, example: AnnotatedImage) -> None:
        """Write the files of one image."""

    @abstractmethod
    def write_index(self) -> None:
        """Write the files that describe the data set, after every image is added."""
