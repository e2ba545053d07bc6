"""HDBSCAN against Prim's tree, DBSCAN and scikit-learn."""

import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import KINDS, awkward_matrices, awkward_rows, blobs, peak_bytes, same_partition, squared_distances
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import adjusted_rand_score

from gpuclust import DBSCAN, HDBSCAN, backend
from gpuclust._algorithms.density.spanning_tree import cores_for_spanning_tree, spanning_tree
from gpuclust._index import repeats
from gpuclust._index.table import TableIndex
from gpuclust._index.tree import TreeIndex
from gpuclust._ops.cpu import scan
from gpuclust._runtime.arrays import map_arrays, to_host


def mixed_densities(n=60, seed=0):
    rng = np.random.default_rng(seed)
    groups = [
        center + spread * rng.standard_normal((n, 2)) for center, spread in ((3, 0.05), (3.5, 0.05), (9, 1), (15, 0.5))
    ]
    return rng.permutation(np.concatenate([*groups, rng.uniform(0, 18, (n // 2, 2))]))


def prim_lengths(lengths):
    best, is_out, found = lengths[0].copy(), np.arange(len(lengths)) > 0, []
    while is_out.any():
        row = np.flatnonzero(is_out)[best[is_out].argmin()]
        found.append(best[row])
        best, is_out[row] = np.minimum(best, lengths[row]), False
    return np.sort(found)


def check_tree(put, X, k):
    squared, index = squared_distances(X, X), TreeIndex(put(X))
    expected_cores = np.sort(squared, axis=1)[:, k - 1]
    cores, nearest = cores_for_spanning_tree(index, None, k)
    assert_array_equal(backend.to_device(cores, "cpu"), expected_cores)
    reach = np.maximum(squared, np.maximum.outer(expected_cores, expected_cores))
    edges = map_arrays(to_host, spanning_tree(index, cores, nearest))
    assert_array_equal(edges.lengths, prim_lengths(reach))
    assert_array_equal(edges.lengths, reach[edges.firsts, edges.seconds])
    links = coo_array((np.ones(len(X) - 1), (edges.firsts, edges.seconds)), (len(X),) * 2)
    assert connected_components(links, directed=False)[0] == 1


@given(X=awkward_matrices(most_rows=300), k=st.sampled_from([1, 2, 5, 40]))
def test_the_tree_is_prims(kernel_path, X, k):
    check_tree(kernel_path.put, X, min(k, len(X)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "scans"), [(2, False), (40, False), (40, True)])
def test_a_large_tree_is_prims_by_walk_and_by_scan(monkeypatch, kind, d, scans):
    monkeypatch.setattr(scan, "LEAST_SHARE_IN_REACH", -1 if scans else 2)
    with backend.config(kernels="tuned", n_threads=3):
        check_tree(np.asarray, awkward_rows(kind, 1500, d, np.float32), 4)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine"])
def test_each_cut_has_dbscans_core_rows(path, metric, is_weighted):
    X = mixed_densities() / 20 + [0, 0.1]
    weights = np.random.default_rng(0).choice([0.25, 1, 7], len(X)) if is_weighted else None
    model = HDBSCAN(5, metric=metric).fit(path.put(X), sample_weight=weights)
    for eps in np.array([0.003, 0.01, 0.05]) ** (2 if metric == "cosine" else 1):
        dense, expected = DBSCAN(eps, metric=metric, device="cpu").fit(X, sample_weight=weights), np.full(len(X), -1)
        cores = dense.core_sample_indices_
        sizes = np.bincount(dense.labels_[cores], None if weights is None else weights[cores])
        expected[cores] = np.where(sizes >= 2, np.cumsum(sizes >= 2) - 1, -1)[dense.labels_[cores]]
        assert_array_equal(path.get(model.dbscan_clustering(eps, 2), np.int32), expected)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"cluster_selection_method": "leaf"},
        {"max_cluster_size": 40},
        {"min_cluster_size": 200, "allow_single_cluster": True},
        {"min_cluster_size": 200},
        {"min_cluster_size": 500, "allow_single_cluster": False},
        {"alpha": 1.7},
        {"metric": "cosine"},
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", range(3))
def test_scikit_learn_agrees_where_nothing_ties(settings, seed):
    """With min_samples=1 no core distance is an edge's length."""
    X, settings = (
        mixed_densities(seed=seed),
        {"min_cluster_size": 8, "min_samples": 1, "store_centers": "both", "copy": True} | settings,
    )
    ours, theirs = HDBSCAN(**settings).fit(X), sklearn.cluster.HDBSCAN(**settings).fit(X)
    assert same_partition(ours.labels_, theirs.labels_) and ((ours.labels_ < 0) == (theirs.labels_ < 0)).all()
    assert_allclose(ours.probabilities_, theirs.probabilities_, atol=1e-6)
    order = [theirs.labels_[ours.labels_ == label][0] for label in range(ours.labels_.max() + 1)]
    assert_allclose(ours.centroids_, theirs.centroids_[order], atol=1e-6)
    assert_array_equal(ours.medoids_, theirs.medoids_[order])


def test_every_path_and_order_of_rows_gives_the_same_clusters(path):
    X, order = mixed_densities().round(1), np.random.default_rng(0).permutation(270)
    model, expected = (
        HDBSCAN(8, store_centers="both").fit(path.put(X)),
        HDBSCAN(8, store_centers="both", device="cpu").fit(X),
    )
    labels = path.get(model.labels_, np.int32)
    assert_array_equal(labels, expected.labels_)
    assert_array_equal(path.get(model.predict(path.put(X)), np.int32), labels)
    for name in ("probabilities_", "outlier_scores_", "centroids_"):
        assert_allclose(path.get(getattr(model, name)), getattr(expected, name), atol=1e-12)
    assert same_partition(path.get(HDBSCAN(8).fit_predict(path.put(X[order]))), labels[order])


@pytest.mark.parametrize("settings", [{}, {"alpha": 1.5}, {"metric": "cosine"}], ids=str)
def test_scikit_learn_nearly_agrees_where_core_distances_tie(settings):
    X = mixed_densities(200)
    ours, theirs = (model(40, 8, copy=True, **settings).fit_predict(X) for model in (HDBSCAN, sklearn.cluster.HDBSCAN))
    assert ours.max() == theirs.max() and adjusted_rand_score(ours, theirs) > 0.98


@pytest.mark.parametrize("method", ["eom", "leaf"])
def test_clusters_that_part_below_epsilon_stay_together(method):
    X = np.concatenate([start + 0.01 * np.arange(10) for start in (0, 0.5, 3, 3.7, 20)])[:, None]
    for epsilon, allows_root, expected in (
        (0.3, False, [0, 1, 2, 3, 4]),
        (0.5, False, [0, 0, 1, 2, 3]),
        (1.0, False, [0, 0, 1, 1, 2]),
        (5.0, False, [0, 0, 0, 0, 1]),
        (99.0, False, [0, 0, 0, 0, 1]),
        (99.0, True, [0, 0, 0, 0, 0]),
    ):
        model = HDBSCAN(8, 2, epsilon, cluster_selection_method=method, allow_single_cluster=allows_root)
        assert_array_equal(model.fit_predict(X), np.repeat(expected, 10))


@pytest.mark.parametrize(
    "settings", [{}, {"min_samples": 3}, {"min_samples": 12}, {"allow_single_cluster": True, "min_cluster_size": 300}]
)
def test_weights_count_as_copies_and_absent_rows_are_labelled_as_new(path, settings):
    X, counts = mixed_densities(), np.random.default_rng(0).choice([0, 1, 2, 9], 270, p=[0.2, 0.5, 0.28, 0.02])
    model = HDBSCAN(8).set_params(**settings).fit(path.put(X), sample_weight=counts)
    copied = HDBSCAN(8, device="cpu").set_params(**settings).fit(np.repeat(X, counts, axis=0))
    for name in ("labels_", "probabilities_", "outlier_scores_"):
        assert_allclose(np.repeat(path.get(getattr(model, name)), counts), getattr(copied, name), atol=1e-12)
    assert_array_equal(path.get(model.labels_), copied.predict(X))
    assert_array_equal(path.get(model.predict(path.put(X))), copied.predict(X))


def test_new_rows_join_their_cluster_or_are_noise_and_outliers_score_high(path):
    X, groups = blobs([[0, 0], [30, 0]], 150, 1.0)
    model = HDBSCAN(10).fit(path.put(np.r_[X[:200], [[15, 200]]]))
    labels, scores = path.get(model.predict(path.put(np.r_[X[200:], [[-99, 0]]]))), path.get(model.outlier_scores_)
    assert same_partition(labels, np.r_[groups[200:], -1]) and labels[-1] == -1
    assert scores.argmax() == 200 and scores.max() > 0.99 and scores.min() == 0


def test_identical_rows_and_long_integers(host_path):
    assert_array_equal(HDBSCAN().fit_predict(np.repeat([[0.0], [5.0]], 3000, axis=0)), np.repeat([0, 1], 3000))
    assert (HDBSCAN().fit_predict(np.ones((50, 3))) == -1).all()
    ticks = np.r_[0:6, 40:46][:, None]
    model = HDBSCAN(3).fit(1_790_000_000_000_000_000 + ticks)
    assert_array_equal([model.labels_, model.predict(1_790_000_000_000_000_001 + ticks)], [np.repeat([0, 1], 6)] * 2)


def test_memory_does_not_grow_with_min_samples():
    X = np.random.default_rng(0).random((20_000, 2))
    with backend.config(kernels="tuned"):
        HDBSCAN(40).fit(X[:500])
        assert peak_bytes(lambda: HDBSCAN(1000).fit(X)) < 40e6 < 12 * 1000 * len(X) / 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_cluster_size": 1}, "min_cluster_size must"),
        ({"min_samples": 11}, "min_samples=11 needs .* n_samples=10"),
        ({"cluster_selection_method": "best"}, "cluster_selection_method must"),
        ({"alpha": 0}, "alpha must"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        HDBSCAN(**settings).fit(np.eye(10))


@pytest.fixture
def neighbors_found(monkeypatch):
    """The number of neighbours that each search returns."""
    counts = []
    for index in TreeIndex, TableIndex:

        def counting(self, k, queries=None, search=index.k_nearest):
            counts.append(k * (self.points if queries is None else queries).n_rows)
            return search(self, k, queries)

        monkeypatch.setattr(index, "k_nearest", counting)
    return counts


@pytest.mark.parametrize(
    ("form", "metric"), [(np.asarray, "euclidean"), (csr_array, "cosine"), (np.asarray, "jaccard")]
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_repeated_rows_are_searched_once_and_cluster_as_they_would_apart(
    monkeypatch, neighbors_found, form, metric, is_weighted
):
    rng = np.random.default_rng(0)
    X = form((rng.random((150, 12)) < 0.4)[np.minimum(rng.geometric(0.03, 3500), 149)] * 1.0)
    weights = rng.integers(3, size=3500) if is_weighted else None
    merged = HDBSCAN(12, metric=metric).fit(X, sample_weight=weights)
    assert neighbors_found[0] <= 150 * 12
    assert_array_equal(merged.predict(X), merged.labels_)
    monkeypatch.setattr(repeats, "LEAST_ROWS", np.inf)
    apart = HDBSCAN(12, metric=metric).fit(X, sample_weight=weights)
    is_present = np.ones(3500, bool) if weights is None else weights > 0
    for name in "labels_", "probabilities_", "outlier_scores_":
        assert_allclose(getattr(merged, name)[is_present], getattr(apart, name)[is_present], atol=1e-12)


def test_neither_the_work_nor_the_result_depends_on_the_unit_of_the_weights(neighbors_found):
    X, work, results = mixed_densities(200), [], []
    weights = np.random.default_rng(0).integers(1, 100, len(X))
    for unit in 2**10, 2**30:
        model = HDBSCAN(500 * unit).fit(X, sample_weight=weights * unit)
        results.append((model.labels_, model.predict(X + 0.05)))
        work.append(sum(neighbors_found) - sum(work))
    assert work[0] == work[1] < 100 * len(X)
    assert_array_equal(*results)


@pytest.mark.parametrize(
    "repeated",
    [
        np.random.default_rng(0).integers(1, 6, (600, 2)),
        np.zeros((600, 2)),
        np.repeat([[0, 0], [0, 2000]], 300, axis=0),
    ],
)
def test_an_outlier_among_repeated_rows_scores_high(repeated):
    scores = HDBSCAN().fit(np.r_[repeated, [[3, 500]]]).outlier_scores_
    assert scores[-1] > 0.99 and not scores[:-1].any()


@pytest.mark.parametrize("X", [np.ones((300, 2)), np.random.default_rng(0).normal(size=(300, 2))])
def test_leaf_selection_allows_a_single_cluster(X):
    leaf, eom = (HDBSCAN(40, cluster_selection_method=method, allow_single_cluster=True) for method in ("leaf", "eom"))
    assert leaf.fit_predict(X).max() == 0
    assert_array_equal(leaf.labels_, eom.fit_predict(X))
    assert leaf.set_params(allow_single_cluster=False).fit_predict(X).max() == -1


@pytest.mark.parametrize("metric", ["euclidean", "precomputed", "sparse"])
def test_shares_and_votes_follow_their_definitions(metric):
    X, new = mixed_densities(), mixed_densities(seed=1)[:50]
    queries = np.r_[X, new]
    distances = np.sqrt(squared_distances(queries, X))
    form = {"euclidean": np.asarray, "sparse": csr_array}.get(metric, lambda rows: distances[: len(rows)])
    model = HDBSCAN(8, metric="precomputed" if metric == "precomputed" else "euclidean").fit(form(X))
    cores, labels = np.sort(distances[: len(X)], axis=1)[:, 7], model.labels_

    members = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    nearest = np.stack([rows[distances[:, rows].argmin(axis=1)] for rows in members], axis=1)
    expected = np.maximum(np.take_along_axis(distances, nearest, axis=1), cores[nearest]) ** -2
    shares = model.predict_proba(form(queries))
    assert_allclose(shares, expected / expected.sum(axis=1, keepdims=True), rtol=1e-9)
    assert_array_equal(shares[: len(X)].argmax(axis=1)[labels >= 0], labels[labels >= 0])

    to_clustered = np.where(labels >= 0, distances, np.inf)
    closest = labels[to_clustered.argmin(axis=1)]
    assert (labels < 0).any()
    assert_array_equal(model.predict(form(queries), n_neighbors=1), closest)
    within = model.predict(form(queries), n_neighbors=1, max_distance=1.0)
    assert_array_equal(within, np.where(to_clustered.min(axis=1) <= 1, closest, -1))


def test_a_fit_with_no_cluster_has_no_shares_and_no_votes(path):
    X = path.put(np.random.default_rng(0).random((20, 2)))
    model = HDBSCAN(15).fit(X)
    assert model.predict_proba(X).shape == (20, 0) and model.cluster_persistence_.shape == (0,)
    assert (path.get(model.predict(X, n_neighbors=3)) == -1).all() and model.relative_validity_ == 0


def test_persistence_and_validity_of_two_even_runs(path):
    """With min_samples=1, each run stays whole from the gap of 10 between them down to its own spacing."""
    X = np.r_[np.arange(6.0), 15 + 2 * np.arange(4.0), 99][:, None]
    model = HDBSCAN(3, 1).fit(path.put(X))
    assert_allclose(path.get(model.cluster_persistence_), [1 / 1 - 1 / 10, 1 / 2 - 1 / 10])
    assert model.relative_validity_ == pytest.approx((6 * (1 - 1 / 10) + 4 * (1 - 2 / 10)) / 11)


def test_stacks_of_equal_rows_leave_persistence_finite():
    X = np.r_[np.zeros((30, 2)), np.random.default_rng(0).normal(20, 1, (60, 2))]
    stack, cloud = HDBSCAN(20).fit(X).cluster_persistence_
    assert 0 < cloud < stack <= 1


def test_the_validity_prefers_the_fit_that_finds_the_groups():
    X, groups = blobs([[0, 0], [6, 0], [0, 6], [30, 30]], 200, 1.0)
    models = [HDBSCAN(size, 5, cluster_selection_method="leaf").fit(X) for size in (3, 5, 100, 300)]
    best = max(models, key=lambda model: model.relative_validity_)
    assert adjusted_rand_score(groups, best.predict(X, n_neighbors=1)) > 0.95
