"""Check CUDA against the CPU, and time both networks at the papers' sizes.

It uses random weights and a generated store, so it needs no internet access, DVC or Dask.
"""

import copy
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import torch
from torch import nn

from pseudosal.models.networks.bcnet import BCNet
from pseudosal.models.networks.rmmdf import RMMDF
from pseudosal.pipeline.config.params import Bcnet, Params, Rmmdf
from pseudosal.pipeline.config.recipes import RECIPES
from pseudosal.pipeline.execution.devices import choose_device, use_mixed_precision
from pseudosal.storage.store import Store
from pseudosal.training.loop import train_network
from pseudosal.training.tasks import Examples, build_task


def generate_examples(directory: Path, count: int) -> Examples:
    rng, stores = np.random.default_rng(0), []
    for kind, name, shape in ("images", "pixels", (352, 352, 3)), ("labels", "label", (352, 352)):
        store = Store(directory / f"{kind}.zarr")
        store.allocate_arrays(kind, {"image": count, "y": 352, "x": 352, "channel": 3})
        store.write(name, 0, rng.integers(0, 256, (count, *shape), np.uint8))
        store.mark_complete(kind, {"image": list(map(str, range(count)))}, {})
        stores.append(store)
    return Examples(*stores)


@torch.inference_mode()
def check_device(name: str, network: nn.Module, pixels: torch.Tensor, device: torch.device) -> None:
    expected = copy.deepcopy(network).eval()(pixels)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        actual = copy.deepcopy(network).to(device).eval()(pixels.to(device)).cpu()
    # Use the mean error: unpooling moves a value wherever round-off breaks a near tie.
    error = (actual - expected).abs().mean() / expected.abs().mean()
    print(f"{name}: {device} differs from the CPU by {error:.1e} of the output")
    if not error < 1e-2:
        raise click.ClickException(f"{name} gives other outputs on {device}")


def time_training(
    name: str, network: nn.Module, params: Bcnet | Rmmdf, examples: Examples, device: torch.device
) -> None:
    task, ends = build_task(name.lower(), params, examples), []
    train_network(
        network, task, params, device, after_epoch=lambda _: ends.append(time.perf_counter())
    )
    print(f"{name} trains at {len(task.rows) / (ends[-1] - ends[-2]):.1f} images/s with loading")


@torch.inference_mode()
def time_prediction(
    name: str, network: nn.Module, pixels: torch.Tensor, device: torch.device
) -> None:
    network.eval()
    for _ in range(2):  # The first pass warms up.
        start = time.perf_counter()
        with use_mixed_precision(device):
            for batch in pixels.split(16):
                network(batch.to(device))[:, 0].sigmoid().cpu()
    print(f"{name} predicts {len(pixels) / (time.perf_counter() - start):.1f} images/s")


@click.command(help=__doc__)
@click.option("--images", default=400, help="Images to generate; 2 is enough for a CPU.")
def main(images: int) -> None:
    device, paper = choose_device(), Params.model_validate(RECIPES["paper"]).train
    torch.manual_seed(0)
    networks = {
        "BCNet": (BCNet(paper.bcnet.backbone, paper.bcnet.size, streams=4), paper.bcnet),
        "RMMDF": (RMMDF(paper.rmmdf.resnet, paper.rmmdf.vgg), paper.rmmdf),
    }
    print(
        torch.cuda.get_device_name(device) if device.type == "cuda" else "No GPU: nothing to check"
    )
    with tempfile.TemporaryDirectory() as directory:
        examples = generate_examples(Path(directory), images)
        pixels = torch.from_numpy(examples.inputs.read("pixels"))
        for name, (network, params) in networks.items():
            if device.type != "cpu":
                check_device(name, network, pixels[:2], device)
            time_training(name, network, params.model_copy(update={"epochs": 2}), examples, device)
            time_prediction(name, network, pixels, device)


if __name__ == "__main__":
    main()
