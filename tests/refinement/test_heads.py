import numpy as np
import pytest
from helpers import generate_scene
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score

from pseudosal.kernels.base.arrays import compute_iou, resize_image, to_float
from pseudosal.kernels.base.logits import compute_sharpness_kappa, sigmoid, to_logits
from pseudosal.kernels.confidence import recalibrate_confidence
from pseudosal.kernels.heads.logistic import GRID_SIZE, ImageFeatures, compute_pca, fit_head
from pseudosal.plugins import PRETRAINED_DIRECTORY
from pseudosal.refinement import few_shot
from pseudosal.refinement.dataset_heads import fit_dataset_heads, refine_with_dataset_heads
from pseudosal.refinement.image_round import refine_per_image
from pseudosal.refinement.source_logits import compute_source_weights, convert_pretrained_map


def make_image_features(seed, signal=1.0):
    """Return ImageFeatures that separate object, top strip and background, and the mask."""
    pixels, mask = generate_scene(seed, GRID_SIZE, GRID_SIZE)
    classes = (resize_image(mask, 22, 22) > 127).astype(int)
    classes[:3] = 2
    noise = np.random.default_rng(seed).normal(0, 0.15, (22, 22, 40))
    return ImageFeatures(
        pixels, (signal * np.eye(40)[classes] + noise).astype(np.float16)
    ), to_float(mask)


def test_head_matches_logistic_regression():
    random = np.random.default_rng(0)
    design_matrix = np.hstack([random.normal(size=(300, 3)), np.ones((300, 1))]).astype(np.float32)
    positive = random.random(300) < sigmoid(design_matrix @ [1, -1, 0, 0.5])
    reference = LogisticRegression(C=1 / 3, tol=1e-8).fit(design_matrix[:, :3], positive)
    head = fit_head(design_matrix, positive * 1.0, ~positive * 1.0, 0.01)
    np.testing.assert_allclose(head, [*reference.coef_[0], *reference.intercept_], atol=1e-3)


def test_sharpness_kappa_matches_cohen_kappa():
    saliency = np.random.default_rng(0).random((9, 9)) ** 2
    binary, soft = np.tile(saliency.ravel() > 0.5, 2), np.r_[saliency.ravel(), 1 - saliency.ravel()]
    expected = cohen_kappa_score(binary, np.repeat([True, False], 81), sample_weight=soft)
    assert compute_sharpness_kappa(saliency) == pytest.approx(expected, abs=1e-5)


def test_source_weights_pool_detectors_and_suppress_low_sharpness():
    source_weights = compute_source_weights(np.array([0.8, 0.8, 0.8, 0.1]), detectors=2)
    np.testing.assert_allclose(source_weights, [0.25, 0.25, 0.5, 0], atol=0.002)


@pytest.mark.parametrize("signal", [1, 0], ids=["features", "colour alone"])
def test_dataset_head_recovers_missed_object(signal):
    images, masks = zip(*(make_image_features(seed, signal) for seed in range(6)), strict=True)
    source_logits = [to_logits(0.3 + 0.4 * mask)[None] for mask in masks]
    source_logits[0] = np.full_like(source_logits[0], -1)
    heads = fit_dataset_heads(images, source_logits, np.array([0.3], np.float32))
    [refined] = refine_per_image(
        images[0],
        refine_with_dataset_heads(images[0], source_logits[0], heads),
        PRETRAINED_DIRECTORY,
    )
    assert compute_iou(refined > 0, masks[0] > 0.5) > 0.9


@given(
    st.integers(0, 10**6), st.integers(2, 9), st.sampled_from([0, 1e-3, 1, 100]), st.floats(0, 1)
)
def test_refinement_returns_finite_logits(seed, size, scale, level):
    features = scale * np.random.default_rng(seed).normal(size=(size, size, 8))
    image = ImageFeatures(generate_scene(seed)[0], features.astype(np.float16))
    logits = convert_pretrained_map(np.full((4, 4), level, np.float32), 0, image.patches)
    heads = fit_dataset_heads([image], [logits[None]], np.zeros(1, np.float32))
    assert np.isfinite(
        refine_per_image(image, refine_with_dataset_heads(image, logits[None], heads), None)
    ).all()


STRIP = np.zeros((GRID_SIZE, GRID_SIZE), np.float32)
STRIP[:12] = 1


def make_corrections(count, make_target):
    scenes = map(make_image_features, range(count))
    return [
        few_shot.Correction(image, to_logits(mask), make_target(mask)) for image, mask in scenes
    ]


@pytest.mark.parametrize("count", [1, 3])
def test_few_shot_predicts_corrected_target(count):
    fitted, _ = few_shot.fit_few_shot(make_corrections(count, lambda mask: STRIP))
    image, mask = make_image_features(9)
    logits = fitted.predict_logits(image, to_logits(mask))
    weight = fitted.weight * fitted.measure_resemblance(image)
    assert compute_iou(to_logits(mask) + weight * (logits - to_logits(mask)) > 0, STRIP > 0) > 0.85


def test_few_shot_resemblance_is_zero_for_dissimilar_image():
    fitted, _ = few_shot.fit_few_shot(make_corrections(3, lambda mask: STRIP))
    assert fitted.measure_resemblance(make_image_features(9, signal=-1)[0]) == 0


def test_leave_out_regression_excludes_omitted_correction():
    full_fit, leave_out_fits = few_shot._fit_regression(make_corrections(3, lambda mask: mask))
    omitted_rows = slice(22**2, 2 * 22**2)
    assert (
        np.abs(leave_out_fits[1].coefficients[omitted_rows]).max()
        < 1e-6
        < full_fit.coefficients[omitted_rows].max()
    )


def test_representatives_cover_uncorrected_clusters():
    classes = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2, 3])
    chosen = few_shot.select_representatives(np.eye(4)[classes], np.arange(10) == 0, 2)
    assert classes[chosen].tolist() == [1, 2]


def test_recalibration_lowers_estimates_and_clips_at_zero():
    estimates = np.array([0.9, 0.9, 0.9, 0.8, 0])
    lowered = recalibrate_confidence(estimates, np.array([0.4, 0.4, 0.4, np.nan, np.nan]))
    assert lowered.round(1).tolist() == [0.7, 0.7, 0.7, 0.5, 0]


@pytest.mark.parametrize(("size", "rank"), [(484, 484), (100, 30), (50, 3), (9, 9), (20, 0)])
def test_pca_matches_exact_eigenvalues(size, rank):
    points = np.random.default_rng(size).normal(size=(size, rank)) / np.sqrt(np.arange(1, rank + 1))
    scatter = (points @ points.T).astype(np.float32)
    values, axes = compute_pca(scatter, 12)
    np.testing.assert_allclose(axes.T @ axes, np.eye(min(size, 12)), atol=1e-5)
    np.testing.assert_allclose(axes.T @ scatter @ axes, np.diag(values), atol=1e-3)
    np.testing.assert_allclose(values.sum(), np.linalg.eigvalsh(scatter)[-12:].sum(), rtol=0.01)
