"""Run the built wheel through DVC, outside the checkout and with no activated environment."""

import hashlib
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import sysconfig
import tarfile
import venv
from unittest import mock

import numpy as np
import pytest
from helpers import (
    BIN,
    ROOT,
    edit_png,
    load_image,
    open_store,
    parse_executed_stages,
    read_manifest,
    read_tree,
    run_cli,
    run_command,
    run_dvc,
    save_image,
    set_params,
)

AFTER_FUSE = {"export", "evaluate", "report"}


@pytest.fixture(scope="module")
def installed_wheel(tmp_path_factory):
    """Install the wheel, reusing current dependencies; return its script and package paths."""
    directory = tmp_path_factory.mktemp("an environment")
    run_command(
        sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, ROOT, cwd=directory
    )
    venv.create(directory, symlinks=True)
    python = directory / "bin/python"
    run_command(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        *directory.glob("*.whl"),
        cwd=directory,
    )
    [site] = directory.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return directory / "bin/pseudosal", site / "pseudosal"


@pytest.fixture(scope="module")
def reproduced_workspace(installed_wheel, scenes, tiny_params, tmp_path_factory):
    """Return a committed workspace next to its images, which tests must not modify."""
    directory = tmp_path_factory.mktemp("it's $here")
    root, scenes = directory / "work", shutil.copytree(scenes, directory / "scenes")
    test_options = "--test-images", scenes / "images", "--test-masks", scenes / "masks"
    run_command(
        installed_wheel[0],
        "init",
        root,
        "--images",
        scenes / "images",
        "--masks",
        scenes / "masks",
        *test_options,
        cwd=directory,
    )
    set_params(root, tiny_params | {"detect.methods": ["mc", "rbd"]})
    output = run_dvc(root, "repro")
    assert len(parse_executed_stages(output)) == 15
    assert "WARNING" not in output
    commit_all(root)
    return root


@pytest.fixture
def project(reproduced_workspace, tmp_path):
    """Copy the workspace and its images, preserving hard links, and return the workspace."""
    run_command("cp", "-a", reproduced_workspace.parent, tmp_path / "moved", cwd=tmp_path)
    return tmp_path / "moved/work"


@pytest.fixture
def edit_code(installed_wheel):
    """Yield a function that edits an installed source file; restore the file on teardown."""
    originals = {}

    def replace_source(name, old, new):
        path = installed_wheel[1] / name
        assert old in originals.setdefault(path, path.read_text())
        path.write_text(originals[path].replace(old, new))

    yield replace_source
    for path, text in originals.items():
        path.write_text(text)


def commit_all(root):
    for key, value in ("name", "A User"), ("email", "user@localhost"):
        run_command("git", "config", f"user.{key}", value, cwd=root)
    run_command("git", "add", "--all", cwd=root)
    run_command("git", "commit", "--allow-empty", "--message", "Run", cwd=root)


def test_sdist_includes_package_and_excludes_data(tmp_path):
    shutil.copytree(ROOT / "pseudosal", tmp_path / "pseudosal")
    for name in "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(ROOT / name, tmp_path)
    cached = tmp_path / ".dvc/cache/a photograph"
    cached.parent.mkdir(parents=True)
    cached.touch()
    (tmp_path / ".pseudosal").mkdir()
    (tmp_path / ".pseudosal/code").symlink_to(tmp_path / "pseudosal")
    run_command(sys.executable, "-m", "build", "--no-isolation", "--sdist", cwd=tmp_path)
    with tarfile.open(*tmp_path.glob("dist/*")) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert "pseudosal/cli.py" in names
    assert not any(name.startswith(".dvc/") for name in names)


def test_wheel_labels_samples(installed_wheel, tmp_path):
    run_command(installed_wheel[0], "init", "samples", cwd=tmp_path)
    samples = tmp_path / "samples"
    run_command(installed_wheel[0], "scan", cwd=samples)
    images = samples / ".pseudosal/samples"
    output = run_command(installed_wheel[0], "label", images, "labelled", cwd=tmp_path)
    assert not {"lock", "\r"} & {*output.split(" "), *output}
    weeded = {
        image: row["reason"]
        for image, row in read_manifest(tmp_path / "labelled").items()
        if row["status"] != "kept"
    }
    assert weeded == {"gravel.png": "no object"}


def test_second_run_only_scans_and_deduplicates_storage(project):
    assert parse_executed_stages(run_dvc(project, "repro")) == ["scan"]
    stored = [project / "stores/images.zarr", project / ".pseudosal/cache/ingest/store.zarr"]
    first, second = (path / "pixels/c.0.0.0.0" for path in stored)
    assert first.samefile(second)
    assert any(map(first.samefile, (project / ".dvc/cache/files").rglob("*")))
    assert str(project) not in (project / "dvc.lock").read_text()


def test_metrics_plots_and_dag_render(project):
    columns = run_dvc(project, "metrics", "show").partition("\n")[0].split()
    assert {"kept", "iou"} <= set(columns)
    assert len(columns) <= 13
    assert "refine" in run_dvc(project, "dag", "--mermaid")
    assert "WARNING" not in run_dvc(project, "plots", "show")
    assert (project / "dvc_plots/index.html").read_text().count("vegaEmbed(") == 6


def test_clone_without_images_is_current_and_trains(installed_wheel, project, tmp_path):
    run_dvc(project, "remote", "add", "--default", "disk", tmp_path / "remote")
    run_dvc(project, "push")
    commit_all(project)
    run_command("git", "clone", project, "clone", cwd=tmp_path)
    run_dvc(tmp_path / "clone", "pull")
    search_path = f"{shutil.copy(installed_wheel[0], tmp_path).rpartition('/')[0]}:/usr/bin:/bin"
    assert parse_executed_stages(run_dvc(tmp_path / "clone", "repro", PATH=search_path)) == ["scan"]
    assert read_tree(tmp_path / "clone/outputs/masks") == read_tree(project / "outputs/masks")
    set_params(tmp_path / "clone", {"train.bcnet.epochs": 1})
    assert parse_executed_stages(run_dvc(tmp_path / "clone", "repro", "train@bcnet")) == [
        "scan",
        "train@bcnet",
    ]


def test_experiment_reruns_weed_and_downstream(project):
    output = run_dvc(
        project, "exp", "run", "-S", "fuse.theta=0", "-S", "fuse.iterations=0", "report"
    )
    assert set(parse_executed_stages(output)) == {"scan", "weed", "fuse", *AFTER_FUSE}
    assert "mae" in run_dvc(project, "metrics", "diff", "--all")
    assert "fuse.theta" in run_dvc(project, "exp", "show", "--csv")


def test_review_reruns_weed_and_downstream(project, tmp_path):
    mark = {
        "verdict": "drop",
        "outline": open_store(project, "consistency").read("outline").tolist()[0],
    }
    (tmp_path / "marks.json").write_text(json.dumps({"format": 1, "marks": {"00.png": mark}}))
    run_cli("review", tmp_path / "marks.json", cwd=project)
    assert set(parse_executed_stages(run_dvc(project, "repro", "report"))) == {
        "scan",
        "weed",
        "fuse",
        *AFTER_FUSE,
    }
    assert read_manifest(project)["00.png"]["status"] == "weeded"


def test_correction_reruns_refine_and_downstream(project):
    save_image(project / "corrections/00.png", load_image(project / "../scenes/masks/00.png"))
    downstream = {"refine", "weed", "fuse", *AFTER_FUSE}
    assert set(parse_executed_stages(run_dvc(project, "repro", "report"))) == {"scan", *downstream}
    assert read_manifest(project)["00.png"]["reason"] == "corrected"


def test_kernel_edit_reruns_dependent_stages(project, edit_code):
    source_weights = open_store(project, "refined").read("belief")
    assert not np.allclose(open_store(project, "labels").read("weights"), source_weights)
    edit_code("kernels/fusion.py", "+= p * (y > 0.5)", "+= 0")
    assert parse_executed_stages(run_dvc(project, "repro", "fuse")) == [
        "scan",
        "refine",
        "weed",
        "fuse",
    ]
    assert np.allclose(open_store(project, "labels").read("weights"), source_weights)


@pytest.mark.parametrize("queue", [False, True], ids=["temp", "queue"])
def test_experiment_runs_in_temporary_copy(project, tmp_path, queue):
    shutil.rmtree(project / "outputs")
    run_dvc(
        project,
        "exp",
        "run",
        "--queue" if queue else "--temp",
        "-n",
        "mine",
        "-S",
        "fuse.route=union",
        "fuse",
    )
    if queue:
        shutil.copy(BIN / "dvc", tmp_path)  # The queue looks up dvc on PATH.
        run_dvc(project, "exp", "run", "--run-all", PATH=f"{tmp_path}:{os.defpath}")
    run_dvc(project, "exp", "apply", "mine")
    assert set(open_store(project, "labels").read("route")) == {"union"}


@pytest.mark.parametrize("command", ["repro export", "repro --force --single-item export"])
def test_repro_preserves_edited_masks_and_repairs_cache(project, command):
    masks = project / "outputs/masks"
    edits = {
        "03.png": edit_png(masks / "03.png", in_place=True),
        "04.png": edit_png(masks / "04.png"),
    }
    edits["new.png"] = save_image(masks / "new.png", load_image(masks / "00.png")).read_bytes()
    assert "moved to corrections/03.png" in run_dvc(project, *command.split())
    assert read_tree(project / "corrections") == edits
    for path in (project / ".dvc/cache/files/md5").glob("*/*"):
        assert hashlib.md5(path.read_bytes()).hexdigest() == path.parent.name + path.stem


def test_dvc_reset_preserves_edited_masks(project):
    masks, edits = project / "outputs/masks", {}
    commands = "exp run -n mine -S export.binary=true export", "checkout --force", "exp apply mine"
    for index, command in enumerate(commands):
        name = f"{index:02}.png"
        edits[name] = edit_png(masks / name, in_place=index == 1)
        run_dvc(project, *command.split())
    run_cli("scan", cwd=project)
    assert read_tree(project / "corrections") == edits
    assert set(load_image(masks / "05.png").flat) == {0, 255}


def test_failed_training_preserves_previous_model(project):
    before = read_tree(project / "outputs/models/rmmdf")
    set_params(project, {"train.rmmdf.resnet": "unknown"})
    run_dvc(project, "repro", "--single-item", "train@rmmdf", fails=True)
    assert read_tree(project / "outputs/models/rmmdf") == before


def test_label_preserves_dvc_rwlock(project):
    before = (project / ".dvc/tmp/rwlock").stat().st_mtime_ns
    run_cli("label", "../scenes/images", ".", cwd=project)
    assert (project / ".dvc/tmp/rwlock").stat().st_mtime_ns == before


def test_full_disk_in_dvc_index_reports_error(project, monkeypatch):
    error = sqlite3.OperationalError("database or disk is full")
    monkeypatch.setattr("dvc.stage.Stage.save", mock.Mock(side_effect=error))
    assert "free some space" in run_cli("label", "../scenes/images", ".", cwd=project, fails=True)


def test_failed_scan_preserves_listings(project):
    set_params(project, {"scan.images": "../unplugged"})
    before = read_tree(project / "listings")
    assert "does not exist" in run_dvc(project, "repro", fails=True)
    assert read_tree(project / "listings") == before


def test_label_holds_lock_and_reloads_edited_params(installed_wheel, project):
    set_params(project, {"refine.seed": 1})
    command = [installed_wheel[0].with_name("python"), "-m", "pseudosal.review.apply_process"]
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=project, text=True, **pipes) as label:
        print(file=label.stdin, flush=True)
        events = map(json.loads, label.stdout)
        assert any(event.get("stage") == "refine" for event in events)
        assert next(events)["fraction"] > 0
        label.send_signal(signal.SIGSTOP)
        try:
            set_params(project, {"refine.seed": 2, "fuse.theta": 9})
            assert "Unable to acquire lock" in run_dvc(project, "repro", fails=True)
        finally:
            label.send_signal(signal.SIGCONT)
        label.communicate()
    assert label.returncode == 0
    assert open_store(project, "refined").attributes["parameters"]["seed"] == 2
    assert open_store(project, "labels").attributes["parameters"]["theta"] == 9
    assert parse_executed_stages(run_dvc(project, "repro", "report")) == ["scan"]


def test_label_recovers_from_truncated_rwlock(installed_wheel, project):
    (project / ".dvc/tmp/rwlock").write_bytes(b"")
    run_command(installed_wheel[0], "label", "../scenes/images", ".", cwd=project)
    assert parse_executed_stages(run_dvc(project, "repro", "report")) == ["scan"]


def test_unrelated_code_edit_skips_detection(project, edit_code):
    for name in "stages/report", "training/loop", "pipeline/progress":
        edit_code(f"{name}.py", "\nfrom", "\n# Edited.\nfrom")
    run_dvc(project, "repro", "scan")
    stale = json.loads(run_dvc(project, "status", "--json"))
    assert set(stale) == {"scan", "refine", "report", "train@bcnet", "train@rmmdf"}
