"""Compute quality scores that no stage reports."""

import shutil
import tempfile
from pathlib import Path

import click
import numpy as np
from measure import DIRECTORY, run_program
from scipy.stats import spearmanr

import pseudosal
from pseudosal.export.manifest import get_exported_paths
from pseudosal.kernels.base.arrays import resize_image, to_uint8
from pseudosal.kernels.metrics import Scores, score_map
from pseudosal.pipeline.resources import limit_library_threads
from pseudosal.pipeline.workspace import Workspace
from pseudosal.plugins import DETECTORS, list_plugins
from pseudosal.storage.directories import find_images, pair_by_stem
from pseudosal.storage.images.masks import read_map, read_mask
from pseudosal.storage.images.reading import read_image


@click.group(help=__doc__)
def main() -> None:
    limit_library_threads()


@main.command()
@click.argument("images", type=DIRECTORY)
@click.argument("masks", type=DIRECTORY)
@click.option(
    "--reference", type=DIRECTORY, help="Has one directory of the authors' maps per detector."
)
def detectors(images: Path, masks: Path, reference: Path | None) -> None:
    """Score each detector at the images' original size, and resized to a square."""
    paired = pair_by_stem(find_images(images), find_images(masks))
    for method in list_plugins(DETECTORS):
        original, square, correlations = [], [], []
        for name, mask_name in paired.items():
            image, mask = read_image(images / name), read_mask(masks / mask_name)
            for scores, pixels in ((square, image.resize_square(352)[0]), (original, image.pixels)):
                saliency = resize_image(to_uint8(pseudosal.detect(pixels, method)), *mask.shape)
                scores.append(score_map(saliency, mask, slow=False))
            if reference and (reference_path := reference / method / mask_name).exists():
                correlations.append(
                    np.corrcoef(saliency.ravel(), read_map(reference_path).ravel())[0, 1]
                )
        summaries = [Scores.sum_all(scores).compute_summary() for scores in (original, square)]
        metrics = "pooled_max_f", "mae", "s_measure", "mean_f"
        cells = [
            " / ".join(f"{100 * summary[key]:.1f}" for key in metrics) for summary in summaries
        ]
        print(
            method,
            *cells,
            f"{np.median(correlations):.3f}" if correlations else "",
            sep=" | ",
            flush=True,
        )


def compute_ious(root: Path, masks: Path) -> dict[str, float]:
    workspace = Workspace(root)
    labels, listed = workspace.open_store("fuse"), list(workspace.read_listing("images"))
    paired, paths = (
        pair_by_stem(listed, find_images(masks)),
        get_exported_paths(listed, labels.ids, labels.read("keep")),
    )
    return {
        image: float(
            score_map(
                read_map(workspace.outputs / path), read_mask(masks / paired[image]), False
            ).get_mean("iou")
        )
        for image, path in zip(labels.ids, paths, strict=True)
    }


@main.command()
@click.argument("root", type=DIRECTORY)
@click.argument("masks", type=DIRECTORY)
@click.option("--draws", default=4, help="Random subsets of each size.")
def labels(root: Path, masks: Path, draws: int) -> None:
    """Print how well a workspace's confidence ranks IoU, and the IoU of small random subsets."""
    workspace, ious, rng = Workspace(root), compute_ious(root, masks), np.random.default_rng(0)
    rho = spearmanr(workspace.open_store("fuse").read("confidence"), list(ious.values())).statistic
    print(f"IoU {np.mean(list(ious.values())):.3f}; Spearman correlation with confidence {rho:.3f}")
    for size in (1, 10, 50) if draws else ():
        pairs = []
        for _ in range(draws):
            with tempfile.TemporaryDirectory() as temporary:
                base = Path(temporary)
                for image in rng.choice(list(ious), size, replace=False):
                    (base / "images" / image).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(workspace.image_directory / image, base / "images" / image)
                run_program("pseudosal", "label", "images", "small", cwd=base)
                pairs += [
                    (subset_iou, ious[image])
                    for image, subset_iou in compute_ious(base / "small", masks).items()
                ]
        print(
            "Subsets of {}: IoU {:.3f}, against {:.3f} in the full set".format(
                size, *np.mean(pairs, 0)
            ),
            flush=True,
        )


if __name__ == "__main__":
    main()
