"""Time the kernels against other implementations, on one core, in one run."""

from functools import partial
from pathlib import Path

import click
import numpy as np
import torch
from measure import DIRECTORY, time_per_call
from skimage.segmentation import slic

import pseudosal
from pseudosal.inference.embedding import Embedder
from pseudosal.inference.model_directory import load_backbone, load_model
from pseudosal.inference.postprocessing import postprocess_mask
from pseudosal.kernels.base.arrays import resize_image, to_float, to_uint8
from pseudosal.kernels.metrics import Scores, score_map
from pseudosal.kernels.outlines.upsampling import upsample_mask
from pseudosal.pipeline.resources import limit_library_threads
from pseudosal.plugins import DETECTORS, PRETRAINED_DIRECTORY, list_plugins
from pseudosal.storage.directories import find_images, pair_by_stem
from pseudosal.storage.images.masks import read_mask
from pseudosal.storage.images.reading import read_image


def print_row(name: str, seconds: float, peer: str, peer_seconds: float) -> None:
    ratio = f"{seconds / peer_seconds:.2f} x {peer} ({peer_seconds * 1e3:.1f} ms)"
    print(f"| {name} | {seconds * 1e3:.1f} ms | {ratio} |")


def time_detectors(images: list[np.ndarray], note: str = "") -> None:
    slic_seconds = time_per_call(partial(slic, n_segments=250, compactness=20), images)
    for name in list_plugins(DETECTORS):
        seconds = time_per_call(partial(pseudosal.detect, method=name), images)
        print_row(f"`detect`, {name}{note}", seconds, "`slic`", slic_seconds)


def time_metrics(maps: list[np.ndarray], masks: list[np.ndarray]) -> None:
    import py_sod_metrics as peer

    meters = peer.MAE(), peer.Smeasure(), peer.WeightedFmeasure(), peer.Fmeasure(), peer.Emeasure()
    pairs = list(zip(maps, masks, strict=True))
    peer_seconds = time_per_call(lambda pair: [meter.step(*pair) for meter in meters], pairs)
    print_row(
        "All metrics of one map",
        time_per_call(lambda pair: score_map(*pair), pairs),
        "PySODMetrics",
        peer_seconds,
    )


def snap_mask(image: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    return upsample_mask(postprocess_mask(coarse, image, 176, snap=True), image)


def apply_dense_crf(image: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    """Refine the `coarse` map with a dense CRF, using the papers' constants."""
    from pydensecrf.densecrf import DenseCRF2D

    height, width = image.shape[:2]
    salient = resize_image(coarse, height, width).ravel().clip(1e-5, 1 - 1e-5)
    crf = DenseCRF2D(width, height, 2)
    crf.setUnaryEnergy(-np.log([salient, 1 - salient]))
    crf.addPairwiseGaussian(3, 3)
    crf.addPairwiseBilateral(80, 13, image.copy(), 10)
    return to_uint8(np.array(crf.inference(5))[0].reshape(height, width))


def time_snapping(images: list[np.ndarray], masks: list[np.ndarray]) -> None:
    """Compare snapping with a dense CRF on the coarse maps of the pretrained network."""
    model = load_model(PRETRAINED_DIRECTORY, torch.device("cpu"))
    resized_images = np.array([resize_image(image, 352, 352) for image in images])
    features = load_backbone(model, PRETRAINED_DIRECTORY, None, Embedder)(resized_images)[0]
    with torch.inference_mode():
        coarse = model.build_segmenter().predict_coarse_masks(torch.tensor(features))[:, 0].numpy()
    pairs, times, ious = list(zip(images, coarse, strict=True)), [], []
    for method in snap_mask, apply_dense_crf:
        times.append(time_per_call(lambda pair, method=method: method(*pair), pairs))
        ious.append(
            Scores.sum_all(map(score_map, (method(*pair) for pair in pairs), masks)).get_mean("iou")
        )
    print_row(
        f"Snapping one map at full size, IoU {ious[0]:.3f}",
        times[0],
        f"dense CRF, IoU {ious[1]:.3f}",
        times[1],
    )


@click.command(help=__doc__)
@click.argument("images", type=DIRECTORY)
@click.argument("masks", type=DIRECTORY)
@click.option("--count", default=50, help="Images to time.")
def main(images: Path, masks: Path, count: int) -> None:
    limit_library_threads()
    paired = list(pair_by_stem(find_images(images), find_images(masks)).items())[:count]
    originals = [read_image(images / name).pixels for name, _ in paired]
    true_masks = [read_mask(masks / name) for _, name in paired]
    time_detectors(originals)
    time_detectors([resize_image(originals[0], 3000, 4000)], ", 12 megapixels")
    maps = [
        np.array([to_uint8(pseudosal.detect(image, name)) for name in list_plugins(DETECTORS)])
        for image in originals
    ]
    seconds = time_per_call(pseudosal.fuse, map(to_float, maps))
    print(f"| `fuse`, four maps | {seconds * 1e3:.1f} ms | |")
    time_metrics([detector_maps[-1] for detector_maps in maps], true_masks)
    time_snapping(originals, true_masks)


if __name__ == "__main__":
    main()
