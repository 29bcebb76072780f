"""All calls into DVC. Several use private APIs, so `pyproject.toml` caps the DVC version.

DVC takes a second to import, so each function imports it when called.
"""

import hashlib
import logging
import shutil
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pseudosal.errors import PseudosalError
from pseudosal.storage.files import write_text

LOCKFILE_INTERVAL_SECONDS = 5  # Bounds the work lost on a kill. `dvc.lock` is slow to write.
CONFIG = {
    "core": {"analytics": "false", "check_update": "false"},
    # If reflink is listed, DVC mistakes a plain copy for a reflink and stores every output twice.
    "cache": {"type": "hardlink,copy"},
}


def initialize_dvc(root: Path) -> None:
    """Create the files that `dvc init` creates in `root`, without opening the repository."""
    from dvc.config import Config

    write_text(root / ".dvc" / ".gitignore", "/config.local\n/tmp\n/cache\n")
    with Config.init(str(root / ".dvc")).edit(validate=False) as config:
        config.update(CONFIG)


def run_outdated_stages(root: Path, target: str, run_stage: Callable[[str], None]) -> None:
    """Emulate `dvc repro target`, calling `run_stage(address)` in this process for each stage."""
    from dvc.repo import lock_repo
    from dvc.repo.reproduce import plan_repro

    # Hold DVC's lock: `dvc repro` would delete a stage's outputs before taking the workspace lock.
    with chdir(root), _open_repo(root) as repo, lock_repo(repo), _use_private_rwlock(repo):
        stages = plan_repro(repo.index.graph, repo.stage.collect(target))
        unrecorded, recorded_at = list[Any](), time.monotonic()
        try:
            for stage in stages:
                if not stage.frozen and stage.status():
                    run_stage(stage.name)
                    stage.save()
                    stage.commit()
                    unrecorded.append(stage)
                if time.monotonic() > recorded_at + LOCKFILE_INTERVAL_SECONDS:
                    stage.dvcfile.dump_stages(unrecorded, update_pipeline=False)
                    unrecorded, recorded_at = [], time.monotonic()
        finally:
            stages[0].dvcfile.dump_stages(unrecorded, update_pipeline=False)


def repair_rwlock(root: Path) -> None:
    """Delete an empty `rwlock` file, which DVC rejects. A kill while DVC rewrites it leaves one."""
    if (rwlock := root / ".dvc/tmp/rwlock").exists() and not rwlock.stat().st_size:
        rwlock.unlink()


def evict_corrupted_objects(root: Path, sizes: Collection[int]) -> None:
    """Delete each cache object of one of these `sizes` whose content differs from its hash."""
    with _open_repo(root, uninitialized=True) as repo:
        cache = Path(repo.cache.local.path)
    for path in cache.glob("??/" + "?" * 30):
        if path.stat().st_size in sizes:
            digest = hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
            if digest != path.parent.name + path.name:
                path.unlink()


@contextmanager
def _open_repo(root: Path, uninitialized: bool = False) -> Iterator[Any]:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    logging.getLogger("dvc").setLevel(logging.WARNING)
    try:
        with Repo(str(root), uninitialized=uninitialized) as repo:
            yield repo
    except DvcException as error:
        raise PseudosalError(f"DVC: {error}") from error
    except sqlite3.Error as error:
        raise PseudosalError(
            f"DVC cannot write its index ({error}). If the disk is full, free some space (`dvc gc "
            "-w` deletes old results) and run the same command again"
        ) from error


@contextmanager
def _use_private_rwlock(repo: Any) -> Iterator[None]:
    """Redirect DVC to a copy of its `rwlock` file, so that a kill cannot truncate the original."""
    rwlock = Path(repo.tmp_dir, "rwlock")
    with TemporaryDirectory() as directory:
        if rwlock.exists():
            shutil.copy(rwlock, directory)
        repo.tmp_dir = directory
        try:
            yield
        finally:
            repo.tmp_dir = str(rwlock.parent)
