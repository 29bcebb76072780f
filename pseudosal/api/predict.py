"""`pseudosal predict`: write masks or cut-outs without a workspace."""

from functools import partial
from pathlib import Path
from typing import Any

from pseudosal.errors import PseudosalError
from pseudosal.export.manifest import (
    PREDICTION_COLUMNS,
    Row,
    build_row,
    measure_mask,
    read_prediction_manifest,
)
from pseudosal.export.prediction_names import assign_mask_names, build_source_tag
from pseudosal.inference.batches import predict_batches
from pseudosal.inference.predictor import Prediction, Predictor
from pseudosal.kernels.outlines.objects import find_objects
from pseudosal.outcomes import Reason, Status
from pseudosal.pipeline.config.loading import validate_params
from pseudosal.pipeline.config.params import Export, Weed
from pseudosal.pipeline.progress import log_summary
from pseudosal.plugins import PRETRAINED_DIRECTORY
from pseudosal.storage.directories import find_input_images
from pseudosal.storage.images.writing import write_png
from pseudosal.storage.tables import write_csv


def predict_directory(
    images: Path, out: Path, model: Path | None, backbone_weights: Path | None, **options: Any
) -> int:
    """Write a mask or cut-out for each image, and update `manifest.csv`.

    Parameters
    ----------
    images : Path
        An image file or a directory of images.
    out : Path
        The output directory.
    model : Path or None
        A model directory. None selects the pretrained network.
    backbone_weights : Path or None
        A local file of the backbone's weights.
    **options
        The parameters of the `export` stage.

    Returns
    -------
    int
        The number of masks or cut-outs written.
    """
    params = validate_params(Export, options, "an option")
    paths = {images.name: images} if images.is_file() else find_input_images(images)
    columns, rows = read_prediction_manifest(out / "manifest.csv")
    masks = assign_mask_names(paths, out, {image: row["mask"] for image, row in rows.items()})

    def write_prediction(name: str, prediction: Prediction) -> Row:
        image, mask, source = prediction.image, prediction.mask, build_source_tag(paths[name])
        if params.cutouts:
            from pseudosal.export.cutouts import (
                render_cutout,  # SciPy's solvers are slow to import.
            )

            cutout = render_cutout(image, mask, params, exact=False)
            write_png(out / masks[name], cutout, pnginfo=source, **image.tags)
        else:
            write_png(out / masks[name], mask, pnginfo=source)
        reason = _find_rejection_reason(prediction)
        status = Status.WEEDED if reason else Status.KEPT
        values = measure_mask(mask, [*find_objects(mask)]) | {"confidence": prediction.confidence}
        return build_row(name, status, reason, image.note, masks[name], **values)

    sam = Path(params.weights) if params.weights else params.fine
    load_predictor = partial(Predictor, model or PRETRAINED_DIRECTORY, backbone_weights, sam)
    outcome = predict_batches(load_predictor, paths, write_prediction)
    log_summary("Skipped", outcome.skipped)
    log_summary("Note", outcome.notes)
    if not outcome.results:
        raise PseudosalError(f"no image in {images} can be read")
    for name in paths:  # Existing rows and user-added columns are preserved.
        row = outcome.results.get(name) or build_row(name, Status.SKIPPED, outcome.skipped[name])
        rows[row["image"]] = (
            rows.get(row["image"], {}) | dict.fromkeys(PREDICTION_COLUMNS, "") | row
        )
    write_csv(out / "manifest.csv", columns, rows.values())
    return len(outcome.results)


def _find_rejection_reason(prediction: Prediction) -> Reason:
    if not prediction.mask.any():
        return Reason.NO_OBJECT
    return Reason.LOW_CONFIDENCE if prediction.confidence < Weed().least_confidence else Reason.NONE
