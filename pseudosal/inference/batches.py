"""Batch prediction for many image files, on every core or GPU."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch

from pseudosal.inference.framing import resize_to_square
from pseudosal.inference.predictor import Prediction, Predictor
from pseudosal.pipeline.execution.devices import choose_device, get_inference_batch_size, use_seed
from pseudosal.pipeline.execution.local import map_workers
from pseudosal.pipeline.resources import get_process_count, get_worker_count
from pseudosal.pipeline.threads import split_batches
from pseudosal.storage.images.reading import UnreadableError, read_image

Result = TypeVar("Result")


@dataclass
class BatchResults(Generic[Result]):
    """The callback's results, the reasons for skipping files, and decoding notes, by image name."""

    results: dict[str, Result] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)


class _LazyPredictor:
    """A predictor that each process loads on first use, onto that process's device."""

    def __init__(self, load: Callable[[], Predictor]) -> None:
        self._load, self._loaded = load, cache(load)

    def __reduce__(self) -> tuple[Any, ...]:
        return _LazyPredictor, (self._load,)

    def __call__(self) -> Predictor:
        with use_seed(0):
            return self._loaded()


def predict_batches(
    load: Callable[[], Predictor],
    paths: Mapping[str, Path],
    callback: Callable[[str, Prediction], Result],
) -> BatchResults[Result]:
    """Call `callback(name, prediction)` for each readable image, possibly in a worker process."""
    predictor = _LazyPredictor(load)
    predictor()  # Load now, so that an invalid model raises once and weights download once.
    size = get_inference_batch_size(choose_device())
    batches = [dict(batch) for batch in split_batches([*paths.items()], size)]
    # One core per image is fastest; with few images, the spare cores are divided among them.
    task = partial(
        _predict_batch, predictor, callback, max(1, get_worker_count() // max(1, len(batches)))
    )
    processes, merged = get_process_count(len(paths), networks=True), BatchResults[Result]()
    for batch in map_workers(
        "predict", task, batches, processes, "image" if size == 1 else "batch"
    ):
        merged.results |= batch.results
        merged.skipped |= batch.skipped
        merged.notes |= batch.notes
    return merged


def _predict_batch(
    load: _LazyPredictor,
    callback: Callable[[str, Prediction], Result],
    thread_count: int,
    paths: dict[str, Path],
) -> BatchResults[Result]:
    torch.set_num_threads(thread_count)
    predictor, output, jobs = load(), BatchResults[Result](), {}
    for name, path in paths.items():
        try:
            image = read_image(path, min_size=predictor.image_size)
        except UnreadableError as error:
            output.skipped[name] = str(error)
            continue
        resized_image, _, frame = resize_to_square(image, predictor.image_size)
        jobs[name] = partial(read_image, path), resized_image, frame
        if image.note:
            output.notes[name] = image.note
    predictions = predictor.predict_batch([*jobs.values()])
    output.results = {name: callback(name, next(predictions)) for name in jobs}
    return output
