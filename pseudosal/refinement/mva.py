"""The paper's refinement: one network per source, and a moving average (MVA) of its output.

The network is a dilated ResNet on pixels, or a small head on the frozen features.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from dask.system import CPU_COUNT
from torch import Tensor
from torch.nn import functional

from pseudosal.inference.postprocessing import postprocess_mask
from pseudosal.kernels.base.arrays import to_uint8
from pseudosal.models.backbones import Weights
from pseudosal.models.losses import compute_f_measure_loss
from pseudosal.models.networks.bcnet import BCNet
from pseudosal.pipeline.config.params import Schedule
from pseudosal.pipeline.disk_cache import Arrays, DiskCache
from pseudosal.pipeline.execution.cluster import run_tasks
from pseudosal.pipeline.execution.devices import choose_device, lock_device, use_seed
from pseudosal.pipeline.execution.job import Job
from pseudosal.pipeline.execution.writer import StoreWriter
from pseudosal.refinement.sources import Sources
from pseudosal.storage.store import Store
from pseudosal.training.loop import Batch, TrainingTask, train_network
from pseudosal.training.tasks import read_inputs

WATCHED_COUNT = 4  # The MVA of this many images is saved after every epoch.


def refine_with_mva(job: Job, writer: StoreWriter, sources: Sources) -> Arrays:
    """Write every round, and return the thresholds, losses and MVA history of the training."""
    params, names = sources.params, job.workspace.params.sources
    means = writer.fill_shards(partial(_read_raw, sources), "sources", slice(1))["mean"].mean(0)
    initial_thresholds = [
        params.thresholds.get(name, min(1.5 * float(mean), 0.75))
        for name, mean in zip(names, means, strict=True)
    ]
    weights, numbers = (
        job.workspace.locate_weights(params.weights),
        range(1, len(params.learning_rates) + 1),
    )
    losses, history = [], []
    for number in numbers:
        thresholds = initial_thresholds if number == 1 else [0.5] * len(names)
        trainer = _Round(number, thresholds, sources, writer.store, weights, job.scratch / "fits")
        fits = dict(run_tasks(job.client, trainer.fit, range(len(names))))
        writer.fill_shards(trainer.read_final_maps, f"round {number}", slice(number, number + 1))
        losses.append([fits[source] for source in range(len(names))])
        history.append(trainer.read_history())
    return {
        "threshold": np.array(initial_thresholds),
        "fitted": np.array(numbers),
        "loss": np.array(losses),
        "watched": np.array(sources.images.ids[:WATCHED_COUNT]),
        "history": to_uint8(np.stack(history, 1)),
    }


def _read_raw(sources: Sources, rows: np.ndarray) -> Arrays:
    maps = sources.read_raw_maps(rows)
    return {"maps": maps[:, None], "mean": maps.mean((2, 3)) / 255}


@dataclass(frozen=True)
class _Round:
    """One round of training, numbered from 1. Its targets are the previous round's maps.

    The MVA is stored in a new file each epoch, so that an interrupted epoch can be repeated.
    """

    number: int
    thresholds: list[float]  # One per source.
    sources: Sources
    refined: Store  # The output store.
    weights: Weights
    directory: Path

    def fit(self, source: int) -> list[float]:
        """Train the network for `source`, and return the loss of each epoch."""
        params, images = self.sources.params, self.sources.images
        inputs = images if params.backbone else self.sources.features
        completed, key = DiskCache(self.directory), (self.number, source)
        if entry := completed.load_arrays(key):
            return entry["losses"].tolist()
        shape = images["pixels"].shape[0], params.grid, params.grid
        self.directory.mkdir(parents=True, exist_ok=True)

        @cache
        def open_average(epoch: int) -> np.memmap:
            path = self._get_path(source, f"{epoch}.mva")
            return np.memmap(path, np.float16, "r+" if path.exists() else "w+", shape=shape)

        def read_batch(rows: np.ndarray) -> Batch:
            targets = self.refined.read("maps", rows, self.number - 1, source)
            return read_inputs(inputs, rows), targets[:, None]

        def update_average(epoch: int, rows: np.ndarray, logits: Tensor) -> None:
            """MVA <- m MVA + (1 - m) p, over 1 - m^epochs so that a short round also reaches 1."""
            maps = functional.interpolate(logits.sigmoid(), params.grid, mode="bilinear")[:, 0]
            previous = torch.from_numpy(open_average(epoch - 1)[rows]).to(maps) if epoch else 0
            weight = (1 - params.momentum) / (1 - params.momentum ** (epoch + 1))
            open_average(epoch)[rows] = (previous + weight * (maps - previous)).half().cpu().numpy()

        def end_epoch(epoch: int) -> None:
            open_average(epoch).flush()
            np.save(
                self._get_path(source, f"{epoch}.watched.npy"), open_average(epoch)[:WATCHED_COUNT]
            )
            open_average.cache_clear()
            self._get_path(source, f"{epoch - 2}.mva").unlink(missing_ok=True)

        schedule, rows = self._build_schedule(source), np.flatnonzero(self.sources.has_object)
        loss = partial(
            compute_f_measure_loss,
            beta_squared=params.beta_squared,
            threshold=self.thresholds[source],
        )
        with self._acquire_device(source) as device:
            with use_seed(schedule.seed):
                network = self._build_network()
            losses = train_network(
                network,
                TrainingTask(rows if len(rows) else np.array([0]), read_batch, loss),
                schedule,
                device,
                name=f"refine round {self.number}, source {source + 1}",
                checkpoint=self._get_path(source, "pt"),
                after_step=update_average,
                after_epoch=end_epoch,
            )
        completed.save_arrays(key, {"losses": losses})
        self._get_path(source, "pt").unlink()
        self._get_path(source, f"{params.epochs - 2}.mva").unlink(missing_ok=True)
        return losses

    def read_final_maps(self, rows: np.ndarray) -> Arrays:
        """Return each source's last MVA for `rows`, post-processed."""
        params, grid = self.sources.params, self.sources.params.grid
        paths = [self._get_path(s, f"{params.epochs - 1}.mva") for s in range(len(self.thresholds))]
        averages = [
            np.memmap(path, np.float16, "r").reshape(-1, grid, grid)[rows] for path in paths
        ]
        images = self.sources.images.read("pixels", rows)
        maps = [
            [
                postprocess_mask(mva, image, grid, params.snap)
                for mva in image_mvas.astype(np.float32)
            ]
            for image_mvas, image in zip(np.stack(averages, 1), images, strict=True)
        ]
        return {"maps": (np.array(maps) * self.sources.read_candidate_region(rows))[:, None]}

    def read_history(self) -> np.ndarray:
        """Return the watched images' MVA after each epoch, (images, sources, epochs, h, w)."""
        sources, epochs = range(len(self.thresholds)), range(self.sources.params.epochs)
        maps = [[np.load(self._get_path(s, f"{e}.watched.npy")) for e in epochs] for s in sources]
        return np.moveaxis(np.array(maps, np.float32), 2, 0)

    def _acquire_device(self, source: int) -> AbstractContextManager[torch.device]:
        """A ResNet needs its whole device. Heads train concurrently, with one thread each."""
        if self.sources.params.backbone:
            return lock_device(choose_device(source), CPU_COUNT)
        torch.set_num_threads(1)
        return nullcontext(choose_device(source))

    def _build_network(self) -> BCNet:
        params = self.sources.params
        if params.backbone:
            return BCNet(params.backbone, params.size, weights=self.weights, levels=params.levels)
        return BCNet(None, *self.sources.features["features"].shape[2:]).without_streams()

    def _build_schedule(self, source: int) -> Schedule:
        """Return the training schedule, with a distinct seed for each round and `source`."""
        params = self.sources.params
        return Schedule(
            epochs=params.epochs,
            batch=params.batch,
            learning_rate=params.learning_rates[self.number - 1],
            seed=int(np.random.default_rng([params.seed, self.number, source]).integers(2**31)),
            decay="epoch",
        )

    def _get_path(self, source: int, suffix: str) -> Path:
        return self.directory / f"{self.number}-{source}.{suffix}"
