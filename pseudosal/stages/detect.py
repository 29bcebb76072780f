"""Run one handcrafted detector on every resized image."""

from functools import partial

import numpy as np

from pseudosal.kernels.base.arrays import to_uint8
from pseudosal.kernels.detectors import detect
from pseudosal.pipeline.disk_cache import Arrays
from pseudosal.pipeline.execution.job import start_job
from pseudosal.pipeline.execution.row_reuse import reuse_rows
from pseudosal.pipeline.execution.writer import StoreWriter
from pseudosal.pipeline.workspace import Workspace
from pseudosal.storage.store import Store


def run_detect(workspace: Workspace, method: str) -> None:
    """Write `stores/detect/<method>.zarr`."""
    images = workspace.open_store("ingest")
    keys, size = images.read("checksum").tolist(), images["pixels"].shape[1]
    with start_job(workspace, f"detect@{method}", {"method": method}, [images]) as job:
        writer = StoreWriter(job, "detect", images.ids, y=size, x=size)
        writer.fill_shards(reuse_rows(job, keys, ["saliency"], partial(_map_rows, images, method)))
        writer.publish_store(keys)


def _map_rows(images: Store, method: str, rows: np.ndarray) -> Arrays:
    maps = [to_uint8(detect(pixels, method)) for pixels in images.read("pixels", rows)]
    return {"saliency": np.array(maps)}
