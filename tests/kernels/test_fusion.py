import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import pseudosal
from pseudosal.kernels.consistency import compute_agreement_areas, compute_agreement_maps
from pseudosal.kernels.fusion import compute_snapped_f
from pseudosal.pipeline.config.params import Params

MAPS = np.array(
    [
        [[0.9, 0.8, 0.7, 0.1, 0.0, 0.1]],
        [[0.9, 0.9, 0.2, 0.6, 0.1, 0.0]],
        [[0.8, 0.7, 0.9, 0.2, 0.1, 0.1]],
        [[0.9, 0.3, 0.4, 0.0, 0.8, 0.7]],
    ]
)
PAPER_OPTIONS = {"route": "criterion", "binarise": False}
shapes = st.tuples(st.integers(2, 7), st.integers(1, 9), st.integers(1, 9))


def test_fusion_matches_reference_values():
    np.testing.assert_allclose(
        compute_agreement_maps(MAPS).sum((1, 2)), [5.2882, 3.36441, 2.18009, 0.7848], atol=1e-5
    )
    fused = pseudosal.fuse(MAPS, iterations=1, **PAPER_OPTIONS)
    assert (fused.keep, fused.route) == (True, "dynamic")
    assert fused.consistency == pytest.approx(0.41225, abs=1e-5)
    assert fused.areas[0] / fused.areas[2] == pytest.approx(1.37878, abs=1e-5)
    np.testing.assert_allclose(fused.weights, [0.99984, 0.00003, 0.00012, 0.00002], atol=1e-5)
    mean = pseudosal.fuse(MAPS, iterations=0).label
    np.testing.assert_allclose(mean[0], [0.875, 0.675, 0.55, 0.225, 0.25, 0.225], atol=1e-6)
    loss = 1 - compute_snapped_f(
        np.array([0.9, 0.6, 0.3, 0.1]), np.array([0.8, 0.7, 0.2, 0.4]), 2.0
    )
    assert loss == pytest.approx(0.18645, abs=1e-5)


def test_fusion_applies_options():
    assert not pseudosal.fuse(MAPS, mu=0.42, **PAPER_OPTIONS).keep
    union = pseudosal.fuse(MAPS, theta=1.4, **PAPER_OPTIONS)
    assert union.route == pseudosal.fuse(MAPS, route="union").route == "union"
    np.testing.assert_allclose(union.label, 1 - (1 - MAPS).prod(axis=0), atol=1e-6)
    assert pseudosal.fuse(MAPS, theta=1.4, route="dynamic").route == "dynamic"
    assert pseudosal.fuse(MAPS, binarise=True).areas.tolist() == [3, 1, 1, 1]


def test_api_defaults_equal_pipeline_defaults():
    params = Params().weed.model_dump() | Params().fuse.model_dump()
    assert pseudosal.fuse.__kwdefaults__.items() <= params.items()


def test_fusion_drops_empty_maps_at_mu_0():
    fused = pseudosal.fuse(np.zeros((4, 3, 3)), mu=0)
    assert (fused.keep, fused.route, fused.label.max()) == (False, "dynamic", 0)


@given(arrays(bool, shapes))
def test_agreement_areas_equal_counts_for_binary_maps(maps):
    counts = [(maps.sum(axis=0) == k).sum() for k in range(1, len(maps) + 1)]
    np.testing.assert_allclose(compute_agreement_areas(maps.astype(np.float32)), counts)


@given(arrays(np.float32, shapes, elements=st.floats(0, 1, width=32)))
def test_fusion_output_stays_in_unit_range(maps):
    fused = pseudosal.fuse(maps)
    assert 0 <= fused.label.min() <= fused.label.max() <= 1
    assert 0 <= fused.consistency <= 1
    assert fused.weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("maps", [MAPS * 255, MAPS * np.nan, MAPS[:1], MAPS[0]])
def test_fusion_rejects_invalid_arrays(maps):
    with pytest.raises(ValueError, match="maps must"):
        pseudosal.fuse(maps)
