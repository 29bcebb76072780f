"""Scoring of maps against ground truth masks, with the reason for each unscored map."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pseudosal.kernels.base.arrays import resize_image
from pseudosal.kernels.metrics import Scores, score_map
from pseudosal.pipeline.progress import log_summary
from pseudosal.storage.images.mask_orientation import has_same_aspect, read_aligned_mask
from pseudosal.storage.images.reading import UnreadableError

SUMMARY_METRICS = "iou", "mae", "adaptive_f"  # The metrics by which steps and runs are compared.
CURVE_COLUMNS = "series", "threshold", "precision", "recall", "f"
CORRECTED_REASON = "you corrected it, so its score would flatter us"

logger = logging.getLogger(__name__)


class TrueMask(NamedTuple):
    """The path of a ground truth mask, and the other arguments of `read_aligned_mask`."""

    path: Path
    image_path: Path | None
    background: str | None


@dataclass
class ScoreTable:
    """The scores of each step, and a message for each unscored or resized image."""

    steps: dict[str, Scores] = field(default_factory=dict)
    unscored: dict[str, str] = field(default_factory=dict)
    resized_images: dict[str, str] = field(default_factory=dict)

    @classmethod
    def merge_all(cls, tables: Iterable["ScoreTable"]) -> "ScoreTable":
        """Return a new table that merges all `tables`."""
        merged = cls()
        for other in tables:
            merged.merge_table(other)
        return merged

    def merge_table(self, other: "ScoreTable") -> None:
        """Add the scores and messages of `other` to this table."""
        self.unscored |= other.unscored
        self.resized_images |= other.resized_images
        for step, scores in other.steps.items():
            self.steps[step] = Scores.sum_all([self.steps.get(step, Scores()), scores])

    def count_images(self) -> dict[str, int]:
        """Return the numbers of scored and unscored images."""
        scored = max((scores.count for scores in self.steps.values()), default=0)
        return {"scored": scored, "not_scored": len(self.unscored)}

    def iterate_curves(self) -> Iterator[dict[str, Any]]:
        """Yield the precision, recall and F curves of each step as rows of `CURVE_COLUMNS`."""
        for step, scores in self.steps.items():
            curves = {name: scores.get_mean(name).round(5) for name in CURVE_COLUMNS[2:]}
            for threshold in range(1, 256, 2):
                values = {name: curve[threshold] for name, curve in curves.items()}
                yield {"series": step, "threshold": threshold, **values}

    def log_problems(self) -> None:
        """Log the resized and the unscored images, and the counts."""
        log_summary("Resized", self.resized_images)
        log_summary("Not scored", self.unscored)
        logger.info("{scored} scored, {not_scored} not scored".format(**self.count_images()))


def score_image(
    name: str,
    truth: TrueMask,
    step: str,
    saliency: np.ndarray,
    previous_steps: Iterable[tuple[str, np.ndarray]] = (),
) -> ScoreTable:
    """Compute every metric for `saliency`, the map of `step`, and fast ones for `previous_steps`.

    A map of another size is resized if it is square, as a network's output is, or has the mask's
    aspect ratio. Otherwise it is not scored: the two are of different images, or one is rotated.
    """
    try:
        mask = read_aligned_mask(*truth)
    except UnreadableError as error:
        return ScoreTable(unscored={name: f"its true mask cannot be read: {error}"})
    table, (height, width) = ScoreTable(), saliency.shape
    if saliency.shape != mask.shape:
        sizes = f"its map is {width} x {height} and its true mask {mask.shape[1]} x {mask.shape[0]}"
        if height != width and not has_same_aspect(saliency.shape, mask.shape):
            return ScoreTable(unscored={name: sizes})
        table.resized_images[name] = sizes
    for key, values in chain(previous_steps, [(step, saliency)]):
        table.steps[key] = score_map(resize_image(values, *mask.shape), mask, slow=key == step)
    return table


def find_unpaired(
    names: Iterable[str], masks: Iterable[str], paired: Mapping[str, str]
) -> ScoreTable:
    """Return a table of the images without a ground truth mask, and the masks without an image."""
    used = {paired[name] for name in names if name in paired}
    missing_masks = {name: "it has no true mask" for name in names if name not in paired}
    unused_masks = {mask: "a true mask with no map to score" for mask in masks if mask not in used}
    return ScoreTable(unscored=missing_masks | unused_masks)
