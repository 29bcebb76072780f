"""Measure how the overhead beyond per-image work grows with the number of images."""

import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import click
import numpy as np
from measure import DIRECTORY, make_workspace, run_program, write_variants

from pseudosal.evaluation.traces import LabelStores
from pseudosal.export.manifest import write_label_manifest
from pseudosal.pipeline.execution.job import start_job
from pseudosal.pipeline.workspace import Workspace
from pseudosal.plugins import DETECTORS, list_plugins
from pseudosal.stages import evaluate, report, scan
from pseudosal.storage.files import hash_values, write_text
from pseudosal.storage.schema import STORES
from pseudosal.storage.store import Store


@click.group(help=__doc__)
def main() -> None:
    pass


def generate_stores(workspace: Workspace, template: Path) -> None:
    """Write stores for every listed file, with metadata sampled from `template` and no pixels."""
    listing, source = workspace.read_listing("images"), Workspace(template)
    rows = np.random.default_rng(0).integers(len(source.open_store("fuse").ids), size=len(listing))
    for stage in "ingest", "refine", "weed", "fuse":
        old, new = source.open_store(stage), Store(workspace.get_store_path(stage))
        kind, sizes, arrays = old.attributes["kind"], {}, {}
        for name, array in STORES[kind].items():
            if name in old and array.bulky:
                sizes |= zip(array.dimensions, old[name].shape, strict=True)
            elif name in old:
                arrays[name] = old.read(name, rows if array.dimensions[0] == "image" else ...)
        new.allocate_arrays(kind, sizes | {"image": len(rows)})
        kept = {key: old.attributes[key] for key in ("stage", "parameters", "digest")}
        inputs = {"scan": hash_values(listing)} if stage == "ingest" else old.attributes["inputs"]
        new.mark_complete(kind, arrays | {"image": [*listing]}, kept | {"inputs": inputs})


def run_empty_stage(workspace: Workspace) -> None:
    """Run a stage that computes nothing, and interrupt it just before it completes."""
    images = workspace.open_store("ingest")
    try:
        with start_job(workspace, "weed", {}, [images]) as job:
            job.map_shards(lambda rows: {"row": rows}, images["image"].shape[0])
            raise InterruptedError
    except InterruptedError:
        pass


def write_manifest(workspace: Workspace) -> None:
    ids = workspace.open_store("fuse").ids
    stores = map(workspace.open_store, ("ingest", "weed", "fuse"))
    write_label_manifest(
        workspace.outputs / "manifest.csv",
        *stores,
        {"mask": ids, "area": [0] * len(ids), "objects": [0] * len(ids)},
    )


def write_page(workspace: Workspace) -> None:
    html = report.render_page(workspace, LabelStores.from_workspace(workspace))
    write_text(workspace.outputs / "report/index.html", html)


def time_step(step: Callable[..., object], root: Path, *arguments: Path) -> str:
    start = time.perf_counter()
    step(Workspace(root), *arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return f"{time.perf_counter() - start:.1f} s, {peak:.1f} GB"


def time_in_subprocess(step: Callable[..., object], *paths: Path) -> str:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(time_step, step, *paths).result()


@main.command()
@click.argument("source", type=DIRECTORY)
@click.option("--count", "counts", multiple=True, default=[10_000, 100_000, 1_000_000])
def generated(source: Path, counts: tuple[int, ...]) -> None:
    """Time each step on generated stores and the same number of empty image files."""
    steps = {
        "`scan`, with nothing new": scan.run_scan,
        "Opening the stores": LabelStores.from_workspace,
        "Handing out the shards": run_empty_stage,
        "Resuming": run_empty_stage,
        "The manifest": write_manifest,
        "`evaluate`": evaluate.run_evaluate,
        "The report's page": write_page,
    }
    with tempfile.TemporaryDirectory() as temporary:
        base = Path(temporary)
        run_program(
            "pseudosal", "label", write_variants(source, base / "few", range(16)), "model", cwd=base
        )
        for count in counts:
            for index in range(count):
                if index % 1000 == 0:
                    (directory := base / str(count) / f"images/{index // 1000:04}").mkdir(
                        parents=True
                    )
                (directory / f"IMG_{index:07}.jpg").touch()
            root = make_workspace(base / str(count) / "workspace", directory.parent)
            print(f"| {count} | The first `scan` | {time_in_subprocess(scan.run_scan, root)} |")
            time_in_subprocess(generate_stores, root, base / "model")
            for name, step in steps.items():
                print(f"| {count} | {name} | {time_in_subprocess(step, root)} |", flush=True)


@main.command()
@click.argument("source", type=DIRECTORY)
@click.option("--count", default=10_000)
def adding(source: Path, count: int) -> None:
    """Time the stages before `refine` after adding ten images to many copies of a few."""
    targets = "embed", *(f"detect@{name}" for name in list_plugins(DETECTORS))
    with tempfile.TemporaryDirectory() as temporary:
        base = Path(temporary)
        originals = sorted((images := write_variants(source, base / "images", range(32))).iterdir())
        root = make_workspace(base / "workspace", images)
        run_program("dvc", "repro", *targets, cwd=root)
        for index, source_index in enumerate(
            np.random.default_rng(0).integers(32, size=count - 32)
        ):
            (images / f"{index * 10:06}-copy.jpg").hardlink_to(originals[source_index])
        run_program("dvc", "repro", *targets, cwd=root)
        for position, directory, start in ("after", "later", 32), ("among", "", 42):
            write_variants(source, images / directory, range(start, start + 10))
            cost = run_program("dvc", "repro", *targets, cwd=root)
            stages = ", ".join(f"{stage} {seconds:.0f}" for stage, seconds in cost.stages.items())
            print(
                f"| Ten that sort {position} the others | {cost.seconds:.0f} s | {stages} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
