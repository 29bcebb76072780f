"""Writing a store shard by shard."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pseudosal.pipeline.disk_cache import Arrays
from pseudosal.pipeline.execution.job import Job, Task
from pseudosal.pipeline.execution.row_reuse import record_rows
from pseudosal.storage.files import hash_values, publish_directory
from pseudosal.storage.schema import STORES
from pseudosal.storage.store import Store


class StoreWriter:
    """Writes a store shard by shard in the job's scratch directory, then publishes it complete."""

    def __init__(
        self, job: Job, kind: str, ids: Sequence[str], name: str = "", **sizes: int
    ) -> None:
        self._job, self._kind, self._ids, self._name = job, kind, ids, name
        self._digests: dict[str, str] = {}
        self.store = Store(job.scratch / f"{name}staging.zarr")
        self.store.allocate_arrays(kind, {"image": len(ids), **sizes})

    def fill_shards(self, task: Task, step: str = "", rounds: slice = slice(None)) -> Arrays:
        """Run `task` on each shard, write its `bulky` arrays, and return the others."""
        write = partial(_write_rows, task, self.store, self._kind, rounds)
        columns = self._job.map_shards(write, len(self._ids), step or self._name)
        self._digests |= columns.pop("digests").tolist()
        return columns

    def complete_store(self, **arrays: Any) -> Store:
        """Add the small `arrays` and a content digest, so equal results give identical files."""
        arrays["image"] = self._ids
        names = sorted(arrays.keys() - {"history"})
        digest = hash_values(
            self._digests, [hash_values(np.asarray(arrays[n]).tolist()) for n in names]
        )
        self.store.mark_complete(self._kind, arrays, self._job.record | {"digest": digest})
        return Store(self.store.path, self._digests)

    def publish_store(self, keys: Sequence[str] | None = None, /, **arrays: Any) -> None:
        """Complete the store and move it to `stores/`. Record row `keys` for `reuse_rows`."""
        store = self.complete_store(**arrays)
        if keys is not None:
            record_rows(self._job, store, keys)
        self._job.clear_progress()
        publish_directory(self.store.path, self._job.workspace.get_store_path(self._job.stage))


def stack_records(records: Sequence[Mapping[str, Any]]) -> Arrays:
    """Stack the per-row `records` into one array per field."""
    return {name: np.array([record[name] for record in records]) for name in records[0]}


def _write_rows(
    task: Task, store: Store, kind: str, rounds: slice, rows: np.ndarray
) -> dict[str, Any]:
    results = dict(task(rows))
    sharded = [name for name, array in STORES[kind].items() if array.bulky and name in results]
    digests = [
        pair
        for name in sharded
        for pair in store.write(name, int(rows[0]), results.pop(name), rounds).items()
    ]
    return results | {"digests": np.array(digests, str).reshape(-1, 2)}
