import json
import shutil

import pytest
from helpers import (
    capture_logs,
    generate_scene,
    load_image,
    measure_iou,
    open_store,
    read_tree,
    run_cli,
)
from safetensors.torch import load_file

from pseudosal.api import bootstrap

TRAINING = {"epochs": 2, "least_steps": 40, "streams": 0, "dropout": 0, "held_out": 0}


def shrink_generation(values):
    return values | {
        "ingest": {"canvas": 96},
        "embed": {"size": 140},
        "refine": values["refine"] | {"batch": 2, "grid": 48},
        "train": {"bcnet": TRAINING | {"decoder_steps": 3 * ("train" in values)}},
    }


LAST_GENERATION = shrink_generation(bootstrap.GENERATIONS[-1])


@pytest.fixture
def small_generations(monkeypatch, tmp_path):
    """Keep only a small first generation, and make the bundled weights unavailable."""
    monkeypatch.setattr(bootstrap, "GENERATIONS", [shrink_generation(bootstrap.FIRST_GENERATION)])
    monkeypatch.setattr(bootstrap, "PREDICTION_FEATURES", {"size": 154})
    for module in "pipeline.workspace", "inference.model_directory":
        monkeypatch.setattr(f"pseudosal.{module}.PRETRAINED_DIRECTORY", tmp_path / "absent")


def test_bootstrap_learns_from_detectors_and_resumes(small_generations, scenes, tmp_path):
    root = tmp_path / "work"
    run_cli("bootstrap", scenes / "images", root)
    refined, first = open_store(root, "refined"), read_tree(root / "generations/1")
    assert refined.read("source").tolist() == ["mc", "hs", "dsr", "rbd"]
    assert refined.read("loss").shape == (2, 4, 3)
    bootstrap.GENERATIONS.append(LAST_GENERATION)
    with capture_logs() as lines:
        run_cli("bootstrap", scenes / "images", root)
    assert [line for line in lines if line.startswith(("Generation", "embed"))] == [
        "Generation 2 of 2"
    ]
    assert read_tree(root / "generations/1") == first
    before, after = (load_file(root / f"generations/{n}/model.safetensors") for n in (1, 2))
    assert not before["decoder.full_size.steps.0.output"].any()
    assert after["decoder.full_size.steps.0.output"].any()
    model = shutil.move(root / "pretrained", tmp_path / "model")
    assert json.loads((model / "config.json").read_text())["features"]["size"] == 154
    run_cli("predict", scenes / "images/03.png", tmp_path, "--model", model)
    assert measure_iou(load_image(tmp_path / "03.png"), generate_scene(3)[1]) > 0.9


def test_bootstrap_refuses_another_workspace(workspace, scenes):
    before = (workspace / "params.yaml").read_text()
    assert "another workspace" in run_cli("bootstrap", scenes / "images", workspace, fails=True)
    assert (workspace / "params.yaml").read_text() == before
