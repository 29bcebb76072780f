"""Mapping a function over local threads."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from pseudosal.pipeline.progress import track_progress
from pseudosal.pipeline.resources import get_worker_count, limit_library_threads

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_threads(
    label: str,
    function: Callable[[Item], Result],
    items: Sequence[Item],
    unit: str = "image",
    batch_size: int = 1,
) -> Iterator[Result]:
    """Map `function` over `items` on worker threads, `batch_size` per task, showing progress."""
    limit_library_threads()
    with ThreadPoolExecutor(get_worker_count()) as pool:
        batch_results = pool.map(partial(map_batch, function), split_batches(items, batch_size))
        yield from track_batches(label, batch_results, len(items), unit)


def split_batches(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    """Split `items` into consecutive batches of `size`. The last batch may be shorter."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def map_batch(function: Callable[[Item], Result], batch: Sequence[Item]) -> list[Result]:
    return [*map(function, batch)]


def track_batches(
    label: str, batch_results: Iterator[list[Result]], total: int, unit: str
) -> Iterator[Result]:
    with track_progress(label, total, unit=unit) as advance_progress:
        for results in batch_results:
            advance_progress(len(results))
            yield from results
