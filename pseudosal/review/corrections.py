"""Save the page's masks in `corrections/` without overwriting masks from other sources."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from pseudosal.errors import PseudosalError
from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.bindings import Binding, edit_bindings, read_bindings
from pseudosal.pipeline.workspace.edited_outputs import back_up_file
from pseudosal.pipeline.workspace.listings import UNREADABLE, hash_listed_path
from pseudosal.storage.directories import CORRECTIONS, list_images, pair_by_stem
from pseudosal.storage.files import hash_values
from pseudosal.storage.images.mask_orientation import read_aligned_mask
from pseudosal.storage.images.masks import read_mask
from pseudosal.storage.images.reading import UnreadableError
from pseudosal.storage.images.writing import is_unmodified, write_png


def get_file_version(path: Path | None) -> str:
    """Return a hash that changes whenever `path` is written, or "" if it does not exist."""
    with suppress(FileNotFoundError):
        if path:
            stat = path.stat()
            return hash_values(stat.st_ino, stat.st_size, stat.st_mtime_ns)
    return ""


class CorrectionDirectory:
    """Reads and writes the workspace's `corrections/` directory."""

    def __init__(self, workspace: Workspace, mask_names: dict[str, str]) -> None:
        self._workspace = workspace
        self._directory, self._names = workspace.corrections, mask_names
        self._lock = FileLock(workspace.private / "corrections.lock")
        self._by_key = defaultdict(list)
        for image in mask_names:
            self._by_key[_get_key(image)].append(image)
        self.removed: set[str] = set()

    def list_paths(self) -> dict[str, Path]:
        """Return the path of the correction of each image that has one."""
        listed = list_images(self._directory)
        # Pairing every image of a large directory would take seconds.
        images = [image for key in set(map(_get_key, listed)) for image in self._by_key[key]]
        paths = {image: listed[name] for image, name in pair_by_stem(images, listed).items()}
        for image, binding in read_bindings(self._workspace).items():
            if (
                binding.is_mismatched
                and hash_listed_path(paths.get(image, Path())) == binding.correction
            ):
                del paths[image]  # It was made for an image that has been replaced.
        return paths

    def read_correction(self, image: str) -> tuple[np.ndarray | None, str]:
        """Return the correction of `image`, or None, and its file version."""
        with self._lock:
            path = self.list_paths().get(image)
            image_path = self._workspace.image_directory / image
            background = self._workspace.params.scan.mask_background
            try:
                mask = read_aligned_mask(path, image_path, background) if path else None
                return mask, get_file_version(path)
            except UnreadableError as error:
                raise PseudosalError(f"{path}: {error}") from error

    def save_correction(
        self, image: str, mask: np.ndarray | None, base_version: str
    ) -> dict[str, str]:
        """Write `mask`, or delete it if None. Return the new `version` and any `earlier` backup.

        An existing file is discarded only if the page wrote it and it has `base_version`. Any other
        is backed up, and `earlier` is the backup's path.
        """
        with self._lock:
            target, backup = self._directory / self._names[image], ""
            for path in filter(None, dict.fromkeys([self.list_paths().get(image), target])):
                is_unedited = path == target and is_unmodified(path, CORRECTIONS)
                if path.exists() and not (is_unedited and _is_superseded(path, mask, base_version)):
                    backup = back_up_file(path).relative_to(self._directory.parent).as_posix()
            if mask is None:
                target.unlink(missing_ok=True)
                self.removed.add(image)
            else:
                write_png(target, mask, CORRECTIONS)
                self._bind_correction(image, target)
            return {"version": get_file_version(target), "earlier": backup}

    def _bind_correction(self, image: str, correction: Path) -> None:
        image_digest = hash_listed_path(self._workspace.image_directory / image)
        if image_digest == UNREADABLE:  # A clone shows the stored resized image.
            image_digest = self._workspace.read_listing("images")[image]
        with edit_bindings(self._workspace) as bindings:
            bindings[image] = Binding(correction=hash_listed_path(correction), image=image_digest)


def _is_superseded(path: Path, mask: np.ndarray | None, base_version: str) -> bool:
    """Return whether `path` has `base_version`, or equals `mask` (a retried request)."""
    return get_file_version(path) == base_version or (
        mask is not None and np.array_equal(read_mask(path), mask)
    )


def _get_key(name: str) -> str:
    """Return a key common to all file names that could pair or collide with `name`."""
    return name.casefold().partition(".")[0]
