import numpy as np
import pytest
from helpers import generate_scene
from hypothesis import given
from hypothesis import strategies as st

import pseudosal
from pseudosal.kernels.detectors import dsr, hs
from pseudosal.plugins import DETECTORS, list_plugins

parametrize_detectors = pytest.mark.parametrize("method", list_plugins(DETECTORS))


@parametrize_detectors
@pytest.mark.parametrize("size", [(300, 400), (900, 600)])
def test_detector_highlights_simple_object(method, size):
    image, mask = generate_scene(1, *size)
    saliency = pseudosal.detect(image, method)
    assert saliency.dtype == np.float32
    assert saliency[mask > 0].mean() > 0.6 > 0.2 > saliency[mask == 0].mean()
    np.testing.assert_array_equal(saliency, pseudosal.detect(np.asfortranarray(image), method))


@parametrize_detectors
@given(
    st.integers(0, 10**6),
    *[st.one_of(st.integers(1, 12), st.integers(1, 500))] * 2,
    st.sampled_from([1, 2, 256]),
    st.sampled_from([1, 7, 100]),
    st.booleans(),
)
def test_detector_output_stays_in_unit_range(
    method, seed, height, width, levels, block_size, grayscale
):
    cells = np.random.default_rng(seed).integers(0, levels, (height, width, 3), np.uint8)
    image = cells[np.arange(height) // block_size][:, np.arange(width) // block_size]
    with np.errstate(all="raise", under="ignore"):
        saliency = pseudosal.detect(image[..., [0, 0, 0]] if grayscale else image, method)
    assert saliency.shape == (height, width)
    assert 0 <= saliency.min() <= saliency.max() <= 1


@parametrize_detectors
def test_detector_returns_zero_for_uniform_image(method):
    assert not pseudosal.detect(np.full((50, 60, 3), 99, np.uint8), method).any()


@pytest.mark.parametrize("method", ["mc", "rbd"])
def test_detector_ignores_image_frame(method):
    image, mask = generate_scene(2, 260, 360)
    framed = np.pad(image, [(20, 20), (20, 20), (0, 0)], constant_values=255)
    saliency = pseudosal.detect(framed, method)[20:-20, 20:-20]
    assert saliency[mask > 0].mean() > 0.6 > 0.2 > saliency[mask == 0].mean()


@pytest.mark.parametrize("image", [np.zeros((9, 9, 3)), np.zeros((9, 9), np.uint8)])
def test_detect_rejects_invalid_arrays(image):
    with pytest.raises(ValueError, match="uint8 RGB"):
        pseudosal.detect(image, "mc")


def test_tree_inference_matches_lstsq_solution():
    random = np.random.default_rng(0)
    cues = [random.random(size) for size in (7, 3, 2)]
    parents = [np.array([0, 0, 1, 1, 1, 2, 2]), np.array([0, 1, 1])]
    data_weights = np.repeat(hs.DATA_WEIGHTS, [7, 3, 2])
    incidence = np.eye(12)[:10] - np.eye(12)[np.r_[parents[0] + 7, parents[1] + 10]]
    exact = np.linalg.solve(
        np.diag(data_weights) + hs.COUPLING * incidence.T @ incidence,
        data_weights * np.concatenate(cues),
    )
    np.testing.assert_allclose(hs.infer_hierarchy(cues, parents), exact[:7])


def test_local_contrast_matches_formula():
    random = np.random.default_rng(0)
    means, areas = random.random((6, 50), np.float32), random.random(50, np.float32)
    differences = means[:, :, None] - means[:, None]
    exact = (
        np.exp(-(differences[3:5] ** 2).sum(0) / 0.2) * np.linalg.norm(differences[:3], axis=0)
    ) @ areas
    np.testing.assert_allclose(hs._compute_contrast(means, areas, 0.2), exact, rtol=0.01)


def test_propagation_matches_formula():
    random = np.random.default_rng(0)
    features, errors = random.random((60, 8)), random.random((2, 60))
    cluster_ids, expected = dsr._cluster_regions(features), errors.copy()
    centers = np.array([features[cluster_ids == k].mean(axis=0) for k in range(8)])
    assert (np.linalg.norm(features[:, None] - centers, axis=2).argmin(axis=1) == cluster_ids).all()
    weights = np.exp(-((features[:, None] - features) ** 2).sum(2) / 0.3)
    weights *= (cluster_ids[:, None] == cluster_ids) & ~np.eye(60, dtype=bool)
    for error in expected:
        for i in np.argsort(-error):
            error[i] = (error[i] + weights[i] @ error / (weights[i].sum() or 1)) / 2
    dsr._propagate_errors(errors, np.argsort(-errors), features, 0.3)
    np.testing.assert_allclose(errors, expected, rtol=1e-5)


def test_bayesian_integration_matches_formula():
    prior, observed = np.random.default_rng(0).random((2, 2000), np.float32)
    bins, likelihoods = np.zeros(2000, int), []
    for group in prior > prior.mean(), prior <= prior.mean():
        values = observed[group].astype(float)
        bins[group] = np.ceil(60 * (values - values.min()) / np.ptp(values)).clip(1, 60) - 1
        likelihoods.append(np.bincount(bins[group], minlength=60) / group.sum())
    salient, background = prior * likelihoods[0][bins], (1 - prior) * likelihoods[1][bins]
    np.testing.assert_allclose(
        dsr._apply_bayes_rule(prior, observed, prior.mean()),
        salient / (salient + background),
        atol=1e-5,
    )
