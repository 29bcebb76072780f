"""Fuse each image's refined maps into its label."""

from functools import partial

import numpy as np

from pseudosal.kernels.base.arrays import to_float
from pseudosal.pipeline.config.params import Fuse
from pseudosal.pipeline.disk_cache import Arrays
from pseudosal.pipeline.execution.job import start_job
from pseudosal.pipeline.execution.writer import StoreWriter, stack_records
from pseudosal.pipeline.workspace import Workspace
from pseudosal.refinement.labels import fuse_sources
from pseudosal.stages.weed import run_weed
from pseudosal.storage.store import Store


def run_fuse(workspace: Workspace) -> None:
    """Write `stores/labels.zarr`. Weeded images get a label too."""
    weed_fuse_params = workspace.open_store("weed").attributes["parameters"].get("fuse")
    if weed_fuse_params != workspace.params.fuse.model_dump():
        # Otherwise, running only this stage would pair new labels with stale confidences.
        run_weed(workspace)
    images, refined, weeded = (
        workspace.open_store(stage) for stage in ("ingest", "refine", "weed")
    )
    params, grid_size = workspace.params.fuse, refined["maps"].shape[-1]
    with start_job(workspace, "fuse", params.model_dump(), [images, refined, weeded]) as job:
        writer = StoreWriter(job, "labels", refined.ids, y=grid_size, x=grid_size)
        binarize_maps = weeded.attributes["parameters"]["binarise"]
        columns = writer.fill_shards(partial(_fuse_rows, images, refined, params, binarize_maps))
        decisions = {name: weeded.read(name) for name in ("keep", "confidence")}
        writer.publish_store(source=refined.read("source"), **decisions, **columns)


def _fuse_rows(
    images: Store, refined: Store, params: Fuse, binarize_maps: bool, rows: np.ndarray
) -> Arrays:
    records, source_weights = [], refined.get("belief")
    for row, maps in zip(rows, refined.read("maps", rows, -1), strict=True):
        fused = fuse_sources(to_float(maps), source_weights, params, binarize_maps)
        if refined.read("corrected", row):
            label = refined.read("correction", row)
        else:
            label = fused.build_label(images.read("pixels", row), params.snap)
        records.append({"label": label, "route": fused.route, "weights": fused.weights})
    return stack_records(records)
