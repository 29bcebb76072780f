"""Compute the frozen backbone's features, attention maps and feature variances."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from pseudosal.inference.embedding import Embedder, get_shared_embedder
from pseudosal.kernels.attention import compute_attention_map
from pseudosal.kernels.base.arrays import to_uint8
from pseudosal.models.presence import compute_feature_variance
from pseudosal.pipeline.disk_cache import Arrays
from pseudosal.pipeline.execution.job import start_job
from pseudosal.pipeline.execution.row_reuse import reuse_rows
from pseudosal.pipeline.execution.writer import StoreWriter
from pseudosal.pipeline.resources import get_process_count, require_space
from pseudosal.pipeline.workspace import Workspace
from pseudosal.storage.store import Store

QUANTUM = 0.5  # Quantization step of the features (variance 1); cuts storage to a fifth.


def run_embed(workspace: Workspace) -> None:
    """Write `stores/features.zarr`. Without a backbone, it contains only the image ids."""
    images, params = workspace.open_store("ingest"), workspace.params.embed
    ids, keys = images.ids, images.read("checksum").tolist()
    record = params.model_dump() | {"weights": workspace.read_weights_digests("embed")}
    process_count = get_process_count(len(ids), networks=True)
    with start_job(workspace, "embed", record, [images], process_count) as job:
        if params.backbone is None:
            StoreWriter(job, "features", ids).publish_store()
            return
        weights = workspace.locate_weights(params.weights)
        load = partial(
            get_shared_embedder, params.backbone, weights, params.size, params.blocks, str(record)
        )
        network = load().network
        grid_size, channels = network.grid_size, network.channels
        sizes: dict[str, Any] = {"y": grid_size, "x": grid_size, "feature": channels}
        require_space(job.scratch, len(ids) * grid_size**2 * channels // 2)
        writer = StoreWriter(job, "features", ids, **sizes)
        task = partial(_embed_rows, images, load, len(params.blocks))
        columns = writer.fill_shards(
            reuse_rows(job, keys, ["features", "attention", "variety"], task)
        )
        writer.publish_store(keys, **columns)


def _embed_rows(
    images: Store, load: Callable[[], Embedder], blocks: int, rows: np.ndarray
) -> Arrays:
    torch.set_num_threads(1)
    pixels = images.read("pixels", rows)
    features, attention = load()(pixels)
    maps = [compute_attention_map(*pair, blocks) for pair in zip(features, attention, strict=True)]
    variances = [  # One image at a time, so that the result does not depend on the shard.
        compute_feature_variance(
            torch.tensor(image[None]), torch.tensor(patches[None]), blocks
        ).item()
        for image, patches in zip(pixels, features, strict=True)
    ]
    return {
        "features": np.rint(features.astype(np.float32) / QUANTUM) * QUANTUM + 0,  # Avoids -0.
        "attention": to_uint8(np.array(maps)),
        "variety": np.array(variances, np.float32),
    }
