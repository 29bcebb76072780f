"""Reusing the previous resized images, maps and features for rows whose inputs are unchanged.

DVC deletes a store before its stage reruns, so `scan` first links it into the cache.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from pseudosal.errors import PseudosalError
from pseudosal.pipeline.code_dependencies import compute_code_digest
from pseudosal.pipeline.disk_cache import DiskCache
from pseudosal.pipeline.execution.job import Job, Task
from pseudosal.storage.files import delete_directory, hash_values
from pseudosal.storage.store import Row, Store


def record_rows(job: Job, store: Store, keys: Sequence[str]) -> None:
    """Cache the row `keys` and shard digests of a completed `store`, by code and parameters."""
    cache = _open_cache(job)
    delete_directory(cache.directory)
    index = {"keys": keys, "shards": [*store.digests], "digests": [*store.digests.values()]}
    cache.save_arrays(store.attributes["digest"], index | {"sizes": _measure_shards(store)})


def load_previous_store(job: Job) -> tuple[Store, list[str]] | None:
    """Return the stage's previous store and row keys, or None unless code and parameters match."""
    cache = _open_cache(job)
    with suppress(PseudosalError, FileNotFoundError):
        store = Store.open(cache.directory / "store.zarr")
        if index := cache.load_arrays(store.attributes["digest"]):
            store.digests = dict(
                zip(index["shards"].tolist(), index["digests"].tolist(), strict=True)
            )
            if _measure_shards(store) == index["sizes"].tolist():
                return store, index["keys"].tolist()
    return None


def reuse_rows(job: Job, keys: Sequence[str], names: Sequence[str], task: Task) -> Task:
    """Wrap `task` so that it copies the arrays `names` for `keys` that the previous store has."""
    if not (previous := load_previous_store(job)):
        return task
    store, old_keys = previous
    row_by_key = {key: row for row, key in enumerate(old_keys)}
    # Duplicate images each keep their previous row index, so that their shards can be linked.
    rows = [
        row if [key] == old_keys[row : row + 1] else row_by_key.get(key, -1)
        for row, key in enumerate(keys)
    ]
    return partial(copy_rows, store, np.array(rows), names, task)


def copy_rows(
    store: Store, old_rows: np.ndarray, names: Sequence[str], task: Task, rows: np.ndarray
) -> dict[str, Any]:
    """Return `rows`, each copied from `store` at its `old_rows` index, or from `task` if -1."""
    old = old_rows[rows]
    computed, results = task(rows[old < 0]) if old.min() < 0 else {}, {}
    for name in names:
        get_old_row = partial(Row, store) if store.get_shards(name) else partial(store.read, name)
        new = iter(computed.get(name, ()))
        results[name] = [next(new) if row < 0 else get_old_row(row) for row in old.tolist()]
    return results


def _open_cache(job: Job) -> DiskCache:
    version = hash_values(compute_code_digest(job.stage), job.record["parameters"])
    return DiskCache(job.workspace.cache / job.stage, version)


def _measure_shards(store: Store) -> list[int]:
    """Return the size of each shard file in bytes, to detect truncated or edited shards."""
    return [(store.path / name).stat().st_size for name in store.digests]
