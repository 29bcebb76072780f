"""The Dask cluster: the one at `DASK_SCHEDULER_ADDRESS` if set, otherwise a local one."""

import logging
import os
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import dask
from distributed import Client, KilledWorker, LocalCluster, Worker, as_completed

from pseudosal.errors import PseudosalError
from pseudosal.pipeline.process import configure_worker
from pseudosal.pipeline.resources import get_worker_count, limit_library_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

_DASK_CONFIG = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.diagnostics.nvml": False,
    "distributed.diagnostics.computations.max-history": 0,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.worker-ttl": None,  # Do not time out workers after a system suspend.
}
_CLIENT_FACTORY: ContextVar[Callable[[int], Client] | None] = ContextVar("clients", default=None)


@contextmanager
def reuse_clusters() -> Iterator[None]:
    """Keep local clusters running inside this context, so later stages reuse their workers."""
    with ExitStack() as stack:
        token = _CLIENT_FACTORY.set(
            cache(lambda processes: stack.enter_context(start_local_cluster(processes)))
        )
        stack.callback(_CLIENT_FACTORY.reset, token)
        yield


@contextmanager
def connect_cluster(processes: int = 1) -> Iterator[Client]:
    """Yield a client of the user's cluster, or of a local cluster with `processes` processes."""
    if address := os.environ.get("DASK_SCHEDULER_ADDRESS"):
        try:
            client = Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise PseudosalError(f"no Dask scheduler answers at {address}: {error}") from error
        with client:
            yield client
    elif get_client := _CLIENT_FACTORY.get():
        yield get_client(processes)
    else:
        with start_local_cluster(processes) as client:
            yield client


@contextmanager
def start_local_cluster(processes: int) -> Iterator[Client]:
    """Yield a client of a new local cluster: in-process if `processes` is 1, else subprocesses."""
    limit_library_threads()
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # Errors reach the caller anyway.
    warnings.filterwarnings("ignore", "Couldn't detect a suitable IP address")
    # Require TLS: any client of a scheduler can run code, and the machine may have other users.
    process_options = {"host": "127.0.0.1", "security": True, "preload": [__name__]}
    with (
        dask.config.set(_DASK_CONFIG),
        LocalCluster(
            n_workers=processes,
            threads_per_worker=-(-get_worker_count() // processes),
            processes=processes > 1,
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            **(process_options if processes > 1 else {}),
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def dask_setup(worker: Worker) -> None:
    """Configure a new worker process (Dask preload hook). Worker n is restricted to GPU n."""
    configure_worker()
    index, visible = int(str(worker.name)), os.environ.get("CUDA_VISIBLE_DEVICES")
    device_id = str(index) if visible is None else "".join(visible.split(",")[index : index + 1])
    os.environ["CUDA_VISIBLE_DEVICES"] = device_id


def run_tasks(
    client: Client, task: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[tuple[Item, Result]]:
    """Yield `(item, task(item))` for each of `items`, in order of completion."""
    warnings.filterwarnings("ignore", "Sending large graph")
    # Send `task` once for all items, as a future that Dask recomputes if its worker dies.
    task_future = client.submit(lambda: task, key=f"shared-{uuid.uuid4().hex}")
    key = f"task-{uuid.uuid4().hex}"
    futures = client.map(_call_task, [task_future] * len(items), items, key=key, pure=False)
    items_by_key = {future.key: item for future, item in zip(futures, items, strict=True)}
    finished = as_completed(futures, loop=client.loop)
    del futures  # Frees each result after it is yielded.
    try:
        for future in finished:
            yield items_by_key[future.key], future.result()
    except KilledWorker as error:
        raise PseudosalError(f"workers keep dying, perhaps for lack of memory: {error}") from error


def run_in_order(
    client: Client, task: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Yield `task(item)` in the order of `items`, buffering only results that finish early."""
    buffered, next_index = {}, 0
    for (index, _), result in run_tasks(client, lambda pair: task(pair[1]), [*enumerate(items)]):
        buffered[index] = result
        while next_index in buffered:
            yield buffered.pop(next_index)
            next_index += 1


def run_task(client: Client, task: Callable[..., Result], *arguments: Any) -> Result:
    """Run `task(*arguments)` on the cluster and return its result."""
    [(_, result)] = run_tasks(client, lambda _: task(*arguments), [0])
    return result


def _call_task(task: Callable[[Item], Result], item: Item) -> Result:
    limit_library_threads()
    return task(item)
