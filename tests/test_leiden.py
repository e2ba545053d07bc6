"""Leiden against igraph, SciPy's components, and known groups."""

import pickle
import random

import igraph
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import KINDS, awkward_rows, blobs, peak_bytes, same_partition, squared_distances
from scipy.sparse import block_diag, csr_array, triu
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import adjusted_rand_score

from gpuclust import Leiden, NearestNeighbors, backend
from gpuclust._algorithms.leiden import cells
from gpuclust._ops.shared.points import Points

DIGITS, DIGIT = load_digits(return_X_y=True)
X, GROUPS = make_blobs(240, n_features=5, centers=4, cluster_std=2.0, random_state=0)


def fitted(rows=X, *arguments, **options):
    return Leiden(*arguments, **{"random_state": 0} | options).fit(rows)


def in_igraph(matrix):
    links = triu(matrix, 1).tocoo()
    return igraph.Graph(matrix.shape[0], np.c_[links.row, links.col].tolist()), links.data.tolist()


def assert_connected(graph, labels):
    links = graph.tocoo()
    is_inside = labels[links.row] == labels[links.col]
    inside = csr_array((links.data[is_inside], (links.row[is_inside], links.col[is_inside])), graph.shape)
    assert connected_components(inside, directed=False)[0] == labels.max() + 1


def planted(n_groups, size, p_in, p_out, seed=0):
    groups = np.repeat(np.arange(n_groups), size)
    chances = np.where(groups[:, None] == groups, p_in, p_out)
    return csr_array(np.triu(np.random.default_rng(seed).random(chances.shape) < chances, 1) * 1.0), groups


@pytest.mark.parametrize("resolution", [0.3, 1, 4])
@pytest.mark.parametrize("data", ["digits", "planted"])
def test_the_modularity_is_igraphs_and_nearly_its_best(data, resolution):
    given = DIGITS if data == "digits" else planted(12, 50, 0.2, 0.01)[0]
    with backend.config(kernels="tuned"):
        model = fitted(given, resolution=resolution, metric="euclidean" if data == "digits" else "adjacency")
    graph, weights = in_igraph(model.graph())
    assert model.modularity_ == pytest.approx(graph.modularity(model.labels_.tolist(), weights, resolution), abs=1e-12)
    igraph.set_random_number_generator(random.Random(0))
    theirs = graph.community_leiden("modularity", weights, resolution, n_iterations=-1).membership
    assert model.modularity_ > 0.995 * graph.modularity(theirs, weights, resolution)
    assert_connected(model.graph(), model.labels_)


@pytest.mark.parametrize("options", [{}, {"n_clusters": 7}, {"resolution": 2, "metric": "cosine"}], ids=str)
def test_a_seed_gives_the_same_on_every_path(path, options):
    rows, weights = X.round().astype(np.float32), np.random.default_rng(0).choice([0, 0.3, 1, 2], len(X))
    model = Leiden(n_neighbors=8, random_state=0, **options).fit(path.put(rows), sample_weight=weights)
    with backend.config(kernels="portable", n_threads=1):
        expected = Leiden(n_neighbors=8, random_state=0, **options).fit(rows, sample_weight=weights)
    assert_array_equal(path.get(model.labels_, np.int32), expected.labels_)
    assert model.modularity_ == expected.modularity_
    assert_array_equal(path.get(model.predict(path.put(rows)), np.int32), expected.labels_)
    assert_array_equal(path.get(model.labels_at(n_clusters=12)), expected.labels_at(n_clusters=12))
    assert_array_equal(path.get(model.representatives(), np.int64), expected.representatives())


def test_threads_change_nothing():
    with backend.config(kernels="tuned"):
        rows = np.random.default_rng(0).random((12_000, 2))
        assert_array_equal(*(fitted(rows, resolution=1, n_jobs=n).labels_ for n in (1, 3)))


@pytest.mark.parametrize(("n_groups", "d", "size"), [(2, 2, 300), (3, 10, 12), (8, 50, 100), (120, 30, 40)])
def test_the_default_finds_few_groups_and_many(n_groups, d, size):
    rows, groups = make_blobs(n_groups * size, n_features=d, centers=n_groups, cluster_std=0.4 * d**0.5, random_state=1)
    model = fitted(rows)
    assert adjusted_rand_score(groups, model.labels_) > 0.98
    assert (np.diff(np.bincount(model.labels_)) <= 0).all() and model.n_clusters_ == model.labels_.max() + 1


def test_digits_are_found_far_better_than_by_k_means():
    assert adjusted_rand_score(DIGIT, fitted(DIGITS, 10).labels_) > 0.78  # k-means reaches 0.67


@pytest.mark.parametrize("n_clusters", [1, 2, 3, 9, 50, 239, 240])
def test_n_clusters_is_exact_and_connected(n_clusters):
    model = fitted(X, n_clusters, n_neighbors=70)
    assert_array_equal(np.unique(model.labels_), np.arange(n_clusters))
    assert_connected(model.graph(), model.labels_)


def test_separate_parts_are_merged_only_when_n_clusters_forces_it():
    graph = block_diag([np.ones((size, size)) for size in (9, 7, 3, 2, 1)], "csr")
    assert np.bincount(fitted(graph, metric="adjacency", resolution=0).labels_).tolist() == [9, 7, 3, 2, 1]
    assert np.bincount(fitted(graph, 3, metric="adjacency").labels_).tolist() == [9, 7, 6]
    assert_array_equal(fitted(csr_array((4, 4)), metric="adjacency").labels_, np.arange(4))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [1, 2, 150])
def test_awkward_rows_get_connected_communities(host_path, kind, n):
    rows = awkward_rows(kind, n, 3, np.float32)
    model = fitted(rows, n_neighbors=6)
    firsts = np.sort(np.unique(rows, axis=0, return_index=True)[1])
    assert_connected(model.graph()[firsts][:, firsts], model.labels_[firsts])
    assert_array_equal(model.predict(rows), model.labels_)


def test_levels_are_nested_and_need_no_search(monkeypatch):
    model = fitted(DIGITS)
    monkeypatch.setattr("gpuclust._index.tree.TreeIndex.k_nearest", None)
    for finer in model.labels_at(n_clusters=40), model.labels_at(resolution=8 * model.resolution_):
        assert len(set(zip(finer, model.labels_, strict=True))) == finer.max() + 1 > model.n_clusters_
        assert_connected(model.graph(), finer)
    for coarser in model.labels_at(n_clusters=3), model.labels_at(resolution=model.resolution_ / 30):
        assert len(set(zip(coarser, model.labels_, strict=True))) == model.n_clusters_ > coarser.max() + 1
    assert model.labels_at(n_clusters=40).max() == 39 and model.labels_at(n_clusters=3).max() == 2
    assert_array_equal(model.labels_at(n_clusters=model.n_clusters_), model.labels_)
    assert_array_equal(pickle.loads(pickle.dumps(model)).labels_at(n_clusters=40), model.labels_at(n_clusters=40))


def test_weights_count_as_copies_and_absent_rows_are_labelled_as_new():
    counts = np.random.default_rng(0).choice([0, 1, 2, 40], len(X))
    rows = np.where(np.arange(len(X))[:, None] == counts.argmin(), np.nan, X)
    weighted = Leiden(random_state=0).fit(rows, sample_weight=counts)
    copied = fitted(np.repeat(X, counts, axis=0))
    assert_array_equal(np.repeat(weighted.labels_, counts), copied.labels_)
    assert_array_equal(weighted.labels_, np.where(np.isnan(rows[:, 0]), -1, copied.predict(X)))
    assert_array_equal(Leiden(random_state=0).fit(rows, sample_weight=counts * 2.0**-90).labels_, weighted.labels_)


def test_sparse_rows_and_given_distances_give_the_same_graph():
    expected = fitted(X, resolution=1)
    distances = np.sqrt(squared_distances(X, X))
    near = NearestNeighbors(n_neighbors=30).fit(X).kneighbors_graph(mode="distance")
    for rows, metric in (csr_array(X), "euclidean"), (distances, "precomputed"), (near, "precomputed"):
        model = fitted(rows, resolution=1, metric=metric)
        assert_allclose(model.graph().toarray(), expected.graph().toarray(), atol=1e-9)
        assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(fitted(distances, metric="precomputed").predict(distances), expected.labels_)
    assert adjusted_rand_score(GROUPS, fitted(X, metric="manhattan").labels_) > 0.9


@pytest.mark.parametrize("form", [csr_array, csr_array.toarray])
def test_an_adjacency_matrix_is_the_graph(form):
    links, groups = planted(4, 30, 0.5, 0.02)
    weights = np.arange(120) > 0
    model = Leiden(metric="adjacency", random_state=0).fit(form(links + links.T), sample_weight=weights)
    assert same_partition(model.labels_, groups)
    assert_allclose(model.graph().toarray()[1:, 1:], (links + links.T).toarray()[1:, 1:])
    new = np.zeros((2, 120))
    new[0, [1, 2, 119]] = 1, 1, 1.5
    assert model.predict(form(csr_array(new))).tolist() == [model.labels_[1], -1]


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_a_zero_vector_has_no_cluster_under_cosine(form):
    rows = np.r_[X, np.zeros((2, 5))]
    model = fitted(form(rows), metric="cosine")
    assert_array_equal(model.labels_, np.r_[fitted(X, metric="cosine").labels_, -1, -1])
    assert_array_equal(model.predict(form(rows)), model.labels_)


def test_new_rows_join_their_group_and_representatives_lie_near_its_middle():
    rows, groups = blobs(8 * np.eye(12)[:3], 300, 1.0)
    model = fitted(rows[::2])
    assert same_partition(model.predict(rows), groups)
    chosen = model.representatives(n_per_cluster=4)
    assert_array_equal(model.representatives(rows[::2], n_per_cluster=4), chosen)
    assert_array_equal(model.labels_[chosen], np.repeat([[0], [1], [2]], 4, axis=1))
    radii = np.linalg.norm(rows[::2] - 8 * np.eye(12)[groups[::2]], axis=1)
    assert radii[chosen].max() < np.quantile(radii, 0.25)
    assert model.representatives(rows[chosen[0, :1] * 2]).tolist() == [0, -1, -1]


@pytest.fixture
def small_cells(monkeypatch):
    monkeypatch.setattr(cells, "MOST_EXACT_ROWS", 500)
    monkeypatch.setattr(cells, "ROWS_PER_CELL", 50)


def test_nearby_cells_hold_most_true_neighbours(host_path, small_cells):
    squared, found = cells.nearest_in_cells(Points(DIGITS), 16, np.random.default_rng(0))
    exact = squared_distances(DIGITS, DIGITS)
    assert_array_equal(squared, np.take_along_axis(exact, found, axis=1))
    assert np.mean(squared <= np.sort(exact, axis=1)[:, 15:16]) > 0.95


def test_the_approximate_graph_is_the_same_on_every_path(path, small_cells):
    rows = DIGITS[:520].astype(np.float32)
    model = Leiden(n_neighbors=6, resolution=1, metric="cosine", random_state=0).fit(path.put(rows))
    with backend.config(kernels="portable"):
        expected = Leiden(n_neighbors=6, resolution=1, metric="cosine", random_state=0).fit(rows)
    assert_array_equal(path.get(model.labels_), expected.labels_)


def test_memory_is_linear():
    rows = np.random.default_rng(0).random((40_000, 3))
    with backend.config(kernels="tuned"):
        fitted(rows[:500])
        assert peak_bytes(lambda: fitted(rows)) < 160 * 30 * len(rows)
        with backend.config(memory_limit="50MB"), pytest.raises(MemoryError, match="A graph of 1,200,000 links"):
            fitted(rows)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (X, {"n_clusters": 3, "resolution": 1}, "Give only one"),
        (np.ones((9, 2)), {"n_clusters": 2}, "more than the number of distinct rows"),
        (X, {"resolution": "fine"}, "resolution must"),
        (X, {"n_neighbors": 0}, "n_neighbors must"),
        (np.ones((3, 4)), {"metric": "adjacency"}, "square"),
        (-np.ones((3, 3)), {"metric": "adjacency"}, "Negative values"),
    ],
)
def test_bad_input_is_named(rows, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(rows, **options)


def test_links_that_vanish_beside_the_others_are_still_links(host_path):
    groups = np.arange(60) % 3
    links = np.where(groups[:, None] == groups, 1e100, 1e-300)
    np.fill_diagonal(links, 0)
    assert adjusted_rand_score(groups, fitted(links, metric="adjacency", resolution=1).labels_) == 1
    assert not fitted(links, metric="adjacency", resolution=0).labels_.any()
