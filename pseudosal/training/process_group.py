"""Distributed training with one process per GPU, or with `PSEUDOSAL_PROCESSES` processes."""

import os
import socket
from collections.abc import Callable
from pathlib import Path

import torch
from torch import distributed
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException, spawn

from pseudosal.errors import PseudosalError
from pseudosal.pipeline.execution.devices import choose_device, count_gpus
from pseudosal.pipeline.process import configure_worker
from pseudosal.pipeline.resources import get_worker_count, read_count_variable

RankFunction = Callable[[int, torch.device], None]


def run_in_processes(function: RankFunction, directory: Path) -> None:
    """Call `function(rank, device)` in every process, with a rendezvous file in `directory`."""
    world_size = read_count_variable("PSEUDOSAL_PROCESSES", max(1, count_gpus()))
    if world_size == 1:
        function(0, _configure_device(0, 1))
        return
    store_path = directory / "rendezvous"
    store_path.unlink(missing_ok=True)
    try:
        spawn(_run_rank, (world_size, function, store_path), world_size)
    except (ProcessRaisedException, ProcessExitedException) as error:
        cause = str(error).strip().splitlines()[-1]
        raise PseudosalError(f"a training process failed: {cause}") from error


def _run_rank(rank: int, world_size: int, function: RankFunction, store_path: Path) -> None:
    configure_worker()
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    for variable in "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME":
        os.environ.setdefault(variable, loopback)
    device = _configure_device(rank, world_size)
    backend = "nccl" if device.type == "cuda" else "gloo"
    store = distributed.FileStore(str(store_path), world_size)
    distributed.init_process_group(backend, store=store, rank=rank, world_size=world_size)
    function(rank, device)
    distributed.barrier()
    distributed.destroy_process_group()


def _configure_device(rank: int, world_size: int) -> torch.device:
    torch.set_num_threads(max(1, get_worker_count() // world_size))
    device = choose_device(rank)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device
