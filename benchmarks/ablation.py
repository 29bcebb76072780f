"""Remove each source and each hand-tuned step in turn, and print the change in the labels' IoU.

Each of SETS contains `images` and `masks`. Its workspace is created in WORK, and is not changed
by the variants. Finished results are kept in WORK/ablation.json, so a stopped run resumes.
"""

import json
import os
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import click
import numpy as np
from measure import DIRECTORY, run_program, set_params
from quality import compute_ious

from pseudosal.pipeline.process import configure_worker
from pseudosal.stages import run_stage

STAGES = ["refine", "weed", "fuse", "export"]
DETECTORS = ["mc", "hs", "dsr", "rbd"]
SNAPPING = "kernels.outlines.snapping"


@dataclass(frozen=True)
class Variant:
    first_stage: str
    params: list[str] = field(default_factory=list)
    patches: dict[str, Any] = field(default_factory=dict)  # By name within the package.


def keep_logits(features, logits, *arguments):
    return logits


VARIANTS = {
    "nothing": Variant("refine"),
    **{
        name: Variant("refine", [f"detect.methods={[x for x in DETECTORS if x != name]}"])
        for name in DETECTORS
    },
    "attention": Variant("refine", ["refine.attention=false"]),
    "pretrained network": Variant("refine", ["refine.head_start=false"]),
    "source weights": Variant("refine", patches={"refinement.source_logits.KAPPA_POWER": 0}),
    "detector bias": Variant("refine", patches={"refinement.source_logits.DETECTOR_BIAS": 0}),
    "centering": Variant("refine", patches={"models.calibration.calibrate_logits": lambda x: x}),
    "size bias": Variant("refine", patches={"models.calibration.BIAS_PER_AREA": 0}),
    "random walk": Variant("refine", patches={"models.calibration.WALK_STEPS": 0}),
    "round 1": Variant("refine", patches={"refinement.dataset_heads.HEAD_WEIGHT_GAIN": 0}),
    "snapped targets": Variant(
        "refine",
        patches={f"{SNAPPING}.Neighborhood.snap_logits": lambda _, x: 1 / (1 + np.exp(-x))},
    ),
    "round 2": Variant("refine", patches={"refinement.rounds.refine_per_image": keep_logits}),
    "snapping": Variant("weed", ["fuse.snap=false"]),
    "faint objects": Variant("fuse", patches={f"{SNAPPING}.PEAK_GAIN": 0}),
    "plain background": Variant("fuse", patches={f"{SNAPPING}.PLAIN_PENALTY": 0}),
    "close votes": Variant("fuse", patches={f"{SNAPPING}.CLOSE_WEIGHT": 0}),
    "sub-pixel snapping": Variant(
        "fuse", patches={"inference.postprocessing.refine_boundary": lambda mask, _: mask}
    ),
    "snapping on export": Variant("export", ["export.snap=false"]),
    "second look": Variant("export", ["export.second_look=false"]),
}


def score_variant(root: Path, masks: Path, variant: Variant) -> float:
    """Return the mean IoU of a copy of the workspace at `root`, labelled with `variant`."""
    stages = STAGES[STAGES.index(variant.first_stage) :]
    with tempfile.TemporaryDirectory(dir=root.parent) as directory, ExitStack() as patches:
        copy = Path(directory, "workspace")
        # Without the earlier result of `refine`, which would be reused.
        skipped = [".dvc", "outputs", "export", "refine", *["refined.zarr"] * ("refine" in stages)]
        shutil.copytree(root, copy, symlinks=True, ignore=shutil.ignore_patterns(*skipped))
        set_params(copy, variant.params)
        for name, value in variant.patches.items():
            patches.enter_context(mock.patch(f"pseudosal.{name}", value))
        for stage in stages:
            run_stage(copy, stage)
        return float(np.mean([*compute_ious(copy, masks).values()]))


@click.command(help=__doc__)
@click.argument("work", type=Path)
@click.argument("sets", type=DIRECTORY, nargs=-1)
@click.option("--only", type=click.Choice([*VARIANTS]), multiple=True, help="[default: all]")
def main(work: Path, sets: list[Path], only: list[str]) -> None:
    configure_worker()
    os.environ["PSEUDOSAL_WORKERS"] = str(min(os.cpu_count(), 4))  # Patches need one process.
    work.mkdir(parents=True, exist_ok=True)
    for directory in sets:
        if not (work / directory.name).exists():
            run_program("pseudosal", "label", directory / "images", directory.name, cwd=work)
    path = work / "ablation.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    print("| Removed", *(directory.name for directory in sets), "Mean |", sep=" | ")
    for name in dict.fromkeys(["nothing", *(only or VARIANTS)]):
        for directory in sets:
            if directory.name not in results.setdefault(name, {}):
                score = score_variant(work / directory.name, directory / "masks", VARIANTS[name])
                results[name][directory.name] = score
                path.write_text(json.dumps(results))
        scores, base = (np.array([results[n][d.name] for d in sets]) for n in (name, "nothing"))
        values, style = (scores, ".3f") if name == "nothing" else (scores - base, "+.3f")
        print(
            "", name, *(f"{x:{style}}" for x in (*values, values.mean())), "", sep=" | ", flush=True
        )


if __name__ == "__main__":
    main()
