"""Tests for in-place labeling of a directory with unusual and invalid image files."""

import os
import re

import numpy as np
import pytest
from helpers import (
    LABELLING,
    generate_scene,
    load_image,
    measure_iou,
    read_manifest,
    read_tree,
    run_cli,
    run_command,
    run_stages,
    save_image,
)
from PIL import Image

SPECIAL_NAMES = (
    "sub/with space.png",
    "é'\"$(x).png",
    "<img src=x onerror=alert(1)>.png",
    "=1+1.png",
    "-rf.png",
    "a.png",
)
PIXELS, MASK = generate_scene(0)


@pytest.fixture(scope="module")
def labeled_directory(tmp_path_factory, make_workspace):
    directory = tmp_path_factory.mktemp("roll")
    for name in SPECIAL_NAMES:
        save_image(directory / name, PIXELS)
    save_image(directory / "a.jpg", PIXELS[:, ::-1])
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image(directory / "turned.jpg", np.rot90(PIXELS), exif=exif)
    save_image(
        directory / "veiled.png",
        np.dstack([PIXELS, np.tile(np.uint8([0, 255]).repeat(60), (90, 1))]),
    )
    save_image(directory / "glass.png", np.dstack([PIXELS, np.full_like(MASK, 160)]))
    save_image(
        directory / "stack.tif", PIXELS, save_all=True, append_images=[Image.fromarray(MASK)]
    )
    heic = save_image(directory / "damaged.heic", PIXELS, thumbnails=[64]).read_bytes()
    start = heic.index(b"mdat") + 4
    (directory / "damaged.heic").write_bytes(heic[:start] + bytes(64) + heic[start + 64 :])
    save_image(directory / "dot.png", PIXELS[:1, :1])
    save_image(directory / "strip.png", generate_scene(1, 16, 4000)[0])
    (directory / "link.png").symlink_to(directory / "a.png")
    (directory / "dangling.png").symlink_to(directory / "gone")
    (directory / "cut.jpg").write_bytes((directory / "a.jpg").read_bytes()[:1200])
    (directory / "empty.jpg").touch()
    (directory / "Thumbs.db").write_text("x")
    save_image(directory / os.fsdecode(b"caf\xe9.png"), PIXELS)
    before = read_tree(directory)
    run_stages(make_workspace(directory, directory), (*LABELLING, "evaluate", "report"))
    return directory, before


def load_mask(directory, name):
    return load_image(directory / "outputs" / read_manifest(directory)[name]["mask"])


def test_special_filenames_are_labeled_and_escaped(labeled_directory):
    directory, _ = labeled_directory
    for name in (*SPECIAL_NAMES, "link.png"):
        assert (
            measure_iou(load_mask(directory, f"./{name}" if name[0] in "=-" else name), MASK) > 0.85
        )
    assert "<img src=x" not in (directory / "outputs/report/index.html").read_text()


def test_duplicate_stems_get_separate_masks(labeled_directory):
    rows = read_manifest(labeled_directory[0])
    assert (rows["a.jpg"]["mask"], rows["a.png"]["mask"]) == ("masks/a.jpg.png", "masks/a.png.png")
    assert measure_iou(load_mask(labeled_directory[0], "a.jpg"), MASK[:, ::-1]) > 0.85


def test_masks_match_image_geometry(labeled_directory):
    directory, _ = labeled_directory
    assert measure_iou(load_mask(directory, "turned.jpg"), MASK) > 0.85
    assert load_mask(directory, "strip.png").shape == (16, 4000)
    assert load_mask(directory, "dot.png").tolist() == [[0]]
    assert read_manifest(directory)["dot.png"]["reason"] == "no object"
    assert load_mask(directory, "veiled.png")[:, :60].max() == 0


def test_alpha_is_applied_once(labeled_directory):
    assert np.median(load_mask(labeled_directory[0], "glass.png")[MASK > 0]) == 160


def test_manifest_reports_multipage_tiff(labeled_directory):
    row = read_manifest(labeled_directory[0])["stack.tif"]
    assert (row["status"], row["reason"]) == ("kept", "only the first page of several was used")


def test_gitignore_excludes_images(labeled_directory):
    git_output = run_command("git", "add", "--all", "--dry-run", cwd=labeled_directory[0])
    assert "params.yaml" in git_output
    assert not re.findall(r"\.(?:png|jpg|tif|heic)", git_output)


def test_unreadable_files_are_skipped_with_reasons(labeled_directory):
    skipped = {
        name: row["reason"]
        for name, row in read_manifest(labeled_directory[0]).items()
        if row["status"] == "skipped"
    }
    assert {name: reason.split(":")[0] for name, reason in skipped.items()} == {
        "caf\\xe9.png": "its name is not valid UTF-8",
        "cut.jpg": "damaged or cut off",
        "damaged.heic": "damaged or cut off",
        "dangling.png": "a broken link, or not a readable file",
        "empty.jpg": "empty file",
    }


def test_scan_ignores_outputs_and_inputs_are_preserved(labeled_directory):
    directory, before = labeled_directory
    assert before.items() <= read_tree(directory).items()
    listing = (directory / "listings/images.json").read_text()
    run_cli("scan", cwd=directory)
    assert (directory / "listings/images.json").read_text() == listing
    assert len(read_manifest(directory)) == 19


def test_incremental_run_links_shards_despite_invalid_file(tmp_path, make_workspace):
    image_directory, root = tmp_path / "photos", tmp_path / "work"
    for name in "b.png", "copy of b.png":
        save_image(image_directory / name, PIXELS)
    (image_directory / "a.jpg").touch()
    stages = "scan", "ingest", "detect mc"
    run_stages(make_workspace(root, image_directory), stages)
    shards = [*root.glob("stores/*/pixels/c.*"), *root.glob("stores/*/*/saliency/c.*")]
    before = [shard.stat().st_ino for shard in shards]
    save_image(image_directory / "new.png", generate_scene(1)[0])
    run_stages(root, stages)
    assert len(shards) == 4 and [shard.stat().st_ino for shard in shards] == before
    run_stages(make_workspace(tmp_path / "afresh", image_directory), stages)
    assert read_tree(root / "stores") == read_tree(tmp_path / "afresh/stores")
