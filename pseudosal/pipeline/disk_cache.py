"""Disk cache for shard results, row indexes, fitted refinement rounds and crop features."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from pseudosal.storage.files import hash_values, replace_atomically

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class DiskCache:
    """A cache of named arrays. `version` identifies their other dependencies, such as the code.

    A key is an array or a JSON-serializable value. Processes may use one cache concurrently.
    """

    directory: Path
    version: str = ""

    def __contains__(self, key: Any) -> bool:
        return self._get_path(key).exists()

    def load_arrays(self, key: Any) -> Arrays | None:
        """Return the entry for `key`, or None if it is missing or corrupt."""
        try:
            os.utime(path := self._get_path(key))
            with np.load(path) as stored:
                return dict(stored)
        except (FileNotFoundError, BadZipFile, EOFError, ValueError):
            return None

    def save_arrays(self, key: Any, values: Mapping[str, Any]) -> Arrays:
        """Write the entry for `key` atomically, and return it as `load_arrays` would."""
        arrays: dict[str, Any] = {name: _convert_array(value) for name, value in values.items()}
        with replace_atomically(self._get_path(key)) as path, path.open("wb") as stream:
            np.savez(stream, **arrays)
        return arrays

    def get_or_compute(self, key: Any, compute: Callable[[], Mapping[str, Any]]) -> Arrays:
        """Return the entry for `key`. If it is missing, call `compute` and save the result."""
        arrays = self.load_arrays(key)
        return self.save_arrays(key, compute()) if arrays is None else arrays

    def evict_unused(self, marker: Path) -> None:
        """Delete the entries that have not been used since `marker` was modified."""
        for path in self.directory.glob("*"):
            if path.stat().st_mtime_ns < marker.stat().st_mtime_ns:
                path.unlink()

    def _get_path(self, key: Any) -> Path:
        return self.directory / f"{hash_values(self.version, key)}.npz"


def _convert_array(value: Any) -> np.ndarray:
    """Convert `value` to an array. Variable-length strings become fixed-length to avoid pickle."""
    array = np.asarray(value)
    return np.array(array.tolist(), str) if array.dtype.kind == "T" else array
