"""Helpers that generate images and run small workspaces."""

import csv
import io
import json
import os
import socket
import subprocess
import sys
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pillow_heif
from click.testing import CliRunner
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from ruamel.yaml import YAML

from pseudosal.cli import main
from pseudosal.storage.store import Store

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
DETECT = "detect mc", "detect hs", "detect dsr", "detect rbd"
LABELLING = "scan", "ingest", *DETECT, "embed", "refine", "weed", "fuse", "export"
MARKUP = "<img src=x onerror=alert(1)></script>'\"&amp; {{7*7}} $(a) #?%20+.png"
NAMES = "00.png", "01.png", "02.jpg", "my red cat.png", MARKUP


def generate_scene(seed, height=90, width=120):
    """Return an image of a colored ellipse on a noisy background, and its mask."""
    rng = np.random.default_rng(seed)
    mask = np.zeros((height, width), np.uint8)
    center = (rng.uniform(0.4, 0.6, 2) * (width, height)).astype(int).tolist()
    axes = (rng.uniform(0.15, 0.28, 2) * (width, height)).astype(int).tolist()
    cv2.ellipse(mask, center, axes, rng.uniform(0, 30), 0, 360, 255, -1)
    return paint_mask(mask, rng), mask


def paint_mask(mask, rng):
    colors = np.where(mask[..., None], (220, 50, 40), (70, 120, 90)) + rng.integers(-20, 20, 3)
    return (colors + rng.normal(0, 4, colors.shape)).clip(0, 255).astype(np.uint8)


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    if path.suffix == ".heic" or options.get("format") == "heif":  # pi-heif only decodes.
        image.info |= {key: options.pop(key) for key in ("exif", "thumbnails") if key in options}
        Image.register_save("TESTS-HEIF", pillow_heif.as_plugin._save_heif)
        options["format"] = "TESTS-HEIF"
    image.save(path, **options)
    return path


def edit_png(path, in_place=False, level=1):
    """Invert a corner of a PNG, preserving its text tags, and return the new file's bytes."""
    with Image.open(path) as image:
        tags, pixels, stream = PngInfo(), np.array(image), io.BytesIO()
        for key, text in image.text.items():
            tags.add_text(key, text)
    pixels[:9, :9] = 255 - pixels[:9, :9]
    Image.fromarray(pixels).save(stream, "PNG", pnginfo=tags, compress_level=level)
    mode = path.stat().st_mode
    path.chmod(0o644) if in_place else path.unlink()
    path.write_bytes(stream.getvalue())
    path.chmod(mode)
    return stream.getvalue()


def load_image(path):
    with Image.open(path) as image:
        return np.array(image)


def write_scenes(directory, count):
    for seed in range(count):
        pixels, mask = generate_scene(seed)
        save_image(directory / "images" / f"{seed:02}.png", pixels)
        save_image(directory / "masks" / f"{seed:02}.png", mask)


def measure_iou(first, second):
    first, second = first > 127, second > 127
    return (first & second).sum() / (first | second).sum()


def run_cli(*arguments, cwd=".", fails=False):
    """Run a command in this process and return its output. Uncaught exceptions propagate."""
    with chdir(cwd):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result.output if fails else result.stdout


@contextmanager
def capture_logs():
    """Capture the lines that commands log to standard error."""
    lines = []
    with mock.patch("tqdm.tqdm.write", lambda line, file: lines.append(line)):
        yield lines


def run_stages(root, stages=LABELLING):
    for stage in stages:
        run_cli(*stage.split(), cwd=root)


def run_command(*arguments, cwd, fails=False, **variables):
    """Run a program without activating the virtual environment and return its output."""
    environment = os.environ | {"PATH": os.defpath} | variables
    result = subprocess.run(
        list(map(str, arguments)),
        cwd=cwd,
        env=environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert (result.returncode != 0) == fails, result.stdout
    return result.stdout


@contextmanager
def start_server(root, open_browser=False):
    command = [sys.executable, "-m", "pseudosal", "review"]
    command += [] if open_browser else ["--no-browser"]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def run_dvc(root, *arguments, **variables):
    return run_command(BIN / "dvc", *arguments, cwd=root, **variables)


def parse_executed_stages(output):
    return [line.split("'")[1] for line in output.splitlines() if line.startswith("Running stage")]


def set_params(root, changes):
    yaml = YAML()
    params = yaml.load(root / "params.yaml")
    for key, value in changes.items():
        *groups, name = key.split(".")
        group = params
        for part in groups:
            group = group[part]
        group[name] = value
    yaml.dump(params, root / "params.yaml")


def write_mark(root, image, verdict):
    marks = {image: {"verdict": verdict, "outline": "0" * 256}}
    (root / "review.json").write_text(json.dumps({"format": 1, "marks": marks}))


def read_manifest(root):
    with (root / "outputs/manifest.csv").open(encoding="utf-8", newline="") as stream:
        return {row["image"]: row for row in csv.DictReader(stream)}


def open_store(root, name):
    return Store.open(root / "stores" / f"{name}.zarr")


def read_tree(directory):
    return {
        str(p.relative_to(directory)): p.read_bytes() for p in directory.rglob("*") if p.is_file()
    }
