import json
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray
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
)
from pycocotools.coco import COCO

import pseudosal
from pseudosal.inference.embedding import Embedder


def test_labels_match_ground_truth_and_all_steps_are_scored(labeled_workspace, scenes):
    for image, row in read_manifest(labeled_workspace).items():
        assert (row["status"], row["mask"]) == ("kept", f"masks/{image}")
        assert (
            measure_iou(
                load_image(labeled_workspace / "outputs" / row["mask"]),
                load_image(scenes / "masks" / image),
            )
            > 0.9
        )
    metrics = json.loads((labeled_workspace / "outputs/metrics.json").read_text())
    assert metrics["masks"] == {"scored": 8, "not_scored": 0}
    assert {"raw_mc", "round1_hs", "round2_rbd", "fused"} < set(metrics)
    scores = json.loads(
        run_cli("score", labeled_workspace / "outputs/masks", scenes / "masks", "--json")
    )
    assert metrics["exported"] == pytest.approx(
        {name: scores[name] for name in metrics["exported"]}, abs=1e-4
    )


def test_stores_are_independent_of_workers_and_ground_truth(
    labeled_workspace, scenes, make_workspace, tmp_path, monkeypatch
):
    monkeypatch.setenv("PSEUDOSAL_WORKERS", "1")
    run_stages(make_workspace(tmp_path, scenes / "images"))
    assert read_tree(tmp_path / "stores") == read_tree(labeled_workspace / "stores")
    assert read_tree(tmp_path / "outputs/masks") == read_tree(labeled_workspace / "outputs/masks")


def test_xarray_opens_stores_without_warnings(labeled_workspace):
    paths = list((labeled_workspace / "stores").rglob("*.zarr"))
    assert len(paths) == 9
    for path in paths:
        with warnings.catch_warnings(action="error"):
            selection = xarray.open_zarr(path).sel(image="03.png").load()
        assert (selection.attrs["format"], selection.image.item()) == (2, "03.png")
    labels = xarray.open_zarr(labeled_workspace / "stores/labels.zarr")
    assert (labels.label.dtype, labels.keep.dtype) == (np.uint8, bool)


def test_fuse_stage_matches_api_with_equal_source_weights(workspace):
    shutil.rmtree(workspace / "stores/refined.zarr/belief")
    for name in "a", "b":  # Keep the store's file count unchanged.
        (workspace / "stores/refined.zarr" / name).touch()
    set_params(workspace, {"fuse.snap": False, "weed.least_confidence": 0})
    run_stages(workspace, ["weed", "fuse"])
    labels, ratios = (
        open_store(workspace, "labels"),
        open_store(workspace, "consistency").read("ratio"),
    )
    for row, maps in enumerate(open_store(workspace, "refined").read("maps", slice(None), -1)):
        fused = pseudosal.fuse(maps / 255)
        np.testing.assert_allclose(labels.read("label", row), 255 * fused.label, atol=0.51)
        assert (ratios[row], labels.read("keep", row)) == (
            pytest.approx(fused.consistency),
            fused.keep,
        )


def test_dataset_excludes_low_confidence_labels(workspace):
    confidence = open_store(workspace, "consistency").read("confidence")
    set_params(workspace, {"weed.least_confidence": float(np.median(confidence))})
    run_stages(workspace, ["weed", "fuse"])
    assert set(open_store(workspace, "consistency").read("reason")) == {"", "low confidence"}
    dataset = pseudosal.LabelDataset(workspace)
    assert dataset.ids == [
        f"{n:02}.png" for n in np.flatnonzero(confidence > np.median(confidence))
    ]
    images, labels = next(iter(torch.utils.data.DataLoader(dataset, 4)))
    assert (images.shape, labels.shape) == ((4, 3, 96, 96), (4, 1, 96, 96))
    assert measure_iou(labels[:, 0].numpy() * 255, images[:, 0].numpy() * 255) > 0.85


@pytest.mark.parametrize(("noise_weight", "quality"), [(0, "good"), (0.85, "poor")])
def test_verdict_reflects_map_quality(workspace, noise_weight, quality):
    refined = open_store(workspace, "refined")
    maps = refined.read("maps")
    noise = np.random.default_rng(0).integers(0, 256, maps.shape)
    refined.write("maps", 0, ((1 - noise_weight) * maps + noise_weight * noise).astype(np.uint8))
    with capture_logs() as log_lines:
        run_stages(workspace, ["weed", "fuse", "export", "evaluate"])
    verdict = json.loads((workspace / "outputs/metrics.json").read_text())["verdict"]
    assert verdict["quality"] == quality
    assert "overlaps the most prominent object" in verdict["summary"]
    assert f"probably {quality}" in log_lines[-1]
    assert "Is that the object you meant?" in log_lines[-1]


@pytest.mark.parametrize("stages", [["weed", "fuse"], ["fuse"]], ids=" ".join)
@pytest.mark.parametrize("change", [{"fuse.iterations": 0}, {"fuse.route": "union"}], ids=str)
def test_confidence_follows_fusion_parameters(workspace, stages, change):
    refined = open_store(workspace, "refined")
    maps = refined.read("maps")
    if "fuse.route" in change:  # The union of faint maps is more certain than their mean.
        maps = (0.6 * maps).astype(np.uint8)
        maps[:, :, :2] = 0
    else:  # The unweighted mean follows the four detectors, which mark the background.
        maps[:, :, :4] = 255 - maps[:, :, :4]
    refined.write("maps", 0, maps)
    run_stages(workspace, ["weed", "fuse"])
    before = open_store(workspace, "labels").read("confidence").mean()
    set_params(workspace, change)
    run_stages(workspace, stages)
    assert abs(open_store(workspace, "labels").read("confidence").mean() - before) > 0.05


def test_binarize_changes_agreement_in_default_recipe(workspace):
    before = open_store(workspace, "consistency").read("f")
    set_params(workspace, {"weed.binarise": False})
    run_cli("weed", cwd=workspace)
    assert (open_store(workspace, "consistency").read("f") != before).any(axis=1).all()


def test_tiny_mask_is_weeded_despite_full_consistency(workspace):
    refined = open_store(workspace, "refined")
    maps = refined.read("maps")
    maps[3] = 0
    maps[3, ..., 10:30, 24] = 255
    refined.write("maps", 0, maps)
    run_stages(workspace, ["weed", "fuse", "export"])
    row = read_manifest(workspace)["03.png"]
    assert row["consistency"] == "1.0000"
    assert (row["status"], row["reason"]) == ("weeded", "too little found")
    assert not pseudosal.fuse(maps[3, -1] / 255).keep


def test_export_writes_binary_masks_cutouts_and_coco(workspace, scenes):
    set_params(workspace, {"export.binary": True, "export.cutouts": True, "export.coco": True})
    run_cli("export", cwd=workspace)
    coco = COCO(workspace / "outputs/formats/coco.json")
    assert len(coco.anns) == 8
    for annotation in coco.anns.values():
        name = coco.imgs[annotation["image_id"]]["file_name"]
        mask, cutout = (
            load_image(workspace / "outputs/masks" / name),
            load_image(workspace / "outputs/formats/cutouts" / name),
        )
        np.testing.assert_array_equal(coco.annToMask(annotation) * 255, mask)
        coordinates = np.argwhere(mask)[:, ::-1]
        assert annotation["bbox"] == [*coordinates.min(axis=0), *(np.ptp(coordinates, axis=0) + 1)]
        visible = load_image(scenes / "images" / name) * (mask[..., None] > 0)
        np.testing.assert_array_equal(cutout, np.dstack([visible, mask]))


def test_sources_follow_external_maps_and_detector_list(workspace, tmp_path):
    for seed in range(7):
        save_image(tmp_path / f"maps/{seed:02}.jpg", generate_scene(seed, 50, 50)[1])
    set_params(
        workspace, {"scan.maps": {"mine": str(tmp_path / "maps")}, "detect.methods": ["rbd"]}
    )
    assert "no map for 1 of the images: 07.png" in run_cli("scan", cwd=workspace, fails=True)
    save_image(tmp_path / "maps/07.png", generate_scene(7)[1])
    run_stages(workspace, ["scan", *LABELLING[-4:]])
    refined = open_store(workspace, "refined")
    assert refined.read("source").tolist() == ["rbd", "attention", "shipped", "mine"]
    assert measure_iou(refined.read("maps", 7, 0, 3), generate_scene(7, 48, 48)[1]) > 0.8
    assert {row["status"] for row in read_manifest(workspace).values()} == {"kept"}


def test_ground_truth_is_rejected_as_source(workspace, scenes):
    set_params(workspace, {"scan.maps": {"truth": str(scenes / "masks")}})
    assert "for scoring alone" in run_cli("scan", cwd=workspace, fails=True)


def test_inspect_summarizes_store_and_renders_image(labeled_workspace, tmp_path):
    labels = labeled_workspace / "stores/labels.zarr"
    summary = run_cli("inspect", labels)
    assert "uint8 (image: 8, y: 48, x: 48)" in summary
    assert "theta: 0.625" in summary
    assert "weights" in run_cli(
        "inspect", labels, "--image", "03.png", "--png", tmp_path / "way.png"
    )
    assert load_image(tmp_path / "way.png").shape == (4 * 202 + 58, 6 * 244 + 4, 3)
    assert "the nearest are 03.png" in run_cli("inspect", labels, "--image", "03.jpg", fails=True)
    assert "not a finished pseudosal store" in run_cli("inspect", tmp_path, fails=True)


def test_invalid_or_unavailable_weights_report_error(workspace, local_vit_params, monkeypatch):
    def fail_download(*arguments, **options):
        raise ConnectionError("no route\nand more")

    shutil.copy(workspace / "params.yaml", workspace / "other.safetensors")
    set_params(workspace, local_vit_params | {"embed.weights": "other.safetensors"})
    run_cli("scan", cwd=workspace)
    assert "does not hold the weights of test_vit" in run_cli("embed", cwd=workspace, fails=True)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)
    set_params(workspace, {"embed.weights": None})
    run_cli("scan", cwd=workspace)
    assert run_cli("embed", cwd=workspace, fails=True).startswith(
        "Error: could not download the weights of timm/test_vit.r160_in1k (no route)."
    )


@pytest.mark.parametrize("weights_path", ["snapshot/model.safetensors", "blob"])
def test_weights_load_from_hub_cache_paths(workspace, local_vit_params, tmp_path, weights_path):
    (tmp_path / "snapshot").mkdir()
    blob = shutil.copy(local_vit_params["embed.weights"], tmp_path / "blob")
    (tmp_path / "snapshot/model.safetensors").symlink_to(blob)
    set_params(workspace, local_vit_params | {"embed.weights": str(tmp_path / weights_path)})
    run_stages(workspace, ["scan", "embed"])
    features, pixels = (
        open_store(workspace, "features"),
        open_store(workspace, "images").read("pixels"),
    )
    embed = Embedder("test_vit", Path(local_vit_params["embed.weights"]), 160, [1, 6])
    np.testing.assert_array_equal(features.read("features"), (2 * embed(pixels)[0]).round() / 2)


def test_pickled_weights_cannot_run_code(workspace, local_vit_params, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    torch.save(Payload(), tmp_path / "weights.pth")
    set_params(workspace, local_vit_params | {"embed.weights": str(tmp_path / "weights.pth")})
    assert "does not hold the weights" in run_cli("embed", cwd=workspace, fails=True)
    assert not (tmp_path / "executed").exists()


def test_embed_size_must_be_patch_multiple(workspace, local_vit_params):
    set_params(workspace, local_vit_params | {"embed.size": 100})
    assert "no multiple of test_vit's patch, 16" in run_cli("embed", cwd=workspace, fails=True)
