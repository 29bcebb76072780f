"""The training loop that all networks use."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing import current_process
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader, Dataset

from pseudosal.errors import PseudosalError
from pseudosal.models.backbones import Backbone
from pseudosal.pipeline.config.params import Schedule
from pseudosal.pipeline.execution.devices import use_mixed_precision
from pseudosal.pipeline.progress import track_progress
from pseudosal.storage.files import replace_atomically
from pseudosal.training.augmentation import Augment, skip_augmentation

Batch = tuple[np.ndarray, ...]  # Each input (B, H, W, C), then uint8 labels (B, L, h, w).
LOADER_WORKERS = 4


@dataclass(frozen=True)
class TrainingTask(Dataset[Batch]):
    """The training rows, with their batch reader, loss function and augmentation."""

    rows: np.ndarray
    read: Callable[[np.ndarray], Batch]
    loss: Callable[[Tensor, Tensor], Tensor]
    augment: Augment = skip_augmentation

    def __getitem__(self, index: np.ndarray) -> Batch:
        return self.read(index)


def train_network(
    network: nn.Module,
    task: TrainingTask,
    schedule: Schedule,
    device: torch.device,
    *,
    name: str = "",
    checkpoint: Path | None = None,
    after_step: Callable[[int, np.ndarray, Tensor], None] | None = None,
    after_epoch: Callable[[int], None] | None = None,
) -> list[float]:
    """Train in place, from the last finished epoch in `checkpoint`, and return each epoch's loss.

    In a process group, every process calls this and takes a slice of each batch. The row order
    depends only on the seed and the epoch, so a resumed run equals an uninterrupted one.
    """
    rank, world_size = 0, 1
    if distributed.is_initialized():
        rank, world_size = distributed.get_rank(), distributed.get_world_size()
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimizer, losses = _create_optimizer(network, schedule), list[float]()
    if checkpoint and checkpoint.exists():
        weights, optimizer_state, losses = torch.load(checkpoint, map_location="cpu")
        network.load_state_dict(weights)
        optimizer.load_state_dict(optimizer_state)
    model = nn.parallel.DistributedDataParallel(network) if world_size > 1 else network
    # Repeat a small dataset within each epoch to reach `schedule.least_steps`.
    repeats = -(-schedule.least_steps * schedule.batch // (schedule.epochs * len(task.rows)))
    rows = np.tile(task.rows, max(repeats, 1))
    row_count, steps = len(rows), -(-len(rows) // schedule.batch)
    epochs = range(len(losses), schedule.epochs)
    scheduler = LambdaLR(
        optimizer,
        lambda step: compute_rate_factor(schedule, step // steps, step % steps / steps),
        last_epoch=epochs.start * steps - 1,
    )

    def split_epoch(epoch: int) -> list[np.ndarray]:
        return np.array_split(
            np.random.default_rng([schedule.seed, epoch]).permutation(rows), steps
        )

    def select_rows(batch: np.ndarray) -> np.ndarray:
        """Return this rank's rows; a rank with none joins the step with one row of weight 0."""
        return batch[rank::world_size] if rank < len(batch) else batch[:1]

    sampler = (select_rows(batch) for epoch in epochs for batch in split_epoch(epoch))
    loader = iter(_create_loader(task, sampler, device))
    done, hidden = epochs.start * row_count, rank > 0 or not name
    with track_progress(name, schedule.epochs * row_count, done, hide=hidden) as advance_progress:
        for epoch in epochs:
            rng = np.random.default_rng([schedule.seed, epoch, rank + 1])
            total_loss = torch.zeros((), device=device)
            for batch in split_epoch(epoch):
                tensors = (tensor.to(device, non_blocking=True) for tensor in next(loader))
                *inputs, labels = task.augment(*tensors, rng)
                with use_mixed_precision(device):
                    logits = model(*inputs)
                loss = task.loss(logits, labels / 255) * len(batch[rank::world_size])
                optimizer.zero_grad()
                (loss * world_size / len(batch)).backward()
                optimizer.step()
                scheduler.step()
                total_loss += loss.detach()
                if after_step:
                    after_step(epoch, select_rows(batch), logits.detach())
                advance_progress(len(batch))
            if world_size > 1:
                distributed.all_reduce(total_loss)
            if not total_loss.isfinite():
                raise PseudosalError("training diverged: lower the learning rate")
            losses.append(total_loss.item() / row_count)
            if after_epoch:
                after_epoch(epoch)
            if checkpoint and rank == 0:
                with replace_atomically(checkpoint) as path, path.open("wb") as stream:
                    torch.save((network.state_dict(), optimizer.state_dict(), losses), stream)
    return losses


def compute_rate_factor(schedule: Schedule, epoch: int, epoch_fraction: float) -> float:
    """Return the learning rate multiplier after the fraction `epoch_fraction` of `epoch`."""
    progress = (epoch + (0 if schedule.decay == "epoch" else epoch_fraction)) / schedule.epochs
    return (0.1 if progress >= 0.8 else 1) if schedule.decay == "late" else (1 - progress) ** 0.9


def _create_optimizer(network: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    backbones = [module.model for module in network.modules() if isinstance(module, Backbone)]
    pretrained = {parameter for backbone in backbones for parameter in backbone.parameters()}
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in trainable if p not in pretrained], "lr": schedule.learning_rate},
        {
            "params": [p for p in trainable if p in pretrained],
            "lr": schedule.learning_rate * schedule.backbone_rate,
        },
    ]
    if schedule.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=5e-4, foreach=True)
    return torch.optim.Adam(groups, fused=True)


def _create_loader(
    task: TrainingTask, sampler: Iterable[np.ndarray], device: torch.device
) -> DataLoader[Batch]:
    """Create a loader. It prefetches in workers only on a GPU: on a CPU they slow training."""
    is_cuda = device.type == "cuda"
    has_workers = is_cuda and not current_process().daemon  # Dask workers cannot have children.
    return DataLoader(
        task,
        batch_size=None,
        sampler=sampler,
        num_workers=LOADER_WORKERS if has_workers else 0,
        multiprocessing_context="fork" if has_workers else None,
        pin_memory=is_cuda,
        generator=torch.Generator(),  # Threads share the global generator.
    )
