import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pseudosal.kernels.attention import compute_attention_map


def make_features(patch_classes):
    """Return two feature blocks that are similar within a patch class and differ across classes."""
    noise = np.random.default_rng(0).normal(0, 0.15, (*patch_classes.shape, 16))
    return (np.tile(np.eye(8)[patch_classes], 2) + noise).astype(np.float16)


def test_attention_selects_bottom_object_and_rejects_top_background():
    patch_classes = np.zeros((24, 24), int)
    patch_classes[:5], patch_classes[8:14, 9:15], patch_classes[14:, 6:18] = 1, 2, 3
    saliency = compute_attention_map(
        make_features(patch_classes), np.where(patch_classes > 1, 2.0, 1.0), blocks=2
    )
    assert saliency[patch_classes > 1].min() > 0.6
    assert saliency[patch_classes < 2].max() < 0.2


@given(st.integers(0, 10**6), st.integers(3, 12), st.sampled_from([0, 1e-3, 1, 100]))
def test_attention_stays_in_unit_range(seed, size, scale):
    random = np.random.default_rng(seed)
    features = (scale * random.normal(size=(size, size, 8))).astype(np.float16)
    saliency = compute_attention_map(features, random.random((size, size), np.float32), blocks=2)
    assert 0 <= saliency.min() <= saliency.max() <= 1
