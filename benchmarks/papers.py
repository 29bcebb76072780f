"""Run the paper recipe with both papers' ablations, and score every step.

TRAIN and TEST each contain `images` and `masks`. An interrupted run resumes when it is given the
same WORK.
"""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from measure import DIRECTORY, run_program, set_params

import pseudosal
from pseudosal.inference.framing import read_frames, resize_to_square
from pseudosal.inference.model_directory import load_model
from pseudosal.kernels.base.arrays import resize_image, to_float, to_uint8
from pseudosal.kernels.base.logits import sigmoid
from pseudosal.kernels.metrics import Scores, score_map
from pseudosal.pipeline.workspace import Workspace
from pseudosal.storage.directories import find_images, pair_by_stem
from pseudosal.storage.files import read_json, write_json, write_text
from pseudosal.storage.images.masks import read_mask
from pseudosal.storage.images.reading import read_image

Results = dict[str, dict[str, float]]

RESNET = "resnet18.tv_in1k"
# Fewer steps need higher learning rates, and a moving average with lower momentum.
REDUCED = [
    f"refine.backbone={RESNET}",
    "refine.levels=3",
    "refine.size=160",
    "refine.grid=176",
    "refine.epochs=3",
    "refine.batch=4",
    "refine.momentum=0.5",
    "refine.learning_rates=[2.0e-5, 4.0e-5, 1.0e-4]",
    f"train.bcnet.backbone={RESNET}",
    "train.bcnet.levels=3",
    "train.bcnet.size=160",
    "train.bcnet.epochs=5",
    "train.bcnet.batch=4",
    f"train.rmmdf.resnet={RESNET}",
    "train.rmmdf.size=96",
    "train.rmmdf.epochs=2",
    "train.rmmdf.learning_rate=0.003",
]
SIZES = {"reduced": (500, REDUCED), "published": (2500, [])}

UNFUSED = "fusion=false", "beta_squared=4"  # As DeepUSPS trains.
TRAININGS = {
    "BCNet": ("bcnet",),
    "Base": ("bcnet", "streams=0", *UNFUSED),
    "Base with capsules": ("bcnet", *UNFUSED),
    "Base with fusion": ("bcnet", "streams=0"),
    "BCNet without confidence": ("bcnet", "confidence=none"),
    "BCNet, another seed": ("bcnet", "seed=1"),
    **{f"RMMDF C{index}": ("rmmdf", f"variant=C{index}") for index in (5, 1, 2, 3, 4)},
    "RMMDF C5, another seed": ("rmmdf", "seed=1"),
}
FUSIONS: dict[str, dict[str, Any]] = {
    "Union": {"route": "union"},
    **{f"Dynamic, {n} iterations": {"route": "dynamic", "iterations": n} for n in range(6)},
    **{f"Criterion, theta {n}/8": {"theta": n / 8} for n in range(9)},
}
MUS = 0, 0.2, 0.4, 0.5, 0.6, 0.65, 0.7
METRICS = "iou", "mean_f", "mae", "s_measure", "mean_e"


def prepare_workspace(work: Path, train: Path, test: Path, size: str) -> str:
    """Create the workspace from evenly spaced images of `train`, and return its `params.yaml`."""
    count, changes = SIZES[size]
    paths = [*find_images(train / "images").items()]
    for name, path in paths[:: max(len(paths) // count, 1)][:count]:
        (work / "photographs" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, work / "photographs" / name)
    options = "--test-images", test / "images", "--test-masks", test / "masks"
    (work / "params.yaml").unlink(missing_ok=True)
    run_program(
        "pseudosal", "init", ".", "--recipe=paper", "--images=photographs", *options, cwd=work
    )
    return (set_params(work, changes) / "params.yaml").read_text()


def score_labels(work: Path, masks: Path) -> Results:
    """Score the labels at each step against `masks`, which needs no further training."""
    run_program("dvc", "repro", "fuse", cwd=work)
    workspace = Workspace(work)
    refined, frames = workspace.open_store("refine"), read_frames(workspace.open_store("ingest"))
    paired, totals = pair_by_stem(refined.ids, find_images(masks)), dict[str, Scores]()
    for row, (image, frame) in enumerate(zip(refined.ids, frames, strict=True)):
        truth = read_mask(masks / paired[image])
        for step, saliency in iterate_steps(workspace.params.sources, refined.read("maps", row)):
            scores = score_map(frame.paste_content(saliency), truth, slow=False)
            totals[step] = Scores.sum_all([totals.get(step, Scores()), scores])
    return {
        step: total.compute_summary() | {"scored": total.count} for step, total in totals.items()
    }


def iterate_steps(sources: list[str], rounds: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield one image's (step, map) pairs. A label weeded at a value of mu is omitted there."""
    for index, maps in enumerate(rounds):
        names = (f"{source.upper()}, {f'round {index}' if index else 'raw'}" for source in sources)
        yield from zip(names, maps, strict=True)
    fuse = partial(pseudosal.fuse, to_float(rounds[-1]))
    for name, options in FUSIONS.items():
        yield name, to_uint8(fuse(**options).label)
    for mu in MUS:
        if (fused := fuse(mu=mu)).keep:
            yield f"Weeded at mu {mu}", to_uint8(fused.label)


def train_and_score(work: Path, params: str, name: str, test: Path) -> Results:
    """Train the variant `name`, and return its scores on the test images."""
    network, *changes = TRAININGS[name]
    write_text(work / "params.yaml", params)
    set_params(work, [f"train.{network}.{change}" for change in changes])
    run_program("dvc", "repro", "--single-item", f"train@{network}", f"test@{network}", cwd=work)
    results = {name: read_json(work / f"outputs/tests/{network}.json")}
    return results | (
        score_stages(work / "outputs/models/rmmdf", test) if name == "RMMDF C5" else {}
    )


def score_stages(model_directory: Path, test: Path) -> Results:
    """Score the map M that RMMDF's decoder outputs at each stage."""
    model, logits, scores = load_model(model_directory), [], []
    model.network.decoder.register_forward_hook(lambda *call: logits.append(call[-1][1][0, 0]))
    for image, mask in pair_by_stem(
        find_images(test / "images"), find_images(test / "masks")
    ).items():
        pixels, _, frame = resize_to_square(
            read_image(test / "images" / image), model.config.canvas
        )
        logits.clear()
        model.predict_logits(np.array([pixels]))
        maps = [frame.paste_content(to_uint8(sigmoid(stage.cpu().numpy()))) for stage in logits]
        truth = read_mask(test / "masks" / mask)
        scores.append(
            [
                score_map(resize_image(saliency, *truth.shape), truth, slow=False)
                for saliency in maps
            ]
        )
    return {
        f"RMMDF C5, stage {index}": Scores.sum_all(stage).compute_summary() | {"scored": len(stage)}
        for index, stage in enumerate(zip(*scores, strict=True), 1)
    }


def print_results(path: Path, compute: Callable[[], Results]) -> None:
    """Print the results cached at `path`, calling `compute` first if they are missing."""
    if not path.exists():
        write_json(path, compute())
    for name, scores in read_json(path).items():
        cells = (f"{100 * scores[metric]:.1f}" for metric in METRICS)
        print("|", " | ".join([name, *cells, str(scores["scored"])]), "|", flush=True)


@click.command(help=__doc__)
@click.argument("work", type=Path)
@click.argument("train", type=DIRECTORY)
@click.argument("test", type=DIRECTORY)
@click.option("--size", type=click.Choice([*SIZES]), default="reduced", show_default=True)
def main(work: Path, train: Path, test: Path, size: str) -> None:
    work = work.resolve() / size
    params = prepare_workspace(work, train, test, size)
    print("| |", " | ".join([*METRICS, "images"]), "|")
    print_results(work / "results/Labels.json", partial(score_labels, work, train / "masks"))
    for name in TRAININGS:
        print_results(
            work / f"results/{name}.json", partial(train_and_score, work, params, name, test)
        )


if __name__ == "__main__":
    main()
