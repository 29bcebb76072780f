"""Scratch directories, in which a stage writes its result and from which it resumes.

DVC deletes a stage's outputs before it runs. A stage therefore writes to a directory named by the
digest of its dependencies, and moves the result to its output path when it is complete.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pseudosal.pipeline.code_dependencies import compute_code_digest
from pseudosal.pipeline.workspace import Workspace
from pseudosal.storage.files import delete_directory, hash_values


@contextmanager
def open_scratch_directory(workspace: Workspace, stage: str, *depends_on: Any) -> Iterator[Path]:
    """Yield a directory for resuming. It is deleted on success or if `depends_on` changes."""
    parent = workspace.private / "scratch" / stage
    directory = parent / hash_values(compute_code_digest(stage), *depends_on)
    for stale in set(parent.glob("*/")) - {directory}:
        delete_directory(stale)
    directory.mkdir(parents=True, exist_ok=True)
    yield directory
    delete_directory(directory)
