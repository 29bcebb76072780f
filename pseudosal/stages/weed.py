"""Estimate the quality of each label, and keep or drop it."""

import logging
from functools import partial

import numpy as np
import torch

from pseudosal.kernels.base.arrays import resize_image, to_float
from pseudosal.kernels.confidence import (
    compute_source_agreement,
    estimate_confidence,
    recalibrate_confidence,
)
from pseudosal.kernels.consistency import compute_consistency, find_rejection_reason
from pseudosal.models.segmenter import compute_confidence_features
from pseudosal.outcomes import MarkStatus, Reason
from pseudosal.pipeline.config.params import Fuse, Weed
from pseudosal.pipeline.disk_cache import Arrays
from pseudosal.pipeline.execution.job import start_job
from pseudosal.pipeline.execution.writer import StoreWriter, stack_records
from pseudosal.pipeline.progress import log_summary
from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.marks import OUTLINE_SIZE, encode_outline, get_mark_status
from pseudosal.refinement.labels import fuse_sources
from pseudosal.storage.files import hash_values
from pseudosal.storage.store import Store

logger = logging.getLogger(__name__)


def run_weed(workspace: Workspace) -> None:
    """Write `stores/consistency.zarr`."""
    images, refined, params = (
        workspace.open_store("ingest"),
        workspace.open_store("refine"),
        workspace.params.weed,
    )
    fusion = workspace.params.fuse
    ids, marks = refined.ids, workspace.read_listing("review")
    corrected = refined.read("corrected")
    left_out_ious = refined.read("left_out_iou")
    record = params.model_dump() | {"review": hash_values(marks), "fuse": fusion.model_dump()}
    with start_job(workspace, "weed", record, [images, refined]) as job:
        writer = StoreWriter(job, "consistency", ids)
        columns = writer.fill_shards(partial(_measure_rows, images, refined, params, fusion))
        estimates = recalibrate_confidence(columns["confidence"], left_out_ious)
        columns["confidence"] = np.where(corrected, np.float32(1), estimates)
        reviews = [*map(get_mark_status, map(marks.get, ids), columns["outline"])]
        rejections = [
            str(reason)
            or (Reason.LOW_CONFIDENCE if estimate < params.least_confidence else Reason.NONE)
            for reason, estimate in zip(columns.pop("objection"), estimates, strict=True)
        ]
        decisions = map(_decide_keep, corrected, reviews, columns.pop("empty"), rejections)
        keep, reasons = zip(*decisions, strict=True)
        ignored = [
            i for i, r, k in zip(ids, reviews, keep, strict=True) if r == MarkStatus.KEEP and not k
        ]
        log_summary("Not kept", dict.fromkeys(ignored, "it is marked keep, but its mask is empty"))
        if stale_count := reviews.count(MarkStatus.STALE):
            logger.warning("%d Keep marks are not applied: their masks changed", stale_count)
        sources = np.arange(columns["f"].shape[1]) + 1
        writer.publish_store(k=sources, keep=keep, reason=reasons, review=reviews, **columns)


def _decide_keep(corrected: bool, review: str, is_empty: bool, rejection: str) -> tuple[bool, str]:
    """Return (keep, reason). A mark cannot keep an empty mask, which would mislead training."""
    if review == MarkStatus.DROP:
        return False, Reason.DROPPED
    if corrected:
        return True, Reason.CORRECTED
    if review == MarkStatus.KEEP and not is_empty:
        return True, Reason.KEPT
    return not rejection, rejection


def _measure_rows(
    images: Store, refined: Store, params: Weed, fusion: Fuse, rows: np.ndarray
) -> Arrays:
    """Measure the labels that the `fuse` stage builds for `rows` with the parameters `fusion`."""
    torch.set_num_threads(1)
    records, source_weights = [], refined.get("belief")
    for row, maps in zip(rows, to_float(refined.read("maps", rows, -1)), strict=True):
        fused = fuse_sources(maps, source_weights, fusion, params.binarise)
        soft_map, areas = fused.soft_map, fused.areas
        # Each independent source has low-level background noise, which must not weed a good label.
        ratio = compute_consistency(areas, 1 if source_weights is None else len(maps) // 2)
        snapped = fused.snap_outline(images.read("pixels", row))
        label = snapped if fusion.snap else soft_map
        pair = (torch.tensor(saliency[None, None]) for saliency in (soft_map, snapped))
        features = [
            *compute_confidence_features(*pair).flatten().tolist(),
            compute_source_agreement(maps, source_weights, label > 0.5),
        ]
        records.append(
            {
                "f": areas,
                "ratio": ratio,
                "objection": find_rejection_reason(maps, ratio, params.mu, source_weights),
                "empty": label.max() <= 0.5,
                "signs": features,
                "confidence": estimate_confidence(features),
                "outline": encode_outline(resize_image(label, OUTLINE_SIZE, OUTLINE_SIZE) > 0.25),
            }
        )
    return stack_records(records)
