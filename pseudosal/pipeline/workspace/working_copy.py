"""The masks, formats and manifest in `outputs/`: an editable copy of `stores/export`.

DVC overwrites its outputs without confirmation, so it does not track this copy.
"""

import shutil

from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.edited_outputs import EXPORTED, MANIFEST, preserve_edited_masks
from pseudosal.storage.directories import list_files
from pseudosal.storage.files import delete_directory, publish_directory, replace_atomically

STAMP = ".export-stamp"  # The digest of all inputs of the export.


def update_working_copy(workspace: Workspace) -> None:
    """Move the user's edits to `corrections/`, and make `outputs/` match the export store."""
    source, outputs = workspace.export_path, workspace.outputs
    if not (source / STAMP).exists():
        preserve_edited_masks(workspace)
        return
    stamp, staging = outputs / STAMP, outputs / ".staging"
    if stamp.exists() and stamp.read_bytes() == (source / STAMP).read_bytes():
        preserve_edited_masks(workspace)
        expected, present = (
            {f"{part}/{name}" for part in EXPORTED for name in list_files(root / part, hidden=True)}
            for root in (source, outputs)
        )
        names = sorted(expected - present)
    else:
        delete_directory(staging)
        for part in EXPORTED:
            shutil.copytree(source / part, staging / part, copy_function=shutil.copyfile)
        preserve_edited_masks(workspace)  # After the slow copy, to detect edits made during it.
        for path in stamp, outputs / MANIFEST:
            path.unlink(missing_ok=True)
        for part in EXPORTED:
            publish_directory(staging / part, outputs / part)
        staging.rmdir()
        names = []
    for name in *names, MANIFEST, STAMP:
        if not (outputs / name).exists():
            with replace_atomically(outputs / name) as copy:
                shutil.copyfile(source / name, copy)
