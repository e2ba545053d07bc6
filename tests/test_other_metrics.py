"""Given distances, and SciPy's."""

import pickle

import numpy as np
import pytest
import sklearn.cluster
import sklearn.metrics
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, peak_bytes
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from gpuclust import DBSCAN, HDBSCAN, NearestNeighbors, backend, silhouette_samples, silhouette_score

X, GROUPS = blobs([[0, 0, 1], [4, 0, 1], [0, 5, 1]], 60, 1.0)
X[7] = X[3]
NEW, WEIGHTS = X[::3] + 0.3, 1 + np.arange(180) % 3


def largest_gap(a, b, scale=1):
    return scale * np.abs(a - b).max()


def graph(distances, is_stored):
    """With the distances of 0 stored."""
    return csr_array((distances[is_stored], np.nonzero(is_stored)), distances.shape)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize(
    ("metric", "params"),
    [("manhattan", {}), ("minkowski", {"p": 3}), ("seuclidean", {"V": [1, 2, 3]}), (largest_gap, {"scale": 1.5})],
)
def test_scipys_metrics_and_callables(metric, params, form):
    name, options = "cityblock" if metric == "manhattan" else metric, {"metric": metric, "metric_params": params}
    among, to_new = cdist(X, X, name, **params), cdist(NEW, X, name, **params)
    model = pickle.loads(pickle.dumps(DBSCAN(1.0, **options).fit(form(X))))
    assert_array_equal(model.labels_, sklearn.cluster.DBSCAN(1.0, metric="precomputed").fit_predict(among))
    assert_array_equal(model.predict(NEW), DBSCAN(1.0, metric="precomputed").fit(among).predict(to_new))
    assert_array_equal(HDBSCAN(**options).fit_predict(form(X)), HDBSCAN(metric="precomputed").fit_predict(among))
    distances, rows = NearestNeighbors(**options).fit(form(X)).kneighbors(form(NEW))
    assert_array_equal(rows, np.argsort(to_new, axis=1, kind="stable")[:, :5])
    assert_array_equal(distances, np.sort(to_new, axis=1)[:, :5])
    expected = sklearn.metrics.silhouette_samples(among, GROUPS, metric="precomputed")
    assert_allclose(silhouette_samples(form(X), GROUPS, metric=metric, **params), expected, atol=1e-12)


@pytest.mark.parametrize("limit", [None, "300kB"])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("as_graph", [False, True])
def test_given_distances_answer_as_the_rows_do(as_graph, weights, limit):
    among, to_new = (graph(d, d < 3.5) if as_graph else d for d in (cdist(X, X), cdist(NEW, X)))
    for model in DBSCAN(0.9), HDBSCAN(8, 4, alpha=1.2):
        expected = model.fit(X, sample_weight=weights).labels_, model.predict(NEW)
        with backend.config(memory_limit=None if as_graph else limit):
            model = pickle.loads(pickle.dumps(model.set_params(metric="precomputed").fit(among, sample_weight=weights)))
            assert_array_equal(model.labels_, expected[0])
            assert_array_equal(model.predict(to_new), expected[1])
    found, expected = NearestNeighbors(metric="precomputed").fit(among), NearestNeighbors().fit(X)
    for given, rows in (to_new, NEW), (None, None):
        assert_allclose(found.kneighbors(given, 3), expected.kneighbors(rows, 3))
        ours, theirs = (
            model.radius_neighbors_graph(x, 1.0, "distance", sort_results=True)
            for model, x in ((found, given), (expected, rows))
        )
        assert_array_equal(ours.indices, theirs.indices)
        assert_allclose(ours.data, theirs.data)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_the_silhouette_of_given_distances(form):
    labels, options = np.where(np.arange(180) % 17, GROUPS, -1), {"sample_weight": WEIGHTS}
    found = silhouette_samples(form(cdist(X, X)), labels, metric="precomputed", **options)
    assert_allclose(found, silhouette_samples(X, labels, **options), atol=1e-9)
    options |= {"sample_size": 50, "random_state": 0}
    found = silhouette_score(form(cdist(X, X)), labels, metric="precomputed", **options)
    assert found == pytest.approx(silhouette_score(X, labels, **options))


def test_a_graph_of_nearest_neighbours_need_not_be_symmetric_and_is_not_changed():
    given = NearestNeighbors(n_neighbors=70).fit(X).kneighbors_graph(mode="distance")
    columns = given.indices.copy()
    assert_array_equal(HDBSCAN(10, metric="precomputed").fit_predict(given), HDBSCAN(10).fit_predict(X))
    assert_array_equal(given.indices, columns)


def test_memory_follows_what_a_graph_stores_and_not_the_pairs_in_reach():
    rows = np.random.default_rng(0).random((60_000, 2))
    given = NearestNeighbors(n_neighbors=12).fit(rows).kneighbors_graph(mode="distance")
    with backend.config(n_threads=2):
        for model in DBSCAN(0.004, metric="precomputed"), HDBSCAN(metric="precomputed"):
            assert peak_bytes(lambda model=model: model.fit(given)) < 200 * given.nnz
        model = DBSCAN(9, metric="manhattan")
        assert peak_bytes(lambda: model.fit(rows[:5000])) < 500e6 and not model.labels_.any()


def test_results_go_back_to_the_inputs_device(path):
    model = DBSCAN(1.0, metric="precomputed").fit(path.put(cdist(X, X)))
    assert_array_equal(path.get(model.labels_), DBSCAN(1.0).fit_predict(X))
    assert_array_equal(path.get(model.predict(path.put(cdist(X, X)))), path.get(model.labels_))
    index = NearestNeighbors(metric="chebyshev").fit(path.put(X))
    assert_array_equal(path.get(index.kneighbors()[0]), np.sort(cdist(X, X, "chebyshev"))[:, 1:6])
    scores = silhouette_samples(path.put(X), path.put(GROUPS), metric="l1")
    assert_allclose(path.get(scores), sklearn.metrics.silhouette_samples(X, GROUPS, metric="l1"))


AMONG = cdist(X, X)
GIVEN = {"metric": "precomputed"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DBSCAN(**GIVEN).fit(X**2), "square"),
        (lambda: DBSCAN(**GIVEN).fit(-AMONG), "Negative"),
        (lambda: HDBSCAN(**GIVEN).fit(np.triu(AMONG)), "symmetric"),
        (lambda: HDBSCAN(**GIVEN).fit(graph(AMONG, GROUPS[:, None] == GROUPS)), "falls into parts"),
        (lambda: HDBSCAN(**GIVEN).fit(graph(AMONG, AMONG < 0.5)), "more neighbours"),
        (lambda: HDBSCAN(store_centers="both", **GIVEN).fit(AMONG), "store_centers"),
        (lambda: silhouette_score(graph(AMONG, AMONG < 3), GROUPS, **GIVEN), "every two rows"),
        (lambda: silhouette_score(AMONG + 1, GROUPS, **GIVEN), "diagonal"),
        (lambda: DBSCAN(metric="mahalanobis").fit(X), "'VI' in metric_params"),
        (lambda: DBSCAN(metric="correlation").fit(np.ones((5, 3))), "NaN"),
        (lambda: DBSCAN(metric="nearby").fit(X), "metric must be"),
        (lambda: DBSCAN(metric="l1").fit(np.array([[2**60 + 1], [2**60]])), r"2\*\*53"),
    ],
)
def test_what_cannot_be_answered_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
