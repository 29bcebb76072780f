"""Exporting objects as a YOLO segmentation data set, with one normalized polygon per line."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial import KDTree

from pseudosal.storage.directories import get_mask_names
from pseudosal.storage.files import hash_values, write_text
from pseudosal.storage.formats import AnnotatedImage, DatasetWriter

INSET = 0.25  # Offset into each pixel, so that rounding and truncating readers agree.


@dataclass
class Writer(DatasetWriter):
    """Writes `yolo/data.yaml`, `yolo/images/` and `yolo/labels/`."""

    def __post_init__(self) -> None:
        self._stems = flatten_names(self.names)

    def add_image(self, example: AnnotatedImage) -> None:
        name = f"{self.splits[example.name]}/{self._stems[example.name]}"
        suffix = Path(example.name).suffix.lower() if example.is_portable else ".png"
        example.copy_upright(self.directory / f"yolo/images/{name}{suffix}")
        lines = [
            format_polygon(example.class_index, mask, top, left, example.shape)
            for top, left, mask in example.objects
        ]
        write_text(self.directory / f"yolo/labels/{name}.txt", "".join(lines))

    def write_index(self) -> None:
        text = format_data_yaml(self.classes, "val" in self.splits.values())
        write_text(self.directory / "yolo/data.yaml", text)


def format_polygon(
    category: int, mask: np.ndarray, top: int, left: int, shape: tuple[int, ...]
) -> str:
    """Return the label line for a connected bool `mask` at (`top`, `left`) in a `shape` image."""
    points = (_trace_polygon(mask) + INSET + (left, top)) / shape[::-1]
    return " ".join([str(category), *(f"{value:.6f}" for value in points.ravel())]) + "\n"


def flatten_names(ids: Iterable[str]) -> dict[str, str]:
    """Map each id to a unique stem with no subdirectories, which some readers do not search."""
    stems = {image: mask[:-4].replace("/", "__") for image, mask in get_mask_names(ids).items()}
    stem_counts = Counter(stem.casefold() for stem in stems.values())
    return {
        image: stem
        if stem_counts[stem.casefold()] == 1 and len(stem.encode()) < 200
        else f"{stem[-48:]}-{hash_values(image)[:12]}"
        for image, stem in stems.items()
    }


def format_data_yaml(classes: Sequence[str], has_validation: bool) -> str:
    """Return `data.yaml`. It omits the root path, so that readers use the file's directory."""
    names = "".join(
        f"  {index}: {json.dumps(name, ensure_ascii=False)}\n" for index, name in enumerate(classes)
    )
    return (
        "# Salient objects, model-labelled by pseudosal\n"
        f"train: images/train\nval: images/{'val' if has_validation else 'train'}\nnames:\n{names}"
    )


def _trace_polygon(mask: np.ndarray) -> np.ndarray:
    """Trace `mask` as one polygon. YOLO has no holes, so zero-width cuts join them to it."""
    contours, hierarchy = cv2.findContours(
        mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    outer = contours[int(hierarchy[0, :, 3].argmin())][:, 0]
    kd_tree, hole_paths = KDTree(outer), []
    for contour, parent in zip(contours, hierarchy[0, :, 3], strict=True):
        if parent >= 0:
            distances, indices = kd_tree.query(hole := contour[:, 0])
            start = distances.argmin()
            hole_paths.append((indices[start], [*hole[start:], *hole[: start + 1]]))
    points = [*outer]
    for index, hole_path in sorted(hole_paths, key=lambda pair: -pair[0]):
        points[index:index] = [outer[index], *hole_path]
    return np.array(points + points[-1:] * (3 - len(points)))
