"""Worker, thread and disk limits. They are not parameters, so changing them reruns no stage."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import cv2
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from pseudosal.errors import PseudosalError
from pseudosal.storage.files import measure_directory

THREADS_PER_PROCESS = 4  # The kernels release the GIL, but more threads would contend for it.
MIN_IMAGES_PER_PROCESS = 64  # Enough to amortize a process's startup time of several seconds.
_THREAD_LIMIT_LOCK = threading.Lock()


def read_count_variable(variable: str, default: int) -> int:
    """Return the positive integer in the environment `variable`, or `default` if it is unset."""
    text = os.environ.get(variable, "").strip() or str(default)
    if not text.isdecimal() or int(text) < 1:
        raise PseudosalError(f"{variable} must be a whole number from 1 up, not {text!r}")
    return int(text)


def get_worker_count() -> int:
    """Return the number of workers: `PSEUDOSAL_WORKERS`, or by default the number of cores."""
    return read_count_variable("PSEUDOSAL_WORKERS", CPU_COUNT)


def get_process_count(image_count: int, networks: bool = False) -> int:
    """Return the number of processes for `image_count` images; with `networks`, one per GPU."""
    max_processes = max(1, image_count // MIN_IMAGES_PER_PROCESS)
    if networks and max_processes > 1:
        from pseudosal.pipeline.execution.devices import count_gpus  # PyTorch is slow to load.

        if gpu_count := count_gpus():
            return min(max_processes, gpu_count)
    return min(max_processes, -(-get_worker_count() // THREADS_PER_PROCESS))


def create_thread_pool() -> ThreadPoolExecutor:
    """Return a thread pool to parallelize a task that blocks all other workers."""
    return ThreadPoolExecutor(min(THREADS_PER_PROCESS, get_worker_count()))


def limit_library_threads() -> None:
    """Limit OpenCV and BLAS to one thread, for deterministic results and no oversubscription."""
    with _THREAD_LIMIT_LOCK:
        _limit_threads()


@cache
def _limit_threads() -> None:
    """Set the limits once, up front: locating BLAS while another thread imports can deadlock."""
    cv2.setNumThreads(1)
    threadpool_limits(1, "blas")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # For an OpenBLAS loaded later, such as SciPy's.


def require_space(scratch: Path, total_bytes: int) -> None:
    """Raise unless the disk can hold `total_bytes`, less what is already written in `scratch`."""
    required, free = total_bytes - measure_directory(scratch), shutil.disk_usage(scratch).free
    if required > free:
        sizes = [tqdm.format_sizeof(size, "B") for size in (required, free)]
        raise PseudosalError(
            "this run needs about {} more, and {} are free: make room (`dvc gc -w` drops old "
            "results), or use a workspace on another disk".format(*sizes)
        )
