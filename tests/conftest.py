import os
import shutil

import pytest
import timm
import torch
from helpers import LABELLING, run_cli, run_stages, set_params, write_scenes
from hypothesis import settings
from safetensors.torch import save_file

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would send telemetry.
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Run the slowest test files first to balance the load between processes."""
    items.sort(key=lambda item: item.path.name not in ("test_docs.py", "test_dvc.py"))


@pytest.fixture(scope="session")
def tiny_params(tmp_path_factory):
    """Return params for low-resolution labelling and an RMMDF with small, random backbones."""
    directory = tmp_path_factory.mktemp("weights")
    torch.manual_seed(0)
    for name in "test_vit", "test_resnet", "vgg11":
        weights = timm.create_model(name).state_dict()
        weights = {key: value for key, value in weights.items() if "pre_logits" not in key}
        save_file(weights, directory / f"{name}.safetensors")
    return {
        "ingest.canvas": 96,
        "embed.size": 140,
        "train.bcnet.dropout": 0,
        "refine.grid": 48,
        "train.bcnet.epochs": 2,
        "train.bcnet.least_steps": 12,
        "train.rmmdf.least_steps": 12,
        "train.rmmdf.learning_rate": 0.02,
        "train.rmmdf.resnet": "test_resnet",
        "train.rmmdf.resnet_weights": str(directory / "test_resnet.safetensors"),
        "train.rmmdf.vgg": "vgg11",
        "train.rmmdf.vgg_weights": str(directory / "vgg11.safetensors"),
        "train.rmmdf.batch": 8,
        "train.rmmdf.size": 32,
        "train.rmmdf.width": 8,
    }


@pytest.fixture(scope="session")
def local_vit_params(tiny_params):
    """Return params that load an alternative frozen backbone from a local file."""
    return {
        "embed.backbone": "test_vit",
        "embed.weights": tiny_params["train.rmmdf.vgg_weights"].replace("vgg11", "test_vit"),
        "embed.size": 160,
        "embed.blocks": [1, 6],
        "refine.head_start": False,
        "refine.attention": False,
        "refine.least_variety": 0.001,
    }


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenes")
    write_scenes(directory, 8)
    return directory


@pytest.fixture(scope="session")
def make_workspace(tiny_params):
    def create_workspace(root, images, *options, **changes):
        run_cli("init", root, "--images", images, *options)
        set_params(root, tiny_params | changes)
        return root

    return create_workspace


@pytest.fixture(scope="session")
def labeled_workspace(tmp_path_factory, scenes, make_workspace):
    """Return a shared labelled workspace, which tests must not modify."""
    root = tmp_path_factory.mktemp("finished")
    make_workspace(root, scenes / "images", "--masks", scenes / "masks")
    run_stages(root, (*LABELLING, "evaluate"))
    return root


@pytest.fixture
def workspace(labeled_workspace, tmp_path):
    """Return a writable copy of the labelled workspace."""
    return shutil.copytree(labeled_workspace, tmp_path / "workspace", symlinks=True)
