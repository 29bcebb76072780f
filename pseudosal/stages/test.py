"""Score one trained network on the test images, if there are any."""

from functools import partial

from pseudosal.evaluation.scoring import (
    CORRECTED_REASON,
    CURVE_COLUMNS,
    SUMMARY_METRICS,
    ScoreTable,
    TrueMask,
    find_unpaired,
    score_image,
)
from pseudosal.pipeline.workspace import Workspace
from pseudosal.storage.directories import pair_by_stem
from pseudosal.storage.files import write_json
from pseudosal.storage.tables import write_csv


def run_test(workspace: Workspace, network: str) -> None:
    """Write `outputs/tests/<network>.json`, its summary and its curves."""
    table = (
        _score_test(workspace, network)
        if workspace.read_listing("test")["images"]
        else ScoreTable()
    )
    summary = table.steps[network].compute_summary() if table.steps else {}
    directory = workspace.outputs / "tests"
    write_csv(directory / f"{network}.csv", CURVE_COLUMNS, table.iterate_curves())
    metrics = {name: round(value, 4) for name, value in summary.items()}
    write_json(directory / f"{network}.json", table.count_images() | metrics)
    brief = {
        f"{network}_{name}": value for name, value in metrics.items() if name in SUMMARY_METRICS
    }
    write_json(directory / f"{network}-summary.json", brief)


def _score_test(workspace: Workspace, network: str) -> ScoreTable:
    # These import PyTorch, which an empty test set does not need.
    from pseudosal.inference.batches import predict_batches
    from pseudosal.inference.predictor import Predictor

    listing, scan = workspace.read_listing("test"), workspace.params.scan
    images, masks = (
        workspace.resolve_location(directory or "")
        for directory in (scan.test_images, scan.test_masks)
    )
    paired = pair_by_stem(listing["images"], listing["masks"])
    table = find_unpaired(listing["images"], listing["masks"], paired)
    corrected = {*map(workspace.read_listing("images").get, workspace.corrected)}  # By content.
    table.unscored |= {
        name: CORRECTED_REASON for name in paired if listing["images"][name] in corrected
    }
    scored = predict_batches(
        partial(Predictor, workspace.outputs / "models" / network),
        {name: images / name for name in paired if name not in table.unscored},
        lambda name, prediction: score_image(
            name,
            TrueMask(masks / paired[name], images / name, scan.mask_background),
            network,
            prediction.mask,
        ),
    )
    table = ScoreTable.merge_all(
        [table, *scored.results.values(), ScoreTable(unscored=scored.skipped)]
    )
    table.log_problems()
    return table
