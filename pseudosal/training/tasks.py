"""The configuration and training task of each network, built from the parameters."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from pseudosal.errors import PseudosalError
from pseudosal.inference.model_directory import FrozenFeatures, ModelConfig
from pseudosal.models.networks.bcnet import BCNet
from pseudosal.pipeline.config.params import Bcnet, Params, Training
from pseudosal.plugins import NETWORKS, load_plugin
from pseudosal.storage.store import Store
from pseudosal.training.augmentation import (
    Augment,
    drop_channels,
    flip_horizontal,
    skip_augmentation,
    warp_images,
)
from pseudosal.training.loop import Batch, TrainingTask, train_network

CAPSULE_RATE_FACTOR = 5  # Multiplies the trunk's learning rate.


@dataclass(frozen=True)
class Examples:
    """A reader of training batches from an input store and a label store."""

    inputs: Store  # Resized images, or their features.
    labels: Store  # The fused labels, or the refined maps.

    def __call__(self, rows: np.ndarray) -> Batch:
        inputs = read_inputs(self.inputs, rows)
        if "label" in self.labels:
            return inputs, self.labels.read("label", rows)[:, None]
        return inputs, self.labels.read("maps", rows, -1)


def read_inputs(inputs: Store, rows: np.ndarray) -> np.ndarray:
    """Return the resized images or the features of `rows`, whichever `inputs` contains."""
    return inputs.read("pixels" if "pixels" in inputs else "features", rows)


def build_task(network: str, params: Training, examples: Examples) -> TrainingTask:
    """Build the training task of `network`: the kept rows, the loss and the augmentation."""
    rows = np.arange(examples.labels["image"].shape[0])
    if "keep" in examples.labels:
        rows = rows[examples.labels.read("keep")]
    if not len(rows):
        raise PseudosalError(
            "every image was weeded, so there is nothing to train on: outputs/manifest.csv gives "
            "the reasons. Add images that show an object, or lower weed.least_confidence"
        )
    compute_loss = load_plugin(NETWORKS, network).compute_loss
    loss = partial(compute_loss, **_select_arguments(params, compute_loss))
    return TrainingTask(rows, examples, loss, _select_augmentation(params))


def _select_augmentation(params: Training) -> Augment:
    if not params.augment:
        return flip_horizontal if params.always_flips else skip_augmentation
    if isinstance(params, Bcnet) and not params.backbone:
        return partial(drop_channels, params.dropout)
    return warp_images


def _select_arguments(params: Training, function: Callable[..., Any]) -> dict[str, Any]:
    """Return the `params` that `function` takes by name, except pretrained weight locations."""
    names = set(inspect.signature(function).parameters)
    return params.model_dump(include=names, exclude=set(params.weights_locations))


def train_head(
    network: BCNet,
    pretrained: nn.Module | None,
    task: TrainingTask,
    params: Bcnet,
    device: torch.device,
    scratch: Path,
) -> list[float]:
    """Train BCNet on frozen features: the trunk, then the capsules on its residual. Return losses.

    Routing costs twenty times as much as the trunk, so it gets few steps. Its output starts at
    zero: with the published initialization, those steps would only cancel the initial noise.
    """
    trunk = network.without_streams()
    if pretrained:
        for name in "trunk", "classifier", "decoder":
            network.get_submodule(name).load_state_dict(pretrained.get_submodule(name).state_dict())
    losses = train_network(
        trunk, task, params, device, name="train@bcnet", checkpoint=scratch / "trunk.pt"
    )
    if not network.streams:
        return losses
    trunk.requires_grad_(False)
    network.silence_streams()
    steps = -(-params.least_steps // 6) or len(task.rows) // params.batch
    rows = np.random.default_rng(params.seed).permutation(task.rows)[: (steps + 1) * params.batch]
    rate = CAPSULE_RATE_FACTOR * params.learning_rate
    config = params.model_copy(update={"epochs": 1, "least_steps": steps, "learning_rate": rate})
    network.decoder.requires_grad_(False)  # Distributed training rejects unused parameters.
    losses += train_network(network, replace(task, rows=rows), config, device, name="capsules")
    network.decoder.requires_grad_()
    return losses


def build_model_config(params: Params, network: str, inputs: Store) -> ModelConfig:
    """Build the configuration of `network` from `params` and the attributes of `inputs`."""
    network_params, features = getattr(params.train, network), None
    architecture = _select_arguments(network_params, load_plugin(NETWORKS, network).Network)
    if inputs.attributes["kind"] == "features":
        _, architecture["size"], _, architecture["channels"] = inputs["features"].shape
        embed_params = inputs.attributes["parameters"]
        features = FrozenFeatures(**embed_params, least_variety=params.refine.least_variety)
    return ModelConfig.model_validate(
        {
            "network": network,
            "architecture": architecture,
            "features": features,
            "canvas": params.ingest.canvas,
            "snap": network_params.snap,
            "lean": bool(features) and params.refine.head_start,
        }
    )
