"""Metrics other than those of the fast kernels: precomputed distances, SciPy's, and callables."""

import pickle

import numpy as np
import pytest
import sklearn.cluster
import sklearn.metrics
import sklearn.neighbors
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import awkward_matrices, blobs, peak_bytes, same_partition
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from gpuclust import DBSCAN, HDBSCAN, NearestNeighbors, backend, silhouette_samples, silhouette_score
from gpuclust._index import table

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
    for new, rows in (to_new, NEW), (None, None):
        assert_allclose(found.kneighbors(new, 3), expected.kneighbors(rows, 3))
        ours, theirs = (
            model.radius_neighbors_graph(x, 1.0, "distance", sort_results=True)
            for model, x in ((found, new), (expected, rows))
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
    stored = NearestNeighbors(n_neighbors=70).fit(X).kneighbors_graph(mode="distance")
    columns = stored.indices.copy()
    assert_array_equal(HDBSCAN(10, metric="precomputed").fit_predict(stored), HDBSCAN(10).fit_predict(X))
    assert_array_equal(stored.indices, columns)


def test_memory_follows_what_a_graph_stores_and_not_the_pairs_in_reach():
    rows = np.random.default_rng(0).random((60_000, 2))
    stored = NearestNeighbors(n_neighbors=12).fit(rows).kneighbors_graph(mode="distance")
    with backend.config(n_threads=2):
        for model in DBSCAN(0.004, metric="precomputed"), HDBSCAN(metric="precomputed"):
            assert peak_bytes(lambda model=model: model.fit(stored)) < 200 * stored.nnz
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
        (lambda: HDBSCAN(20, **GIVEN).fit(graph(AMONG, AMONG < 0.5)), "more neighbours"),
        (lambda: HDBSCAN(store_centers="both", **GIVEN).fit(AMONG), "store_centers"),
        (lambda: silhouette_score(graph(AMONG, AMONG < 3), GROUPS, **GIVEN), "every two rows"),
        (lambda: silhouette_score(np.where(AMONG > 3, np.inf, AMONG), GROUPS, **GIVEN), "every two rows"),
        (lambda: DBSCAN(**GIVEN).fit(np.where(AMONG > 3, np.nan, AMONG)), "NaN at row 0"),
        (lambda: NearestNeighbors(**GIVEN).fit(graph(AMONG, AMONG < 0.5)).kneighbors(), "more neighbours"),
        (lambda: silhouette_score(AMONG + 1, GROUPS, **GIVEN), "diagonal"),
        (lambda: DBSCAN(metric="mahalanobis").fit(X[:, [0, 0, 1]]), "'VI' in metric_params"),
        (lambda: DBSCAN(metric="correlation").fit(np.ones((5, 3)).cumsum(axis=0)), "NaN"),
        (lambda: DBSCAN(metric="nearby").fit(X), "metric must be"),
        (lambda: DBSCAN(metric="l1").fit(np.array([[2**60 + 1], [2**60]])), r"2\*\*53"),
    ],
)
def test_what_cannot_be_answered_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


COUNTS = np.random.default_rng(0).poisson(1.0, (60, 12)).astype(float)
COUNTS[:, :2] = 0, 1  # no row is constant, and none is all true
PARAMS = {
    "minkowski": {"p": 3},
    "p": {"p": 3},
    "seuclidean": {"V": 1 + np.arange(12.0)},
    "mahalanobis": {"VI": np.eye(12) + 0.1},
    "pyfunc": {"func": largest_gap},
}
THEIR_NAMES = sorted(set().union(*sklearn.neighbors.VALID_METRICS.values()) - {"precomputed"})


@pytest.mark.filterwarnings("ignore:Data was converted to boolean", "ignore:Parameter p is found")
@pytest.mark.parametrize("name", THEIR_NAMES)
def test_every_metric_means_what_it_does_in_scikit_learn(name):
    rows = COUNTS[:, 2:4] / 5 if name == "haversine" else COUNTS
    options = {"metric": name, "metric_params": PARAMS.get(name)}
    ours, theirs = (make(**options).fit(rows) for make in (NearestNeighbors, sklearn.neighbors.NearestNeighbors))
    assert_allclose(ours.kneighbors(rows, 60)[0], theirs.kneighbors(rows, 60)[0], atol=1e-7)


@pytest.mark.parametrize("p", [1, 1.5, 2, np.inf])
@pytest.mark.parametrize("params", [None, {"w": [1.0, 2, 3]}])
def test_p_chooses_the_metric(p, params):
    ours, theirs = (make(p=p, metric_params=params) for make in (NearestNeighbors, sklearn.neighbors.NearestNeighbors))
    if params and p == np.inf:  # scikit-learn's trees raise the weights to no power
        theirs.set_params(metric="chebyshev", metric_params=None)
    assert_allclose(ours.fit(X).kneighbors(NEW)[0], theirs.fit(X).kneighbors(NEW)[0])
    assert params or ours.effective_metric_ == theirs.effective_metric_


@pytest.mark.parametrize("name", ["seuclidean", "mahalanobis"])
def test_spreads_that_are_not_given_are_those_of_the_fitted_rows(name):
    expected = sklearn.metrics.pairwise_distances(X, metric=name)
    assert_allclose(NearestNeighbors(metric=name).fit(X).kneighbors(X[:4])[0], np.sort(expected[:4])[:, :5])
    assert silhouette_score(X, GROUPS, metric=name) == pytest.approx(
        sklearn.metrics.silhouette_score(X, GROUPS, metric=name)
    )


@pytest.mark.parametrize("name", ["hamming", "cosine", "euclidean"])
def test_a_callable_is_called_whatever_its_name(name):
    def measure(a, b):
        return float(np.sum(a != b))

    measure.__name__ = name
    expected = (COUNTS[:, None] != COUNTS).sum(axis=2)
    assert_array_equal(NearestNeighbors(metric=measure).fit(COUNTS).kneighbors(COUNTS)[0], np.sort(expected)[:, :5])


@pytest.mark.parametrize("name", ["dice", "braycurtis", "sokalsneath", "correlation"])
def test_identical_rows_are_at_distance_zero(name):
    rows = np.tile(X[:9] if name == "correlation" else np.r_[COUNTS[:9], np.zeros((1, 12))], (2, 1))
    assert not NearestNeighbors(metric=name).fit(rows).kneighbors(n_neighbors=1)[0].any()


@given(
    rows=awkward_matrices(most_rows=300),
    name=st.sampled_from(["cityblock", "chebyshev"]),
    k=st.sampled_from([1, 4, 40]),
)
def test_the_tree_serves_manhattan_and_chebyshev_exactly(host_path, rows, name, k):
    gaps = np.abs(rows[:, None].astype(float) - rows)
    among = gaps.max(axis=2) if name == "chebyshev" else gaps.cumsum(axis=2)[..., -1]
    k, radius = min(k, len(rows)), float(np.quantile(among, 0.1, method="lower")) or 1.0
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(table.TableIndex, "__init__")
        index = NearestNeighbors(metric=name).fit(rows)
        assert_array_equal(index.kneighbors(rows, k)[1], np.argsort(among, axis=1, kind="stable")[:, :k])
        assert_array_equal(index.radius_neighbors_graph(rows, radius).toarray(), among <= radius)
        models = [DBSCAN(radius, metric=name), *[HDBSCAN(metric=name)] * (len(rows) >= 5)]
        found = [(model.fit_predict(rows), model.predict(rows)) for model in models]
    for model, labels in zip(models, found, strict=True):
        assert_array_equal(labels, [model.set_params(metric="precomputed").fit_predict(among)] * 2)


def with_rounded_diagonal(distances):
    return distances + np.diag(np.random.default_rng(0).uniform(-1e-4, 1e-4, len(distances)))


def with_infinite_diagonal(distances):
    return distances + np.diag(np.full(len(distances), np.inf))


def nearest_ten(distances):
    return sklearn.neighbors.kneighbors_graph(distances, 10, mode="distance", metric="precomputed")


GIVEN_FORMS = {
    "rounded diagonal": with_rounded_diagonal,
    "infinite diagonal": with_infinite_diagonal,
    "infinity beyond a reach": lambda distances: np.where(distances < 1.2, distances, np.inf),
    "short links": lambda distances: graph(distances, distances < 1.2),
    "short links without the row itself": lambda distances: graph(distances, with_infinite_diagonal(distances) < 1.2),
    "nearest ten": nearest_ten,
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", GIVEN_FORMS.values(), ids=GIVEN_FORMS)
@pytest.mark.parametrize(
    "model", [DBSCAN(0.8, **GIVEN), DBSCAN(0.3, min_samples=1, **GIVEN), HDBSCAN(**GIVEN)], ids=str
)
def test_predict_repeats_the_fit_on_any_given_distances(model, form, seed):
    rows = np.r_[blobs([[0, 0], [20, 0]], 150, 0.4, seed)[0], blobs([[0, 20]], 300, 2.0, seed)[0]]
    distances = form(cdist(rows, rows))
    model = pickle.loads(pickle.dumps(sklearn.clone(model).fit(distances)))
    assert model.labels_.max() > 0
    assert_array_equal(model.predict(distances), model.labels_)
    has_links = np.diff(csr_array(distances).indptr) > 0  # an empty row could be any
    some = np.flatnonzero(has_links)[::-3]
    assert_array_equal(model.predict(distances[some]), model.labels_[some])


@pytest.mark.parametrize("metric", ["correlation", "russellrao", lambda a, b: 1 - a @ b / np.sqrt((a @ a) * (b @ b))])
def test_predict_repeats_the_fit_when_a_row_is_not_at_zero_from_itself(metric):
    rows = np.random.default_rng(0).normal(size=(200, 9))
    rows = rows > 0 if metric == "russellrao" else rows
    for model in HDBSCAN(metric=metric), DBSCAN(0.45, metric=metric):
        assert_array_equal(model.fit(rows).predict(rows[::-1])[::-1], model.labels_)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_one_minus_similarity_is_accepted(dtype):
    rows, groups = blobs(8 * np.eye(3, 8), 100, 1.0)
    units = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(dtype)
    distances = 1 - units @ units.T
    assert distances.min() < 0 < distances.diagonal().max()
    assert same_partition(HDBSCAN(20, **GIVEN).fit_predict(distances), groups)
    assert NearestNeighbors(**GIVEN).fit(distances).kneighbors(distances)[0].min() == 0
    expected = silhouette_score(rows, groups, metric="cosine")
    assert silhouette_score(distances, groups, **GIVEN) == pytest.approx(expected, abs=1e-3)
    assert DBSCAN(1e-30, min_samples=1, **GIVEN).fit_predict(distances).min() == 0


@pytest.mark.parametrize(
    "settings", [{}, {"cluster_selection_method": "leaf"}, {"allow_single_cluster": True}], ids=str
)
@pytest.mark.parametrize("as_graph", [False, True])
def test_parts_that_are_out_of_reach_cluster_as_if_they_were_very_far(as_graph, settings):
    parts = np.r_[GROUPS[:-3], 3, 3, 4]  # the last two are too small to have a core distance
    is_linked = parts[:, None] == parts
    expected = HDBSCAN(10, **settings, **GIVEN).fit(np.where(is_linked, AMONG, 1e100))
    distances = graph(AMONG, is_linked) if as_graph else np.where(is_linked, AMONG, np.inf)
    found = HDBSCAN(10, **settings, **GIVEN).fit(distances)
    assert found.labels_.max() >= 2 and (found.labels_[-3:] == -1).all()
    assert_array_equal(found.labels_, expected.labels_)
    assert_allclose([found.probabilities_, found.outlier_scores_], [expected.probabilities_, expected.outlier_scores_])
    assert same_partition(found.dbscan_clustering(np.inf), np.minimum(parts, 3))
    assert_array_equal(
        NearestNeighbors(**GIVEN).fit(distances).radius_neighbors_graph(distances, np.inf).toarray(), is_linked
    )


@pytest.mark.parametrize("as_graph", [False, True])
def test_a_sample_of_weight_zero_may_have_no_distances(as_graph):
    weights = np.where(np.arange(180) % 9, WEIGHTS, 0)
    is_present = weights > 0
    distances = np.where(is_present[:, None] & is_present, AMONG, np.nan)
    distances = graph(distances, np.ones_like(AMONG, bool)) if as_graph else distances
    for model in DBSCAN(0.9, **GIVEN), HDBSCAN(8, **GIVEN):
        labels = model.fit_predict(distances, sample_weight=weights)
        assert_array_equal(labels[~is_present], -1)
        expected = model.fit_predict(AMONG[is_present][:, is_present], sample_weight=weights[is_present])
        assert_array_equal(labels[is_present], expected)
    expected = silhouette_score(X, GROUPS, sample_weight=weights)
    assert silhouette_score(distances, GROUPS, sample_weight=weights, **GIVEN) == pytest.approx(expected)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("d", [5, 20])
def test_under_cosine_an_empty_row_is_at_2_from_every_other(host_path, form, d):
    rows = np.random.default_rng(0).random((9, d)) * (np.arange(9) % 4 > 0)[:, None]
    is_empty = ~rows.any(axis=1)
    expected = np.where(
        is_empty | is_empty[:, None], 2, cdist(rows + is_empty[:, None], rows + is_empty[:, None], "cosine")
    )
    index = NearestNeighbors(metric="cosine").fit(form(rows))
    distances, found = index.kneighbors(n_neighbors=8)
    assert_array_equal(found, np.argsort(with_infinite_diagonal(expected), axis=1, kind="stable")[:, :8])
    assert_allclose(distances, np.take_along_axis(expected, found, axis=1))
    assert_array_equal(index.kneighbors(form(rows[:1]), 3), [[[2, 2, 2]], [[0, 1, 2]]])
    for radius in 1.9, 2, np.inf:
        assert_array_equal(index.radius_neighbors_graph(form(rows), radius).toarray(), expected <= radius)
