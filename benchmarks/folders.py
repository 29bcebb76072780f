"""Measure labels, confidence, corrections and networks on datasets with ground-truth masks.

Each of SETS contains `images` and `masks`. Its workspace is created in WORK, and reused.
"""

import json
import shutil
from pathlib import Path

import click
import numpy as np
import torch
from measure import DIRECTORY, run_program
from PIL import Image
from quality import compute_ious

from pseudosal.api.score import score_directories
from pseudosal.inference.framing import read_frames
from pseudosal.inference.model_directory import load_model
from pseudosal.kernels.base.arrays import compute_iou, to_uint8
from pseudosal.kernels.base.logits import sigmoid
from pseudosal.kernels.heads.logistic import fit_head
from pseudosal.pipeline.config.params import Weed
from pseudosal.pipeline.workspace import Workspace
from pseudosal.plugins import PRETRAINED_DIRECTORY
from pseudosal.storage.directories import find_images, pair_by_stem
from pseudosal.storage.images.masks import read_mask
from pseudosal.threshold import binarize

BAD_IOU, GOOD_IOU = 0.5, 0.7


@click.group(help=__doc__)
def main() -> None:
    pass


def add_command(function):
    arguments = click.argument("sets", type=DIRECTORY, nargs=-1)(function)
    return main.command()(click.argument("work", type=Path)(arguments))


def label_dataset(work: Path, directory: Path) -> tuple[Workspace, dict[str, float]]:
    work.mkdir(parents=True, exist_ok=True)
    run_program(
        "pseudosal",
        "label",
        directory / "images",
        directory.name,
        "--masks",
        directory / "masks",
        cwd=work,
    )
    return Workspace(work / directory.name), compute_ious(
        work / directory.name, directory / "masks"
    )


@add_command
def labels(work: Path, sets: list[Path]) -> None:
    """Print each dataset's IoU, its best raw detector's IoU, and the weeding counts."""
    print("| | All | Best detector | Estimated | Kept | Bad weeded | Good weeded |")
    for directory in sets:
        workspace, scores = label_dataset(work, directory)
        iou, keep = np.array([*scores.values()]), workspace.open_store("fuse").read("keep")
        metrics = json.loads((workspace.outputs / "metrics.json").read_text())
        best = max(metrics[f"raw_{name}"]["iou"] for name in workspace.params.detect.methods)
        means = [f"{x:.3f}" for x in (iou.mean(), best, metrics["verdict"]["estimated_iou"])]
        kept = f"{iou[keep].mean():.3f}" if keep.any() else ""
        counts = [
            f"{(~keep[selected]).sum()} of {selected.sum()}"
            for selected in (iou < BAD_IOU, iou > GOOD_IOU)
        ]
        print("", directory.name, *means, kept, *counts, "", sep=" | ")


@add_command
def corrections(work: Path, sets: list[Path]) -> None:
    """Give some ground-truth masks as corrections, and print the other images' IoU and gain."""
    print("| | 5 evenly | 20 evenly | 5 suggested | 5 at random |")
    for directory in sets:
        workspace, before = label_dataset(work, directory)
        ids, cells = np.array([*before]), []
        mask_names = pair_by_stem(ids, find_images(directory / "masks"))
        evenly = [ids[((np.arange(n) + 0.5) * len(ids) / n).astype(int)] for n in (5, 20)]
        at_random = np.random.default_rng(0).permutation(ids)[:5]
        for selection in *evenly, workspace.open_store("refine").read("suggested"), at_random:
            workspace.corrections.mkdir()
            for image in selection:
                shutil.copy(directory / "masks" / mask_names[image], workspace.corrections)
            after = label_dataset(work, directory)[1]
            shutil.rmtree(workspace.corrections)
            others = [(after[i], after[i] - before[i]) for i in ids if i not in selection]
            cells.append("{:.3f} ({:+.3f})".format(*np.mean(others, axis=0)) if others else "")
        print("", directory.name, *cells, "", sep=" | ", flush=True)


@add_command
def halves(work: Path, sets: list[Path]) -> None:
    """Train on every second image, and compare the networks with the labels on the remainder."""
    print("| | Labels | Pretrained network | BCNet | RMMDF |")
    for directory in sets:
        base = work.resolve() / f"{directory.name}-halves"
        for index, (name, path) in enumerate(find_images(directory / "images").items()):
            (half := base / ("seen", "unseen")[index % 2]).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, half / name)
        for half in "seen", "unseen":
            run_program("pseudosal", "label", half, f"{half}-work", cwd=base)
        scores = [np.mean([*compute_ious(base / "unseen-work", directory / "masks").values()])]
        for network in "", "bcnet", "rmmdf":
            model = ["--model", f"seen-work/outputs/models/{network}"] if network else []
            if network:
                run_program("pseudosal", "train", network, cwd=base / "seen-work")
            run_program("pseudosal", "predict", "unseen", f"masks{network}", *model, cwd=base)
            scores.append(score_directories(base / f"masks{network}", directory / "masks")["iou"])
        print("", directory.name, *(f"{score:.3f}" for score in scores), "", sep=" | ", flush=True)


@add_command
def predictions(work: Path, sets: list[Path]) -> None:
    """Print the IoU and boundary IoU of `predict`, and the IoU of the ONNX file by itself."""
    import onnxruntime

    if not (work / "model.onnx").exists():
        work.mkdir(parents=True, exist_ok=True)
        run_program("pseudosal", "onnx", "model.onnx", cwd=work)
    session = onnxruntime.InferenceSession(work / "model.onnx")
    size = session.get_inputs()[0].shape[-1]
    print("| | `predict` | Boundary IoU | ONNX |")
    for directory in sets:
        outputs = [work.resolve() / f"{directory.name}-{kind}" for kind in ("predict", "onnx")]
        run_program("pseudosal", "predict", directory / "images", outputs[0], cwd=work)
        outputs[1].mkdir(exist_ok=True)
        for path in find_images(directory / "images").values():
            image = Image.open(path).convert("RGB")
            pixels = np.array(image.resize((size, size)), np.float32).transpose(2, 0, 1) / 255
            mask = to_uint8(session.run(["mask"], {"image": pixels[None]})[0][0, 0])
            Image.fromarray(mask).resize(image.size).save(outputs[1] / f"{path.stem}.png")
        predicted, exported = (score_directories(path, directory / "masks") for path in outputs)
        scores = predicted["iou"], predicted["boundary_iou"], exported["iou"]
        print("", directory.name, *(f"{score:.3f}" for score in scores), "", sep=" | ", flush=True)


def measure_predictions(workspace: Workspace, masks: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the pretrained network's confidence features and IoUs on a workspace's images."""
    segmenter = load_model(PRETRAINED_DIRECTORY, torch.device("cpu")).build_segmenter()
    images, features = map(workspace.open_store, ("ingest", "embed"))
    paired, table, ious = pair_by_stem(images.ids, find_images(masks)), [], []
    for row, (image, frame) in enumerate(zip(images.ids, read_frames(images), strict=True)):
        inputs = images.read("pixels", row), features.read("features", row)
        with torch.inference_mode():
            mask, values = segmenter.segment_images(*(torch.tensor(x[None]) for x in inputs))
        predicted = frame.paste_content(to_uint8(mask[0, 0].numpy()))
        table.append(values.flatten().tolist())
        ious.append(compute_iou(binarize(predicted), binarize(read_mask(masks / paired[image]))))
    return np.array(table), np.array(ious)


@add_command
def calibrate(work: Path, sets: list[Path]) -> None:
    """Fit the confidence of labels and of predictions, and cross-validate it by data set."""
    labeled, predicted = [], []
    for directory in sets:
        workspace, scores = label_dataset(work, directory)
        labeled.append((workspace.open_store("weed").read("signs"), np.array([*scores.values()])))
        predicted.append(measure_predictions(workspace, directory / "masks"))
    for name, pairs in ("LABEL_COEFFICIENTS", labeled), ("CONFIDENCE_COEFFICIENTS", predicted):
        print(name, fit_confidence(pairs).round(2))
        for index, (directory, (table, iou)) in enumerate(zip(sets, pairs, strict=True)):
            *weights, bias = fit_confidence(pairs[:index] + pairs[index + 1 :])
            estimate = sigmoid(table @ weights + bias)
            weeded = estimate < Weed().least_confidence
            counts = [f"{weeded[s].sum()} of {s.sum()}" for s in (iou < BAD_IOU, iou > GOOD_IOU)]
            print(directory.name, f"error {abs(estimate - iou).mean():.3f}", *counts, sep=" | ")


def fit_confidence(pairs: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Fit to each data set's (features, IoUs), weighted by the square root of its size."""
    table, iou = map(np.concatenate, zip(*pairs, strict=True))
    weights = np.hstack([np.full(len(part), len(part) ** -0.5) for _, part in pairs])
    design = np.pad(table, [(0, 0), (0, 1)], constant_values=1)
    return fit_head(design, weights * iou, weights * (1 - iou), 1e-4)


if __name__ == "__main__":
    main()
