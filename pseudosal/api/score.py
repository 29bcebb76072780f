"""`pseudosal score`: score saliency maps against ground-truth masks."""

from pathlib import Path
from typing import Any

from pseudosal.errors import PseudosalError
from pseudosal.evaluation.scoring import ScoreTable, TrueMask, find_unpaired, score_image
from pseudosal.pipeline.config.loading import validate_params
from pseudosal.pipeline.config.params import Scan
from pseudosal.pipeline.execution.local import map_workers
from pseudosal.pipeline.resources import get_process_count
from pseudosal.storage.directories import find_images, index_by_stem
from pseudosal.storage.images.masks import read_map
from pseudosal.storage.images.reading import UnreadableError


def score_directories(
    predictions: Path, masks: Path, mask_background: str | None = None
) -> dict[str, Any]:
    """Score each saliency map against the ground-truth mask with the same stem.

    Parameters
    ----------
    predictions : Path
        The directory of saliency maps.
    masks : Path
        The directory of ground-truth masks.
    mask_background : str, optional
        The background value of ambiguous masks.

    Returns
    -------
    dict
        Every metric, the image counts, and the maps that were resized or not scored.
    """
    background = validate_params(
        Scan, {"mask_background": mask_background}, "an option"
    ).mask_background
    maps, mask_paths = find_images(predictions, [masks]), find_images(masks, [predictions])
    mask_by_stem = index_by_stem(mask_paths)
    paired = {
        name: mask_by_stem[stem]
        for stem, name in index_by_stem(maps).items()
        if stem in mask_by_stem
    }
    # Annotation tools save a mask beside its image, whose EXIF orientation then applies.
    preferred = set(mask_by_stem.values())
    siblings = index_by_stem(name for name in mask_paths if name not in preferred)
    image_by_mask = {mask_by_stem[stem]: mask_paths[name] for stem, name in siblings.items()}

    def score_file(name: str) -> ScoreTable:
        true_mask = TrueMask(mask_paths[paired[name]], image_by_mask.get(paired[name]), background)
        try:
            return score_image(name, true_mask, "map", read_map(maps[name]))
        except UnreadableError as error:
            return ScoreTable(unscored={name: f"it cannot be read: {error}"})

    process_count = get_process_count(len(paired) // 8)  # Scoring is faster than labelling.
    scored = ScoreTable.merge_all(map_workers("score", score_file, sorted(paired), process_count))
    table = ScoreTable.merge_all([find_unpaired(maps, mask_paths, paired), scored])
    table.log_problems()
    if not table.steps:
        raise PseudosalError(f"no map in {predictions} could be scored against a mask in {masks}")
    notes = {"not_scored_reasons": table.unscored, "resized": table.resized_images}
    return {**table.steps["map"].compute_summary(), **table.count_images(), **notes}
