import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import (
    capture_logs,
    edit_png,
    generate_scene,
    load_image,
    measure_iou,
    open_store,
    read_tree,
    run_cli,
    run_stages,
    save_image,
    set_params,
    write_scenes,
)
from PIL import Image
from safetensors.torch import load_file
from torchvision.transforms import v2

import pseudosal
from pseudosal.inference.model_directory import load_backbone, load_model
from pseudosal.models.backbones import FrozenViT
from pseudosal.plugins import PRETRAINED_DIRECTORY
from pseudosal.refinement import mva


@pytest.fixture(scope="module")
def trained_workspace(labeled_workspace, scenes, tmp_path_factory):
    root = shutil.copytree(
        labeled_workspace, tmp_path_factory.mktemp("trained") / "workspace", symlinks=True
    )
    test_params = {
        "scan.test_images": str(scenes / "images"),
        "scan.test_masks": str(scenes / "masks"),
    }
    set_params(root, test_params | {"train.bcnet.least_steps": 30, "train.rmmdf.least_steps": 30})
    run_stages(root, ["scan", "train bcnet", "train rmmdf", "test bcnet", "test rmmdf"])
    return root


@pytest.mark.parametrize("network", ["bcnet", "rmmdf"])
def test_copied_model_reproduces_test_scores(trained_workspace, scenes, tmp_path, network):
    test_metrics = json.loads((trained_workspace / f"outputs/tests/{network}.json").read_text())
    assert test_metrics["scored"] == 8
    assert test_metrics["iou"] > 0.8
    model = shutil.copytree(trained_workspace / "outputs/models" / network, tmp_path / "model")
    run_cli("predict", scenes / "images", tmp_path / "out", "--model", model)
    scores = json.loads(run_cli("score", tmp_path / "out", scenes / "masks", "--json"))
    assert scores["mae"] == pytest.approx(test_metrics["mae"], abs=1e-4)


def test_predict_into_input_directory_preserves_files(trained_workspace, tmp_path):
    pixels, mask = generate_scene(3)
    for name in "a.png", "b.jpg":
        save_image(tmp_path / name, pixels)
    (tmp_path / "empty.jpg").touch()
    before, model = read_tree(tmp_path), trained_workspace / "outputs/models/bcnet"
    for _ in range(2):
        assert run_cli("predict", tmp_path, tmp_path, "--model", model).startswith("2 masks")
    assert read_tree(tmp_path).keys() - before.keys() == {"a.png.png", "b.png", "manifest.csv"}
    assert before.items() <= read_tree(tmp_path).items()
    assert measure_iou(load_image(tmp_path / "a.png.png"), mask) > 0.8
    edited = edit_png(tmp_path / "b.png")
    assert "b.png would be overwritten" in run_cli("predict", tmp_path, tmp_path, fails=True)
    assert (tmp_path / "b.png").read_bytes() == edited
    other_path = save_image(tmp_path / "elsewhere/a.jpg", pixels)
    assert "would be overwritten" in run_cli(
        "predict", other_path, tmp_path, "--model", model, fails=True
    )


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        (
            "model.safetensors",
            lambda data: data[:-4] + b"flip",
            "is damaged, or belongs to another model",
        ),
        ("config.json", lambda data: data[:40], "is not a complete model"),
        (
            "config.json",
            lambda data: data.replace(b'"streams": 4', b'"streams": 2'),
            "is not a complete model",
        ),
        (
            "config.json",
            lambda data: data.replace(b'"format": 2', b'"format": 3'),
            "upgrade pseudosal",
        ),
    ],
)
def test_corrupt_model_reports_error(trained_workspace, scenes, tmp_path, name, corrupt, message):
    model = shutil.copytree(trained_workspace / "outputs/models/bcnet", tmp_path / "model")
    (model / name).write_bytes(corrupt((model / name).read_bytes()))
    assert message in run_cli("predict", scenes / "images", tmp_path, "--model", model, fails=True)


def test_trained_bcnet_replaces_pretrained_network(trained_workspace, workspace):
    before, models = (
        open_store(workspace, "refined").read("maps"),
        trained_workspace / "outputs/models",
    )
    set_params(workspace, {"refine.pretrained_weights": str(models / "bcnet/model.safetensors")})
    run_stages(workspace, ["scan", "refine"])
    changed = open_store(workspace, "refined").read("maps")[:, 0] != before[:, 0]
    assert changed.any((0, 2, 3)).tolist() == [False] * 5 + [True]
    set_params(workspace, {"refine.pretrained_weights": str(models / "rmmdf/model.safetensors")})
    assert "is not a BCNet" in run_cli("refine", cwd=workspace, fails=True)


def test_model_bundles_local_backbone(workspace, local_vit_params, scenes, tmp_path):
    set_params(workspace, local_vit_params | {"train.bcnet.epochs": 30})
    run_stages(workspace, ["scan", "embed", "refine", "weed", "fuse", "train bcnet"])
    assert (workspace / "outputs/models/bcnet/backbone.safetensors").exists()
    run_cli(
        "predict", scenes / "images/03.png", tmp_path, "--model", workspace / "outputs/models/bcnet"
    )
    assert measure_iou(load_image(tmp_path / "03.png"), generate_scene(3)[1]) > 0.8


def test_distributed_training_matches_single_process(workspace, monkeypatch):
    set_params(
        workspace,
        {"train.bcnet.streams": 0, "train.bcnet.batch": 3, "train.bcnet.optimiser": "sgd"},
    )
    monkeypatch.setenv("PSEUDOSAL_DEVICE", "cpu")  # Two processes cannot share one GPU.
    weights = []
    for processes in "12":
        monkeypatch.setenv("PSEUDOSAL_PROCESSES", processes)
        run_cli("train", "bcnet", cwd=workspace)
        weights.append(load_file(workspace / "outputs/models/bcnet/model.safetensors"))
    initial_weights = load_file(PRETRAINED_DIRECTORY / "model.safetensors")
    for name, single_process in weights[0].items():
        if name.startswith("decoder."):  # It is not trained.
            assert torch.equal(weights[1][name], initial_weights[name])
            continue
        assert (weights[1][name] - single_process).norm() < 0.05 * (
            single_process - initial_weights[name]
        ).norm()


def test_training_with_fusion_fails_when_all_images_are_weeded(workspace):
    set_params(workspace, {"weed.least_confidence": 1})
    run_stages(workspace, ["weed", "fuse"])
    assert "every image was weeded" in run_cli("train", "bcnet", cwd=workspace, fails=True)
    set_params(workspace, {"train.bcnet.fusion": False})
    run_cli("train", "bcnet", cwd=workspace)
    assert (workspace / "outputs/models/bcnet/losses.csv").read_text().count("\n") == 4


def test_training_reports_held_out_agreement(tmp_path, make_workspace):
    write_scenes(tmp_path, 12)
    changes = {"train.bcnet.held_out": 0.3, "embed.size": 280}  # Pretrained head's input size.
    root = make_workspace(tmp_path / "work", tmp_path / "images", **changes)
    run_stages(root)
    with capture_logs() as log_lines:
        run_cli("train", "bcnet", cwd=root)
    agreement = json.loads((root / "outputs/models/bcnet/agreement.json").read_text())
    assert agreement["held_out"] == 3
    assert min(agreement["iou"], agreement["shipped_iou"]) > 0.9
    assert "agrees with 3 labels that it did not see" in log_lines[-1]
    assert "too few to judge" in log_lines[-1]


def test_collapsed_network_fails_without_output(workspace):
    set_params(workspace, {"train.rmmdf.learning_rate": 1e-9, "train.rmmdf.variant": "C1"})
    assert "rmmdf collapsed" in run_cli("train", "rmmdf", cwd=workspace, fails=True)
    assert not (workspace / "outputs/models/rmmdf").exists()


def test_predict_api_matches_cli_for_all_input_types(trained_workspace, scenes, tmp_path):
    path, model = scenes / "images/03.png", trained_workspace / "outputs/models/bcnet"
    run_cli("predict", path, tmp_path, "--model", model)
    exif = Image.Exif()
    exif[0x0112] = 6
    rotated = Image.open(save_image(tmp_path / "turned.png", np.rot90(load_image(path)), exif=exif))
    for image in path, str(path), load_image(path), load_image(path) / 255, rotated:
        mask = pseudosal.predict(image, model)
        assert mask.dtype == np.float32
        np.testing.assert_allclose(mask, load_image(tmp_path / "03.png") / 255, atol=1e-6)
    with pytest.raises(pseudosal.PseudosalError, match=r"not \(3, 90, 120\)"):
        pseudosal.predict(load_image(path).transpose(2, 0, 1), model)


@pytest.mark.parametrize("network", ["bcnet", "rmmdf"])
def test_onnx_export_matches_network_for_any_batch_size(trained_workspace, tmp_path, network):
    directory = trained_workspace / "outputs/models" / network
    run_cli("onnx", tmp_path / "model.onnx", "--model", directory)
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    size, model = session.get_inputs()[0].shape[-1], load_model(directory)
    pixels = np.array([generate_scene(seed, size, size)[0] for seed in range(3)])
    pixels[1] = 128
    segmenter = model.build_segmenter(load_backbone(model, directory, None, FrozenViT)).cpu()
    with torch.inference_mode():
        masks, confidence = (output.numpy() for output in segmenter(torch.tensor(pixels)))
    for batch_size in 1, 3:
        image = pixels[:batch_size].transpose(0, 3, 1, 2) / np.float32(255)
        actual = session.run(["mask", "confidence"], {"image": image})
        assert abs(actual[0] - masks[:batch_size]).mean() < 1e-3
        np.testing.assert_allclose(actual[1], confidence[:batch_size], atol=0.01)
    if network == "bcnet":  # `predict` runs the same graph, with its rule for "no object".
        predicted = pseudosal.predict(pixels[0], directory)
        assert measure_iou(actual[0][0, 0] * 255, predicted * 255) > 0.98
        assert (actual[0][1].max(), actual[1][1]) == (0, 0)


def test_dataset_transform_aligns_label_and_normalizes_only_image(labeled_workspace):
    transforms = v2.RandomHorizontalFlip(1), v2.CenterCrop(64), v2.Normalize([1] * 3, [1] * 3)
    original, transformed = (
        pseudosal.LabelDataset(labeled_workspace, t)[0] for t in (None, v2.Compose(transforms))
    )
    for before, after, shift in zip(original, transformed, (1, 0), strict=True):
        assert torch.equal(after, before.flip(2)[:, 16:80, 16:80] - shift)


def test_paper_recipe_runs_and_resumes(scenes, tiny_params, tmp_path, monkeypatch, capfd):
    resnet = {
        "backbone": "test_resnet",
        "weights": tiny_params["train.rmmdf.resnet_weights"],
        "size": 64,
        "epochs": 3,
    }
    changes = {
        f"{group}.{key}": value
        for group in ("refine", "train.bcnet")
        for key, value in resnet.items()
    }
    changes |= {"refine.learning_rates": [1e-4], "refine.grid": 32, "detect.methods": ["mc", "rbd"]}
    changes |= {"train.bcnet.batch": 4, "train.bcnet.learning_rate": 2e-4}
    run_cli("init", tmp_path, "--images", scenes / "images", "--recipe", "paper")
    set_params(tmp_path, changes | {"ingest.canvas": 64, "train.bcnet.least_steps": 30})
    monkeypatch.setenv("PSEUDOSAL_DEVICE", "cpu")
    with capture_logs() as lines:
        run_cli("scan", cwd=tmp_path)
    assert "There is no GPU. For 8 images, expect about" in lines[0]
    run_stages(
        tmp_path,
        ["ingest", "detect mc", "detect rbd", "embed", "refine", "weed", "fuse", "train bcnet"],
    )
    refined, expected_stores = open_store(tmp_path, "refined"), read_tree(tmp_path / "stores")
    assert "features" not in open_store(tmp_path, "features")
    assert (refined.read("loss")[..., -1] < refined.read("loss")[..., 0]).all()
    np.testing.assert_array_equal(refined.read("history")[:, 0, :, -1], refined.read("maps")[:4, 1])

    def fail_in_last_epoch(path, *arguments, save=np.save):
        if "1-1.2.watched" in path.name:
            raise OSError("interrupted")
        save(path, *arguments)

    monkeypatch.setenv("PSEUDOSAL_WORKERS", "1")
    with monkeypatch.context() as patch:
        patch.setattr(mva.np, "save", fail_in_last_epoch)
        run_cli("refine", cwd=tmp_path, fails=True)
    epochs = []
    monkeypatch.setattr(
        np, "save", lambda path, maps, save=np.save: epochs.append(path.name) or save(path, maps)
    )
    run_cli("refine", cwd=tmp_path)
    assert epochs == ["1-1.2.watched.npy"]
    assert read_tree(tmp_path / "stores") == expected_stores
