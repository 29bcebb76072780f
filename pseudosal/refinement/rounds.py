"""Refinement by logistic heads, fitted on a bounded sample and then applied to every shard."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pseudosal.kernels.base.arrays import resize_maps, to_float, to_uint8
from pseudosal.kernels.base.logits import compute_sharpness_kappa, sigmoid
from pseudosal.kernels.heads.logistic import ImageFeatures
from pseudosal.pipeline.disk_cache import Arrays
from pseudosal.pipeline.execution.cluster import run_task
from pseudosal.pipeline.execution.job import Job
from pseudosal.pipeline.execution.writer import StoreWriter
from pseudosal.pipeline.resources import create_thread_pool
from pseudosal.refinement import source_logits
from pseudosal.refinement.dataset_heads import (
    DatasetHeads,
    fit_dataset_heads,
    refine_with_dataset_heads,
)
from pseudosal.refinement.image_round import refine_per_image
from pseudosal.refinement.sources import Sources
from pseudosal.storage.store import Row, Store

ROUND_COUNT = 2
RAW_ROUND, FITTED_ROUNDS = slice(1), slice(1, ROUND_COUNT + 1)
# Quantization steps out of 255, so that maps compress. Round 1 is stored only for inspection.
STEP, COARSE_STEP = 5, 15


def refine_with_heads(job: Job, writer: StoreWriter, sources: Sources) -> Arrays:
    """Write every round, and return each source's sharpness kappa and fusion weight."""
    statistics = writer.fill_shards(partial(_compute_raw_round, sources), "sources", RAW_ROUND)
    rows = np.flatnonzero(sources.has_object) if sources.has_object.any() else np.array([0])
    kappas = statistics["decided"][rows].mean(axis=0)
    rounds = _Rounds(sources, writer.store, float(statistics["bias"][rows].mean()))
    sample = sources.images.sample_rows(rows, sources.params.sample, sources.params.seed)
    heads = run_task(job.client, rounds.fit, sample, kappas)
    writer.fill_shards(partial(rounds.refine_rows, heads), "rounds", FITTED_ROUNDS)
    return {
        "decided": kappas,
        "belief": source_logits.compute_source_weights(kappas, len(sources.detectors)),
    }


def copy_rounds(writer: StoreWriter, previous: Store) -> Arrays:
    """Copy the output of `refine_with_heads` from a `previous` store made of the same sources."""
    for step, rounds in ("sources", RAW_ROUND), ("rounds", FITTED_ROUNDS):
        writer.fill_shards(partial(_copy_rows, previous), step, rounds)
    return {name: previous.read(name) for name in ("decided", "belief")}


def _copy_rows(previous: Store, rows: np.ndarray) -> dict[str, list[Row]]:
    return {"maps": [Row(previous, row) for row in rows.tolist()]}


def _compute_raw_round(sources: Sources, rows: np.ndarray) -> Arrays:
    pretrained, biases = None, np.zeros(len(rows))
    if sources.pretrained:
        features = sources.features.read("features", rows)
        pretrained, biases = source_logits.predict_pretrained_maps(sources.pretrained, features)
    maps = sources.read_raw_maps(rows, pretrained)
    detected = maps[:, : len(sources.detectors)]  # The detectors' stores keep full precision.
    detected[:] = _quantize_maps(to_float(detected), STEP)
    return {
        "maps": maps[:, None],
        "decided": compute_sharpness_kappa(to_float(maps)),
        "bias": biases,
    }


def _quantize_maps(maps: np.ndarray, step: int) -> np.ndarray:
    return to_uint8(maps / step) * np.uint8(step)


@dataclass(frozen=True)
class _Rounds:
    sources: Sources
    refined: Store  # The output store, which already has round 0.
    bias: float  # The pretrained network's size bias, averaged over the data set.

    def fit(self, rows: np.ndarray, kappas: np.ndarray) -> DatasetHeads:
        with create_thread_pool() as pool:
            features, logits = zip(*pool.map(self._read_source_logits, rows), strict=True)
            return fit_dataset_heads(features, logits, kappas, pool.map)

    def refine_rows(self, heads: DatasetHeads, rows: np.ndarray) -> Arrays:
        maps = []
        for features, logits in map(self._read_source_logits, rows):
            first = refine_with_dataset_heads(features, logits, heads)
            second = refine_per_image(features, first, self.sources.pretrained)
            rounds = resize_maps(sigmoid(np.array([first, second])), self.sources.params.grid)
            maps.append([_quantize_maps(rounds[0], COARSE_STEP), _quantize_maps(rounds[1], STEP)])
        return {"maps": np.array(maps) * self.sources.read_candidate_region(rows)[:, None]}

    def _read_source_logits(self, row: int) -> tuple[ImageFeatures, np.ndarray]:
        """Return the features of image `row`, and each source's logits on a common scale."""
        sources, features = self.sources, self.sources.read_features(row)
        maps = to_float(self.refined.read("maps", row, 0))
        logits, index = [*map(source_logits.convert_detector_map, maps)], len(sources.detectors)
        if sources.params.attention:
            patches = to_float(sources.features.read("attention", row))
            logits[index], index = source_logits.convert_attention_map(patches), index + 1
        if sources.params.head_start:
            logits[index] = source_logits.convert_pretrained_map(
                maps[index], self.bias, features.patches
            )
        return features, np.array(logits)
