import json

import numpy as np
from helpers import generate_scene, run_cli, save_image

from pseudosal.kernels.base.arrays import resize_image


def test_score_reports_every_map_and_mask(tmp_path):
    mask, maps, masks = generate_scene(0)[1], tmp_path / "maps", tmp_path / "masks"
    for name in "same", "sub/deep", "larger", "turned", "broken", "lonely":
        save_image(maps / f"{name}.png", mask)
    for name in "same.bmp", "sub/deep.png", "broken.png", "extra.png":
        save_image(masks / name, mask // 255)
    save_image(masks / "larger.png", resize_image(mask, 180, 240))
    save_image(masks / "turned.png", np.rot90(mask))
    (maps / "broken.png").write_bytes(b"")

    result = json.loads(run_cli("score", maps, masks, "--json"))
    assert (result["scored"], result["not_scored"], list(result["resized"])) == (
        3,
        4,
        ["larger.png"],
    )
    assert set(result["not_scored_reasons"]) == {
        "turned.png",
        "broken.png",
        "lonely.png",
        "extra.png",
    }
    assert result["iou"] == 1
    assert "not_scored    4" in run_cli("score", maps, masks)


def test_ambiguous_ground_truth_requires_mask_background(tmp_path):
    save_image(tmp_path / "maps/a.png", generate_scene(0)[1])
    save_image(tmp_path / "masks/a.png", ~generate_scene(0)[1])
    arguments = "score", tmp_path / "maps", tmp_path / "masks", "--json"
    assert "--mask-background" in run_cli(*arguments, fails=True)
    assert json.loads(run_cli(*arguments, "--mask-background", "white"))["iou"] == 1


def test_score_fails_without_matching_pairs(tmp_path):
    save_image(tmp_path / "maps/a.png", generate_scene(0)[1])
    save_image(tmp_path / "masks/b.png", generate_scene(0)[1])
    assert "0 scored, 2 not scored" in run_cli(
        "score", tmp_path / "maps", tmp_path / "masks", fails=True
    )


def test_score_rejects_color_images(scenes):
    assert "a colour image" in run_cli("score", scenes / "images", scenes / "masks", fails=True)
