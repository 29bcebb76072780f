"""Tests for crop refinement and SAM refinement."""

from unittest import mock

import cv2
import numpy as np
import pytest
from helpers import (
    generate_scene,
    load_image,
    measure_iou,
    read_manifest,
    read_tree,
    run_cli,
    run_stages,
    save_image,
    set_params,
)
from skimage import data

from pseudosal.inference.sam_segmenter import Segmenter
from pseudosal.kernels.base.arrays import resize_image, to_float
from pseudosal.kernels.outlines.objects import find_objects
from pseudosal.kernels.outlines.prompts import build_prompt, merge_sam_masks
from pseudosal.models.backbones import download_weights
from pseudosal.models.sam import NAME


def test_prompt_points_lie_inside_object():
    ring = cv2.circle(np.zeros((99, 99), np.uint8), (60, 45), 28, 255, 9)
    box, points = build_prompt(next(find_objects(ring)))
    assert box.tolist() == [27, 12, 94, 79]
    assert ring[*points.astype(int).T[::-1]].all()
    assert len(np.unique(points, axis=0)) == 5


@pytest.mark.parametrize(("shift", "accepted"), [(4, True), (40, False)])
def test_sam_mask_is_accepted_only_if_consistent(shift, accepted):
    base_mask, gray_image = generate_scene(0)[1], np.full((90, 120, 3), 0.5, np.float32)
    sam_mask = np.roll(base_mask, shift, 1)
    sam_logits = np.array([[to_float(sam_mask) * 16 - 8] * 3])
    result = merge_sam_masks(
        gray_image, to_float(base_mask), [*find_objects(base_mask)], sam_logits
    )
    assert measure_iou(result * 255, sam_mask if accepted else base_mask) > 0.99


def test_crop_refinement_improves_small_object(tmp_path):
    mask = np.pad(resize_image(~data.horse() * np.uint8(255), 164, 200), [(900, 1336), (2100, 900)])
    noise = np.random.default_rng(0).normal(0, 4, (2400, 3200, 3))
    pixels = np.where(mask[..., None] > 127, (110, 60, 30), (120, 170, 110)) + noise
    save_image(tmp_path / "images/a.jpg", pixels.astype(np.uint8))
    run_cli("init", tmp_path / "work", "--images", tmp_path / "images")
    scores = []
    for enabled, stages in (False, ()), (True, (["export"],)):
        set_params(tmp_path / "work", {"export.second_look": enabled})
        run_stages(tmp_path / "work", *stages)
        mask_path = read_manifest(tmp_path / "work")["a.jpg"]["mask"]
        scores.append(measure_iou(load_image(tmp_path / "work/outputs" / mask_path), mask))
    assert scores[1] > max(scores[0] + 0.02, 0.93)


def test_fine_recipe_preserves_corrections_and_reuses_cache(workspace, scenes):
    correction_path = save_image(
        workspace / "corrections/00.png", np.roll(generate_scene(0)[1], 3, 1)
    )
    run_stages(workspace, ["scan", "refine", "weed", "fuse", "export"])
    default_masks = read_tree(workspace / "outputs/masks")
    run_cli("init", workspace, "--recipe", "fine")
    run_cli("export", cwd=workspace)
    fine_masks = read_tree(workspace / "outputs/masks")
    assert [name for name in fine_masks if fine_masks[name] == default_masks[name]] == ["00.png"]
    np.testing.assert_array_equal(
        load_image(workspace / "outputs/masks/00.png"), load_image(correction_path)
    )
    for seed in range(1, 8):
        assert (
            measure_iou(
                load_image(workspace / f"outputs/masks/{seed:02}.png"), generate_scene(seed)[1]
            )
            > 0.95
        )
    set_params(workspace, {"export.coco": True})
    with mock.patch.object(Segmenter, "encode_image", side_effect=AssertionError):
        run_cli("export", cwd=workspace)
    assert read_tree(workspace / "outputs/masks") == fine_masks
    run_cli("init", workspace, "--recipe", "default")
    run_cli("export", cwd=workspace)
    assert read_tree(workspace / "outputs/masks") == default_masks
    assert not read_tree(workspace / ".pseudosal/cache/crops")


def test_predict_loads_and_validates_sam_weights(scenes, tiny_params, tmp_path):
    command = "predict", scenes / "images/03.png", tmp_path, "--fine-weights"
    run_cli(*command, download_weights(NAME))
    assert measure_iou(load_image(tmp_path / "03.png"), generate_scene(3)[1]) > 0.95
    assert "does not hold" in run_cli(*command, tiny_params["train.rmmdf.vgg_weights"], fails=True)
