"""Listing the images in a directory, and pairing maps with images by name."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from pseudosal.errors import PseudosalError
from pseudosal.storage.images.reading import SUFFIXES, has_image_header
from pseudosal.storage.images.writing import is_signed

WORKSPACE_MARKER = ".pseudosal"
WORKSPACE_OUTPUTS = "listings", "stores", "outputs", "dvc_plots"
CORRECTIONS = "corrections"
_SUFFIXES = tuple(SUFFIXES)
_PRIORITIES = {"png": 2} | dict.fromkeys(["bmp", "gif", "tif", "tiff"], 1)  # Lossless formats.


class PathIndex(Mapping[str, Path]):
    """A sorted mapping from image id to path. `Path`s are built on access, to save memory."""

    def __init__(self, directory: Path, names: Iterable[str]) -> None:
        self._directory, self._names = (
            directory,
            dict(sorted((_encode_id(name), name) for name in names)),
        )

    def __getitem__(self, key: str) -> Path:
        return self._directory / self._names[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def find_images(directory: Path, without: Collection[Path] = ()) -> PathIndex:
    """Return `list_images(directory, without)`, or raise if `directory` has no images."""
    require_images(directory)
    return list_images(directory, without)


def list_images(directory: Path, without: Collection[Path] = ()) -> PathIndex:
    """Index images by relative POSIX path, following links. `directory` may be empty or absent."""
    excluded = frozenset(path.resolve() for path in without)
    return PathIndex(directory, _walk_images(directory, excluded) if directory.is_dir() else ())


def list_files(directory: Path, without: Collection[Path] = (), hidden: bool = False) -> PathIndex:
    """Index files of every type. Names that start with a dot are included only if `hidden`."""
    excluded = {path.resolve() for path in without}

    def iterate_names() -> Iterator[str]:
        for parent, directories, names in os.walk(directory):
            directories[:] = [
                name
                for name in directories
                if (hidden or name[0] != ".") and Path(parent, name).resolve() not in excluded
            ]
            prefix = parent[len(str(directory)) + 1 :]
            visible = (name for name in names if hidden or name[0] != ".")
            yield from (f"{prefix}/{name}" if prefix else name for name in visible)

    return PathIndex(directory, iterate_names())


def find_input_images(directory: Path, without: Collection[Path] = ()) -> dict[str, Path]:
    """Return the images that pseudosal did not write, or raise if there are none."""
    images = {
        name: path for name, path in find_images(directory, without).items() if not is_signed(path)
    }
    require_input_images(images, directory)
    return images


def require_input_images(images: Collection[str], directory: Path) -> None:
    """Raise `PseudosalError`, naming `directory`, if `images` is empty."""
    if not images:
        raise PseudosalError(f"there are no images in {directory}")


def require_images(directory: Path) -> None:
    """Raise `PseudosalError` unless `directory` is a directory that contains an image."""
    if not directory.is_dir():
        raise PseudosalError(
            f"{directory} {'is not a directory' if directory.exists() else 'does not exist'}"
        )
    if not any(_walk_images(directory, frozenset())):
        raise PseudosalError(f"there are no images in {directory}")


def get_mask_names(ids: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """Map each id to a mask name: `.png` replaces its suffix, or is appended on a collision.

    The comparison is case-insensitive, as many file systems are.
    """
    names = {name: _strip_suffix(name) + ".png" for name in ids}
    directories = {
        PurePosixPath(directory) for directory in {name.rpartition("/")[0] for name in names}
    }
    reserved = [
        *taken,
        *{str(path) for directory in directories for path in (directory, *directory.parents)},
    ]
    while True:
        counts = Counter(name.casefold() for name in [*names.values(), *reserved])
        extended = {
            name: f"{name}.png" for name, mask in names.items() if counts[mask.casefold()] > 1
        }
        if extended.items() <= names.items():
            return names
        names |= extended


def pair_by_stem(ids: Iterable[str], maps: Iterable[str]) -> dict[str, str]:
    """Map each image id that has a map to that map's name, which may have any suffix."""
    if not (by_stem := index_by_stem(maps)):
        return {}
    stems = {name: _strip_suffix(mask) for name, mask in get_mask_names(ids).items()}
    # `x.jpg.png` is a map of `x.jpg`, unless that is the mask name of another image.
    stems |= {name: name for name in (stems.keys() & by_stem.keys()) - set(stems.values())}
    return {name: by_stem[stem] for name, stem in stems.items() if stem in by_stem}


def index_by_stem(maps: Iterable[str]) -> dict[str, str]:
    """Index `maps` by stem. For equal stems, prefer PNG, then the other lossless formats."""
    ordered = sorted(maps, key=lambda name: _PRIORITIES.get(name.rpartition(".")[2].lower(), 0))
    return {_strip_suffix(name): name for name in ordered}


def _strip_suffix(name: str) -> str:
    return os.path.splitext(name)[0]  # noqa: PTH122, since pathlib is ten times slower.


def _encode_id(name: str) -> str:
    """Escape the bytes of `name` that are not UTF-8, so that the id can be written to any file."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def _walk_images(directory: Path, excluded: frozenset[Path]) -> Iterator[str]:
    excluded |= {directory.resolve()}  # A link to an ancestor would recurse infinitely.
    generated = (*WORKSPACE_OUTPUTS, CORRECTIONS) if (directory / WORKSPACE_MARKER).exists() else ()
    for entry in list(os.scandir(directory)):
        if (name := entry.name).startswith(".") or name in generated:
            continue
        if not ((directory / name).is_dir() if entry.is_symlink() else entry.is_dir()):
            if name.lower().endswith(_SUFFIXES) or has_image_header(directory / name):
                yield name
        elif not os.access(entry, os.R_OK | os.X_OK):
            yield name  # An unreadable directory is listed, so that it is reported as skipped.
        elif (directory / name).resolve() not in excluded:
            yield from (f"{name}/{child}" for child in _walk_images(directory / name, excluded))
