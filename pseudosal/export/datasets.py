"""Export of the kept masks in dataset formats that other training frameworks read."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pseudosal.kernels.outlines.objects import MaskObject
from pseudosal.pipeline.config.params import Export
from pseudosal.plugins import FORMATS, list_plugins, load_plugin
from pseudosal.storage.formats import AnnotatedImage, DatasetWriter
from pseudosal.storage.images.reading import DecodedImage

DEFAULT_CLASS = "salient object"
VAL_FRACTION = 0.2


def select_validation_split(checksums: np.ndarray, fraction: float) -> np.ndarray:
    """Return a boolean array that selects about `fraction` of the images, by their `checksums`.

    An image stays in its split when others are added or removed, and duplicates get the same split.
    Only if a split would be empty is the image nearest to the threshold moved into it.
    """
    keys = np.array([int(checksum[:8], 16) / 16**8 for checksum in checksums.tolist()])
    return ((keys < fraction) | (keys == keys.min(initial=1))) & (keys < keys.max(initial=0))


class DatasetExporter:
    """The writers of every enabled format, which write into `staging/formats`."""

    def __init__(
        self,
        params: Export,
        staging: Path,
        scratch: Path,
        image_names: list[str],
        checksums: Mapping[str, str],
    ) -> None:
        """`checksums` covers the kept images; names and classes derive from all `image_names`."""
        self._has_classes = params.classes
        self._classes = sorted({*map(self._get_class, image_names)})
        is_validation = select_validation_split(np.array([*checksums.values()]), VAL_FRACTION)
        splits = dict(zip(checksums, np.where(is_validation, "val", "train").tolist(), strict=True))
        self._writers: list[DatasetWriter] = [
            load_plugin(FORMATS, name).Writer(
                staging / "formats", scratch / name, image_names, self._classes, splits
            )
            for name in list_plugins(FORMATS)
            if getattr(params, name)
        ]

    def add_image(
        self, name: str, path: Path, image: DecodedImage, objects: list[MaskObject]
    ) -> None:
        """Write one kept image and its objects in each format."""
        class_index = self._classes.index(self._get_class(name))
        for writer in self._writers:
            writer.add_image(AnnotatedImage(name, path, image, class_index, objects))

    def write_indexes(self) -> None:
        """Write each format's index, after every image is added."""
        for writer in self._writers:
            writer.write_index()

    def _get_class(self, name: str) -> str:
        return name.partition("/")[0] if self._has_classes and "/" in name else DEFAULT_CLASS
