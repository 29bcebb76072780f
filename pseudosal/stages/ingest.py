"""Decode each image once, and resize it to a square."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pseudosal.errors import PseudosalError
from pseudosal.inference.framing import resize_to_square
from pseudosal.pipeline.config.params import Params
from pseudosal.pipeline.disk_cache import Arrays
from pseudosal.pipeline.execution.job import Job, start_job
from pseudosal.pipeline.execution.row_reuse import copy_rows, load_previous_store, reuse_rows
from pseudosal.pipeline.execution.writer import StoreWriter, stack_records
from pseudosal.pipeline.progress import log_summary
from pseudosal.pipeline.resources import get_process_count, require_space
from pseudosal.pipeline.threads import map_threads
from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.listings import require_unchanged
from pseudosal.storage.files import hash_values
from pseudosal.storage.images.reading import UnreadableError, read_image

Decode = Callable[[tuple[str, str]], dict[str, Any]]  # Takes (file name, digest).
_ARRAYS = "pixels", "alpha", "height", "width", "box", "checksum", "note"


def run_ingest(workspace: Workspace) -> None:
    """Write `stores/images.zarr`."""
    listing, params = workspace.read_listing("images"), workspace.params
    size, processes = params.ingest.canvas, get_process_count(len(listing))
    sizes: dict[str, Any] = {"y": size, "x": size, "channel": 3}
    record, decode = (
        params.ingest.model_dump(),
        partial(_decode_file, workspace.image_directory, size),
    )
    with start_job(workspace, "ingest", record, [], processes, scan=hash_values(listing)) as job:
        require_space(job.scratch, len(listing) * _estimate_image_bytes(params))
        skipped = _find_still_unreadable(job, listing, decode)
        entries = [entry for entry in listing.items() if entry[0] not in skipped] or [
            *listing.items()
        ]
        # The suffix determines whether a file is read, so the key hashes both name and content.
        ids, keys = [name for name, _ in entries], [*map(hash_values, entries)]
        writer, task = (
            StoreWriter(job, "images", ids, **sizes),
            partial(_read_rows, decode, entries),
        )
        columns = writer.fill_shards(reuse_rows(job, keys, _ARRAYS, task))
        readable = np.flatnonzero(columns["height"])
        notes = {image: str(note) for image, note in zip(ids, columns["note"], strict=True) if note}
        skipped |= {ids[row]: notes.pop(ids[row]) for row in np.flatnonzero(columns["height"] == 0)}
        skipped = {name: skipped[name] for name in listing if name in skipped}
        log_summary("Skipped", skipped)
        log_summary("Note", notes)
        if not len(readable):
            raise PseudosalError(f"none of the files in {workspace.image_directory} can be read")
        if len(readable) < len(ids):  # Remove the rows of unreadable files.
            sparse = writer.complete_store(**columns)
            writer = StoreWriter(job, "images", [ids[row] for row in readable], "readable", **sizes)
            columns = writer.fill_shards(partial(copy_rows, sparse, readable, _ARRAYS, task))
        kept_keys = [keys[row] for row in readable]
        writer.publish_store(
            kept_keys, skipped=[*skipped], skipped_reason=[*skipped.values()], **columns
        )


def _find_still_unreadable(job: Job, listing: dict[str, str], decode: Decode) -> dict[str, str]:
    """Retry the last run's unreadable files first, so that they leave no empty rows to remove."""

    def retry_skipped() -> dict[str, list[str]]:
        previous = load_previous_store(job)
        names = previous[0].read("skipped").tolist() if previous else []
        entries = [(name, listing[name]) for name in names if name in listing]
        records = zip(entries, map_threads("ingest", decode, entries), strict=True)
        reasons = {name: record["note"] for (name, _), record in records if not record["height"]}
        return {"names": [*reasons], "reasons": [*reasons.values()]}

    skipped = job.cache.get_or_compute("skipped", retry_skipped)  # A resumed run keeps its rows.
    return dict(zip(skipped["names"].tolist(), skipped["reasons"].tolist(), strict=True))


def _read_rows(decode: Decode, entries: list[tuple[str, str]], rows: np.ndarray) -> Arrays:
    return stack_records([decode(entries[row]) for row in rows])


def _decode_file(directory: Path, size: int, entry: tuple[str, str]) -> dict[str, Any]:
    """Decode the (name, digest) `entry`. An unreadable file gets height 0 and its error as note."""
    name, digest = entry
    try:
        if "\\x" in name and not (directory / name).exists():
            raise UnreadableError("its name is not valid UTF-8")
        image = read_image(require_unchanged(directory / name, digest), min_size=size)
        pixels, alpha, frame = resize_to_square(image, size)
        values = pixels, alpha, *frame[:2], frame[2:], hash_values(pixels), image.note
    except UnreadableError as error:
        blank = np.zeros((size, size, 3), np.uint8)
        values = blank, blank[..., 0], 0, 0, (0, 0, 0, 0), "", str(error)
    return dict(zip(_ARRAYS, values, strict=True))


def _estimate_image_bytes(params: Params) -> int:
    """Estimate the bytes that all stages write per image, assuming the default backbone's width."""
    embed, refine = params.embed, params.refine
    features = 384 * len(embed.blocks) * (embed.size // 14) ** 2 // 2 if embed.backbone else 0
    maps = len(params.sources) * (len(refine.learning_rates) + 1) * refine.grid**2
    averages = 2 * maps if refine.backbone else 0  # Fine-tuning keeps them on disk while it runs.
    return 3 * params.ingest.canvas**2 + features + maps // 4 + averages + 100_000
