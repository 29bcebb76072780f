"""Train one network on the kept labels, and measure its agreement with the held-out labels."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from pseudosal.inference.model_directory import (
    Model,
    load_backbone,
    load_model,
    save_model,
)
from pseudosal.models.backbones import FrozenViT
from pseudosal.pipeline.execution.devices import use_seed
from pseudosal.pipeline.execution.scratch import open_scratch_directory
from pseudosal.pipeline.workspace import Workspace
from pseudosal.plugins import NETWORKS, load_plugin
from pseudosal.storage.files import publish_directory, read_json, write_json
from pseudosal.storage.store import Store
from pseudosal.storage.tables import write_csv
from pseudosal.threshold import binarize
from pseudosal.training.decoder_task import train_decoder
from pseudosal.training.loop import TrainingTask, train_network
from pseudosal.training.process_group import run_in_processes
from pseudosal.training.tasks import Examples, build_model_config, build_task, train_head
from pseudosal.training.validation import Validator, format_validation

MAX_HELD_OUT, MAX_CHECKED = 100, 32


def run_train(workspace: Workspace, network: str) -> str:
    """Write `outputs/models/<network>`."""
    params = getattr(workspace.params.train, network)
    inputs, labels = map(workspace.open_store, params.stores)
    task = build_task(network, params, Examples(inputs, labels))
    held_out = _select_held_out(workspace, task.rows, params.held_out)
    task = replace(task, rows=np.setdiff1d(task.rows, held_out))
    digests = [store.attributes["digest"] for store in (inputs, labels)]
    dependencies = (
        params.model_dump(),
        digests,
        [*map(workspace.read_weights_digests, (network, "refine"))],
    )
    with open_scratch_directory(workspace, f"train@{network}", *dependencies) as scratch:
        run_in_processes(
            partial(_train_and_save, workspace, network, inputs, task, held_out, scratch), scratch
        )
        metrics = read_json(scratch / "model" / "agreement.json")
        publish_directory(scratch / "model", workspace.outputs / "models" / network)
    return format_validation(network, metrics)


def _select_held_out(workspace: Workspace, rows: np.ndarray, fraction: float) -> np.ndarray:
    """Sample `fraction` of `rows` for validation. Corrections, the best labels, are excluded."""
    images = workspace.open_store("ingest")
    pool = rows[~np.isin(images.read("image")[rows].tolist(), [*workspace.corrected])]
    return images.sample_rows(pool, min(int(fraction * len(pool)), MAX_HELD_OUT), seed=0)


def _train_and_save(
    workspace: Workspace,
    name: str,
    inputs: Store,
    task: TrainingTask,
    held_out: np.ndarray,
    scratch: Path,
    rank: int,
    device: torch.device,
) -> None:
    params = getattr(workspace.params.train, name)
    config = build_model_config(workspace.params, name, inputs)
    weights = {
        key: workspace.locate_weights(path) for key, path in params.weights_locations.items()
    }
    with use_seed(params.seed):
        network = load_plugin(NETWORKS, name).Network(**config.architecture, **weights)
    if config.features:
        config.features.least_variety = _choose_min_variance(workspace, inputs)
        directory = workspace.pretrained_directory
        pretrained = load_model(directory).network if directory else None
        losses = train_head(network, pretrained, task, params, device, scratch)
        if steps := params.decoder_steps:
            segmenter = Model(config, network.to(device), device).build_segmenter()
            images = workspace.open_store("ingest")
            losses += train_decoder(segmenter, images, task, steps, params.seed, device)
    else:
        checkpoint = scratch / "checkpoint.pt"
        losses = train_network(
            network, task, params, device, name=f"train@{name}", checkpoint=checkpoint
        )
    if rank > 0:
        return
    model = Model(config, network.eval(), device)
    model, metrics = _validate_model(workspace, model, inputs, task.rows, held_out)
    source = workspace.params.embed.weights
    backbone = (
        load_backbone(model, scratch, workspace.resolve_location(source), FrozenViT)
        if source
        else None
    )
    save_model(scratch / "model", model, backbone.model if backbone else None)
    write_json(scratch / "model" / "agreement.json", metrics)
    rows = [{"epoch": epoch, "loss": f"{loss:.5f}"} for epoch, loss in enumerate(losses, 1)]
    write_csv(scratch / "model" / "losses.csv", ["epoch", "loss"], rows)


def _choose_min_variance(workspace: Workspace, features: Store) -> float:
    """Return the "no object" variance threshold, well below any image corrected to an object."""
    threshold, variances = workspace.params.refine.least_variety, features.read("variety")
    if not workspace.corrected:
        return threshold
    labels = workspace.open_store("fuse")
    is_corrected = np.isin(features.read("image").tolist(), [*workspace.corrected])
    rows = np.flatnonzero(is_corrected | (variances < threshold))
    with_object = [row for row in rows if binarize(labels.read("label", row)).any()]
    return min(threshold, float(variances[with_object].min(initial=np.inf)) / 2)


def _validate_model(
    workspace: Workspace, model: Model, inputs: Store, trained: np.ndarray, held_out: np.ndarray
) -> tuple[Model, dict[str, float]]:
    validator = Validator(workspace.open_store("ingest"), workspace.open_store("fuse"))
    trained = trained[:: -(-len(trained) // MAX_CHECKED)]
    validator.require_learned(model, inputs, trained)
    model = validator.select_diffusion(model, inputs, trained)
    rows = held_out if len(held_out) else trained
    metrics = {"held_out": len(held_out), "iou": validator.measure_agreement(model, inputs, rows)}
    if workspace.pretrained_directory:
        pretrained = load_model(workspace.pretrained_directory)
        metrics["shipped_iou"] = validator.measure_agreement(
            pretrained, workspace.open_store("embed"), rows
        )
    return model, metrics
