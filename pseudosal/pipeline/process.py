"""Process-wide settings, for the commands and the processes that they start.

The Python API never applies them. `docs/speed.md` has the measured gain of each.
"""

import atexit
import ctypes
import gc
import logging
import os
import platform
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from pseudosal.pipeline.progress import configure_logging

GC_THRESHOLD = 1_000_000  # Importing PyTorch creates many objects, and few are garbage.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def configure_command() -> None:
    """Configure signal handling and the worker settings for a command-line process."""
    # Every write is atomic, so Ctrl-C can exit at once instead of waiting for running tasks.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    configure_worker()


def configure_worker() -> None:
    """Configure garbage collection, memory allocation and logging for a pseudosal process."""
    gc.set_threshold(GC_THRESHOLD)
    retain_freed_memory()
    configure_logging()
    # Decoders warn about harmless metadata, and a corrupt file is reported separately.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)


@cache
def retain_freed_memory() -> None:
    """Stop glibc from returning large arrays to the system, only to fault them in again.

    Never call it on a user's Dask worker, which would count that memory and pause indefinitely.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in (_M_TRIM_THRESHOLD, 2**30), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1):
            ctypes.CDLL(None).mallopt(option, value)


@contextmanager
def skip_teardown() -> Iterator[None]:
    """If the block raises `SystemExit`, run the exit handlers but skip interpreter teardown."""
    status = None

    def exit_immediately() -> None:
        if isinstance(status, int):
            print(end="", flush=True)
            os._exit(status)

    atexit.register(exit_immediately)  # Registered first, so it runs last.
    try:
        yield
    except SystemExit as error:
        status = error.code
        raise
