"""Kill runs and cluster workers at random times; the labels must equal an uninterrupted run's."""

import os
import random
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import psutil
from measure import BIN, DIRECTORY, changes_option, make_workspace, run_program, write_variants

from pseudosal.pipeline.dvc_adapter import repair_rwlock
from pseudosal.storage.files import hash_file

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
SILENT: dict[str, Any] = {
    "stdout": subprocess.DEVNULL,
    "stderr": subprocess.DEVNULL,
    "start_new_session": True,
}


def hash_outputs(root: Path) -> dict[Path, str]:
    paths = [*(root / "stores").rglob("*"), *(root / "outputs").rglob("*")]
    return {path.relative_to(root): hash_file(path) for path in paths if path.is_file()}


def start_repro(root: Path, **environment: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [BIN / "dvc", "repro", "export"], cwd=root, env=os.environ | environment, **SILENT
    )


def find_survivors(root: Path) -> list[psutil.Process]:
    return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(root)]


def kill_runs(root: Path, max_delay: float, max_kills: int) -> int:
    """Kill and restart one run until it completes, and return the number of kills."""
    for kill_count in range(max_kills):
        process = start_repro(root)
        with suppress(subprocess.TimeoutExpired):
            assert process.wait(random.uniform(0.5, max_delay)) == 0, "a resumed run failed"
            return kill_count
        os.killpg(process.pid, random.choice([signal.SIGKILL, signal.SIGINT]))
        process.wait()
        assert not psutil.wait_procs(find_survivors(root), 5)[1], "a process was left behind"
        repair_rwlock(root)  # As any stage command or `label` does.
    run_program("dvc", "repro", "export", cwd=root)
    return max_kills


def kill_workers(root: Path, max_kills: int) -> int:
    """Run on a cluster, and replace workers that are killed in the middle of a task."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    address = f"tcp://127.0.0.1:{port}"

    def start_dask(*command: str) -> psutil.Popen:
        return psutil.Popen([BIN / "dask", *command, *LOOPBACK], **SILENT)

    worker, kill_count = ("worker", address, "--nthreads", "1", "--no-nanny"), 0
    cluster = [start_dask("scheduler", "--port", port), start_dask(*worker), start_dask(*worker)]
    try:
        process = start_repro(root, DASK_SCHEDULER_ADDRESS=address)
        while kill_count < max_kills and process.poll() is None:
            time.sleep(random.uniform(2, 5))
            while process.poll() is None and cluster[1].cpu_percent(0.1) < 50:
                pass
            if process.poll() is None:
                cluster.pop(1).kill()
                cluster.append(start_dask(*worker))
                kill_count += 1
        assert process.wait() == 0, "the run failed"
    finally:
        for member in cluster:
            member.kill()
    return kill_count


@click.command(help=__doc__)
@click.argument("source", type=DIRECTORY)
@click.option("--count", default=40, help="The number of images.")
@click.option("--run-kills", default=20)
@click.option("--worker-kills", default=5)
@changes_option
def main(
    source: Path, count: int, run_kills: int, worker_kills: int, changes: tuple[str, ...]
) -> None:
    random.seed(0)
    with tempfile.TemporaryDirectory() as temporary:
        base = Path(temporary).resolve()
        images = write_variants(source, base / "images", range(count))
        baseline = run_program(
            "dvc", "repro", "export", cwd=make_workspace(base / "whole", images, changes)
        )
        expected = hash_outputs(base / "whole")
        trials = {
            "run": (
                run_kills,
                lambda root, max_kills: kill_runs(
                    root, 1.4 * max(baseline.stages.values()), max_kills
                ),
            ),
            "worker": (worker_kills, kill_workers),
        }
        for target, (remaining, trial) in trials.items():
            while remaining:
                root = make_workspace(
                    Path(tempfile.mkdtemp(dir=base)) / "workspace", images, changes
                )
                kill_count = trial(root, remaining)
                assert hash_outputs(root) == expected, f"killing a {target} changed the results"
                print(
                    f"A {target} killed {kill_count} times: every store and mask is the same",
                    flush=True,
                )
                remaining -= kill_count


if __name__ == "__main__":
    main()
