"""Preserving the files that the user edited in `outputs/`, before an export replaces them."""

import filecmp
import logging
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial
from itertools import count
from pathlib import Path

from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.bindings import Binding, edit_bindings
from pseudosal.pipeline.workspace.listings import StatCache
from pseudosal.storage.directories import PathIndex, list_files, list_images, pair_by_stem
from pseudosal.storage.files import (
    TEMPORARY_SUFFIX,
    hash_file,
    read_json,
    replace_atomically,
    write_json,
)
from pseudosal.storage.images.writing import is_unmodified

EXPORTED = "masks", "weeded", "formats"
MANIFEST = "manifest.csv"
PLACEHOLDER = ".keep"  # DVC warns about an empty directory.
LEDGER = "formats/.digests.json"  # Digests of the files without an embedded checksum.
_IGNORED_NAMES = PLACEHOLDER, ".digests.json", ".DS_Store", "Thumbs.db", "train.cache", "val.cache"

logger = logging.getLogger(__name__)


def record_formats(outputs: Path) -> None:
    """Record the digests of the exported files, so that a later run can detect user edits."""
    paths = {**_list_exported(outputs, "formats"), MANIFEST: outputs / MANIFEST}
    digests = {name: _hash_unverified(outputs, path) for name, path in paths.items()}
    write_json(outputs / LEDGER, {name: digest for name, digest in digests.items() if digest})


def preserve_edited_masks(workspace: Workspace) -> None:
    """Move each file that was modified in or added to an exported directory to `corrections/`."""
    edits = sorted(find_edits(workspace), key=lambda edit: edit[0].stat().st_mtime_ns)
    if not edits:
        return
    images = (
        workspace.read_listing("images") if workspace.get_listing_path("images").exists() else {}
    )
    image_ids = {
        name: image for image, name in pair_by_stem(images, (str(n) for _, n in edits)).items()
    }
    corrections = _find_corrections(workspace, images)
    for edited, name in edits:
        target, image = workspace.corrections / name, image_ids.get(str(name))
        existing = [path for path in (target, *corrections.get(image or "", ())) if path.exists()]
        differing = [path for path in existing if not filecmp.cmp(edited, path, shallow=False)]
        is_outdated = any(path.stat().st_mtime_ns > edited.stat().st_mtime_ns for path in differing)
        if is_outdated:
            target = _choose_backup_path(target)
        elif target in differing:
            logger.info(f"The earlier corrections/{name} is kept as {back_up_file(target).name}")
        with replace_atomically(target) as copy:
            shutil.copyfile(edited, copy)
            os.utime(copy, ns=(edited.stat().st_atime_ns, edited.stat().st_mtime_ns))
        if image and not is_outdated:
            with edit_bindings(workspace) as bindings:
                bindings[image] = Binding(correction=hash_file(target), image=images[image])
        edited.unlink()
        source, saved = edited.relative_to(workspace.root), target.relative_to(workspace.home)
        note = ", since a newer correction exists" if is_outdated else ""
        logger.info(f"{source} is your own work: moved to {saved}{note}")


def _find_corrections(workspace: Workspace, images: Collection[str]) -> dict[str, list[Path]]:
    """Return the paths of each image's corrections, in `corrections/` and `scan.corrections`."""
    corrections = defaultdict(list)
    for directory in workspace.corrections, workspace.input_directories.get("corrections"):
        paths = list_images(directory, [workspace.image_directory]) if directory else {}
        for image, name in pair_by_stem(images, paths).items():
            corrections[image].append(paths[name])
    return corrections


def back_up_file(correction: Path) -> Path:
    """Rename `correction` to a backup name that matches no image, and return the new path."""
    return correction.rename(_choose_backup_path(correction))


def _choose_backup_path(path: Path) -> Path:
    candidates = (path.with_stem(f"{path.stem}.earlier-{number}") for number in count(1))
    return next(candidate for candidate in candidates if not candidate.exists())


def find_edits(workspace: Workspace) -> Iterator[tuple[Path, Path]]:
    """Yield each edited path with its name in `corrections/`, where only masks match images."""
    outputs = workspace.outputs
    recorded = read_json(outputs / LEDGER) if (outputs / LEDGER).exists() else {}
    stat_cache = StatCache(workspace.private / "outputs.json", partial(_hash_unverified, outputs))
    for subdir in EXPORTED:
        paths = _list_exported(outputs, subdir)
        for name, digest in stat_cache.read_all(paths).items():
            if digest and recorded.get(name) != digest:
                path = paths[name]
                yield (path, path.relative_to(outputs / ("" if subdir == "formats" else subdir)))
    manifest = outputs / MANIFEST
    if MANIFEST in recorded and manifest.exists() and hash_file(manifest) != recorded[MANIFEST]:
        yield manifest, Path("formats", MANIFEST)
    stat_cache.save_index()


def _list_exported(outputs: Path, directory: str) -> PathIndex:
    paths = list_files(outputs / directory, hidden=True)
    names = (
        f"{directory}/{path.relative_to(outputs / directory)}"
        for path in paths.values()
        if path.name not in _IGNORED_NAMES and path.suffix != TEMPORARY_SUFFIX and path.is_file()
    )
    return PathIndex(outputs, names)


def _hash_unverified(outputs: Path, path: Path) -> str:
    """Return the digest of the file at `path`, or "" if its embedded checksum is valid."""
    return "" if is_unmodified(path, path.relative_to(outputs).as_posix()) else hash_file(path)
