"""Compatibility with stores and PNG files that earlier releases wrote."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _build_full_boxes(store: Any) -> np.ndarray:
    sizes = np.stack([store.read("height"), store.read("width")], 1)
    return np.hstack([0 * sizes, sizes])


# Builds the default for each array that a store of format 1 may lack.
MISSING_ARRAYS: dict[str, Callable[[Any], np.ndarray]] = {
    "box": _build_full_boxes,
    "note": lambda store: np.full(len(store.ids), ""),
    "corrected": lambda store: np.zeros(len(store.ids), bool),
    "left_out_iou": lambda store: np.full(len(store.ids), np.nan),
    "suggested": lambda store: np.empty(0, str),
}


def is_unsealed_output(chunks: bytes) -> bool:
    """Return whether the PNG `chunks` after the signature are from version 0.2, with no digest.

    No editor saves only these chunks at zlib level 1.
    """
    return chunks[4:10] == b"IDAT\x78\x01"
