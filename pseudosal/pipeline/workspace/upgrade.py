"""Upgrading a workspace from an older release. Other modules support only the current layout."""

import logging
import re
from pathlib import Path

from pseudosal.errors import PseudosalError
from pseudosal.pipeline.config.migration import migrate_params
from pseudosal.pipeline.dvc_adapter import evict_corrupted_objects
from pseudosal.pipeline.dvc_pipeline import render_pipeline
from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.bindings import Binding, edit_bindings
from pseudosal.pipeline.workspace.edited_outputs import LEDGER, find_edits
from pseudosal.plugins import PACKAGE
from pseudosal.storage.files import delete_directory, hash_file, hash_values, write_json, write_text

_STAMP = re.compile(r"^# Version (\w+)\..*\n", re.MULTILINE)
_UNSTAMPED_DIGESTS = "2f6cf4ce9e17", "d2b4d01fd28a", "493ee7c5f001", "bb4f25512c5b"  # Up to 0.2.

logger = logging.getLogger(__name__)


def migrate_workspace(workspace: Workspace) -> None:
    """Convert the listings and private files of releases up to 0.5. It is idempotent."""
    if (origin := workspace.private / "origin.json").exists():
        workspace.origin_path.parent.mkdir(exist_ok=True)
        origin.replace(workspace.origin_path)
    is_scanned = workspace.get_listing_path("images").exists()
    if not is_scanned or (workspace.root / "listings/code").exists():
        return
    # 0.2 had a different cache, fewer listings, and no `LEDGER` for its output without a checksum.
    delete_directory(workspace.private / "kept")
    for path in map(workspace.get_listing_path, ("corrections", "weights/export")):
        if not path.exists():
            write_json(path, {})
    coco = "formats/coco.json"
    if (workspace.outputs / coco).exists() and not (workspace.outputs / LEDGER).exists():
        write_json(workspace.outputs / LEDGER, {coco: hash_file(workspace.outputs / coco)})
    # Up to 0.5, only the listings recorded which image a correction was made for.
    images = workspace.read_listing("images")
    with edit_bindings(workspace) as bindings:
        for image, entry in workspace.corrected.items():
            bindings.setdefault(image, Binding(correction=entry[2], image=images[image]))
    # Up to 0.5, outputs were hard links into DVC's cache, which in-place edits corrupt.
    stats = [path.stat() for path, _ in find_edits(workspace)]
    if sizes := {stat.st_size for stat in stats if stat.st_nlink > 1}:
        evict_corrupted_objects(workspace.root, sizes)


def upgrade_workspace(workspace: Workspace) -> list[str]:
    """Update `dvc.yaml`, `run` and `params.yaml`, and return the names of those that changed."""
    root, params = workspace.root, workspace.root / "params.yaml"
    updated = [name for name, text in render_templates().items() if _update_copy(root / name, text)]
    (root / "run").chmod(0o755)
    if (content := migrate_params(params)) != params.read_bytes():
        write_text(params, content.decode())
        updated.append(params.name)
    return updated


def render_templates() -> dict[str, str]:
    """Return the text of each template file that is copied into a workspace, by file name."""
    pipeline = render_pipeline()
    notice = "An upgrade renews this file, unless you have edited it."
    return {
        "dvc.yaml": f"# Version {compute_stamp(pipeline)}. {notice}\n{pipeline}",
        "run": (PACKAGE / "templates/run.in").read_text(),
    }


def compute_stamp(text: str) -> str:
    """Return the digest of `text` that an unedited template has in its `# Version` line."""
    return hash_values(_STAMP.sub("", text).encode())[:12]


def _update_copy(path: Path, template: str) -> bool:
    """Update an unedited copy and return True. For an edited one, write `template` to `*.new`."""
    current = path.read_text(errors="replace") if path.exists() else ""
    stamps = _STAMP.findall(current)
    if current == template:
        return False
    if not current or compute_stamp(current) in (*stamps, *_UNSTAMPED_DIGESTS):
        write_text(path, template)
        return True
    if stamps != _STAMP.findall(template):
        write_text(path.with_name(f"{path.name}.new"), template)
        message = (
            f"{path} was edited, and is from another version of pseudosal. This version's is "
            f"{path.name}.new: carry your edits over, and rename it to {path.name}"
        )
        if path.name == "dvc.yaml":  # With the wrong dependencies, DVC would keep stale results.
            raise PseudosalError(message)
        logger.warning(message)
    return False
