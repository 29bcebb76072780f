"""Exporting objects as a COCO data set. Run-length encoding preserves their holes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pseudosal.storage.files import hash_values, read_json, write_json, write_text
from pseudosal.storage.formats import AnnotatedImage, DatasetWriter

Record = dict[str, Any]


class Writer(DatasetWriter):
    """Writes `coco.json`, and its images in `images/`."""

    def add_image(self, example: AnnotatedImage) -> None:
        name = example.name if example.is_portable else f"{example.name}.png"
        example.copy_upright(self.directory / "images" / name)
        objects = [
            encode_object(mask, top, left, example.shape) for top, left, mask in example.objects
        ]
        entry = build_entry(name, example.shape, example.class_index, objects)
        write_json(self._get_entry_path(example.name), entry)

    def write_index(self) -> None:
        entries = [read_json(self._get_entry_path(name)) for name in self.splits]
        write_text(self.directory / "coco.json", json.dumps(build_dataset(entries, self.classes)))

    def _get_entry_path(self, name: str) -> Path:
        return self.scratch / f"{compute_id(name)}.json"


def compute_id(*names: Any) -> int:
    """Hash `names` to an id independent of other images, in 52 bits to be exact in JavaScript."""
    return int(hash_values(*names)[:13], 16)


def encode_object(mask: np.ndarray, top: int, left: int, size: tuple[int, int]) -> Record:
    """Return the segmentation, bbox and area for a bool `mask` at (`top`, `left`) in the image."""
    columns, rows = np.nonzero(np.diff(mask.T, prepend=False, append=False))
    changes, counts = np.unique((columns + left) * size[0] + rows + top, return_counts=True)
    # Merge a run that ends at the bottom of a column with one that starts the next column.
    runs = np.diff(changes[counts == 1], prepend=0, append=size[0] * size[1]).tolist()
    return {
        "segmentation": {"size": size, "counts": _compress_runs(runs if runs[-1] else runs[:-1])},
        "bbox": [left, top, *mask.shape[::-1]],
        "area": int(mask.sum()),
    }


def build_entry(
    name: str, size: tuple[int, int], category: int, objects: Sequence[Record]
) -> Record:
    """Return the COCO record of one image, and an annotation for each of its `objects`."""
    common_fields = {"image_id": compute_id(name), "category_id": category + 1, "iscrowd": 0}
    return {
        "image": {"id": compute_id(name), "file_name": name, "height": size[0], "width": size[1]},
        "annotations": [
            {"id": compute_id(name, index), **common_fields, **annotation}
            for index, annotation in enumerate(objects)
        ],
    }


def build_dataset(entries: Sequence[Record], classes: Sequence[str]) -> Record:
    """Return the content of `coco.json` for the `entries` from `build_entry`."""
    return {
        "info": {"description": "Salient objects, model-labelled by pseudosal"},
        "licenses": [],
        "categories": [{"id": index, "name": name} for index, name in enumerate(classes, 1)],
        "images": [entry["image"] for entry in entries],
        "annotations": [annotation for entry in entries for annotation in entry["annotations"]],
    }


def _compress_runs(runs: list[int]) -> str:
    """Encode `runs` as a COCO string: deltas between alternate runs, in signed 5-bit groups."""
    characters = []
    for index, run in enumerate(runs):
        value = run - runs[index - 2] if index > 2 else run
        while not -16 <= value < 16:
            characters.append(chr(48 + 32 + (value & 31)))
            value >>= 5
        characters.append(chr(48 + (value & 31)))
    return "".join(characters)
