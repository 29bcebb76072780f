"""PyTorch device selection, precision and locking. `PSEUDOSAL_DEVICE` overrides the device."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pseudosal.errors import PseudosalError

_GENERATOR_LOCK = threading.RLock()
_DEVICE_LOCKS = defaultdict[torch.device, Any](threading.RLock)


def choose_device(index: int = 0) -> torch.device:
    """Return the device to use: GPU `index` modulo the GPU count if available, else the CPU."""
    name = os.environ.get("PSEUDOSAL_DEVICE") or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        if name == "cuda":
            name = f"cuda:{index % max(1, torch.cuda.device_count())}"
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise PseudosalError(f"PSEUDOSAL_DEVICE={name} cannot be used: {cause}") from error


def count_gpus() -> int:
    """Return the number of usable GPUs."""
    if choose_device(0) != choose_device(1):
        return torch.cuda.device_count()
    return int(choose_device().type != "cpu")


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy `array` to `device`. On CUDA, pinned memory makes the copy asynchronous."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def run_inference(
    network: Callable[..., Sequence[Tensor]], device: torch.device, *inputs: np.ndarray
) -> list[np.ndarray]:
    """Run `network`, already on `device`, on `inputs` in batches, and concatenate each output."""
    batch_size = get_inference_batch_size(device)
    with acquire_device_lock(device), torch.inference_mode(), use_mixed_precision(device):
        outputs = []
        for start in range(0, len(inputs[0]), batch_size):
            batch = (to_device(array[start : start + batch_size], device) for array in inputs)
            outputs.append([output.cpu().numpy() for output in network(*batch)])
    return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]


def get_inference_batch_size(device: torch.device) -> int:
    """Return 16 on a GPU, and 1 on a CPU, where that is fastest and batch-invariant."""
    return 1 if device.type == "cpu" else 16


def use_mixed_precision(device: torch.device) -> Any:
    """Return a bfloat16 autocast context if `device` supports it natively; emulation is slow."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        has_bfloat16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16) if has_bfloat16 else nullcontext()


def acquire_device_lock(device: torch.device) -> Any:
    """Return a lock for an MPS `device`, which crashes on concurrent use, else a no-op context."""
    return _DEVICE_LOCKS[device] if device.type == "mps" else nullcontext()


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed PyTorch to build a network, under a lock: worker threads share the global generator."""
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def lock_device(device: torch.device, thread_count: int) -> Iterator[torch.device]:
    """Lock `device` for a large network that needs all its memory, or `thread_count` CPU cores."""
    with _DEVICE_LOCKS[device]:
        torch.set_num_threads(thread_count)
        yield device
