"""Saving and loading a model directory: `model.safetensors` and its `config.json`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from pseudosal.errors import PseudosalError
from pseudosal.models.segmenter import Backbone, Segmenter
from pseudosal.pipeline.execution.devices import choose_device, run_inference, use_seed
from pseudosal.plugins import NETWORKS, PRETRAINED_DIRECTORY, load_plugin
from pseudosal.storage.files import hash_file, read_json, write_json

BackboneT = TypeVar("BackboneT")

MODEL_FORMAT = 2
BACKBONE_FILE = "backbone.safetensors"


class FrozenFeatures(BaseModel):
    """The configuration of the frozen backbone whose features are a network's input."""

    backbone: str
    size: int
    blocks: list[int]
    least_variety: float


class ModelConfig(BaseModel):
    """The schema of `config.json`, from which the network is rebuilt."""

    format: int = MODEL_FORMAT
    network: str
    architecture: dict[str, Any]  # Constructor arguments of the network class.
    features: FrozenFeatures | None  # None if the network's input is pixels.
    canvas: int
    snap: bool
    lean: bool = False  # Whether to center and bias the logits, as for the pretrained network.
    walk: bool = True  # Whether to diffuse the map over similar patches.
    digests: dict[str, str] = {}  # Per weights file, because safetensors has no checksum.

    @property
    def needs_snapping(self) -> bool:
        """Whether masks are snapped outside the graph: a network on pixels has no decoder."""
        return self.snap and not self.features


@dataclass(frozen=True)
class Model:
    """A loaded network with its configuration and device."""

    config: ModelConfig
    network: nn.Module
    device: torch.device

    def build_segmenter(self, backbone: Backbone | None = None) -> Segmenter:
        """Return the model's complete graph. Without a `backbone`, it must be given features."""
        if not (spec := self.config.features):
            return Segmenter(self.network)
        options = len(spec.blocks), spec.least_variety, self.config.lean, self.config.walk
        return Segmenter(self.network, backbone, *options)

    def predict_logits(self, inputs: np.ndarray) -> np.ndarray:
        """Return the network's own logits (B, h, w) for `inputs`: resized images or features."""
        return run_inference(lambda batch: [self.network(batch)[:, 0]], self.device, inputs)[0]


def save_model(directory: Path, model: Model, backbone: nn.Module | None = None) -> None:
    """Write `model` to `directory`. Pass `backbone` if its weights cannot be loaded by name."""
    directory.mkdir(parents=True, exist_ok=True)
    digests = {}
    for name, module in {"model.safetensors": model.network, BACKBONE_FILE: backbone}.items():
        if module:
            tensors = {key: value.cpu().contiguous() for key, value in module.state_dict().items()}
            (directory / name).write_bytes(save(tensors))
            digests[name] = hash_file(directory / name)
    write_json(directory / "config.json", model.config.model_dump() | {"digests": digests})


def load_model(directory: Path, device: torch.device | None = None) -> Model:
    """Load a model onto `device`; raise PseudosalError if `directory` is corrupt or mismatched."""
    if not (directory / "config.json").is_file():
        raise PseudosalError(f"{directory} is not a model directory: it has no config.json")
    try:
        raw_config = read_json(directory / "config.json")
        if raw_config["format"] > MODEL_FORMAT:
            raise PseudosalError(f"{directory} was saved by a newer version: upgrade pseudosal")
        config = ModelConfig.model_validate(raw_config)
        for name, digest in config.digests.items():
            if hash_file(directory / name) != digest:
                raise PseudosalError(f"{directory / name} is damaged, or belongs to another model")
        network = load_plugin(NETWORKS, config.network).Network(**config.architecture)
        tensors = load_file(directory / "model.safetensors")
        network.load_state_dict(_migrate_tensors(tensors, config))
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:200]
        raise PseudosalError(
            f"{directory} is not a complete model of pseudosal's: {cause}"
        ) from error
    device = device or choose_device()
    return Model(config, network.eval().to(device), device)


def load_backbone(
    model: Model, directory: Path, weights: Path | None, build: Callable[..., BackboneT]
) -> BackboneT | None:
    """Build the model's frozen backbone, if any, from `weights`, else `directory`, else the hub."""
    if not (spec := model.config.features):
        return None
    stored_path = BACKBONE_FILE in model.config.digests and directory / BACKBONE_FILE
    return build(spec.backbone, weights or stored_path or True, spec.size, spec.blocks)


def get_shared_model(directory: Path) -> Model:
    """Return this process's copy of a model, on the CPU: a GPU would need memory per process."""
    torch.set_num_threads(1)  # The callers are worker threads, one per core.
    with use_seed(0):
        return _load_cached(directory, read_model_version(directory))


def read_model_version(directory: Path) -> bytes:
    """Return a cache key that changes with the weights: `config.json`, which has their digest."""
    return path.read_bytes() if (path := directory / "config.json").is_file() else b""


@lru_cache(maxsize=2)
def _load_cached(directory: Path, version: bytes) -> Model:
    return load_model(directory, torch.device("cpu"))


def _migrate_tensors(tensors: dict[str, Tensor], config: ModelConfig) -> dict[str, Tensor]:
    """Add the pretrained decoder to a BCNet of format 1. It works with any backbone's features."""
    if config.format > 1 or not config.features:
        return tensors
    pretrained = load_file(PRETRAINED_DIRECTORY / "model.safetensors")
    return tensors | {key: value for key, value in pretrained.items() if key.startswith("decoder.")}
