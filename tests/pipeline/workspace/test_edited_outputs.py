import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import capture_logs, edit_png, read_tree, run_cli, run_stages, save_image, set_params


@pytest.mark.parametrize("stage", ["scan", "export"])
def test_edited_and_added_files_are_moved_to_corrections(workspace, labeled_workspace, stage):
    masks = workspace / "outputs/masks"
    edited = edit_png(masks / "03.png")
    shutil.copy(masks / "01.png", masks / "02.png")
    added = save_image(workspace / "outputs/weeded/sub/new.png", np.eye(9, dtype=bool)).read_bytes()
    (masks / ".DS_Store").touch()
    with capture_logs() as log_lines:
        run_cli(stage, cwd=workspace)
    copied = (masks / "01.png").read_bytes()
    expected = {"02.png": copied, "03.png": edited, "sub/new.png": added}
    assert read_tree(workspace / "corrections") == expected
    assert "outputs/masks/03.png is your own work: moved to corrections/03.png" in log_lines
    shutil.rmtree(workspace / "corrections")
    run_stages(workspace, ["scan", "export"])
    (masks / ".DS_Store").unlink()
    assert read_tree(masks) == read_tree(labeled_workspace / "outputs/masks")


def test_previous_correction_is_backed_up(workspace):
    previous = save_image(workspace / "corrections/03.png", np.eye(9, dtype=bool)).read_bytes()
    os.utime(workspace / "corrections/03.png", (1, 1))
    edited = edit_png(workspace / "outputs/masks/03.png")
    run_cli("export", cwd=workspace)
    assert read_tree(workspace / "corrections") == {"03.png": edited, "03.earlier-1.png": previous}


@pytest.mark.parametrize("name", ["03.png", "03.bmp"])
def test_older_edit_preserves_newer_correction(workspace, name):
    edited = edit_png(workspace / "outputs/masks/03.png")
    os.utime(workspace / "outputs/masks/03.png", (1, 1))
    newer = save_image(workspace / "corrections" / name, np.eye(90, 120, dtype=bool)).read_bytes()
    run_cli("scan", cwd=workspace)
    assert read_tree(workspace / "corrections") == {name: newer, "03.earlier-1.png": edited}


def test_edited_manifest_is_backed_up(workspace, labeled_workspace):
    (workspace / "outputs/manifest.csv").write_text("my notes")
    run_cli("scan", cwd=workspace)
    assert read_tree(workspace / "corrections") == {"formats/manifest.csv": b"my notes"}
    assert read_tree(workspace / "outputs") == read_tree(labeled_workspace / "outputs")


def test_edited_cutout_is_backed_up_under_formats(workspace):
    set_params(workspace, {"export.cutouts": True, "export.coco": True})
    run_cli("export", cwd=workspace)
    edited = edit_png(workspace / "outputs/formats/cutouts/03.png")
    run_cli("export", cwd=workspace)
    assert read_tree(workspace / "corrections") == {"formats/cutouts/03.png": edited}


def test_scan_opens_only_modified_files(workspace, monkeypatch):
    run_cli("scan", cwd=workspace)
    edited, opened = edit_png(workspace / "outputs/masks/03.png", in_place=True), set()
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, *args, open=Path.open, **kwargs: (
            opened.add(path) or open(path, *args, **kwargs)
        ),
    )
    run_cli("scan", cwd=workspace)
    assert {path.name for path in opened if path.suffix == ".png"} == {"03.png"}
    assert read_tree(workspace / "corrections") == {"03.png": edited}
