import numpy as np
import pytest
from helpers import generate_scene
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, optimize
from scipy.sparse.csgraph import csgraph_from_dense, shortest_path
from skimage import color, data, measure, segmentation

from pseudosal.kernels.base.color import to_lab_colors, to_lab_planes
from pseudosal.kernels.graphs import regions as graph
from pseudosal.kernels.graphs.geodesic import compute_shortest_paths
from pseudosal.kernels.graphs.hierarchy import coarsen_layer, segment_watershed
from pseudosal.kernels.graphs.lasso import compute_lasso_errors
from pseudosal.kernels.graphs.slic import Slic

seeds = st.integers(0, 10**6)


def get_label_map(regions):
    return graph.paint_regions(regions, np.arange(regions.size, dtype=float)).astype(int)


def compute_reference_adjacency(labels, offsets):
    adjacency = np.zeros((labels.max() + 1,) * 2, bool)
    for (y, x), label in np.ndenumerate(labels):
        for dy, dx in offsets:
            if y + dy < labels.shape[0] and 0 <= x + dx < labels.shape[1]:
                adjacency[label, labels[y + dy, x + dx]] = True
    return adjacency & ~np.eye(len(adjacency), dtype=bool)


def test_lab_conversion_matches_skimage():
    image = np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8)
    exact = color.rgb2lab(image)
    np.testing.assert_allclose(to_lab_colors(image.reshape(-1, 3)), exact.reshape(-1, 3), atol=0.05)
    assert np.abs(to_lab_planes(image).transpose(1, 2, 0) - exact).mean() < 0.3


@given(seeds, st.integers(1, 50), st.integers(1, 50), st.integers(1, 60))
def test_region_graph_matches_per_pixel_reference(seed, height, width, count):
    image = generate_scene(seed, height, width)[0]
    regions = Slic(image)(count, 20)
    labels, region_ids = get_label_map(regions), np.arange(regions.size)
    assert measure.label(labels + 1, connectivity=1).max() == regions.size

    means, centroids, areas = graph.describe_regions(regions, graph.compute_row_sums(image))
    np.testing.assert_array_equal(areas, np.bincount(labels.ravel()))
    np.testing.assert_allclose(means, [image[labels == i].mean(axis=0) for i in region_ids])
    expected_centroids = [
        (np.argwhere(labels == i).mean(axis=0) + 1) / (height, width) for i in region_ids
    ]
    np.testing.assert_allclose(centroids, expected_centroids)

    orthogonal = compute_reference_adjacency(labels, [(0, 1), (1, 0)])
    np.testing.assert_array_equal(graph.compute_adjacency(regions, False), orthogonal)
    diagonal = compute_reference_adjacency(labels, [(0, 1), (1, 0), (1, 1), (1, -1)])
    np.testing.assert_array_equal(graph.compute_adjacency(regions, True), diagonal)
    adjacent = orthogonal | orthogonal.T
    two_hop = (adjacent | adjacent @ adjacent) & ~np.eye(regions.size, dtype=bool)
    np.testing.assert_array_equal(graph.expand_adjacency(adjacent), two_hop)

    band = np.ones(labels.shape, bool)
    band[3:-3, 3:-3] = False
    np.testing.assert_array_equal(
        graph.find_border_regions(regions, 3), np.isin(region_ids, labels[band])
    )


def test_slic_color_error_matches_skimage():
    image = data.astronaut()[:300, :400].copy()
    lab = color.rgb2lab(image).reshape(-1, 3)

    def compute_color_error(labels):
        means = np.array([ndimage.mean(c, labels.ravel(), range(labels.max() + 1)) for c in lab.T])
        return np.linalg.norm(lab - means.T[labels.ravel()], axis=1).mean()

    regions = Slic(image)(250, 20)
    assert 200 < regions.size < 280
    assert compute_color_error(get_label_map(regions)) < 1.05 * compute_color_error(
        segmentation.slic(image, 250, 20, start_label=0)
    )


@given(seeds, st.integers(1, 40))
def test_shortest_paths_include_zero_length_edges(seed, size):
    random = np.random.default_rng(seed)
    lengths = np.where(
        random.random((size, size)) < 0.2, random.integers(0, 4, (size, size)), np.inf
    )
    expected = shortest_path(csgraph_from_dense(lengths, null_value=np.inf))
    np.testing.assert_allclose(compute_shortest_paths(lengths), expected)


@pytest.mark.parametrize(("count", "penalty"), [(1, 0.01), (5, 0.01), (40, 0.01), (40, 1e-4)])
def test_lasso_errors_match_dual_problem(count, penalty):
    signals = np.random.default_rng(count).random((45, 8))
    signals /= np.linalg.norm(signals, axis=1, keepdims=True)
    signals[1] = signals[0]  # A repeated atom makes the normal equations singular.
    atoms = signals[:count]
    constraint = optimize.LinearConstraint(atoms / penalty, -1, 1)
    for signal, error in zip(
        signals[::4], compute_lasso_errors(signals, atoms, penalty)[::4], strict=True
    ):
        residual = optimize.minimize(
            lambda r, x=signal: (((r - x) ** 2).sum(), 2 * (r - x)),
            np.zeros(8),
            jac=True,
            constraints=constraint,
            tol=1e-14,
        ).x
        assert error == pytest.approx(residual @ residual, rel=1e-3, abs=1e-9)


@given(seeds, st.integers(2, 9))
def test_coarsening_yields_nested_regions_of_min_size(seed, min_size):
    values = generate_scene(seed, 40, 50)[0].transpose(2, 0, 1).astype(np.float32, order="C")
    fine = segment_watershed(ndimage.gaussian_gradient_magnitude(values[0], 0.7), values)
    coarse, parents = coarsen_layer(fine, min_size)
    np.testing.assert_array_equal(coarse.labels, parents[fine.labels])
    for region, sums in enumerate(coarse.sums):
        inside = coarse.labels == region
        assert ndimage.label(inside)[1] == 1
        assert ndimage.binary_erosion(inside, np.ones((min_size, min_size))).any()
        np.testing.assert_allclose(sums, [*values[:, inside].sum(axis=1), inside.sum()], rtol=1e-5)
