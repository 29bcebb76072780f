"""The numerical path from maps to a mask, pinned on a generated image.

The backbone is left out, since its rounding differs between processors. After an intended change
to the method, update the expected values.
"""

import cv2
import numpy as np
import pytest
from helpers import generate_scene

import pseudosal
from pseudosal.kernels.base.arrays import resize_image
from pseudosal.kernels.base.logits import sigmoid, to_logits
from pseudosal.kernels.heads.logistic import GRID_SIZE, ImageFeatures
from pseudosal.kernels.outlines.upsampling import upsample_mask
from pseudosal.pipeline.config.params import Fuse
from pseudosal.plugins import PRETRAINED_DIRECTORY
from pseudosal.refinement.image_round import refine_per_image
from pseudosal.refinement.labels import fuse_sources

EXPECTED_MEANS = [0.0739, 0.0781, 0.0738, 0.0715, 0.0818, 0.0825, 0.0819, 0.0816, 0.0738, 0.0738]


def test_step_means_match_recorded_values():
    image = generate_scene(0, 176, 176)[0]
    maps = [pseudosal.detect(image, name) for name in ("mc", "hs", "dsr", "rbd")]
    logits = to_logits(np.array([resize_image(m, GRID_SIZE, GRID_SIZE) for m in maps]))
    noise = np.random.default_rng(0).normal(0, 20, (11, 11, 30))
    patches = np.tile(cv2.resize(image, (11, 11)), 10) + noise
    refined = sigmoid(refine_per_image(ImageFeatures(image, patches), logits, PRETRAINED_DIRECTORY))
    label = fuse_sources(refined, None, Fuse()).build_label(image, snap=True)
    mask = upsample_mask(label, image)
    means = [step.mean() for step in (*maps, *refined, label / 255, mask / 255)]
    assert means == pytest.approx(EXPECTED_MEANS, abs=2e-4)
