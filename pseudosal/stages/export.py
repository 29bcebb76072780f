"""Write the masks at each image's original size, the manifest, and any other formats."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pseudosal.errors import PseudosalError
from pseudosal.export.cutouts import render_cutout
from pseudosal.export.datasets import DatasetExporter
from pseudosal.export.manifest import get_exported_paths, measure_mask, write_label_manifest
from pseudosal.inference.crop_refiners import SamRefiner, SmallObjectRefiner
from pseudosal.inference.embedding import Embedder, get_shared_embedder
from pseudosal.inference.framing import Frame, read_frames
from pseudosal.inference.model_directory import get_shared_model
from pseudosal.inference.postprocessing import CropRefiner, build_full_size_mask
from pseudosal.kernels.outlines.objects import find_objects
from pseudosal.pipeline.code_dependencies import compute_code_digest
from pseudosal.pipeline.disk_cache import Arrays, DiskCache
from pseudosal.pipeline.execution.job import start_job
from pseudosal.pipeline.execution.writer import stack_records
from pseudosal.pipeline.resources import get_process_count
from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.corrections import read_correction
from pseudosal.pipeline.workspace.edited_outputs import (
    EXPORTED,
    MANIFEST,
    PLACEHOLDER,
    record_formats,
)
from pseudosal.pipeline.workspace.listings import require_unchanged
from pseudosal.pipeline.workspace.working_copy import STAMP, update_working_copy
from pseudosal.storage.files import add_lines, hash_values, publish_directory, write_text
from pseudosal.storage.images.reading import UnreadableError, read_image
from pseudosal.storage.images.writing import write_png
from pseudosal.storage.store import Store
from pseudosal.threshold import binarize


@dataclass(frozen=True)
class _MaskWriter:
    workspace: Workspace
    labels: Store
    entries: list[tuple[str, str]]  # The (image id, file digest) of each row.
    frames: list[Frame]
    corrections: list[list[str] | None]
    paths: list[str]
    refiners: list[CropRefiner]
    datasets: DatasetExporter
    staging: Path

    def __call__(self, rows: np.ndarray) -> Arrays:
        return stack_records([*map(self._write_row, rows, self.labels.read("label", rows))])

    def _write_row(self, row: int, label: np.ndarray) -> dict[str, int]:
        params, staging = self.workspace.params.export, self.staging
        (image_id, digest), entry = self.entries[row], self.corrections[row]
        image_path = require_unchanged(self.workspace.image_directory / image_id, digest)
        try:
            image = read_image(image_path)
        except UnreadableError as error:
            raise PseudosalError(f"{image_path}: {error}") from error
        if entry:
            mask = read_correction(self.workspace, entry, image.height, image.width)
        else:
            mask = build_full_size_mask(label, image, self.frames[row], params.snap, self.refiners)
            mask = binarize(mask) * np.uint8(255) if params.binary else mask
        write_png(staging / self.paths[row], mask, self.paths[row])
        objects, (directory, _, name) = [*find_objects(mask)], self.paths[row].partition("/")
        if directory == "masks":
            self.datasets.add_image(image_id, image_path, image, objects)
            if params.cutouts:
                cutout = render_cutout(image, mask, params, exact=params.binary or bool(entry))
                path = f"formats/cutouts/{name}"
                write_png(staging / path, cutout, path, **image.tags)
        return measure_mask(mask, objects)


def run_export(workspace: Workspace) -> str:
    """Write `stores/export`, and copy its masks, formats and manifest to `outputs`."""
    labels, images = workspace.open_store("fuse"), workspace.open_store("ingest")
    params, listing = workspace.params.export, workspace.read_listing("images")
    ids, keep = labels.ids, labels.read("keep")
    paths = get_exported_paths(list(listing), ids, keep)
    corrections = [*map(workspace.corrected.get, ids)]
    weights = [workspace.read_weights_digests(stage) for stage in ("embed", "refine", "export")]
    crops = DiskCache(
        workspace.cache / "crops", hash_values(compute_code_digest("export"), weights)
    )
    scan = hash_values(listing, corrections, weights)
    refiners, inputs = [*_build_refiners(workspace, crops)], [labels, images]
    processes = get_process_count(len(ids), networks=bool(refiners))
    with start_job(workspace, "export", params.model_dump(), inputs, processes, scan=scan) as job:
        staging, start_marker = job.scratch / "staging", job.scratch / "began"
        add_lines(start_marker, ["The first attempt made this file."])
        kept = dict(
            zip(*(images.read(name)[keep].tolist() for name in ("image", "checksum")), strict=True)
        )
        datasets = DatasetExporter(params, staging, job.scratch, [*listing], kept)
        entries = [(image, listing[image]) for image in ids]
        writer = _MaskWriter(
            workspace,
            labels,
            entries,
            read_frames(images),
            corrections,
            paths,
            refiners,
            datasets,
            staging,
        )
        columns = job.map_shards(writer, len(ids))
        datasets.write_indexes()
        weeded = workspace.open_store("weed")
        write_label_manifest(staging / MANIFEST, images, weeded, labels, {"mask": paths, **columns})
        record_formats(staging)
        crops.evict_unused(start_marker)
        for name in EXPORTED:
            if not any((staging / name).glob("*")):
                write_text(staging / name / PLACEHOLDER, "")
        write_text(staging / STAMP, hash_values(compute_code_digest("export"), job.record))
        job.clear_progress()
        publish_directory(staging, workspace.export_path)
    update_working_copy(workspace)
    return f"{keep.sum()} kept, {(~keep).sum()} weeded, {len(listing) - len(ids)} skipped"


def _build_refiners(workspace: Workspace, crops: DiskCache) -> Iterator[CropRefiner]:
    params = workspace.params
    if params.export.second_look and (directory := workspace.pretrained_directory):
        weights = workspace.locate_weights(params.embed.weights)
        load_embedder = partial(_load_embedder, directory, weights, crops.version)
        yield SmallObjectRefiner(partial(get_shared_model, directory), load_embedder, crops)
    if params.export.fine:
        yield SamRefiner(workspace.locate_weights(params.export.weights), crops.version, crops)


def _load_embedder(directory: Path, weights: Path | bool, version: str) -> Embedder:
    spec = get_shared_model(directory).config.features
    assert spec
    return get_shared_embedder(spec.backbone, weights, spec.size, spec.blocks, version)
