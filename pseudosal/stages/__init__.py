"""One module for each DVC stage. `pipeline/registry.py` declares their inputs and outputs."""

import logging
import time
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any

from pseudosal.pipeline.dvc_adapter import repair_rwlock, run_outdated_stages
from pseudosal.pipeline.progress import emit_event
from pseudosal.pipeline.registry import expand_field
from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.upgrade import migrate_workspace

logger = logging.getLogger(__name__)


def run_stage(directory: Path, address: str) -> None:
    """Run one stage, such as `detect@mc`, without DVC."""
    with Workspace(directory).acquire_lock():
        repair_rwlock(directory)
        _execute_stage(directory, address)


def reproduce_stages(directory: Path, target: str) -> None:
    """Run the outdated stages up to `target`, as `dvc repro` does, but all in this process."""
    from pseudosal.pipeline.execution.cluster import reuse_clusters  # Dask is slow to import.

    workspace = Workspace(directory)
    root = workspace.root
    with workspace.acquire_lock(), reuse_clusters():
        repair_rwlock(root)
        run_outdated_stages(root, target, lambda address: _execute_stage(root, address))


def _execute_stage(directory: Path, address: str) -> None:
    """Run the stage at `address`, and rerun it if its parameters changed while it ran.

    DVC records the parameters after the run, and would treat the stale result as current.
    """
    (name, *items), start = address.split("@"), time.monotonic()
    emit_event(stage=name, fraction=0)
    run = getattr(import_module(f"pseudosal.stages.{name}"), f"run_{name}")
    while True:
        migrate_workspace(workspace := Workspace(directory))
        result = run(workspace, *items)
        if _get_params(workspace, address) == _get_params(Workspace(directory), address):
            break
        logger.info("The parameters of %s changed while it ran, so it runs again", address)
    logger.info(f"{address:<12}{time.monotonic() - start:6.1f} s  {result or ''}".rstrip())


def _get_params(workspace: Workspace, address: str) -> list[Any]:
    return [attrgetter(key)(workspace.params) for key in expand_field(address, "params")]
