import os
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
from helpers import read_tree, run_cli, run_stages

from pseudosal.pipeline import resources
from pseudosal.pipeline.execution import cluster
from pseudosal.pipeline.execution.cluster import connect_cluster, reuse_clusters, run_in_order


@pytest.mark.parametrize(
    ("workers", "images", "gpus", "processes"),
    [(4, 10**4, 0, 1), (64, 10**4, 0, 16), (64, 130, 0, 2), (64, 10**4, 1, 1), (2, 10**4, 2, 2)],
)
def test_process_count_scales_with_workers_or_gpus(monkeypatch, workers, images, gpus, processes):
    monkeypatch.setenv("PSEUDOSAL_WORKERS", str(workers))
    monkeypatch.setattr("pseudosal.pipeline.execution.devices.count_gpus", lambda: gpus)
    assert resources.get_process_count(images, networks=True) == processes


@pytest.mark.parametrize(
    ("visible_devices", "expected"), [(None, "1"), ("5,3,4", "3"), ("5", ""), ("", "")]
)
def test_worker_sees_only_assigned_gpu(monkeypatch, visible_devices, expected):
    environment = {} if visible_devices is None else {"CUDA_VISIBLE_DEVICES": visible_devices}
    monkeypatch.setattr(cluster, "os", SimpleNamespace(environ=environment))
    cluster.dask_setup(SimpleNamespace(name=1))
    assert environment == {"CUDA_VISIBLE_DEVICES": expected}


def test_results_preserve_submission_order(monkeypatch):
    monkeypatch.setenv("PSEUDOSAL_WORKERS", "4")
    delays = [0.3, 0.2, 0, 0.1]
    with connect_cluster() as client:
        assert [*run_in_order(client, lambda delay: time.sleep(delay) or delay, delays)] == delays


@pytest.fixture
def two_processes(monkeypatch):
    monkeypatch.setenv("PSEUDOSAL_WORKERS", "2")
    monkeypatch.setattr(resources, "THREADS_PER_PROCESS", 1)
    monkeypatch.setattr(resources, "MIN_IMAGES_PER_PROCESS", 1)


def test_multiprocess_run_matches_stores_and_uses_local_tls(
    labeled_workspace, scenes, make_workspace, tmp_path, two_processes, monkeypatch
):
    monkeypatch.setattr("pseudosal.storage.store.Store.write", None)  # Only workers may write.
    with reuse_clusters():
        run_stages(make_workspace(tmp_path, scenes / "images"))
        with connect_cluster(2) as client:
            assert len(set(client.run(os.getpid).values()) - {os.getpid()}) == 2
            assert client.scheduler.address.startswith("tls://127.0.0.1:")
            processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
            sockets = [
                connection for process in processes for connection in process.net_connections()
            ]
    assert {
        connection.laddr.ip for connection in sockets if connection.status == psutil.CONN_LISTEN
    } == {"127.0.0.1"}
    for directory in "stores", "outputs/masks":
        assert read_tree(tmp_path / directory) == read_tree(labeled_workspace / directory)


def test_multiprocess_predict_matches_single_process(scenes, tmp_path, two_processes, monkeypatch):
    run_cli("predict", scenes / "images", tmp_path / "apart")
    monkeypatch.setenv("PSEUDOSAL_WORKERS", "1")
    run_cli("predict", scenes / "images", tmp_path / "alone")
    assert read_tree(tmp_path / "apart") == read_tree(tmp_path / "alone")


def test_workers_exit_when_parent_is_killed():
    program = (
        f"from {cluster.__name__} import connect_cluster\n"
        "with connect_cluster(2): input('ready\\n')"
    )
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as run:
        run.stdout.readline()
        children = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    survivors = psutil.wait_procs(children, 10)[1]
    assert len(children) >= 2
    assert [child for child in survivors if child.status() != psutil.STATUS_ZOMBIE] == []
