"""Parallel work on files that always runs on the local machine."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from pseudosal.pipeline.threads import (
    Item,
    Result,
    map_batch,
    map_threads,
    split_batches,
    track_batches,
)

BATCH_SIZE = 8  # Batching keeps the scheduler from being the bottleneck on many cores.


def map_workers(
    label: str,
    function: Callable[[Item], Result],
    items: Sequence[Item],
    processes: int,
    unit: str = "image",
) -> Iterator[Result]:
    """Map like `map_threads`, with the threads split among `processes`. `function` is pickled."""
    if processes == 1:
        yield from map_threads(label, function, items, unit)
        return
    from pseudosal.pipeline.execution.cluster import (  # Slow to load.
        run_in_order,
        start_local_cluster,
    )

    with start_local_cluster(processes) as client:
        results = run_in_order(
            client, partial(map_batch, function), split_batches(items, BATCH_SIZE)
        )
        yield from track_batches(label, results, len(items), unit)
