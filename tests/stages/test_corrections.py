"""Tests for corrections, on images with a salient red ellipse and a small blue square."""

import json
import shutil
from unittest import mock

import cv2
import numpy as np
import pytest
import torch
from helpers import (
    LABELLING,
    capture_logs,
    generate_scene,
    load_image,
    measure_iou,
    open_store,
    read_manifest,
    read_tree,
    run_cli,
    run_stages,
    save_image,
    set_params,
    write_mark,
)

from pseudosal import LabelDataset, predict
from pseudosal.stages import refine

FEW_SHOT_STAGES = "scan", "refine", "weed", "fuse", "export", "evaluate"


def save_correction(root, seed, mask=None, directory="corrections"):
    mask = load_image(root.parent / f"masks/{seed}.png") if mask is None else mask
    return save_image(root / directory / f"{seed}.png", mask)


@pytest.fixture(scope="module")
def ambiguous_dataset(tmp_path_factory, make_workspace):
    directory = tmp_path_factory.mktemp("ambiguous")
    for seed in range(6):
        pixels, square = generate_scene(seed)[0], np.zeros((90, 120), np.uint8)
        square[4:22, 6 + 15 * seed : 26 + 15 * seed] = 255
        pixels[square > 0] = 40, 70, 170
        save_image(directory / f"images/{seed}.png", pixels)
        save_image(directory / f"masks/{seed}.png", square)
    run_stages(
        make_workspace(directory / "work", directory / "images", "--masks", directory / "masks"),
        LABELLING,
    )
    return directory


@pytest.fixture
def root(ambiguous_dataset, tmp_path):
    return shutil.copytree(ambiguous_dataset, tmp_path / "copy", symlinks=True) / "work"


def load_exported(root, seed):
    return load_image(root / "outputs" / read_manifest(root)[f"{seed}.png"]["mask"])


def test_corrections_guide_labels_and_are_excluded_from_scores(root):
    assert measure_iou(load_exported(root, 2), load_image(root.parent / "masks/2.png")) < 0.3
    for seed in 0, 3, 5:
        save_correction(root, seed)
    run_stages(root, FEW_SHOT_STAGES)
    for seed in 1, 2, 4:
        assert (
            measure_iou(load_exported(root, seed), load_image(root.parent / f"masks/{seed}.png"))
            > 0.8
        )
    metrics = json.loads((root / "outputs/metrics.json").read_text())
    assert (metrics["masks"], metrics["labels"]["corrected"]) == ({"scored": 3, "not_scored": 3}, 3)
    assert metrics["verdict"]["left_out_iou"] > 0.7
    assert sorted(metrics["verdict"]["correct_next"]) == ["1.png", "2.png", "4.png"]


def test_correction_is_exported_unchanged_and_kept_even_if_empty(root):
    soft_mask = np.random.default_rng(0).integers(0, 256, (90, 120), np.uint8)
    save_correction(root, 0, soft_mask)
    save_correction(root, 1, soft_mask * 0)
    run_stages(root, FEW_SHOT_STAGES)
    np.testing.assert_array_equal(
        [load_exported(root, 0), load_exported(root, 1)], [soft_mask, soft_mask * 0]
    )
    row = read_manifest(root)["1.png"]
    assert (row["status"], row["reason"], row["confidence"]) == ("kept", "corrected", "1.0000")
    dataset = LabelDataset(root)
    assert (dataset.ids[:2], dataset[1][1].max()) == (["0.png", "1.png"], 0)


def test_workspace_corrections_override_external_directory(root):
    full_mask, before = np.full((90, 120), 255, np.uint8), (root / "params.yaml").read_text()
    for seed in 0, 1:
        save_correction(root, seed, full_mask, "../theirs")
    workspace_mask = load_image(save_correction(root, 1))
    save_image(root / "corrections/typo.png", full_mask)
    run_cli("init", root, "--corrections", root.parent / "theirs")
    with capture_logs() as log_lines:
        run_stages(root, FEW_SHOT_STAGES)
    np.testing.assert_array_equal(
        [load_exported(root, 0), load_exported(root, 1)], [full_mask, workspace_mask]
    )
    assert "Not used: 'typo.png': a correction that matches no image" in log_lines
    assert (root / "params.yaml").read_text().replace(' "../theirs"', "").count(
        "#"
    ) == before.count("#")


def test_removing_corrections_restores_labels(root):
    before, path = open_store(root, "labels").read("label"), save_correction(root, 0)
    run_stages(root, FEW_SHOT_STAGES[:2])
    path.unlink()
    run_stages(root, FEW_SHOT_STAGES[:4])
    np.testing.assert_array_equal(open_store(root, "labels").read("label"), before)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.zeros((120, 90), np.uint8), "is 90 x 120, and its image 120 x 90"),
        (generate_scene(0)[0], "colour"),
        (~generate_scene(0)[1], "--mask-background"),
    ],
)
def test_invalid_correction_error_names_file(root, mask, message):
    save_correction(root, 0, mask)
    output = run_cli("label", root.parent / "images", root, fails=True)
    assert "corrections/0.png" in output
    assert message in output


def test_new_corrections_reuse_cached_rounds(root):
    save_correction(root, 0)
    with mock.patch.object(refine, "refine_with_heads", side_effect=AssertionError):
        run_stages(root, ["scan", "refine"])
    reused = read_tree(root / "stores/refined.zarr")
    shutil.rmtree(root / ".pseudosal/cache")
    run_cli("refine", cwd=root)
    assert read_tree(root / "stores/refined.zarr") == reused


def list_corrected(root):
    with capture_logs() as lines:
        run_cli("scan", cwd=root)
    return list(json.loads((root / "listings/corrections.json").read_text())), "\n".join(lines)


def test_mask_background_applies_to_corrections_and_ground_truth(root):
    for path in (root.parent / "masks").iterdir():
        save_image(path, ~load_image(path))
    for seed in 0, 3, 5:
        save_correction(root, seed)
    run_cli("init", root, "--mask-background", "white")
    run_stages(root, FEW_SHOT_STAGES)
    np.testing.assert_array_equal(load_exported(root, 0), ~load_image(root.parent / "masks/0.png"))
    assert json.loads((root / "outputs/summary.json").read_text())["iou"] > 0.8


def test_scan_reports_unused_corrections(root):
    save_correction(root, 0)
    save_image(root / "corrections/0.jpg", generate_scene(0)[1])
    (root / "corrections/1.json").write_text("{}")
    corrected, output = list_corrected(root)
    assert corrected == ["0.png"]
    assert "'1.json': it is not an image" in output
    assert "'0.jpg': '0.png' is used" in output


def test_correction_applies_only_to_original_image(root):
    save_correction(root, 0)
    image_path = root.parent / "images/0.png"
    original = load_image(image_path)
    assert list_corrected(root)[0] == ["0.png"]
    shutil.rmtree(root / ".pseudosal")
    save_image(image_path, load_image(root.parent / "images/1.png"))
    for _ in range(2):
        corrected, output = list_corrected(root)
        assert corrected == []
        assert "'0.png': its image was replaced" in output
    save_image(image_path, cv2.resize(original // 4 * 3, (240, 180)))
    assert list_corrected(root)[0] == ["0.png"]


def test_new_correction_applies_to_replaced_image(root):
    save_correction(root, 0)
    list_corrected(root)
    shutil.copy(root.parent / "images/1.png", root.parent / "images/0.png")
    save_correction(root, 0, load_image(root.parent / "masks/1.png"))
    assert list_corrected(root)[0] == ["0.png"]


def test_drop_mark_overrides_correction_until_cleared(root):
    save_correction(root, 0)
    for verdict, reason in ("drop", "dropped in review"), ("none", "corrected"):
        write_mark(root, "0.png", verdict)
        run_stages(root, FEW_SHOT_STAGES)
        assert read_manifest(root)["0.png"]["reason"] == reason
        assert ("0.png" in LabelDataset(root).ids) == (verdict == "none")


def test_corrections_override_no_object_rule(root, monkeypatch):
    monkeypatch.setattr(
        "pseudosal.stages.embed.compute_feature_variance", lambda *arguments: torch.tensor([0.2])
    )
    monkeypatch.setattr(
        "pseudosal.models.segmenter.compute_feature_variance",
        lambda *arguments: torch.tensor([0.2]),
    )
    shutil.rmtree(root / ".pseudosal/cache")
    set_params(root, {"train.bcnet.least_steps": 60, "train.bcnet.streams": 0})
    for seed in 0, 3, 5:
        save_correction(root, seed)
    run_stages(root, ["embed", *FEW_SHOT_STAGES, "train bcnet"])
    for seed in 1, 2, 4:
        assert (
            measure_iou(load_exported(root, seed), load_image(root.parent / f"masks/{seed}.png"))
            > 0.7
        )
    assert predict(root.parent / "images/2.png", root / "outputs/models/bcnet").max() > 0.5


def test_verdict_omits_estimate_when_all_images_are_corrected(root):
    for seed in range(6):
        save_correction(root, seed)
    run_stages(root, FEW_SHOT_STAGES)
    verdict = json.loads((root / "outputs/metrics.json").read_text())["verdict"]
    assert "estimated_iou" not in verdict
    assert "nothing to estimate" in verdict["summary"]
