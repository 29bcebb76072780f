"""Time the commands and the API, relative to the backbone alone in the same run."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from urllib.request import urlopen

import click
import numpy as np
import timm
import torch
from measure import (
    BIN,
    DIRECTORY,
    make_workspace,
    run_program,
    set_params,
    time_per_call,
    write_variants,
)

import pseudosal
from pseudosal.export.previews import get_preview_name
from pseudosal.pipeline.config.params import DEFAULT_BACKBONE
from pseudosal.pipeline.process import retain_freed_memory
from pseudosal.pipeline.resources import get_worker_count

LARGE_SIZE = 4000, 3000
Rows = Iterator[tuple[str, float]]


@click.group(help=__doc__)
def main() -> None:
    retain_freed_memory()


@cache
def load_backbone() -> torch.nn.Module:
    return timm.create_model(DEFAULT_BACKBONE, img_size=336).eval()


def time_backbone(cores: int) -> float:
    """Return the backbone's float32 seconds per image, at one image per core (fastest on a CPU)."""
    model = load_backbone()

    def forward(image: torch.Tensor) -> None:
        torch.set_num_threads(1)
        with torch.inference_mode():
            model.forward_features(image)

    with ThreadPoolExecutor(cores) as pool:
        rounds = torch.randn(6, cores, 1, 3, 336, 336)
        return time_per_call(lambda images: list(pool.map(forward, images)), rounds) / cores


def time_command(command: str, images: Path, cores: int) -> tuple[float, float]:
    """Return the seconds of `command`, and of the backbone (timed before and after, for drift)."""
    out, before = images.with_name(f"{command}-{cores}"), time_backbone(cores)
    shutil.rmtree(out, ignore_errors=True)  # With one core, the same run is repeated.
    environment = os.environ | {"PSEUDOSAL_WORKERS": str(cores)}
    cost = run_program("pseudosal", command, images, out, cwd=images.parent, env=environment)
    backbone_seconds = (before + time_backbone(cores)) / 2 * len([*images.iterdir()])
    stages = ", ".join(f"{stage} {seconds:.0f}" for stage, seconds in cost.stages.items())
    figures = (
        f"{cost.seconds:.1f} s | {cost.seconds / backbone_seconds:.2f} | {cost.gigabytes:.1f} GB"
    )
    print(f"| `{command}`, {images.parent.name} | {figures} | {stages} |", flush=True)
    return cost.seconds, backbone_seconds


@main.command()
@click.argument("source", type=DIRECTORY)
@click.option("--large", default=2500, help="Images in the largest directory.")
def passes(source: Path, large: int) -> None:
    """Time `label` and `predict` in units of one backbone forward pass."""
    with tempfile.TemporaryDirectory() as temporary:

        def make_images(count: int, size: tuple[int, int] | None = None) -> Path:
            name = f"{count} of 12 megapixels" if size else str(count)
            return write_variants(source, Path(temporary, name, "images"), range(count), size)

        cores = get_worker_count()
        run_program(
            "pseudosal", "label", make_images(2), "warm", cwd=Path(temporary)
        )  # Compiles the kernels.
        for command, images in [
            *(("predict", make_images(*spec)) for spec in [(1,), (10, LARGE_SIZE), (500,)]),
            *(("label", make_images(*spec)) for spec in [(10, LARGE_SIZE), (50,), (large,)]),
        ]:
            parallel = time_command(command, images, cores)
        stats = [path.lstat() for path in images.with_name(f"label-{cores}").rglob("*")]
        disk = sum({stat.st_ino: stat.st_blocks * 512 for stat in stats}.values())  # Per inode.
        print(f"The workspace takes {disk / large / 1e6:.2f} MB per image")
        gain, baseline = np.divide(time_command("label", images, 1), parallel)
        print(f"{cores} workers are {gain:.2f} x as fast as one, and the backbone {baseline:.2f} x")


def time_standalone(images: Path, slow: bool) -> Rows:
    base, paths = images.parent, sorted(images.iterdir())
    for options in [], ["--cutouts"], *[["--fine"]] * slow:
        cost = run_program(
            "pseudosal", "predict", images, f"out{''.join(options)}", *options, cwd=base
        )
        yield f"`{' '.join(['predict', *options])}`", cost.seconds
    yield "`score`", run_program("pseudosal", "score", "out", "out", cwd=base).seconds
    torch.set_num_threads(get_worker_count())
    yield "`pseudosal.predict`, one", time_per_call(pseudosal.predict, paths[:4])


def time_workspace(images: Path, slow: bool) -> Rows:
    """Time the workspace commands, using predicted masks as ground truth and as corrections."""
    base = images.parent
    directories = {"masks": "out", "test_images": "images", "test_masks": "out"}
    root = make_workspace(
        base / "work", images, [f"scan.{k}=../{v}" for k, v in directories.items()]
    )

    def time_repro(target: str, *changes: str) -> float:
        cost = run_program("dvc", "repro", target, cwd=set_params(root, changes))
        print(target, *(f"{name} {s:.1f}" for name, s in cost.stages.items()), file=sys.stderr)
        return cost.seconds

    yield "`dvc repro report`", time_repro("report")
    yield "The same, with nothing changed", time_repro("report")
    dataset = pseudosal.LabelDataset(root)
    yield "`LabelDataset`, one pair", time_per_call(dataset.__getitem__, range(len(dataset)))
    arguments = "stores/labels.zarr", "--image", dataset.ids[0], "--png", "way.png"
    yield "`inspect --png`", run_program("pseudosal", "inspect", *arguments, cwd=root).seconds
    yield from time_review(root, dataset.ids[0])
    (root / "corrections").mkdir()
    for mask in sorted((base / "out").glob("*.png"))[:3]:
        shutil.copy(mask, root / "corrections")
    yield (
        "`label`, after three corrections",
        run_program("pseudosal", "label", images, ".", cwd=root).seconds,
    )
    formats = (f"export.{name}=true" for name in ("cutouts", "coco", "yolo"))
    yield "`dvc repro export`, with every format", time_repro("export", *formats)
    for network in "bcnet", *["rmmdf"] * slow:
        yield f"`dvc repro test@{network}`, with its training", time_repro(f"test@{network}")


def time_review(root: Path, image: str) -> Rows:
    start, command = time.perf_counter(), [BIN / "pseudosal", "review", "--no-browser"]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, token = server.stdout.readline().strip().split("?")
            yield "`review`, until it serves", time.perf_counter() - start
            for name, route in {"opening an image": "photographs", "a click": "regions"}.items():
                url = f"{address}{route}/{get_preview_name(image)}?{token}&y=0.5&x=0.5&reach=0.5"
                yield f"`review`, {name}", time_per_call(lambda url: urlopen(url).read(), [url] * 3)
        finally:
            server.kill()


@main.command()
@click.argument("source", type=DIRECTORY)
def features(source: Path) -> None:
    """Time each feature on 10 images, on 200 images, and on 6 large images."""
    table: dict[str, dict[str, str]] = {}
    directories = {"10": (10, None), "200": (200, None), "6 of 12 megapixels": (6, LARGE_SIZE)}
    with tempfile.TemporaryDirectory() as temporary:
        for column, (count, size) in directories.items():
            images = write_variants(source, Path(temporary, column, "images"), range(count), size)
            for benchmark in time_standalone, time_workspace:
                for name, seconds in benchmark(images, slow=column == "10"):
                    table.setdefault(name, {})[column] = f"{seconds:.3g}"
                    print(f"{column}: {name}: {seconds:.3g}", file=sys.stderr)
        cost = run_program("pseudosal", "onnx", "head.onnx", cwd=Path(temporary))
        table["`onnx`"] = {"10": f"{cost.seconds:.3g}"}
    for name, row in table.items():
        print("", name, *(row.get(column, "") for column in directories), "", sep=" | ")


if __name__ == "__main__":
    main()
