"""Refine each source independently, then adapt all sources to the user's corrections."""

import numpy as np

from pseudosal.pipeline.execution.job import start_job
from pseudosal.pipeline.execution.row_reuse import load_previous_store
from pseudosal.pipeline.execution.writer import StoreWriter
from pseudosal.pipeline.resources import get_process_count
from pseudosal.pipeline.workspace import Workspace
from pseudosal.refinement.correction_round import apply_corrections
from pseudosal.refinement.mva import refine_with_mva
from pseudosal.refinement.rounds import ROUND_COUNT, copy_rounds, refine_with_heads
from pseudosal.refinement.sources import Sources
from pseudosal.storage.files import hash_values


def run_refine(workspace: Workspace) -> None:
    """Write `stores/refined.zarr`."""
    params, names = workspace.params.refine, workspace.params.sources
    sources = Sources.from_workspace(workspace)
    refine, round_count = refine_with_heads, ROUND_COUNT
    if params.uses_mva:
        refine, round_count = refine_with_mva, len(params.learning_rates)
    ids = sources.images.ids
    round_count += not workspace.corrected.keys().isdisjoint(ids)
    record = params.model_dump() | {
        "weights": workspace.read_weights_digests("refine"),
        "sources": names,
        "maps": hash_values(workspace.read_listing("maps")),
    }
    corrections = hash_values({image: entry[2:] for image, entry in workspace.corrected.items()})
    inputs = [sources.images, sources.features, *sources.detectors]
    processes = 1 if params.backbone else get_process_count(len(ids))  # One fit per device.
    with start_job(workspace, "refine", record, inputs, processes, corrections=corrections) as job:
        writer = StoreWriter(
            job,
            "refined",
            ids,
            round=round_count + 1,
            source=len(names),
            y=params.grid,
            x=params.grid,
        )
        keys, previous = [store.attributes["digest"] for store in inputs], load_previous_store(job)
        if previous and previous[1] == keys and not params.uses_mva:  # Only corrections changed.
            columns = copy_rounds(writer, previous[0])
        else:
            columns = refine(job, writer, sources)
        weights = columns.get("belief", np.full(len(names), 1 / len(names), np.float32))
        columns |= apply_corrections(job, writer, sources, weights)
        writer.publish_store(keys, source=names, round=np.arange(round_count + 1), **columns)
