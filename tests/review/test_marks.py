import json

import pytest
from helpers import capture_logs, open_store, run_cli, run_stages

from pseudosal import LabelDataset
from pseudosal.export.previews import get_preview_name


def test_keep_expires_on_mask_change_and_drop_persists(workspace, tmp_path):
    def apply_marks(marks):
        marks = {
            image: {"verdict": verdict, "outline": outline}
            for image, (verdict, outline) in marks.items()
        }
        (tmp_path / "marks.json").write_text(json.dumps({"format": 1, "marks": marks}), "utf-8-sig")
        run_cli("review", tmp_path / "marks.json", cwd=workspace)
        run_stages(workspace, ["scan", "weed"])
        weeded = open_store(workspace, "consistency")
        return weeded.read("review")[:2].tolist(), weeded.read("keep")[:2].tolist()

    similar_outline = "1" + open_store(workspace, "consistency").read("outline").tolist()[0][1:]
    assert apply_marks({"00.png": ("drop", "f" * 256), "01.png": ("keep", "f" * 256)}) == (
        ["drop", "stale"],
        [False, True],
    )
    assert apply_marks({"00.png": ("none", similar_outline)}) == (["", "stale"], [True, True])
    assert apply_marks({"00.png": ("keep", similar_outline)})[0] == ["keep", "stale"]
    assert "is not a review file" in run_cli("review", "params.yaml", cwd=workspace, fails=True)


def test_report_omits_dropped_image(workspace_copy, tmp_path):
    def count_copies(image):
        return len(list((workspace_copy / "outputs/report").rglob(f"{get_preview_name(image)}.*")))

    run_cli(
        "review", write_marks(tmp_path / "marks.json", [("00.png", "drop")]), cwd=workspace_copy
    )
    assert (count_copies("00.png"), count_copies("01.png")) == (0, 2)
    run_cli("scan", cwd=workspace_copy)
    run_cli("report", cwd=workspace_copy)
    assert (count_copies("00.png"), count_copies("01.png")) == (0, 2)


def write_marks(path, verdicts):
    marks = ", ".join(
        f'"{image}": {{"verdict": "{verdict}", "outline": "{"0" * 256}"}}'
        for image, verdict in verdicts
    )
    path.write_text(f'{{"format": 1, "marks": {{{marks}}}}}')
    return path


def test_keep_mark_ignores_empty_mask(workspace, tmp_path):
    refined = open_store(workspace, "refined")
    maps = refined.read("maps")
    maps[3] = 1  # Out of 255. An all-zero shard would be missing from the store.
    refined.write("maps", 0, maps)
    run_cli("review", write_marks(tmp_path / "marks.json", [("03.png", "keep")]), cwd=workspace)
    with capture_logs() as log_lines:
        run_stages(workspace, ["scan", "weed", "fuse"])
    assert "Not kept: '03.png': it is marked keep, but its mask is empty" in log_lines
    assert "03.png" not in LabelDataset(workspace).ids


@pytest.mark.parametrize(
    ("verdicts", "message"),
    [
        ([("00.png", "drop"), ("other.png", "drop")], "not in this workspace"),
        ([("00.png", "drop"), ("00.png", "keep")], "conflicting entries for '00.png'"),
    ],
)
def test_invalid_marks_are_rejected_atomically(workspace, tmp_path, verdicts, message):
    marks = write_marks(tmp_path / "marks.json", verdicts)
    assert message in run_cli("review", marks, cwd=workspace, fails=True)
    assert not (workspace / "review.json").exists()


def test_overriding_mark_logs_conflict(workspace, tmp_path):
    with capture_logs() as log_lines:
        for verdict in "drop", "keep":
            run_cli(
                "review", write_marks(tmp_path / "b.json", [("00.png", verdict)]), cwd=workspace
            )
    assert log_lines == ["Conflict: '00.png' was marked drop, which b.json replaces by keep"]


def test_oversized_review_file_is_rejected(workspace):
    assert "larger than 50 MB" in run_cli("review", "/dev/zero", cwd=workspace, fails=True)


@pytest.mark.parametrize(
    ("imports", "verdict"),
    [
        pytest.param(["drop a", "none a b"], "none", id="taken back"),
        pytest.param(["drop a", "none a b", "drop a"], "none", id="an older file again"),
        pytest.param(["none a b", "drop a"], "none", id="out of order"),
        pytest.param(["drop a", "none a b c"], "none", id="changed, then taken back"),
        pytest.param(["drop a", "none x y"], "drop", id="a colleague's none"),
        pytest.param(["none x y", "drop a"], "drop", id="a colleague's none first"),
        pytest.param(["drop a", "none"], "drop", id="a none with no history"),
        pytest.param(["drop", "none x y"], "drop", id="on a mark with no history"),
        pytest.param(["drop", "none untracked y"], "none", id="which its author saw"),
        pytest.param(["drop a", "keep x", "drop a"], "keep", id="overruled"),
    ],
)
def test_mark_withdrawal_requires_matching_history(workspace, tmp_path, imports, verdict):
    for imported_verdict, *history in map(str.split, imports):
        mark = {"verdict": imported_verdict, "outline": "0" * 256, "history": history}
        (tmp_path / "marks.json").write_text(json.dumps({"format": 1, "marks": {"00.png": mark}}))
        run_cli("review", tmp_path / "marks.json", cwd=workspace)
    saved = json.loads((workspace / "review.json").read_text())
    assert saved["marks"]["00.png"]["verdict"] == verdict
