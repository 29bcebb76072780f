"""Merge review marks from the page or from a file into the workspace."""

import logging
from collections.abc import Collection
from pathlib import Path

from filelock import FileLock

from pseudosal.errors import PseudosalError
from pseudosal.export.previews import remove_previews
from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.marks import Marks, find_dropped, has_seen, merge_mark, read_marks
from pseudosal.storage.files import write_json

logger = logging.getLogger(__name__)


def import_marks(workspace: Workspace, path: Path) -> int:
    """Merge the marks in `path` into the workspace, and return their count."""
    marks = read_marks(path)
    merge_marks(workspace, marks, workspace.read_listing("images"), path.name)
    return len(marks)


def load_saved_marks(workspace: Workspace) -> Marks:
    """Return the saved marks, including retracted ones, which stop older files restoring them."""
    return read_marks(workspace.review_path) if workspace.review_path.exists() else {}


def merge_marks(workspace: Workspace, new: Marks, images: Collection[str], source: str) -> None:
    """Merge and save the `new` marks, which must refer to `images`, and log any conflicts."""
    if unknown := sorted(new.keys() - set(images)):
        raise PseudosalError(
            f"{source} marks {len(unknown)} images that are not in this workspace, so "
            f"nothing was taken in: {', '.join(map(repr, unknown[:10]))}"
        )
    with FileLock(workspace.private / "marks.lock"):  # A run holds the workspace lock too long.
        old = load_saved_marks(workspace)
        marks = old | {image: merge_mark(old.get(image), mark) for image, mark in new.items()}
        write_json(workspace.review_path, {"format": 1, "marks": dict(sorted(marks.items()))})
    remove_previews(workspace, find_dropped(marks) & new.keys())
    for image in sorted(old.keys() & new.keys()):
        before, requested, after = (version[image]["verdict"] for version in (old, new, marks))
        is_informed = "history" in new[image] and has_seen(new[image], old[image])
        if after != requested:
            logger.info(
                f"Left as it is: {image!r} has a mark ({after}) that {source} does not know of"
            )
        elif before not in (after, "none") and not is_informed:
            logger.info(
                f"Conflict: {image!r} was marked {before}, which {source} replaces by {after}"
            )
