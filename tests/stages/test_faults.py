import errno
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest
from filelock import FileLock
from helpers import (
    BIN,
    LABELLING,
    find_free_port,
    generate_scene,
    open_store,
    read_tree,
    run_cli,
    run_command,
    run_stages,
    save_image,
    set_params,
)
from threadpoolctl import threadpool_info

from pseudosal.pipeline.execution.cluster import connect_cluster
from pseudosal.pipeline.process import retain_freed_memory
from pseudosal.stages import fuse
from pseudosal.storage.store import Store


@pytest.fixture
def write_log(monkeypatch):
    """Record the first row of each written shard; raise ENOSPC after `max_writes` writes."""

    class WriteLog(list):
        max_writes = float("inf")

    log, write = WriteLog(), Store.write

    def record_write(self, name, first_row, *values):
        if len(log) >= log.max_writes:
            (self.path / name / "c.0.0.0123.partial").touch()  # Simulate an interrupted write.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        digest = write(self, name, first_row, *values)
        log.append(first_row)
        return digest

    monkeypatch.setenv("PSEUDOSAL_WORKERS", "1")
    monkeypatch.setattr(Store, "write", record_write)
    return log


@pytest.mark.parametrize(
    ("stage", "name", "max_writes"), [("fuse", "labels", 3), ("refine", "refined", 12)]
)
def test_stage_resumes_from_completed_shards_after_disk_full(
    workspace, labeled_workspace, write_log, stage, name, max_writes
):
    shutil.rmtree(workspace / f"stores/{name}.zarr")
    write_log.max_writes = max_writes
    assert "No space left" in run_cli(stage, cwd=workspace, fails=True)
    assert not (workspace / f"stores/{name}.zarr").exists()
    write_log.max_writes = float("inf")
    run_cli(stage, cwd=workspace)
    assert len(write_log) == {"fuse": 8, "refine": 16}[stage]
    assert read_tree(workspace / "stores") == read_tree(labeled_workspace / "stores")
    assert not read_tree(workspace / ".pseudosal/scratch")


@pytest.mark.parametrize("change", ["parameters", "code"])
def test_changed_params_or_code_prevent_resume(workspace, write_log, monkeypatch, change):
    write_log.max_writes = 3
    run_cli("fuse", cwd=workspace, fails=True)
    if change == "code":
        monkeypatch.setattr(
            "pseudosal.pipeline.execution.scratch.compute_code_digest", lambda stage: "edited"
        )
    else:
        set_params(workspace, {"fuse.theta": 9})
    write_log.max_writes = float("inf")
    run_cli("fuse", cwd=workspace)
    assert len(write_log) == 3 + 8
    assert not read_tree(workspace / ".pseudosal/scratch")


def test_rerun_processes_only_new_and_changed_images(tmp_path, scenes, make_workspace, monkeypatch):
    link_target = shutil.copytree(scenes / "images", tmp_path / "far")
    (tmp_path / "images").mkdir()
    (tmp_path / "images/linked").symlink_to(link_target)
    save_image(link_target / "05.bmp", generate_scene(30)[0])
    stages = "scan", "ingest", "detect mc", "embed"
    run_stages(make_workspace(tmp_path / "grown", tmp_path / "images"), stages)

    before = (link_target / "05.bmp").stat()
    save_image(
        link_target / "05.bmp", generate_scene(31)[0]
    )  # Same file size; the mtime is restored below.
    os.utime(link_target / "05.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    save_image(link_target / "00a.png", generate_scene(32)[0])
    (link_target / "03.png").unlink()
    run_stages(make_workspace(tmp_path / "fresh", tmp_path / "images"), stages)

    calls = []
    for module, name in (
        ("ingest", "read_image"),
        ("detect", "detect"),
        ("embed", "compute_feature_variance"),
    ):
        function = getattr(__import__(f"pseudosal.stages.{module}", fromlist=[name]), name)
        spy = lambda *a, f=function, **k: calls.append(f.__name__) or f(*a, **k)  # noqa: E731
        monkeypatch.setattr(f"pseudosal.stages.{module}.{name}", spy)
    run_stages(tmp_path / "grown", stages)
    assert calls == ["read_image"] * 2 + ["detect"] * 2 + ["compute_feature_variance"] * 2
    assert read_tree(tmp_path / "grown/stores") == read_tree(tmp_path / "fresh/stores")


def test_image_changed_after_scan_is_detected(workspace, scenes, tmp_path):
    set_params(
        workspace, {"scan.images": str(shutil.copytree(scenes / "images", tmp_path / "copy"))}
    )
    save_image(tmp_path / "copy/02.png", generate_scene(50)[0])
    assert "02.png has changed since it was listed" in run_cli("export", cwd=workspace, fails=True)
    run_cli("scan", cwd=workspace)
    assert "run `dvc repro ingest`" in run_cli("fuse", cwd=workspace, fails=True)


def test_stale_or_newer_format_store_is_rejected(workspace):
    set_params(workspace, {"weed.least_confidence": 1})
    run_cli("weed", cwd=workspace)
    assert "another run than the output of weed: run `dvc repro fuse`" in run_cli(
        "export", cwd=workspace, fails=True
    )
    path = workspace / "stores/refined.zarr/zarr.json"
    metadata = json.loads(path.read_text())
    metadata["attributes"]["format"] += 1
    path.write_text(json.dumps(metadata))
    assert "delete the store and run `dvc repro refine`" in run_cli(
        "weed", cwd=workspace, fails=True
    )


def test_store_with_missing_shard_is_rejected(workspace):
    (workspace / "stores/labels.zarr/label/c.1.0.0").unlink()
    assert "lost some of its files: run `dvc repro fuse`" in run_cli(
        "export", cwd=workspace, fails=True
    )


@pytest.mark.parametrize("content", [None, b"cut off"])
def test_corrupt_cached_shard_is_not_reused(workspace, labeled_workspace, content):
    run_cli("scan", cwd=workspace)
    shard = workspace / ".pseudosal/cache/detect@mc/store.zarr/saliency/c.1.0.0"
    shard.unlink()
    if content:
        shard.write_bytes(content)
    run_cli("detect", "mc", cwd=workspace)
    assert read_tree(workspace / "stores") == read_tree(labeled_workspace / "stores")


def test_corrupt_row_index_is_ignored(workspace, labeled_workspace):
    run_cli("scan", cwd=workspace)
    [index] = workspace.glob(".pseudosal/cache/detect@mc/*.npz")
    index.write_bytes(index.read_bytes()[:100])
    run_cli("detect", "mc", cwd=workspace)
    assert read_tree(workspace / "stores") == read_tree(labeled_workspace / "stores")


def test_stage_fails_early_on_insufficient_disk_space(workspace, monkeypatch):
    monkeypatch.setattr(
        shutil, "disk_usage", lambda directory: psutil.disk_usage("/")._replace(free=1000)
    )
    assert "needs about 1.44MB more, and 1.00kB are free" in run_cli(
        "ingest", cwd=workspace, fails=True
    )


def test_disk_check_excludes_written_shards_on_resume(workspace, write_log, monkeypatch):
    write_log.max_writes = 12
    run_cli("embed", cwd=workspace, fails=True)
    compressed_size = (
        open_store(workspace, "features")["features"].nbytes // 4
    )  # Size after compression.
    monkeypatch.setattr(
        shutil,
        "disk_usage",
        lambda directory: psutil.disk_usage("/")._replace(free=compressed_size // 2),
    )
    write_log.max_writes = float("inf")
    run_cli("embed", cwd=workspace)
    assert len(write_log) == 16


def test_params_edited_during_stage_are_applied(workspace, monkeypatch):
    def edit_then_fuse(*arguments, fuse_sources=fuse.fuse_sources):
        if not edited:
            edited.append(set_params(workspace, {"fuse.theta": 9}))
        return fuse_sources(*arguments)

    edited = []
    monkeypatch.setenv("PSEUDOSAL_WORKERS", "1")
    monkeypatch.setattr(fuse, "fuse_sources", edit_then_fuse)
    run_cli("fuse", cwd=workspace)
    assert open_store(workspace, "labels").attributes["parameters"]["theta"] == 9


def test_ds_store_files_are_ignored(workspace, labeled_workspace):
    for directory in list(workspace.glob("[.s][pt]*/**/")):
        if "code" not in directory.parts:
            (directory / ".DS_Store").write_text("Bud1")
    run_stages(workspace, ["scan", "detect mc", "fuse", "export"])
    run_cli("inspect", workspace / "stores/refined.zarr")
    (workspace / "outputs/masks/.DS_Store").unlink()
    assert read_tree(workspace / "outputs/masks") == read_tree(labeled_workspace / "outputs/masks")


def test_kernels_compile_with_read_only_home(tmp_path):
    program = "import pseudosal, numpy; pseudosal.fuse(numpy.ones((2, 4, 4)), route='dynamic')"
    environment = {"HOME": os.devnull, "XDG_CACHE_HOME": "", "TMPDIR": str(tmp_path)}
    run_command(sys.executable, "-c", program, cwd=tmp_path, **environment)
    assert any(tmp_path.glob("pseudosal-*/kernels/**/*.nbi"))


def test_concurrent_run_waits_for_lock(workspace):
    shutil.rmtree(workspace / "stores/labels.zarr")
    with FileLock(workspace / ".pseudosal/lock"):
        process = subprocess.Popen(
            [BIN / "pseudosal", "fuse"], cwd=workspace, stderr=subprocess.PIPE, text=True
        )
        assert "Waiting for another run" in process.stderr.readline()
        assert not (workspace / "stores/labels.zarr").exists()
    process.communicate()
    assert open_store(workspace, "labels").read("keep").all()


def test_tasks_skip_blas_discovery_to_avoid_deadlock(workspace, monkeypatch):
    run_cli("weed", cwd=workspace)
    monkeypatch.setattr("pseudosal.pipeline.resources.threadpool_limits", None)
    run_cli("fuse", cwd=workspace)
    assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {1}


def test_external_cluster_gives_identical_labels(
    labeled_workspace, scenes, make_workspace, tmp_path, monkeypatch
):
    port = find_free_port()
    address, options = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    options += ["--dashboard-address", "127.0.0.1:0"]
    commands = [
        ["scheduler", "--port", str(port)],
        *[["worker", address, "--nthreads", "1", "--no-nanny"]] * 2,
    ]
    cluster = [
        subprocess.Popen([BIN / "dask", *command, *options], cwd=tmp_path) for command in commands
    ]
    try:
        monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", address)
        monkeypatch.setattr(Store, "write", None)  # Make writes in this process fail.
        run_stages(make_workspace(tmp_path / "workspace", scenes / "images"), LABELLING)
        with connect_cluster() as client:  # Retained memory counts toward a worker's limit.
            assert not any(client.run(lambda: retain_freed_memory.cache_info().currsize).values())
    finally:
        for process in cluster:
            process.kill()
            process.wait()
    for name in "label", "confidence":
        np.testing.assert_array_equal(
            *(
                open_store(root, "labels").read(name)
                for root in (labeled_workspace, tmp_path / "workspace")
            )
        )
