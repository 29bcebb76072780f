"""Tests for the pretrained head with the published backbone."""

import sys

import cv2
import numpy as np
import pytest
from helpers import (
    generate_scene,
    load_image,
    measure_iou,
    read_manifest,
    run_cli,
    run_command,
    run_stages,
    save_image,
)
from PIL import Image
from scipy import ndimage
from skimage import data
from skimage.filters import sobel
from skimage.segmentation import watershed

from pseudosal.plugins import PRETRAINED_DIRECTORY

CAT = data.chelsea()
HORSE = ~data.horse()


def build_coins_mask():
    """Return a watershed mask of the coins, seeded at the darkest and brightest pixels."""
    seeds = (data.coins() < 30) + 2 * (data.coins() > 150)
    coins = ndimage.binary_fill_holes(watershed(sobel(data.coins()), seeds) == 2)
    return ndimage.binary_opening(coins, iterations=3) * 255


def build_blank_images():
    rng, ramp = (
        np.random.default_rng(0),
        np.linspace(0, 1, 200)[:, None, None] * np.ones((1, 300, 1)),
    )
    sky = np.array([60, 110, 220]) * (1 - ramp) + 235 * ramp + rng.normal(0, 2, (200, 300, 3))
    noise = rng.integers(0, 256, (200, 300, 3), np.uint8)
    return {
        "white": noise | 255,
        "sky": sky.astype(np.uint8),
        "noise": noise,
        "grass": data.grass(),
        "brick": data.brick(),
    }


RING = cv2.ellipse(np.zeros((300, 300), np.uint8), (150, 150), (80, 60), 0, 0, 360, 255, 36)
ROCKET_REGION = np.s_[150:380, 316:328]
IMAGES = build_blank_images() | {
    "cat": CAT,
    "coffee": data.coffee(),
    "framed": np.pad(data.coffee(), [(90, 90), (90, 90), (0, 0)], constant_values=255),
    "coins": data.coins(),
    "rocket": data.rocket(),
    "shape": generate_scene(1, 352, 352)[0],
    "ring": np.where(RING[..., None], np.uint8([200, 90, 30]), np.uint8(245)),
    "horses": ~np.hstack([HORSE, HORSE[:, ::-1]]),
}


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photographs")
    for name, pixels in IMAGES.items():
        save_image(directory / f"{name}.png", pixels)
    return directory


@pytest.fixture(scope="module", params=["predict", "label"])
def results(request, image_directory, tmp_path_factory):
    """Return the mask and confidence of each image, keyed by name."""
    root = tmp_path_factory.mktemp(request.param)
    if request.param == "predict":
        run_cli("predict", image_directory, root / "outputs")
    else:
        run_cli("init", root, "--images", image_directory)
        run_stages(root)
    return {
        image.removesuffix(".png"): (load_image(root / "outputs" / row["mask"]), row["confidence"])
        for image, row in read_manifest(root).items()
    }


@pytest.fixture
def predicted_masks(results):
    return {name: mask for name, (mask, _) in results.items()}


def test_pretrained_head_is_under_2_megabytes():
    assert sum(path.stat().st_size for path in PRETRAINED_DIRECTORY.iterdir()) < 2e6


@pytest.mark.parametrize("name", build_blank_images())
def test_image_without_object_gets_empty_mask(predicted_masks, name):
    assert predicted_masks[name].max() == 0


def test_mask_covers_multiple_objects(predicted_masks):
    for half, horse in zip(
        np.hsplit(predicted_masks["horses"], 2), [HORSE, HORSE[:, ::-1]], strict=True
    ):
        assert measure_iou(half, horse * 255) > 0.8


def test_mask_covers_many_similar_objects(predicted_masks):
    assert measure_iou(predicted_masks["coins"], build_coins_mask()) > 0.8


def test_mask_covers_shape_on_uniform_background(predicted_masks):
    assert measure_iou(predicted_masks["shape"], generate_scene(1, 352, 352)[1]) > 0.8


def test_mask_preserves_holes(predicted_masks):
    assert measure_iou(predicted_masks["ring"], RING) > 0.9


def test_mask_preserves_thin_objects(predicted_masks):
    assert (predicted_masks["rocket"][ROCKET_REGION] > 127).mean() > 0.8


def test_border_preserves_mask_and_confidence(results):
    mask, confidence = results["coffee"]
    np.testing.assert_array_equal(results["framed"][0], np.pad(mask, 90))
    assert results["framed"][1] == confidence


def test_predict_merges_manifest_and_preserves_user_data(image_directory, tmp_path):
    output_directory = tmp_path / "outputs"
    run_cli("predict", image_directory / "cat.png", output_directory)
    header, row = (output_directory / "manifest.csv").read_text().splitlines()
    (output_directory / "manifest.csv").write_text(f"{header},notes\n{row},mine\n")
    run_cli("predict", image_directory / "white.png", output_directory)
    rows = [
        (row["status"], row["reason"], row["notes"]) for row in read_manifest(tmp_path).values()
    ]
    assert rows == [("kept", "", "mine"), ("weeded", "no object", "")]
    (output_directory / "manifest.csv").write_text("name,price\n")
    assert "is not ours" in run_cli(
        "predict", image_directory / "cat.png", output_directory, fails=True
    )


def test_close_up_mask_is_not_inverted(predicted_masks):
    assert predicted_masks["cat"][60:260, 120:340].mean() > 240


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of peak memory")
def test_50_megapixels_fit_in_2_gigabytes(image_directory, tmp_path):
    run_cli("predict", image_directory / "coffee.png", tmp_path)
    pixels, mask = data.coffee(), load_image(tmp_path / "coffee.png")
    save_image(
        tmp_path / "large.jpg",
        Image.fromarray(pixels).resize((9000, 6000)),
    )
    program = (
        "from pseudosal.cli import main;"
        "main(['predict', 'large.jpg', '.'], standalone_mode=False);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    peak_kilobytes = run_command(
        sys.executable, "-c", program, cwd=tmp_path, PSEUDOSAL_DEVICE="cpu"
    ).split()[-1]
    assert int(peak_kilobytes) * 1024 < 2e9
    assert measure_iou(load_image(tmp_path / "large.png")[7::15, 7::15], mask) > 0.95


def test_backbone_download_uses_pinned_revision(monkeypatch, tmp_path):
    def fail_download(*path, revision, cache_dir):
        raise ConnectionError(revision)

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *path, revision: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)
    output = run_cli("predict", save_image(tmp_path / "cat.jpg", CAT), tmp_path, fails=True)
    assert "c04b5193082a8d5b0c4856c7937384a48136c5de" in output
