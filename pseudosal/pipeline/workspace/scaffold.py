"""Creating a workspace and linking it to this installation of the package."""

import logging
import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pseudosal.errors import PseudosalError
from pseudosal.pipeline.config.loading import validate_params
from pseudosal.pipeline.config.migration import migrate_params, rewrite_params
from pseudosal.pipeline.config.params import Params, Scan
from pseudosal.pipeline.config.recipes import RECIPES
from pseudosal.pipeline.dvc_adapter import initialize_dvc
from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.upgrade import (
    migrate_workspace,
    render_templates,
    upgrade_workspace,
)
from pseudosal.plugins import PACKAGE
from pseudosal.storage.directories import (
    CORRECTIONS,
    WORKSPACE_MARKER,
    WORKSPACE_OUTPUTS,
    require_images,
)
from pseudosal.storage.files import add_lines, write_text
from pseudosal.storage.images.reading import SUFFIXES

GITIGNORE_PATTERNS = f"/{WORKSPACE_MARKER}/", "/listings/", "/stores/", "/outputs/", "/dvc_plots/"
_PIPELINE_LINES = {b"cmd: ./run scan", b"cmd: ./run ingest", b"cmd: ./run weed"}

logger = logging.getLogger(__name__)


def attach_installation(workspace: Workspace) -> None:
    """Write the launcher, the symlink to the plot templates, and the Git and DVC ignore rules."""
    root = workspace.root
    add_lines(root / ".gitignore", [*GITIGNORE_PATTERNS, *_list_input_patterns(workspace)])
    add_lines(root / ".dvcignore", ["__pycache__", ".DS_Store"])
    launcher, link = root / WORKSPACE_MARKER / "bin" / "pseudosal", root / WORKSPACE_MARKER / "code"
    write_text(launcher, f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m pseudosal "$@"\n')
    launcher.chmod(0o755)
    if link.resolve() != PACKAGE:
        link.unlink(missing_ok=True)
        link.symlink_to(PACKAGE, target_is_directory=True)


def initialize_workspace(
    root: Path, directories: dict[str, Path], recipe: str | None, mask_background: str | None = None
) -> None:
    """Create or repair the workspace at `root`. Parameters that the user set are preserved."""
    root = root.resolve()
    mask_background = validate_params(
        Scan, {"mask_background": mask_background}, "an option"
    ).mask_background
    directories = {key: path.resolve() for key, path in directories.items()}
    if ("test_images" in directories) != ("test_masks" in directories):
        raise PseudosalError("--test-images and --test-masks go together")
    for path in directories.values():
        require_images(path)
    if (root / "params.yaml").exists() and _is_workspace(root):
        migrate_workspace(Workspace(root))
        corrections = directories.pop("corrections", None)
        _require_same_params(root, directories, recipe)
        if corrections:  # Like the `fine` recipe, these are typically added after a first run.
            _set_param(Workspace(root), "scan", "corrections", _format_location(corrections, root))
        if recipe in ("default", "fine"):
            _set_param(Workspace(root), "export", "fine", recipe == "fine")
    else:
        _require_no_conflicts(root)
        scan = {key: _format_location(path, root) for key, path in directories.items()}
        params = Params.model_validate(RECIPES[recipe or "default"] | {"scan": scan})
        (root / WORKSPACE_MARKER).mkdir(parents=True, exist_ok=True)
        write_text(root / "params.yaml", params.render_yaml())
    if mask_background:
        _set_param(Workspace(root), "scan", "mask_background", mask_background)
    workspace = Workspace(root)
    attach_installation(workspace)
    if directories:
        workspace.record_origin()
    upgrade_workspace(workspace)
    if not (root / ".dvc" / "config").exists():
        _initialize_repository(root)


def _is_workspace(root: Path) -> bool:
    """Return whether `root` is a workspace or a clone of one."""
    pipeline = root / "dvc.yaml"
    lines = map(bytes.strip, pipeline.read_bytes().splitlines()) if pipeline.is_file() else ()
    return (root / WORKSPACE_MARKER).is_dir() or _PIPELINE_LINES.issubset(lines)


def _require_no_conflicts(root: Path) -> None:
    """Raise if `root` has files under workspace names, since DVC deletes a stage's outputs."""
    names = "params.yaml", "dvc.lock", ".dvc", *render_templates(), *WORKSPACE_OUTPUTS
    if not _is_workspace(root) and (existing := [name for name in names if (root / name).exists()]):
        raise PseudosalError(f"{root} already has {', '.join(existing)}: choose another directory")


def _require_same_params(root: Path, directories: dict[str, Path], recipe: str | None) -> None:
    workspace = Workspace(root)
    params = workspace.params
    for key, directory in directories.items():
        current = getattr(params.scan, key)
        if current is None or workspace.resolve_location(current).resolve() != directory:
            raise PseudosalError(
                f"{root / 'params.yaml'} has scan.{key}: {current or 'null'}, not {directory}. "
                "Change it there, or choose another directory for the workspace"
            )
    if recipe and (recipe == "paper") != (params.refine.backbone is not None):
        raise PseudosalError(f"{root} was made with another recipe: choose another directory")


def _set_param(workspace: Workspace, group: str, key: str, value: Any) -> None:
    params, path = workspace.params, workspace.root / "params.yaml"
    previous = getattr(getattr(params, group), key)
    updated = params.model_copy(
        update={group: getattr(params, group).model_copy(update={key: value})}
    )
    write_text(
        path, rewrite_params(migrate_params(path), updated, {f"{group}.{key}": previous}).decode()
    )
    if previous not in (None, value):
        logger.info(f"{group}.{key} is now {value}, in place of {previous}")


def _format_location(path: Path, root: Path) -> str:
    """Return `path` relative to `root` so both can move; absolute if they share no directory."""
    return os.path.relpath(path, root) if path.parts[:2] == root.parts[:2] else str(path)


def _list_input_patterns(workspace: Workspace) -> Iterator[str]:
    """Yield `.gitignore` patterns for the user's images and masks inside the workspace."""
    for path in sorted(set(workspace.input_directories.values()) - {workspace.corrections}):
        if path == workspace.root:
            any_case = (re.sub("[a-z]", lambda c: f"[{c[0]}{c[0].upper()}]", s) for s in SUFFIXES)
            yield from (*(f"*{suffix}" for suffix in sorted(any_case)), f"!/{CORRECTIONS}/**")
        elif path.is_relative_to(workspace.root) and WORKSPACE_MARKER not in path.parts:
            yield "/" + re.sub(r"([][*?\\ ])", r"\\\1", path.relative_to(workspace.root).as_posix())


def _initialize_repository(root: Path) -> None:
    """Initialize DVC. Commit only in a new Git repository, for `dvc exp` and `dvc metrics diff`."""
    from dulwich import porcelain

    is_new = not (root / ".git").exists()
    if is_new:
        porcelain.init(str(root)).close()
    initialize_dvc(root)
    if is_new:
        names = "params.yaml", *render_templates(), ".gitignore", ".dvcignore", ".dvc/config"
        porcelain.add(str(root), [str(root / name) for name in (*names, ".dvc/.gitignore")])
        author = b"pseudosal <pseudosal@localhost>"
        message = b"Start a pseudosal workspace"
        porcelain.commit(str(root), message, author, committer=author, sign=False, no_verify=True)
