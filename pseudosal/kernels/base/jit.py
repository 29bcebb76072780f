"""The Numba options and cache directory for all kernels."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from platformdirs import user_cache_path

from pseudosal.caches import ensure_writable

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba detects edits to a kernel's file but not its callees', so the cache key hashes all files.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
_CACHE = (
    ensure_writable(user_cache_path("pseudosal") / "kernels")
    / hashlib.sha256(_SOURCES).hexdigest()[:16]
)


def compile_kernel(function: Function) -> Function:
    """Compile `function` as serial code that releases the GIL; Dask provides the parallelism.

    Sums may be reordered for vectorization; infinity and NaN semantics are preserved.
    """
    config: Any = numba.config
    previous_directory, config.CACHE_DIR = config.CACHE_DIR, str(_CACHE)
    try:
        decorator = numba.njit(
            cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"}
        )
        return cast(Function, decorator(function))
    finally:
        config.CACHE_DIR = previous_directory
