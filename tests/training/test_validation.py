import numpy as np
import pytest
from helpers import open_store

from pseudosal.inference.model_directory import load_model
from pseudosal.kernels.base.arrays import resize_maps
from pseudosal.plugins import PRETRAINED_DIRECTORY
from pseudosal.storage.store import Store
from pseudosal.training.validation import Validator


@pytest.mark.parametrize(("signal", "uses_diffusion"), [(0.1, False), (20, True)])
def test_diffusion_is_disabled_for_similar_object_and_background_features(
    labeled_workspace, tmp_path, signal, uses_diffusion
):
    validator = Validator(
        open_store(labeled_workspace, "images"), open_store(labeled_workspace, "labels")
    )
    values = np.random.default_rng(0).normal(size=(8, 16, 16, 8))
    values[..., -1] = signal * (resize_maps(validator.labels.read("label"), 16) / 127.5 - 1)
    features = Store(tmp_path / "features.zarr")
    features.allocate_arrays("features", {"image": 8, "y": 16, "x": 16, "feature": 8})
    features.write("features", 0, values)

    model = load_model(PRETRAINED_DIRECTORY)
    model.network.forward = lambda batch: 10 * batch[:, None, ..., -1].float() / signal
    assert validator.select_diffusion(model, features, np.arange(4)).config.walk == uses_diffusion
