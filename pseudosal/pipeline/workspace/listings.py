"""Hashing the user's files for `scan`, and verifying them when later stages read them."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from pseudosal.errors import PseudosalError
from pseudosal.pipeline.threads import map_threads
from pseudosal.storage.files import hash_file, hash_values, read_json, write_json

UNREADABLE = "unreadable"


class StatCache:
    """A cache of `read(path)` keyed by file metadata, so only new or changed files are reopened."""

    def __init__(self, index_path: Path, read: Callable[[Path], str]) -> None:
        self._index_path, self._read = index_path, read
        self._cached: dict[str, str] = read_json(index_path) if index_path.exists() else {}
        self._seen: dict[str, str] = {}

    def read_all(self, paths: Mapping[str, Path]) -> dict[str, str]:
        """Return `read(path)` for each of `paths`, by name."""
        keys = [*map(_hash_stat, paths.values())]
        values = {n: self._cached.get(s, UNREADABLE) for n, s in zip(paths, keys, strict=True)}
        new = [name for name, value in values.items() if value == UNREADABLE]
        data = map_threads("scan", lambda name: self._read(paths[name]), new, "file", batch_size=16)
        values |= zip(new, data, strict=True)
        self._seen |= zip(keys, values.values(), strict=True)
        return values

    def save_index(self) -> None:
        """Save the entries used in this scan, and evict the others."""
        if self._seen != self._cached:
            write_json(self._index_path, self._seen)


def hash_listed_path(path: Path) -> str:
    """Return the listing entry for `path`: its digest, or `UNREADABLE`."""
    try:
        return hash_file(path) if path.is_file() else UNREADABLE
    except OSError:
        return UNREADABLE


def require_unchanged(path: Path, digest: str) -> Path:
    """Return `path`, or raise if its content no longer matches the `digest` that `scan` listed."""
    if digest != UNREADABLE and not path.exists():
        raise PseudosalError(f"{path} is not here: put it back, or change `scan` in params.yaml")
    if hash_listed_path(path) != digest:
        raise PseudosalError(f"{path} has changed since it was listed: run `dvc repro`")
    return path


def _hash_stat(path: Path) -> str:
    """Return the cache key for `path`. Its ctime detects edits that preserve size and mtime."""
    try:
        stat = path.stat()
    except OSError:
        return str(path)
    metadata = f"{path} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    return hash_values(os.fsencode(metadata))
