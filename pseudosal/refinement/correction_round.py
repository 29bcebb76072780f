"""The final refinement round, which adapts every source to the user's corrections."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pseudosal.inference.framing import Frame, read_frames
from pseudosal.kernels.base.arrays import compute_iou, resize_image, resize_maps, to_float, to_uint8
from pseudosal.kernels.base.logits import sigmoid, to_logits
from pseudosal.kernels.fusion import fuse_dynamically
from pseudosal.kernels.heads.logistic import GRID_SIZE
from pseudosal.pipeline.config.params import Fuse
from pseudosal.pipeline.disk_cache import Arrays
from pseudosal.pipeline.execution.cluster import run_task
from pseudosal.pipeline.execution.job import Job
from pseudosal.pipeline.execution.writer import StoreWriter
from pseudosal.pipeline.resources import create_thread_pool
from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.corrections import read_correction
from pseudosal.refinement.few_shot import (
    Correction,
    FewShotModel,
    compute_descriptor,
    fit_few_shot,
    select_representatives,
)
from pseudosal.refinement.labels import fuse_sources
from pseudosal.refinement.sources import Sources
from pseudosal.storage.store import Store
from pseudosal.threshold import binarize

MAX_CORRECTIONS = 60  # The few-shot model is fitted on a sample of at most this size.
CANDIDATE_COUNT, SUGGESTION_COUNT = 300, 5


def apply_corrections(
    job: Job, writer: StoreWriter, sources: Sources, source_weights: np.ndarray
) -> Arrays:
    """Write any corrections and their round, and suggest which images to correct next.

    A corrected image's maps in that round are leave-one-out predictions from the other corrections.
    """
    ids, entries, grid = sources.images.ids, job.workspace.corrected, sources.params.grid
    corrected = np.array([image in entries for image in ids])
    last = writer.store["maps"].shape[1] - 1
    corrector = _Corrector(sources, writer.store, last - int(corrected.any()), source_weights)
    sample = partial(sources.images.sample_rows, seed=sources.params.seed)
    fit_rows = sample(np.flatnonzero(corrected), MAX_CORRECTIONS)
    ious = np.full(len(ids), np.nan, np.float32)
    if len(fit_rows):
        masks = zip(map(entries.get, ids), read_frames(sources.images), strict=True)
        writer.fill_shards(partial(_read_corrections, job.workspace, [*masks], grid), "corrections")
        fitted = run_task(job.client, corrector.fit, fit_rows)
        ious = writer.fill_shards(
            partial(corrector.correct_maps, *fitted), "steering", slice(last, None)
        )["iou"]
    candidates = sample(np.flatnonzero(~corrected & sources.has_object), CANDIDATE_COUNT)
    rows = np.union1d(fit_rows, candidates)
    suggested = np.array(ids)[run_task(job.client, corrector.suggest_rows, rows, corrected[rows])]
    return {"corrected": corrected, "left_out_iou": ious, "suggested": suggested}


def _read_corrections(
    workspace: Workspace, entries: list[tuple[list[str] | None, Frame]], grid: int, rows: np.ndarray
) -> Arrays:
    masks = np.zeros((len(rows), grid, grid), np.uint8)
    for mask, (entry, frame) in zip(masks, (entries[row] for row in rows), strict=True):
        if entry:
            full_mask = read_correction(workspace, entry, frame.height, frame.width)
            mask[:] = resize_image(frame.crop_content(full_mask), grid, grid)
    return {"correction": masks}


@dataclass(frozen=True)
class _Corrector:
    sources: Sources
    store: Store
    round: int  # The last round that does not depend on corrections.
    source_weights: np.ndarray

    def fit(self, rows: np.ndarray) -> tuple[FewShotModel, dict[int, np.ndarray]]:
        masks = to_float(resize_maps(self.store.read("correction", rows), GRID_SIZE))
        model, left_out = fit_few_shot(
            [
                Correction(self.sources.read_features(row), self._compute_label(row), mask)
                for row, mask in zip(rows, masks, strict=True)
            ],
            self.sources.pretrained,
        )
        return model, dict(zip(rows.tolist(), left_out, strict=True))

    def correct_maps(
        self, model: FewShotModel, left_out: dict[int, np.ndarray], rows: np.ndarray
    ) -> Arrays:
        maps, images = self.store.read("maps", rows, self.round), self.sources.images
        ious = np.full(len(rows), np.nan, np.float32)
        for index, (row, stack) in enumerate(zip(rows, maps, strict=True)):
            if row in left_out:
                logits, weight = left_out[row], model.weight
            else:
                features = self.sources.read_features(row)
                weight = model.weight * model.measure_resemblance(features)
                logits = (
                    model.predict_logits(features, self._compute_label(row))
                    if weight
                    else np.empty(0)
                )
            if weight:
                # The "no object" rule emptied the maps, so they get no weight against the model.
                weight = weight if self.sources.has_object[row] else 1
                blended = (1 - weight) * to_logits(to_float(stack)) + weight * resize_image(
                    logits, *stack.shape[1:]
                )
                stack[:] = to_uint8(sigmoid(blended))
            if row in left_out and len(left_out) > 1:
                fused = fuse_sources(to_float(stack), self.source_weights, Fuse())
                label = fused.snap_outline(images.read("pixels", row)) > 0.5
                ious[index] = compute_iou(label, binarize(self.store.read("correction", row)))
        return {"maps": (maps * self.sources.read_opaque(rows))[:, None], "iou": ious}

    def suggest_rows(self, rows: np.ndarray, corrected: np.ndarray) -> np.ndarray:
        if corrected.all():
            return rows[:0]
        with create_thread_pool() as pool:
            read, label = self.sources.read_features, self._compute_label
            descriptors = np.array(
                [*pool.map(lambda row: compute_descriptor(read(row), label(row)), rows)]
            )
        return rows[select_representatives(descriptors, corrected, SUGGESTION_COUNT)]

    def _compute_label(self, row: int) -> np.ndarray:
        if not self.sources.has_object[row]:
            return np.zeros((GRID_SIZE, GRID_SIZE), np.float32)
        maps = to_float(self.store.read("maps", row, self.round))
        return to_logits(
            fuse_dynamically(resize_maps(maps, GRID_SIZE), source_weights=self.source_weights)[0]
        )
