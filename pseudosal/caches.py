"""Locate a writable cache directory for compiled kernels and downloaded weights."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def ensure_writable(cache: Path) -> Path:
    """Return `cache` if it is writable, or else a per-user temporary directory."""
    with suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache).close()
        return cache
    temp = Path(tempfile.gettempdir(), f"pseudosal-{os.getuid()}")
    temp.mkdir(0o700, exist_ok=True)
    # Caches contain executable code, so a directory owned by another user is unsafe.
    return (temp if temp.lstat().st_uid == os.getuid() else Path(tempfile.mkdtemp())) / cache.name
