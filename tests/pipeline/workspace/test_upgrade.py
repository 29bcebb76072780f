"""`released/` holds workspaces of two generated images, written by 0.2.1 and 0.5.0."""

import tarfile

import numpy as np
import pytest
import torch
from helpers import (
    BIN,
    ROOT,
    edit_png,
    generate_scene,
    load_image,
    measure_iou,
    read_manifest,
    read_tree,
    run_cli,
    run_command,
    run_dvc,
)

from pseudosal import LabelDataset
from pseudosal.models.networks.rmmdf import RMMDF
from pseudosal.pipeline.config.loading import load_params
from pseudosal.pipeline.config.params import Params
from pseudosal.pipeline.workspace import Workspace


@pytest.fixture
def released(tmp_path, request):
    with tarfile.open(
        ROOT / f"tests/released/format-{getattr(request, 'param', 1)}.tar.xz"
    ) as archive:
        archive.extractall(tmp_path / "work", filter="data")
    run_command("git", "init", cwd=tmp_path / "work")
    return tmp_path / "work"


def test_repro_upgrades_released_workspace(released):
    edited, path = edit_png(released / "outputs/masks/00.png", level=6), f"{BIN}:/usr/bin:/bin"
    first_output = run_dvc(released, "repro", "export", PATH=path, fails=True)
    assert "run the same command again" in first_output
    run_dvc(released, "repro", "export", PATH=path)
    assert (released / "dvc.yaml").read_text() == (ROOT / "dvc.yaml").read_text()
    assert [row["reason"] for row in read_manifest(released).values()] == [
        "corrected",
        "dropped in review",
    ]
    assert read_tree(released / "corrections") == {"00.png": edited}
    assert "theta: 0.5  # suits my pictures" in (released / "params.yaml").read_text()


def test_released_params_update_unmodified_defaults(released):
    assert Workspace(released).params == Params.model_validate(
        {
            "scan": {"images": "photos"},
            "ingest": {"canvas": 224},
            "detect": {"methods": ["mc", "rbd"]},
            "embed": {"size": 224},
            "refine": {"grid": 96},
            "fuse": {"theta": 0.5},
            "train": {"bcnet": {"epochs": 40}},
        }
    )


@pytest.mark.parametrize("released", [1, 2], indirect=True)
def test_released_stores_open_without_migration(released):
    assert LabelDataset(released).ids == ["00.jpg"]
    for path in released.rglob("*.zarr"):
        run_cli("inspect", path, "--image", "00.jpg", "--png", released / "trace.png")
    for stage in "export", "evaluate", "report", "weed", "fuse", "export":
        run_cli(stage, cwd=released)
    assert (
        measure_iou(load_image(released / "outputs/masks/00.png"), generate_scene(0, 224, 224)[1])
        > 0.9
    )


def test_released_model_predicts(released):
    run_cli("predict", "photos", "out", "--model", "outputs/models/bcnet", cwd=released)
    assert measure_iou(load_image(released / "out/00.png"), generate_scene(0, 224, 224)[1]) > 0.9


def test_upgrade_preserves_edited_pipeline(released):
    edited_text = (released / "dvc.yaml").read_text() + "# mine\n"
    (released / "dvc.yaml").write_text(edited_text)
    assert "carry your edits over" in run_cli("scan", cwd=released, fails=True)
    assert (released / "dvc.yaml").read_text() == edited_text
    (released / "dvc.yaml").write_text((released / "dvc.yaml.new").read_text() + "# mine\n")
    run_cli("scan", cwd=released)
    assert (released / "dvc.yaml").read_text().endswith("# mine\n")


@pytest.mark.parametrize("format_version", [2, 3, 4])
def test_released_parameter_files_take_current_defaults(format_version):
    assert load_params(ROOT / f"tests/released/format-{format_version}.yaml") == Params()


def test_rmmdf_matches_version_0_3_output():
    network = RMMDF("test_resnet", "vgg11", size=32, width=4, stages=3, light_vgg=True).eval()
    rng = np.random.default_rng(0)
    for name, values in sorted(network.state_dict().items()):
        if name.endswith(("weight", "bias")):
            values[:] = torch.tensor(rng.normal(0, values[0].numel() ** -0.5, values.shape))
    logits = network(torch.tensor(generate_scene(0, 32, 32)[0][None]))
    assert logits[0].std((1, 2)).tolist() == pytest.approx([1.0078, 0.40939, 0.41663], rel=1e-3)
