"""Shared benchmark helpers: time a call or a command, and generate image directories."""

import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import psutil
from PIL import Image
from ruamel.yaml import YAML

from pseudosal.storage.directories import find_input_images
from pseudosal.storage.images.reading import read_image

BIN = Path(sys.executable).parent
DIRECTORY = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
STAGE_LINE = re.compile(r"^([a-z]\S*) +(\d+\.\d) s\b", re.MULTILINE)  # Address, then seconds.
changes_option = click.option(
    "--set", "-S", "changes", multiple=True, help="A parameter: key=value."
)


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float  # Peak resident memory, summed over the command's processes.
    stages: dict[str, float]  # The seconds that each stage logged, by address.


def time_per_call(call: Callable[[Any], Any], items: Iterable[Any]) -> float:
    """Return the mean seconds per `call` over `items`, after one warm-up call."""
    items = list(items)
    call(items[0])
    start = time.perf_counter()
    for item in items:
        call(item)
    return (time.perf_counter() - start) / len(items)


def run_program(
    program: str, *arguments: Any, cwd: Path, env: dict[str, str] | None = None
) -> Cost:
    """Run `program` from this virtual environment to completion, and return its cost."""
    log, peak = cwd / ".benchmark.log", 0
    with log.open("w") as output:
        start = time.perf_counter()
        command = [BIN / program, *map(str, arguments)]
        process = psutil.Popen(command, cwd=cwd, env=env, stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(p.memory_info().rss for p in [process, *process.children(True)])
                )
            with suppress(psutil.TimeoutExpired):
                process.wait(0.1)
    end = time.perf_counter()
    if process.returncode:
        raise click.ClickException(log.read_text()[-2000:])
    stages = {address: float(seconds) for address, seconds in STAGE_LINE.findall(log.read_text())}
    return Cost(end - start, peak / 1e9, stages)


def make_workspace(root: Path, images: Path, changes: Iterable[str] = ()) -> Path:
    """Create a workspace at `root`, and apply the `key=value` `changes` to its parameters."""
    root.mkdir(parents=True)
    run_program("pseudosal", "init", ".", "--images", images, cwd=root)
    return set_params(root, changes)


def set_params(root: Path, changes: Iterable[str]) -> Path:
    yaml = YAML()
    params = yaml.load(root / "params.yaml")
    for change in changes:
        key, _, value = change.partition("=")
        *groups, name = key.split(".")
        params.mlget(groups)[name] = yaml.load(value)
    yaml.dump(params, root / "params.yaml")
    return root


def write_variants(
    source: Path, directory: Path, indices: Iterable[int], size: tuple[int, int] | None = None
) -> Path:
    """Write the images of `source` at `indices`. Indices past the end give ever tighter crops."""
    paths = list(find_input_images(source).values())
    directory.mkdir(parents=True, exist_ok=True)
    for index in indices:
        crop, source_index = divmod(index, len(paths))
        target = directory / f"{index * 7919 % 100_003:06}.jpg"  # Interleaves new and old names.
        if not crop and not size:
            shutil.copyfile(paths[source_index], target)
            continue
        image = Image.fromarray(read_image(paths[source_index]).pixels[crop:, crop:])
        image.resize(size or image.size, Image.Resampling.BICUBIC).save(target, quality=92)
    return directory
