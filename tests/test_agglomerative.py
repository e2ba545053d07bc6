"""AgglomerativeClustering, against the definition of each linkage, SciPy and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from reference import KINDS, awkward_rows, blobs, peak_bytes, same_partition, squared_distances
from scipy.cluster import hierarchy
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist, pdist
from sklearn import cluster
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.neighbors import kneighbors_graph

from gpuclust import AgglomerativeClustering, backend, choose_k, plot
from gpuclust._algorithms.agglomerative import ward
from gpuclust._index import partners

LINKAGES = ["ward", "single", "average", "complete"]
X, GROUPS = blobs([[0, 0, 9], [9, 0, 0], [0, 9, 0]], [50, 40, 30], 1.0)


@pytest.fixture
def early_rounds(monkeypatch):
    """Small input then takes Ward's rounds, its bands of weights, and the route for chains."""
    monkeypatch.setattr(ward, "FEW_CLUSTERS", 12)
    monkeypatch.setattr(partners, "LIST_LENGTH", 3)


def assert_is_greedy(matrix, rows, linkage, weights=None, links=None):
    """Replay the merges. Each must have its stated height, and be the lowest that was possible, up to rounding."""
    rows = np.asarray(rows, float)
    weights = np.ones(len(rows)) if weights is None else weights
    distances = np.sqrt(squared_distances(rows, rows))
    groups = {row: [row] for row in range(len(rows))}

    def height(a, b):
        between, wa, wb = distances[np.ix_(a, b)], weights[a], weights[b]
        if links is not None and not links[np.ix_(a, b)].any():
            return np.inf
        if linkage == "ward":
            gap = wa @ (rows[a] - rows[a[0]]) / wa.sum() - wb @ (rows[b] - rows[a[0]]) / wb.sum()
            return np.sqrt(2 / (1 / wa.sum() + 1 / wb.sum()) * (gap @ gap))
        if linkage == "average":
            return wa @ between @ wb / (wa.sum() * wb.sum())
        return between.max()

    heights = np.full((2 * len(rows),) * 2, np.inf)
    for a in groups:
        heights[a, :a] = [height([a], [b]) for b in range(a)]
    for new, (a, b, stated, count) in enumerate(matrix, start=len(rows)):
        a, b = int(a), int(b)
        merged = groups.pop(a) + groups.pop(b)
        # Ward's centres are rounded to float64, in the columns in which their rows differ.
        largest = np.abs(rows[merged]).max(initial=0, where=np.ptp(rows[merged], axis=0) > 0)
        rounding = 8 * np.spacing(largest) * np.sqrt(weights[merged].sum()) if linkage == "ward" else 0
        assert [heights.min(), heights[b, a]] == pytest.approx([stated, stated], rel=1e-9, abs=rounding)
        assert count == len(merged)
        heights[[a, b], :] = heights[:, [a, b]] = np.inf
        heights[new, list(groups)] = [height(merged, other) for other in groups.values()]
        groups[new] = merged


@pytest.mark.parametrize("linkage", LINKAGES)
def test_the_tree_is_scipys(path, linkage, monkeypatch):
    monkeypatch.setattr(ward, "FEW_CLUSTERS", 60)
    model = AgglomerativeClustering(3, linkage=linkage).fit(path.put(X))
    expected = hierarchy.linkage(X, linkage)
    assert_allclose(model.linkage_matrix(), expected, rtol=1e-9)
    assert_array_equal(path.get(model.children_, np.int64), expected[:, :2])
    assert_allclose(path.get(model.distances_, np.float64), expected[:, 2], rtol=1e-9)
    labels = path.get(model.labels_, np.int32)
    assert same_partition(labels, GROUPS) and labels[np.sort(np.unique(labels, return_index=True)[1])].tolist() == [
        0,
        1,
        2,
    ]
    assert_array_equal(path.get(model.predict(path.put(X)), np.int32), labels)
    assert (model.n_clusters_, model.n_leaves_, model.n_connected_components_) == (3, len(X), 1)


@pytest.mark.parametrize("n_features", [2, 6, 40])
def test_ward_on_thousands_of_rows_is_scipys(host_path, n_features):
    rows = awkward_rows("plain", 1800, n_features, np.float32, seed=n_features)
    assert_allclose(AgglomerativeClustering().fit(rows).linkage_matrix(), hierarchy.ward(rows.astype(float)), rtol=1e-9)


@settings(max_examples=settings().max_examples // 2)
@given(
    kind=st.sampled_from(KINDS),
    n=st.integers(2, 60),
    d=st.sampled_from([1, 2, 5, 17]),
    dtype=st.sampled_from([np.float32, np.float64]),
    linkage=st.sampled_from(["ward", *LINKAGES]),
    weight_spread=st.sampled_from([0, 1, 10]),
    seed=st.integers(0, 10**6),
)
def test_each_merge_is_the_lowest(host_path, early_rounds, kind, n, d, dtype, linkage, weight_spread, seed):
    rows = awkward_rows(kind, n, d, dtype, seed)
    weights = np.exp(weight_spread * np.random.default_rng(seed).standard_normal(n))
    model = AgglomerativeClustering(1, linkage=linkage).fit(rows, sample_weight=weights if weight_spread else None)
    if linkage == "single":  # clusters that tie may meet in any order, so the height at which rows meet is compared
        expected = hierarchy.single(np.sqrt(squared_distances(rows, rows)[np.triu_indices(n, 1)]))
        assert_array_equal(hierarchy.cophenet(model.linkage_matrix()), hierarchy.cophenet(expected))
    else:
        assert_is_greedy(model.linkage_matrix(), rows, linkage, weights)


SHAPES = {
    "chain": lambda n: np.arange(n)[:, None] ** 1.5,
    "line": lambda n: np.arange(n)[:, None] * 0.1,
    "grid": lambda n: np.column_stack(np.divmod(np.arange(n), int(n**0.5))) * 1.0,
    "widening grid": lambda n: np.exp(np.column_stack(np.divmod(np.arange(n), int(n**0.5))) / n**0.5),
    "repeats": lambda n: np.random.default_rng(0).integers(30, size=(n, 2)) * 1.0,
    "hub": lambda n: np.diag(1 + np.arange(n // 8) / 10),
    "simplex": lambda n: np.eye(n // 8) * 0.3,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_chains_grids_and_hubs_are_exact(host_path, early_rounds, shape):
    rows = SHAPES[shape](400 if shape in ("hub", "simplex") else 64)
    assert_is_greedy(AgglomerativeClustering().fit(rows).linkage_matrix(), rows, "ward")


@pytest.mark.parametrize("shape", SHAPES)
def test_chains_grids_and_hubs_take_few_rounds(monkeypatch, shape):
    """A round for each merge would go over about n² / 2 clusters in all."""
    monkeypatch.setattr(ward, "FEW_CLUSTERS", 100)
    sizes, with_partners = [], ward._with_partners
    monkeypatch.setattr(ward, "_with_partners", lambda left: sizes.append(left.n_clusters) or with_partners(left))
    rows = SHAPES[shape](6000)
    with backend.config(kernels="tuned"):
        AgglomerativeClustering().fit(rows)
    assert sum(sizes) < 40 * len(rows) and len(sizes) < len(rows) / 10


@pytest.mark.parametrize("linkage", ["ward", "single"])
def test_ties_are_broken_alike_on_every_path(path, monkeypatch, linkage):
    monkeypatch.setattr(ward, "FEW_CLUSTERS", 30)
    rows = np.r_[
        np.random.default_rng(1).permutation(SHAPES["grid"](49)), 20 + np.c_[SHAPES["chain"](40), np.zeros(40)]
    ]
    with backend.config(kernels="tuned"):
        expected = AgglomerativeClustering(linkage=linkage).fit(rows).linkage_matrix()
    assert_array_equal(AgglomerativeClustering(linkage=linkage).fit(path.put(rows)).linkage_matrix(), expected)


def test_ward_takes_linear_memory():
    rows = np.random.default_rng(0).random((40_000, 2))
    with backend.config(kernels="tuned"):
        AgglomerativeClustering().fit(rows[:2000])
        assert peak_bytes(lambda: AgglomerativeClustering().fit(rows)) < 1000 * len(rows)


def test_a_large_offset_costs_no_digits(host_path, early_rounds):
    small = np.round(X * 2**10) / 2**20
    moved = AgglomerativeClustering().fit(small + np.array([2.0**31, -(2.0**30), 0]))
    assert_allclose(moved.linkage_matrix(), hierarchy.ward(small), rtol=1e-9)


@pytest.mark.parametrize("linkage", LINKAGES)
def test_a_weight_is_that_many_copies(host_path, early_rounds, linkage):
    weights = np.arange(len(X)) % 4
    holed = np.where((weights == 0)[:, None] & (X[:, :1] > 8), np.nan, X)
    weighted = AgglomerativeClustering(9, linkage=linkage).fit(holed, sample_weight=weights)
    copied = AgglomerativeClustering(9, linkage=linkage).fit(np.repeat(X, weights, axis=0))
    assert_allclose(weighted.distances_[weighted.distances_ > 0], copied.distances_[copied.distances_ > 0], rtol=1e-9)
    assert_array_equal(weighted.labels_, np.where(np.isnan(holed[:, 0]), -1, copied.predict(X)))
    assert hierarchy.is_valid_linkage(weighted.linkage_matrix())
    finest = weighted.cut(distance_threshold=0)
    assert finest.n_clusters_ == np.count_nonzero(weights) == len(set(finest.labels_[weights > 0]))


@pytest.mark.parametrize("linkage", LINKAGES[1:])
@pytest.mark.parametrize("metric", ["cosine", "manhattan", "canberra", "precomputed", lambda a, b: abs(a - b).max()])
def test_other_metrics(host_path, linkage, metric):
    distances = pdist(
        X[:70], "sqeuclidean" if metric == "precomputed" else {"manhattan": "cityblock"}.get(metric, metric)
    )
    rows = cdist(X[:70], X[:70], "sqeuclidean") if metric == "precomputed" else X[:70]
    model = AgglomerativeClustering(4, linkage=linkage, metric=metric).fit(rows)
    assert_allclose(
        hierarchy.cophenet(model.linkage_matrix()), hierarchy.cophenet(hierarchy.linkage(distances, linkage)), rtol=1e-8
    )
    assert_array_equal(model.predict(rows[::-1]), model.labels_[::-1])


def test_ward_under_cosine_clusters_unit_vectors(path):
    model = AgglomerativeClustering(3, metric="cosine").fit(path.put(np.r_[np.zeros((1, 3)), X]))
    expected = hierarchy.ward(X / np.linalg.norm(X, axis=1, keepdims=True))
    assert_allclose(path.get(model.distances_)[1:], expected[:, 2], rtol=1e-9)
    labels = path.get(model.labels_)
    assert labels[0] == -1 and same_partition(labels[1:], GROUPS)
    assert path.get(model.predict(path.put([[0.0, 0, 0], X[0]]))).tolist() == [-1, 0]


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_give_what_dense_ones_do(host_path, linkage, metric):
    rows = np.c_[np.where(X > 0.5, X, 0), np.zeros((len(X), 5)), np.random.default_rng(0).random(len(X))]
    dense, sparse = (AgglomerativeClustering(5, linkage=linkage, metric=metric).fit(x) for x in (rows, csr_array(rows)))
    assert_allclose(sparse.linkage_matrix(), dense.linkage_matrix(), rtol=1e-8)
    assert_array_equal(sparse.predict(rows), dense.predict(csr_array(rows)))


def test_single_linkage_takes_a_graph_of_short_distances():
    model = AgglomerativeClustering(3, linkage="single", metric="precomputed")
    model.fit(graph := kneighbors_graph(X, 8, mode="distance"))
    assert same_partition(model.labels_, GROUPS) and np.isinf(model.distances_).sum() == 2
    assert_array_equal(model.predict(graph), model.labels_)
    with pytest.raises(ValueError, match="distance between every two rows"):
        model.set_params(linkage="average").fit(graph)


def test_a_cut_is_what_a_new_fit_gives(path):
    model = AgglomerativeClustering(2).fit(path.put(X))
    for where in ({"n_clusters": 7}, {"n_clusters": len(X)}, {"n_clusters": None, "distance_threshold": 4.0}):
        cut, expected = model.cut(**where), cluster.AgglomerativeClustering(**where).fit(X)
        assert same_partition(path.get(cut.labels_, np.int32), expected.labels_)
        assert cut.n_clusters_ == expected.n_clusters_
        assert cut.get_params() == AgglomerativeClustering(**where).get_params()
    queries = X[:20] + 0.7
    nearest = squared_distances(queries, X).argmin(axis=1)
    assert_array_equal(path.get(cut.predict(path.put(queries))), path.get(cut.labels_)[nearest])
    assert model.n_clusters_ == 2 and path.get(model.labels_).max() == 1


def test_a_merge_at_the_threshold_is_not_made():
    model = AgglomerativeClustering(None, distance_threshold=2, linkage="single").fit([[0], [1], [3], [3]])
    assert model.labels_.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("linkage", LINKAGES[1:])
@pytest.mark.parametrize("container", [np.asarray, csr_array])
def test_rounding_does_not_carry_a_merge_under_the_threshold(host_path, linkage, container):
    no_shared_words = np.kron(np.eye(12), np.ones(5)) * np.random.default_rng(0).random(60)
    model = AgglomerativeClustering(None, distance_threshold=1, linkage=linkage, metric="cosine")
    assert model.fit(container(no_shared_words)).n_clusters_ == 12
    unit_steps = np.tri(20) + 1000
    assert model.set_params(metric="euclidean").fit(container(unit_steps)).n_clusters_ == 20


@pytest.mark.parametrize("linkage", LINKAGES)
def test_identical_rows(host_path, linkage):
    model = AgglomerativeClustering(3, linkage=linkage).fit(np.ones((5, 2)))
    assert set(model.labels_) == {0, 1, 2} and not model.distances_.any()


@pytest.mark.filterwarnings("ignore:the number of connected components")
@pytest.mark.parametrize("n_neighbors", [2, 60])
def test_connectivity_gives_scikit_learns_tree(path, n_neighbors, recwarn):
    graph = kneighbors_graph(X, n_neighbors)
    model = AgglomerativeClustering(5, connectivity=graph).fit(path.put(X))
    expected = cluster.AgglomerativeClustering(5, connectivity=graph, compute_distances=True).fit(X)
    assert_array_equal(path.get(model.children_), np.sort(expected.children_))
    assert_allclose(path.get(model.distances_), expected.distances_, rtol=1e-9)
    assert same_partition(path.get(model.labels_), expected.labels_)
    assert model.n_connected_components_ == expected.n_connected_components_
    assert any("linked at their closest" in str(warning.message) for warning in recwarn) == (n_neighbors == 2)


@pytest.mark.parametrize("seed", range(4))
def test_linked_merges_are_the_lowest_and_alike_on_both_paths(seed):
    rng = np.random.default_rng(seed)
    pixels, weights = rng.integers(3, size=(56, 1 + seed % 2)), 1.0 + rng.integers(1 + seed, size=56)
    graph = grid_to_graph(7, 8).toarray()
    matrices = []
    for kernels, given_graph in (("portable", graph), ("tuned", lambda rows: csr_array(np.triu(graph)))):
        with backend.config(kernels=kernels):
            model = AgglomerativeClustering(connectivity=given_graph).fit(pixels, sample_weight=weights)
        matrices.append(model.linkage_matrix())
    assert_array_equal(*matrices)
    assert_is_greedy(matrices[0], pixels, "ward", weights, graph)


def test_a_row_of_weight_0_is_no_bridge():
    rows, line = [[0], [0.1], [0.2], [5], [5.1]], np.eye(5, k=1)
    with pytest.warns(UserWarning, match="2 connected components"):
        model = AgglomerativeClustering(connectivity=line).fit(csr_array(rows), sample_weight=[1, 0, 1, 1, 1])
    assert model.labels_.tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_clusters": None}, "Exactly one of n_clusters and distance_threshold"),
        ({"distance_threshold": 1}, "Exactly one of n_clusters and distance_threshold"),
        ({"n_clusters": None, "distance_threshold": -1}, "distance_threshold must be"),
        ({"n_clusters": 121}, "n_clusters=121 is more than"),
        ({"linkage": "median"}, "linkage must be one of"),
        ({"memory": 5}, "memory must be"),
        ({"metric": "manhattan"}, "Ward's method needs means"),
        ({"linkage": "average", "connectivity": np.eye(120)}, "only with linkage='ward'"),
        ({"connectivity": np.eye(3)}, r"connectivity must have shape \(120, 120\)"),
        ({"connectivity": np.full((120, 120), np.nan)}, "connectivity"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        AgglomerativeClustering(**parameters).fit(X)


def test_distances_that_cannot_fit_are_refused():
    with pytest.raises(MemoryError, match="Average linkage, which holds the distances between all 1,000,000 rows"):
        AgglomerativeClustering(linkage="average").fit(np.arange(1e6)[:, None])


@pytest.mark.parametrize("linkage", LINKAGES)
def test_long_integers_are_exact(linkage):
    steps = np.random.default_rng(0).integers(10**6, size=(40, 1))
    expected = hierarchy.linkage(steps, linkage)
    model = AgglomerativeClustering(linkage=linkage).fit(1_790_000_000_000_000_000 + steps)
    assert_allclose(model.linkage_matrix(), expected, rtol=1e-9)
    assert_array_equal(model.predict(1_790_000_000_000_000_000 + steps), model.labels_)
    both_sides = AgglomerativeClustering(linkage=linkage).fit(np.r_[2**62 + steps, -(2**62) - steps])
    assert_allclose(both_sides.distances_[:-1:2], expected[:, 2], rtol=1e-9)


def test_choose_k_builds_one_tree(monkeypatch):
    fits, fit = [], AgglomerativeClustering.fit
    monkeypatch.setattr(AgglomerativeClustering, "fit", lambda self, rows: fits.append(rows) or fit(self, rows))
    choice = choose_k(X, range(2, 7), AgglomerativeClustering(None, distance_threshold=1))
    assert len(fits) == 1 and choice.best_k == choice.best_model.n_clusters == 3
    assert_allclose(choice.silhouette, choose_k(X, range(2, 7), cluster.AgglomerativeClustering()).silhouette)
    assert same_partition(choice.best_model.predict(X), GROUPS)


@pytest.mark.parametrize("n_leaves", [2, 12, 500])
def test_the_dendrogram_is_the_top_of_scipys(n_leaves):
    model = AgglomerativeClustering(3).fit(X[:60])
    ax = plot.dendrogram(model, n_leaves=n_leaves, ax=Figure().subplots())
    expected = hierarchy.dendrogram(model.linkage_matrix(), n_leaves, "lastp", no_plot=True)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == expected["ivl"]
    (lines,) = ax.collections
    corners = sorted(tuple(line[1]) for line in lines.get_segments())
    sides = zip(np.array(expected["icoord"])[:, 1:3].ravel(), np.array(expected["dcoord"])[:, 1:3].ravel(), strict=True)
    assert_allclose(corners, sorted(((x - 5) / 10, y) for x, y in sides))
    if n_leaves > 2:
        assert len(np.unique(lines.get_colors(), axis=0)) == 4  # one for each cluster, and grey above them
        assert model.distances_[-3] < ax.lines[0].get_ydata()[0] < model.distances_[-2]


def test_a_dendrogram_shows_names_as_text_and_infinite_heights():
    distances, names = csr_array(np.diag([1.0, 0, 2], k=1)), ["$a_$", r"$\frac{$", "<b>", "d"]
    model = AgglomerativeClustering(linkage="single", metric="precomputed").fit(distances)
    ax = plot.dendrogram(model, names=names, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [tick.get_text() for tick in ax.get_xticklabels()] == names and 2 < ax.get_ylim()[1] < 3
    with pytest.raises(ValueError, match="names must have 4 names"):
        plot.dendrogram(model, names=names[:3])
