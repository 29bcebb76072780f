"""Summarize the labels. With ground truth, score every step from raw source to exported mask."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pseudosal.evaluation.scoring import (
    CORRECTED_REASON,
    CURVE_COLUMNS,
    SUMMARY_METRICS,
    ScoreTable,
    TrueMask,
    find_unpaired,
    score_image,
)
from pseudosal.evaluation.traces import LabelStores
from pseudosal.evaluation.verdict import build_verdict, format_verdict
from pseudosal.export.manifest import get_exported_paths
from pseudosal.inference.framing import Frame, read_frames
from pseudosal.outcomes import Reason
from pseudosal.pipeline.execution.cluster import connect_cluster, run_in_order
from pseudosal.pipeline.progress import track_progress
from pseudosal.pipeline.resources import get_process_count
from pseudosal.pipeline.workspace import Workspace
from pseudosal.storage.directories import pair_by_stem
from pseudosal.storage.files import write_json
from pseudosal.storage.images.masks import read_map
from pseudosal.storage.store import split_shards
from pseudosal.storage.tables import write_csv


def run_evaluate(workspace: Workspace) -> str:
    """Write `outputs/metrics.json`, the summary that DVC shows, and `outputs/plots`."""
    stores = LabelStores.from_workspace(workspace)
    metrics: dict[str, Any] = {"labels": _get_stats(stores), "verdict": _get_verdict(stores)}
    table = ScoreTable()
    if workspace.params.scan.masks:
        table = _score_labels(workspace, stores)
        table.log_problems()
        metrics["masks"] = table.count_images()
    for step, scores in table.steps.items():
        summary = scores.compute_summary()
        metrics[step] = {
            name: round(summary[name], 4)
            for name in (summary if step == "exported" else SUMMARY_METRICS)
        }

    plots = workspace.outputs / "plots"
    plotted = ScoreTable(
        {step: scores for step, scores in table.steps.items() if not step.startswith("round")}
    )
    write_csv(plots / "curves.csv", CURVE_COLUMNS, plotted.iterate_curves())
    sources, losses = stores.refined.read("source"), stores.refined.get("loss", ())
    rows = [
        {"series": source, "epoch": epoch, "loss": f"{loss:.5f}"}
        for index, source in enumerate(sources)
        for epoch, loss in enumerate(np.ravel([round_losses[index] for round_losses in losses]), 1)
    ]
    write_csv(plots / "refine.csv", ["series", "epoch", "loss"], rows)
    write_json(workspace.outputs / "metrics.json", metrics)
    headline = {name: metrics["labels"][name] for name in ("kept", "weeded", "mean_confidence")}
    scored = {
        name: value
        for name, value in metrics.get("exported", {}).items()
        if name in SUMMARY_METRICS
    }
    write_json(workspace.outputs / "summary.json", headline | scored)
    return "\n" + format_verdict(metrics["verdict"])


def _get_stats(stores: LabelStores) -> dict[str, Any]:
    keep = stores.labels.read("keep")
    return {
        "kept": int(keep.sum()),
        "weeded": int((~keep).sum()),
        "corrected": int((stores.weeded.read("reason") == Reason.CORRECTED).sum()),
        "skipped": stores.images["skipped"].shape[0],
        "by_union": int((stores.labels.read("route") == "union").sum()),
        "mean_confidence": round(float(stores.labels.read("confidence").mean()), 4),
    }


def _get_verdict(stores: LabelStores) -> dict[str, Any]:
    reasons = stores.weeded.read("reason")
    is_estimated = ~np.isin(reasons.tolist(), [Reason.CORRECTED, Reason.DROPPED])
    confidence, keep = (stores.labels.read(name)[is_estimated] for name in ("confidence", "keep"))
    ious = stores.refined.read("left_out_iou")
    candidates = set(stores.labels.read("image")[is_estimated].tolist())
    suggested = [image for image in stores.refined.read("suggested") if image in candidates]
    return build_verdict(confidence, keep, ious[~np.isnan(ious)], suggested)


def _score_labels(workspace: Workspace, stores: LabelStores) -> ScoreTable:
    listed = list(workspace.read_listing("images"))
    masks = workspace.read_listing("masks")
    ids = stores.labels.ids
    paired, mask_directory = (
        pair_by_stem(listed, masks),
        workspace.resolve_location(workspace.params.scan.masks or ""),
    )
    exported = get_exported_paths(listed, ids, stores.labels.read("keep"))
    images, background = workspace.image_directory, workspace.params.scan.mask_background
    corrected = {image: CORRECTED_REASON for image in workspace.corrected if image in paired}
    inputs = {
        row: (
            image,
            TrueMask(mask_directory / paired[image], images / image, background),
            workspace.export_path / exported[row],
            frame,
        )
        for row, (image, frame) in enumerate(zip(ids, read_frames(stores.images), strict=True))
        if image in paired and image not in corrected
    }
    table = ScoreTable.merge_all(
        [find_unpaired(ids, masks, paired), ScoreTable(unscored=corrected)]
    )
    task, shards = partial(_score_rows, stores, inputs), split_shards(len(ids))
    with (
        connect_cluster(get_process_count(len(ids))) as client,
        track_progress("evaluate", len(ids)) as advance_progress,
    ):
        for rows, shard_table in zip(shards, run_in_order(client, task, shards), strict=True):
            table.merge_table(shard_table)
            advance_progress(len(rows))
    return table


def _score_rows(
    stores: LabelStores, inputs: dict[int, tuple[str, TrueMask, Path, Frame]], rows: np.ndarray
) -> ScoreTable:
    tables = []
    for row, trace in zip(rows, stores.read_traces(rows), strict=True):
        if row in inputs:
            round_maps = {
                f"{f'round{round_index}' if round_index else 'raw'}_{source}": saliency
                for round_index, maps in enumerate(trace.rounds)
                for source, saliency in zip(trace.sources, maps, strict=True)
            }
            image, true_mask, exported, frame = inputs[row]
            steps = (round_maps | {"fused": trace.label}).items()
            framed = ((step, frame.paste_content(saliency)) for step, saliency in steps)
            tables.append(score_image(image, true_mask, "exported", read_map(exported), framed))
    return ScoreTable.merge_all(tables)
