"""Tests for repeated `predict` runs with the same output directory."""

import csv
import io

import pytest
from helpers import (
    generate_scene,
    load_image,
    measure_iou,
    read_manifest,
    read_tree,
    run_cli,
    save_image,
)

NAME = "café, crème.jpg"


def test_duplicate_stems_across_directories_get_separate_masks(tmp_path):
    output = tmp_path / "outputs"
    paths = [
        save_image(tmp_path / name, generate_scene(n)[0])
        for n, name in enumerate(["a/x.jpg", "b/x.jpeg"])
    ]
    for path in paths * 2:
        run_cli("predict", path.parent, output)
    masks = [row["mask"] for row in read_manifest(tmp_path).values()]
    assert masks == ["x.png", "x.jpeg.png"]
    assert (
        min(
            measure_iou(load_image(output / mask), generate_scene(n)[1])
            for n, mask in enumerate(masks)
        )
        > 0.85
    )


def test_predict_rejects_name_collision_but_accepts_edited_image(tmp_path):
    output = tmp_path / "outputs"
    for seed in range(2):
        run_cli("predict", save_image(tmp_path / "a/x.jpg", generate_scene(seed)[0]), output)
    run_cli("predict", (tmp_path / "a").rename(tmp_path / "moved"), output)
    before = read_tree(output)
    other_path = save_image(tmp_path / "b/x.jpg", generate_scene(2)[0])
    assert "another image called 'x.jpg'" in run_cli("predict", other_path, output, fails=True)
    assert read_tree(output) == before


def resave_manifest(directory, encoding, delimiter):
    run_cli("predict", save_image(directory / NAME, generate_scene(0)[0]), directory / "outputs")
    [row], stream = read_manifest(directory).values(), io.StringIO()
    edited = {"notes": "déjà vu"} | row
    if delimiter == ";":
        edited["confidence"] = row["confidence"].replace(".", ",")
    csv.writer(stream, delimiter=delimiter).writerows([edited, edited.values(), [""] * len(edited)])
    (directory / "outputs/manifest.csv").write_bytes(stream.getvalue().encode(encoding))
    return row | {"notes": "déjà vu"}


@pytest.mark.parametrize(
    ("encoding", "delimiter"),
    [("cp1252", ","), ("cp1252", ";"), ("utf-8-sig", ","), ("utf-16", "\t")],
)
def test_manifest_preserves_rows_after_spreadsheet_save(tmp_path, encoding, delimiter):
    expected = resave_manifest(tmp_path, encoding, delimiter)
    run_cli("predict", save_image(tmp_path / "b.jpg", generate_scene(1)[0]), tmp_path / "outputs")
    assert list(read_manifest(tmp_path)) == [NAME, "b.jpg"]
    assert read_manifest(tmp_path)[NAME] == expected


def test_manifest_with_unknown_encoding_is_rejected_unchanged(tmp_path):
    resave_manifest(tmp_path, "mac-roman", ",")
    before = read_tree(tmp_path / "outputs")
    assert "CSV UTF-8" in run_cli("predict", tmp_path / NAME, tmp_path / "outputs", fails=True)
    assert read_tree(tmp_path / "outputs") == before


def test_manifest_keeps_user_rows_without_an_image(tmp_path):
    arguments = "predict", save_image(tmp_path / "a.jpg", generate_scene(0)[0]), tmp_path / "out"
    run_cli(*arguments)
    path = tmp_path / "out/manifest.csv"
    expected = path.read_text() + ",,,first note,,,,,\n,,,second note,,,,,\n"
    path.write_text(expected.replace("image,mask,", "image , mask,"))
    run_cli(*arguments)
    assert path.read_text() == expected
