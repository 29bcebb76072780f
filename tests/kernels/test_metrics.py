import cv2
import numpy as np
import py_sod_metrics as reference
import pytest
from helpers import generate_scene
from scipy.ndimage import binary_erosion

import pseudosal
from pseudosal.kernels.base.arrays import to_uint8
from pseudosal.kernels.metrics import Scores, score_map

pytestmark = pytest.mark.filterwarnings("ignore:This class will be removed")


def compute_reference_metrics(pairs):
    class_names = "MAE", "Smeasure", "WeightedFmeasure", "Fmeasure", "Emeasure"
    meters, results = [getattr(reference, class_name)() for class_name in class_names], {}
    for meter in meters:
        for prediction, mask in pairs:
            meter.step(prediction, mask)
        results |= meter.get_results()
    precision, recall = results["pr"]["p"], results["pr"]["r"]
    values = {"mae": results["mae"], "s_measure": results["sm"], "weighted_f": results["wfm"]}
    for letter in "fe":
        adaptive, curve = results[f"{letter}m"]["adp"], results[f"{letter}m"]["curve"]
        values |= {
            f"adaptive_{letter}": adaptive,
            f"mean_{letter}": curve.mean(),
            f"max_{letter}": curve.max(),
        }
    pooled = 1.3 * precision * recall / np.maximum(0.3 * precision + recall, 1e-30)
    return values | {"pooled_max_f": pooled.max()}


def make_cases():
    random = np.random.default_rng(0)
    image, mask = generate_scene(0)
    noise = random.integers(0, 256, mask.shape, np.uint8)
    blobs = (cv2.blur(noise, (5, 5)) > 135) * np.uint8(255)
    masks = {
        "object": cv2.blur(mask, (3, 3)),
        "blobs": blobs,
        "empty": mask * 0,
        "full": mask | 255,
    }
    maps = {
        "detected": to_uint8(pseudosal.detect(image, "dsr")),
        "noise": noise[::-1],
        "exact": mask,
    }
    maps |= {"faint": noise // 9 + 20, "black": mask * 0, "white": mask | 255}
    return {f"{a}-{b}": (maps[a], masks[b]) for a in maps for b in masks}


@pytest.mark.parametrize("name", [*make_cases(), "all"])
def test_metrics_match_pysodmetrics(name):
    pairs = [pair for key, pair in make_cases().items() if name in (key, "all")]
    actual = Scores.sum_all(score_map(*pair) for pair in pairs).compute_summary()
    del actual["iou"], actual["boundary_iou"]
    assert actual == pytest.approx(compute_reference_metrics(pairs), abs=1e-6)


def test_iou_matches_reference_value():
    prediction, mask = np.array([[[255, 200, 100, 0]], [[255, 0, 255, 0]]], np.uint8)
    assert score_map(prediction, mask).compute_summary()["iou"] == pytest.approx(1 / 3)


def test_s_measure_is_finite_for_corner_object():
    mask = np.zeros((5, 5), np.uint8)
    mask[-1, -1] = 255
    assert score_map(mask, mask).compute_summary()["s_measure"] == pytest.approx(1)


@pytest.mark.parametrize("seed", range(4))
def test_boundary_iou_matches_definition(seed):
    masks = generate_scene(seed)[1], np.roll(generate_scene(seed + 1)[1], 20 * seed, 1)
    bands = [(m > 0) & ~binary_erosion(m, np.ones((3, 3)), iterations=3) for m in masks]
    expected = (bands[0] & bands[1]).sum() / (bands[0] | bands[1]).sum()
    assert score_map(*masks).get_mean("boundary_iou") == pytest.approx(expected)
