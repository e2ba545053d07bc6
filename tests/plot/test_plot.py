"""What the plots draw."""

import sys
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from reference import blobs, nearest, same_partition, squared_distances

from gpuclust import (
    HDBSCAN,
    PCA,
    FuzzyCMeans,
    GaussianMixture,
    GuidedFuzzyCMeans,
    KMeans,
    NearestNeighbors,
    choose_k,
    plot,
    silhouette_samples,
)


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


def as_labels(colors):
    return np.unique(colors, axis=0, return_inverse=True)[1].ravel()


@pytest.mark.parametrize("d", [1, 2, 6])
def test_each_cell_is_where_its_center_is_nearest(path, ax, monkeypatch, d):
    monkeypatch.setattr(plot._planes, "GRID", 60)
    X = blobs(np.random.default_rng(0).normal(0, 5, (4, d)), 40, 1.0)[0]
    model = KMeans(4, random_state=0).fit(path.put(X))
    assert plot.voronoi(model, path.put(X), ax=ax) is ax
    assert same_partition(as_labels(ax.collections[0].get_facecolors()), path.get(model.labels_))
    left, right, bottom, top = ax.images[0].get_extent()
    pixels = np.stack(np.meshgrid(np.linspace(left, right, 60), np.linspace(bottom, top, 60)), axis=2).reshape(-1, 2)
    pixels = pixels[:, :d] if d <= 2 else PCA(2).fit(X).inverse_transform(pixels)
    colors = np.asarray(ax.images[0].get_array()).reshape(-1, 3)
    inside = colors.min(axis=1) > 0.5
    assert same_partition(as_labels(colors[inside]), nearest(pixels, path.get(model.cluster_centers_))[inside])
    assert ax.get_xlabel().startswith("PC 1 (" if d > 2 else "feature 0")


def test_a_million_points_are_thinned(ax):
    X = np.random.default_rng(0).random((1_000_000, 2), dtype=np.float32)
    plot.voronoi(KMeans(3, random_state=0).fit(X[:100]), X, ax=ax)
    assert len(ax.collections[0].get_offsets()) == 20_000 and "20,000 of 1,000,000 rows" in ax.get_title()


def test_shared_memberships_fade_to_grey(path, ax):
    model = FuzzyCMeans(2, init=[[0, 0], [4, 0]]).fit(path.put([[0, 0], [4, 0]]))
    colors = plot.memberships(model, path.put([[0, 0], [1, 0], [2, 0]]), ax=ax).collections[0].get_facecolors()[:, :3]
    saturation = np.ptp(colors, axis=1)
    assert_allclose(saturation / saturation[0], [1, 0.8, 0], atol=1e-9)


def test_the_diagram_shows_each_clusters_scores_in_order(path, ax):
    X, groups = blobs([[0, 0], [3, 0], [9, 9]], 30, 1.0)
    plot.silhouette(path.put(X), path.put(groups - 1), ax=ax)
    scores = silhouette_samples(X, groups - 1)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0", "1"]
    for group, patch in zip((1, 2), ax.patches, strict=True):
        assert_allclose(patch.get_data().values, np.sort(scores[groups == group])[::-1], atol=1e-9)


@pytest.mark.parametrize(
    ("draw", "curve", "marked"), [(plot.elbow, "inertia", "elbow_k"), (plot.silhouette, "silhouette", "best_k")]
)
def test_curves_of_a_choice(ax, draw, curve, marked):
    choice = choose_k(blobs(9 * np.eye(4), 30, 1.0)[0], range(1, 8), random_state=0)
    line, mark = draw(choice, ax=ax).lines[:2]
    assert_allclose(line.get_xydata(), np.c_[choice.ks, getattr(choice, curve)])
    assert mark.get_xdata()[0] == getattr(choice, marked) == 4


def test_the_k_distance_curve(path, ax):
    X = np.random.default_rng(0).random((90, 3))
    curve, mark = plot.k_distance(path.put(X), 4, eps=0.2, ax=ax).lines
    assert_allclose(curve.get_ydata(), np.sort(np.sqrt(np.sort(squared_distances(X, X), axis=1)[:, 3])))
    assert mark.get_ydata()[0] == 0.2


def test_users_text_stays_text(ax):
    names = [r"$\frac{$", "from $5 to $9_^"]
    frame = pd.DataFrame(np.random.default_rng(0).random((20, 2)), columns=names)
    plot.memberships(FuzzyCMeans(2, random_state=0).fit(frame), frame, ax=ax)
    assert [ax.get_xlabel(), ax.get_ylabel()] == names
    diagram = plot.silhouette(frame, names * 10, ax=ax.figure.add_subplot())
    assert [label.get_text() for label in diagram.get_yticklabels()] == names


def test_missing_matplotlib_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r'pip install ".\[plot\]"'):
        plot.k_distance(np.eye(5))


@pytest.mark.parametrize("d", [1, 2, 5])
def test_clusters_have_their_own_colours_and_noise_is_grey_underneath(path, ax, d):
    X, groups = blobs(9 * np.arange(4)[:, None] * np.ones(d), 30, 0.1)
    plot.clusters(path.put(X), path.put(groups - 1), ax=ax)
    colors, points = ax.collections[0].get_facecolors()[:, :3], ax.collections[0].get_offsets()
    assert same_partition(
        as_labels(colors), np.round((points[:, 0] - points[:, 0].min()) / (9 * (d**0.5 if d > 2 else 1)))
    )
    assert (np.ptp(colors, axis=1) == 0).tolist() == [True] * 30 + [False] * 90
    assert ax.get_title() == "3 clusters (grey: noise)"


def test_the_names_of_clusters_stay_text(ax):
    plot.clusters(np.eye(2), ["$\\frac$", "_hidden"], ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$\\frac$", "_hidden"]


@pytest.mark.parametrize("spread", [0, 1])
def test_the_hierarchy_draws_each_cluster_as_wide_as_its_rows(path, ax, spread):
    model = HDBSCAN(30).fit(path.put(blobs([[0, 0], [50, 0]], [40, 55], spread)[0]))
    shapes = plot.hierarchy(model, ax=ax).collections
    assert sorted(np.ptp(shape.get_paths()[0].vertices[:, 0]) for shape in shapes) == pytest.approx([40, 55, 95])
    assert [np.ptp(shape.get_facecolor()[0, :3]) > 0 for shape in shapes] == [True, True, False]


def test_a_wide_k_distance_curve_is_logarithmic(ax):
    X = np.random.default_rng(0).standard_cauchy((500, 2))
    assert plot.k_distance(X, ax=ax).get_yscale() == "log"


def test_the_names_of_many_uneven_clusters_do_not_overlap(ax):
    labels = np.r_[np.zeros(1500, int), np.arange(600) // 2 + 1]
    plot.silhouette(np.random.default_rng(0).random((2100, 2)), labels, ax=ax).figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert len(boxes) > 3 and not any(one.overlaps(other) for one, other in pairwise(boxes))


def test_voronoi_cells_follow_the_globe():
    places = np.array([[0.0, 3.1], [0.1, -3.1], [0.0, 3.0], [0.0, 0.0], [0.1, -0.5], [0.0, 0.4]])
    model = KMeans(2, init=places[[0, 3]], metric="haversine").fit(places)
    ax = plot.voronoi(model, places)
    colors, picture = ax.collections[0].get_facecolors(), ax.images[0].get_array()
    assert (colors[:3] == colors[0]).all() and (colors[3:] != colors[0]).any(axis=1).all()
    assert (picture[5, 5] == picture[-5, 5]).all() and (picture[5, 5] != picture[350, 5]).any()


def test_a_hierarchy_in_parts_and_a_large_image_are_drawn():
    rng = np.random.default_rng(0)
    graph = (
        NearestNeighbors(n_neighbors=8)
        .fit(rng.random((60, 2)) + 9 * (np.arange(60) % 2)[:, None])
        .kneighbors_graph(mode="distance")
    )
    assert np.isfinite(plot.hierarchy(HDBSCAN(metric="precomputed").fit(graph)).get_ylim()).all()
    pixels = rng.normal(np.arange(22_500) // 11_250, 0.2)[:, None]
    model = GuidedFuzzyCMeans(2, grid=(150, 150), n_init=1, random_state=0).fit(pixels)
    assert len(plot.memberships(model, pixels).collections[0].get_offsets()) == 20_000


def test_given_coordinates_are_where_the_rows_are_drawn(ax):
    coordinates = np.random.default_rng(0).random((40, 2))
    plot.clusters(None, np.arange(40) % 3, coordinates=coordinates, ax=ax)
    assert_allclose(ax.collections[0].get_offsets(), coordinates)
    with pytest.raises(ValueError, match="coordinates must have two columns"):
        plot.clusters(None, np.arange(40) % 3, coordinates=coordinates[:, :1])


@pytest.mark.parametrize(("n_groups", "is_real"), [(2, True), (30, True), (30, False)])
def test_wide_clusters_are_laid_out_apart_only_if_they_are(ax, n_groups, is_real):
    rng = np.random.default_rng(0)
    groups = np.arange(3000) % n_groups
    X = rng.normal(size=(3000, 40)) + is_real * rng.normal(size=(n_groups, 40))[groups]
    plot.clusters(X, np.char.add("$x_", groups.astype(str)), ax=ax)
    _, nearest = NearestNeighbors(n_neighbors=1).fit(np.asarray(ax.collections[0].get_offsets())).kneighbors()
    beside_their_own = np.mean(groups[nearest[:, 0]] == groups)
    assert beside_their_own > 0.95 if is_real else beside_their_own < 0.1
    assert "not to scale" in ax.get_xlabel() and len(ax.texts) == (n_groups if n_groups > 7 else 0)
    ax.figure.canvas.draw()  # a name that looks like the start of a formula stays text


@pytest.mark.parametrize(("d", "covariance_type"), [(2, "full"), (2, "spherical"), (5, "tied"), (5, "diag")])
def test_the_ellipses_hold_their_shares_of_a_gaussian(ax, d, covariance_type):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, d)) @ rng.normal(size=(d, d))
    model = GaussianMixture(covariance_type=covariance_type, random_state=0).fit(X)
    plot.ellipses(model, model.sample(8000)[0], ax=ax)
    shares = [line.get_path().contains_points(ax.collections[0].get_offsets()).mean() for line in ax.lines]
    assert_allclose(shares, [0.5, 0.95], atol=0.02)


def test_one_feature_gets_each_gaussians_density(ax):
    X = blobs([[0], [9]], [300, 100], 1.0)[0]
    model = GaussianMixture(2, random_state=0).fit(X)
    plot.ellipses(model, X, ax=ax)
    assert_allclose([np.trapezoid(line.get_ydata(), line.get_xdata()) for line in ax.lines], model.weights_, atol=1e-3)
    assert len(plot.memberships(model, X, ax=Figure().subplots()).collections[1].get_offsets()) == 2
    with pytest.raises(TypeError, match="got KMeans"):
        plot.ellipses(KMeans(2).fit(X), X)


def test_the_bic_curve(ax):
    X = blobs([[0, 0], [9, 0]], 60, 1.0)[0]
    choice = choose_k(X, [1, 2, 3], GaussianMixture(random_state=0))
    curve, mark = plot.bic(choice, ax=ax).lines
    assert_allclose(curve.get_ydata(), choice.bic)
    assert mark.get_xdata()[0] == 2
    with pytest.raises(ValueError, match="Only a mixture has a BIC"):
        plot.bic(choose_k(X, [2]))
