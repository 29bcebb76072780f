"""Reading and writing `manifest.csv` for `label` and `predict`: one row per input file."""

from collections.abc import Iterator, Mapping, Sized
from heapq import merge
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pseudosal.errors import PseudosalError
from pseudosal.outcomes import Status
from pseudosal.storage.directories import get_mask_names
from pseudosal.storage.tables import escape_formula, read_csv, write_csv
from pseudosal.threshold import binarize

if TYPE_CHECKING:  # `predict` does not import Zarr.
    from pseudosal.storage.store import Store

LABEL_COLUMNS = [
    *("image", "mask", "status", "reason", "confidence", "consistency", "route"),
    *("width", "height", "area", "objects"),
]
PREDICTION_COLUMNS = [name for name in LABEL_COLUMNS if name not in ("consistency", "route")]
Row = dict[str, Any]


def measure_mask(mask: np.ndarray, objects: Sized) -> dict[str, int]:
    """Return the width, height, area and objects columns for a full-size uint8 `mask`."""
    height, width = mask.shape
    area = int(np.count_nonzero(binarize(mask)))
    return {"width": width, "height": height, "area": area, "objects": len(objects)}


def build_row(
    image: str, status: str, reason: str, note: str = "", mask: str = "", **values: Any
) -> Row:
    """Format one row. `note` is appended to `reason`, and `values` are the other columns."""
    return values | {
        "image": escape_formula(image),
        "mask": mask and escape_formula(mask),
        "status": status,
        "reason": "; ".join(filter(None, [reason, note])),
        **{name: f"{values[name]:.4f}" for name in values.keys() & {"confidence", "consistency"}},
    }


def get_exported_paths(image_names: list[str], ids: list[str], keep: np.ndarray) -> list[str]:
    """Return each labeled image's mask path, relative to `outputs/` and to the export store."""
    names = get_mask_names(image_names)
    return [
        f"{'masks' if kept else 'weeded'}/{names[image]}"
        for image, kept in zip(ids, keep, strict=True)
    ]


def write_label_manifest(
    path: Path, images: "Store", weeded: "Store", labels: "Store", exported: Mapping[str, Any]
) -> None:
    """Write the manifest to `path`. `exported` has the `mask` and `measure_mask` columns."""
    columns: dict[str, Any] = {
        **exported,
        **{name: labels.read(name) for name in ("image", "confidence", "route")},
        "status": np.where(labels.read("keep"), Status.KEPT, Status.WEEDED),
        "reason": weeded.read("reason"),
        "note": images.read("note"),
        "consistency": weeded.read("ratio"),
    }
    labeled = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    skipped: Iterator[Row] = (
        {"image": image, "status": Status.SKIPPED, "reason": reason}
        for image, reason in zip(images.read("skipped"), images.read("skipped_reason"), strict=True)
    )
    records = merge(labeled, skipped, key=lambda record: record["image"])
    write_csv(path, LABEL_COLUMNS, (build_row(**record) for record in records))


def read_prediction_manifest(path: Path) -> tuple[list[str], dict[str, Row]]:
    """Return the columns, which users may extend or reorder, and the existing rows by image."""
    if not path.exists():
        return PREDICTION_COLUMNS, {}
    columns, rows = read_csv(path)
    if not set(PREDICTION_COLUMNS) <= set(columns) or any(None in row for row in rows):
        raise PseudosalError(
            f"{path} is not ours, or its header was changed: it needs the columns "
            f"{', '.join(PREDICTION_COLUMNS)} in its first line. Move it, or write somewhere else"
        )
    if len(set(columns)) < len(columns):
        raise PseudosalError(f"{path} has two columns with the same name, or with none: rename one")
    for row in rows:
        row["confidence"] = (row["confidence"] or "").replace(",", ".")  # Accept a decimal comma.
        mask = row["mask"] = row["mask"] or ""
        if ("?" in mask or not mask.isascii()) and not (path.parent / mask).exists():
            raise PseudosalError(
                f"{path} lists {mask!r}, which is not there. If a spreadsheet changed its "
                "letters, save the file as CSV UTF-8; if the mask was deleted, delete its row"
            )
    rows_by_image = dict[str, Row]()
    for index, row in enumerate(rows):  # A user's row that repeats or lacks an image is kept too.
        rows_by_image[f"/{index}" if row["image"] in rows_by_image else row["image"]] = row
    return columns, rows_by_image
