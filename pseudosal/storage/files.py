"""Atomic file and directory operations, and content hashing."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

TEMPORARY_SUFFIX = ".partial"  # Suffix of temporary files, the same as Zarr's.


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Atomically write `text` as UTF-8, without translating line endings."""
    with replace_atomically(path) as temporary:
        temporary.write_bytes(text.encode())


def add_lines(path: Path, lines: Iterable[str]) -> None:
    """Append the `lines` that `path` does not contain, preserving its existing content."""
    content = path.read_bytes() if path.exists() else b""
    missing = [line + b"\n" for line in map(os.fsencode, lines) if line not in content.splitlines()]
    if missing:
        with path.open("ab") as stream:
            stream.writelines(missing if content[-1:] in b"\n" else [b"\n", *missing])


def write_json(path: Path, value: Any) -> None:
    """Atomically write `value` as indented JSON."""
    with replace_atomically(path) as temporary, temporary.open("w") as stream:
        json.dump(value, stream, indent=1)
        stream.write("\n")


def read_json(path: Path) -> Any:
    """Read JSON in any Unicode encoding."""
    return json.loads(path.read_bytes())


def publish_directory(staging: Path, destination: Path) -> None:
    """Replace `destination` with the completed `staging` directory, minus temporary files."""
    for leftover in [*staging.rglob(f"*{TEMPORARY_SUFFIX}"), *staging.rglob(".DS_Store")]:
        leftover.unlink()
    destination.parent.mkdir(parents=True, exist_ok=True)
    previous = staging.with_name(uuid.uuid4().hex)
    if destination.exists():
        destination.rename(previous)
    staging.rename(destination)
    delete_directory(previous)  # Slow, so done last: an interruption must leave a result.


def delete_directory(directory: Path) -> None:
    """Delete `directory`, renaming it first so that a partial deletion never looks complete."""
    if directory.exists():
        shutil.rmtree(directory.rename(directory.with_name(uuid.uuid4().hex)))


def link_or_copy(source: Path | str, destination: Path | str) -> None:
    """Hard-link the immutable file `source` to `destination`, or copy it if linking fails."""
    try:
        os.link(source, destination)
    except OSError:
        with replace_atomically(Path(destination)) as temporary:
            shutil.copyfile(source, temporary)


def link_tree(source: Path, destination: Path) -> None:
    """Recreate the directory `source` at `destination`, using `link_or_copy` for each file."""
    shutil.copytree(source, destination, copy_function=link_or_copy)


def measure_directory(directory: Path) -> int:
    """Return the total size in bytes of the files under `directory`."""
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def hash_file(path: Path) -> str:
    """Return the first 128 bits of the file's SHA-256, in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def hash_values(*values: Any) -> str:
    """Return 128 bits, in hexadecimal, of the SHA-256 of arrays, bytes or JSON values."""
    digest = hashlib.sha256()
    for value in values:
        raw = value.tobytes() if hasattr(value, "tobytes") else value
        digest.update(raw if isinstance(raw, bytes) else json.dumps(raw, sort_keys=True).encode())
    return digest.hexdigest()[:32]
