"""One run of a stage over the shards of a store."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client

from pseudosal.pipeline.disk_cache import Arrays, DiskCache
from pseudosal.pipeline.execution.cluster import connect_cluster, run_tasks
from pseudosal.pipeline.execution.scratch import open_scratch_directory
from pseudosal.pipeline.progress import track_progress
from pseudosal.pipeline.resources import get_process_count
from pseudosal.pipeline.workspace import Workspace
from pseudosal.storage.files import delete_directory
from pseudosal.storage.store import Store, split_shards

Task = Callable[[np.ndarray], Mapping[str, Any]]


class Job:
    """A running stage, with its scratch directory, Dask client and cache of completed shards."""

    def __init__(
        self,
        workspace: Workspace,
        stage: str,
        record: dict[str, Any],
        scratch: Path,
        client: Client,
    ) -> None:
        self.workspace, self.stage, self.record = workspace, stage, record
        self.scratch, self.client = scratch, client
        self.cache = DiskCache(scratch / "finished")

    def map_shards(self, task: Task, count: int, step: str = "") -> Arrays:
        """Run `task` on each pending shard of `count` rows, and concatenate all results."""
        shards = split_shards(count)
        pending = [rows for rows in shards if (step, int(rows[0])) not in self.cache]
        run_shard = partial(_run_shard, task, self.cache, step)
        label, done = f"{self.stage} {step}".strip(), count - sum(map(len, pending))
        with track_progress(label, count, done) as advance_progress:
            for rows, _ in run_tasks(self.client, run_shard, pending):
                advance_progress(len(rows))
        parts = [_get_shard(task, self.cache, step, rows) for rows in shards]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def clear_progress(self) -> None:
        """Delete the shard cache. Call before moving results, or a resumed run would skip them."""
        delete_directory(self.cache.directory)


@contextmanager
def start_job(
    workspace: Workspace,
    stage: str,
    parameters: Any,
    inputs: Sequence[Store],
    processes: int = 0,
    **digests: str,
) -> Iterator[Job]:
    """Start or resume `stage`. By default, `processes` follows from the input image count."""
    processes = processes or get_process_count(inputs[0]["image"].shape[0])
    digests |= {store.attributes["stage"]: store.attributes["digest"] for store in inputs}
    record = {"stage": stage, "parameters": parameters, "inputs": digests}
    with (
        open_scratch_directory(workspace, stage, record) as scratch,
        connect_cluster(processes) as client,
    ):
        yield Job(workspace, stage, record, scratch, client)


def _get_shard(task: Task, cache: DiskCache, step: str, rows: np.ndarray) -> Arrays:
    """Return a shard's cached result. It also marks completion: all-zero shards write no file."""
    return cache.get_or_compute((step, int(rows[0])), lambda: task(rows))


def _run_shard(task: Task, cache: DiskCache, step: str, rows: np.ndarray) -> None:
    _get_shard(task, cache, step, rows)  # The result stays on disk, not in the scheduler.
