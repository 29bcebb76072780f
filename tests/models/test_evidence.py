import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from pseudosal.models import evidence


def draw_uniform(seed, *shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


@given(st.integers(0, 10**6), st.integers(1, 40))
def test_inverse_matches_exact_inverse(seed, size):
    points = draw_uniform(seed, 2, size, 3 * size) - 0.5
    matrices = points @ points.mT + 0.01 * torch.eye(size)
    expected = torch.linalg.inv(matrices)
    torch.testing.assert_close(evidence.invert_matrices(matrices), expected, atol=1e-3, rtol=1e-3)


def test_inverse_gradient_matches_exact_gradient():
    points = (draw_uniform(0, 4, 12) - 0.5).requires_grad_()
    actual, expected = (
        torch.autograd.grad(invert(points @ points.T).sum(), points)
        for invert in (evidence.invert_matrices, torch.linalg.inv)
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)


def test_regression_matches_scikit_learn_for_each_map():
    design = torch.cat([4 * draw_uniform(0, 1, 3, 300) - 2, torch.ones(1, 1, 300)], 1)
    logits = torch.tensor([[1.0, -1, 0, 0.5], [0, 0.5, 1, -1]]) @ design
    positive = (draw_uniform(1, 1, 2, 300) < logits.sigmoid()).float()
    ridge = torch.tensor([0.01, 0.01, 0.01, 0])
    [heads] = evidence.fit_logistic_regression(design, positive, 1 - positive, ridge, 6)
    for head, labels in zip(heads, positive[0], strict=True):
        reference = LogisticRegression(C=1 / 3, tol=1e-8).fit(design[0, :3].T, labels)
        np.testing.assert_allclose(head, [*reference.coef_[0], *reference.intercept_], atol=1e-3)


@pytest.mark.parametrize("position", [(9, 7), (0, 19)])
def test_votes_match_formula(position):
    colors, masks = 3 * draw_uniform(0, 1, 3, 20, 20), draw_uniform(1, 1, 2, 20, 20)
    offsets = evidence.list_spiral_offsets(4.5, 12)
    rows, columns = (np.array(offsets) + position).clip(0, 19).T
    distances = (colors[0, :, rows, columns].T - colors[0, :, *position]).square().sum(1)
    neighbors = masks[0, :, rows, columns].numpy()
    expected = np.average(neighbors, 1, (1 + distances.numpy()) ** -2), neighbors.mean(1)
    votes = evidence.Neighborhood(colors, offsets).compute_votes(masks)
    np.testing.assert_allclose([vote[0, :, *position] for vote in votes], expected, 1e-5)


def test_color_counts_are_areas_of_equal_color():
    colors, masks = torch.zeros(1, 3, 10, 10), torch.zeros(1, 1, 10, 10)
    colors[:, 1, :4], masks[..., :3, :] = 40, 1
    foreground, background = evidence.count_colors(masks, colors)
    assert foreground[0, 0, [0, 9], 0].tolist() == pytest.approx([0.3, 0])
    assert background[0, 0, [0, 9], 0].tolist() == pytest.approx([0.1, 0.6])


@pytest.mark.parametrize(("noise", "expected"), [(1, 1), (60, 0)])
def test_plain_background_matches_hole_only_if_uniform(noise, expected):
    colors, masks = noise * draw_uniform(0, 1, 3, 20, 20), torch.zeros(1, 1, 20, 20)
    colors[..., 5:15, 5:8], masks[..., 5:15, 5:15] = 80, 1
    matches = evidence.match_plain_background(masks, colors)[0, 0]
    assert matches[10, [6, 10]].tolist() == pytest.approx([0, expected], abs=0.01)
