"""NearestNeighbors against brute force and scikit-learn."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import numpy as np
import pytest
import sklearn.cluster
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, peak_bytes, squared_distances

from gpuclust import DBSCAN, GuidedFuzzyCMeans, NearestNeighbors, backend
from gpuclust._index import tree as neighbors

X = blobs(np.random.default_rng(0).normal(0, 2, (4, 20)), 70, 1.0)[0]
CASES = {"euclidean": (X, 5.5), "cosine": (X, 0.15), "haversine": (X[:, :2] / 8, 0.1)}


def on_host(graph):
    return graph.get() if hasattr(graph, "get") else graph


@pytest.mark.parametrize("is_own", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", CASES)
def test_every_method_agrees_with_scikit_learn(path, metric, dtype, is_own):
    rows, radius = CASES[metric][0].astype(dtype), CASES[metric][1]
    queries = None if is_own else rows[:90] * dtype(0.9)
    settings = {"n_neighbors": 4, "radius": radius, "metric": metric, "algorithm": "brute"}
    ours = NearestNeighbors(**settings).fit(path.put(rows))
    theirs = sklearn.neighbors.NearestNeighbors(**settings).fit(rows.astype(float))
    asked, exact = path.put(queries), None if is_own else queries.astype(float)

    (distances, indices), expected = ours.kneighbors(asked), theirs.kneighbors(exact)
    assert_array_equal(path.get(indices, np.int64), expected[1])
    assert_allclose(path.get(distances, dtype), expected[0], rtol=1e-5, atol=1e-7)
    found, expected = (model.radius_neighbors(x, sort_results=True) for model, x in ((ours, asked), (theirs, exact)))
    assert 200 < sum(map(len, expected[1])) < 15_000
    for query in range(0, len(expected[1]), 7):
        assert_array_equal(path.get(found[1][query], np.int64), expected[1][query])
        assert_allclose(path.get(found[0][query], dtype), expected[0][query], rtol=1e-5, atol=1e-7)
    for method, mode in ("kneighbors_graph", "connectivity"), ("radius_neighbors_graph", "distance"):
        graph, expected = getattr(ours, method)(asked, mode=mode), getattr(theirs, method)(exact, mode=mode)
        assert hasattr(graph, "get") == path.name.startswith("cupy") and graph.dtype == dtype
        assert_allclose(on_host(graph).toarray(), expected.toarray(), rtol=1e-5, atol=1e-7)


def test_near_duplicates_keep_their_cosine_distances_in_float32(kernel_path):
    rng = np.random.default_rng(0)
    rows = (1 + 1e-6 * rng.standard_normal((150, 40)) * 10 ** rng.uniform(0, 3, (150, 1))).astype(np.float32)
    rows[::2] *= 4
    units = rows / np.linalg.norm(rows.astype(float), axis=1, keepdims=True)
    exact, model = squared_distances(units, units) / 2, NearestNeighbors(metric="cosine").fit(kernel_path.put(rows))
    for queries in (rows, rows[:3], rows.astype(float)):
        distances, indices = map(kernel_path.get, model.kneighbors(kernel_path.put(queries)))
        assert_array_equal(indices, np.argsort(exact[: len(queries)], axis=1)[:, :5])
        assert_allclose(distances, np.sort(exact[: len(queries)], axis=1)[:, :5], rtol=1e-6)
    for radius in np.quantile(exact, [0.05, 0.5]) * (1 + 1e-7):
        found = on_host(model.radius_neighbors_graph(kernel_path.put(rows), radius))
        assert_array_equal(found.toarray(), exact <= radius)


def test_a_row_is_left_out_of_its_own_neighbors_but_its_copies_are_not(path):
    model = NearestNeighbors(n_neighbors=2, radius=0).fit(path.put([[1.0], [5], [1], [1], [1]]))
    assert path.get(model.kneighbors(return_distance=False)).tolist() == [[2, 3], [0, 2], [0, 3], [0, 2], [0, 2]]
    found = [path.get(rows).tolist() for rows in model.radius_neighbors(return_distance=False)]
    assert found == [[2, 3, 4], [], [0, 3, 4], [0, 2, 4], [0, 2, 3]]
    assert model.radius_neighbors_graph(mode="distance").nnz == 12
    assert model.radius_neighbors_graph(path.put([[9.0]]), mode="distance", sort_results=True).nnz == 0


def test_repeated_rows_are_searched_once(host_path, monkeypatch):
    rows, sizes, build = np.eye(24)[np.random.default_rng(0).integers(24, size=5000)], [], neighbors._build_tree
    monkeypatch.setattr(neighbors, "_build_tree", lambda *a: (sizes.append(len(a[1].X)), build(*a))[1])
    weights = np.where(rows[:, 0], 1e-3, 1)
    labels, codes = DBSCAN().fit_predict(rows, sample_weight=weights), rows.argmax(axis=1)
    assert max(sizes) < 100
    assert_array_equal(labels, sklearn.cluster.DBSCAN().fit_predict(rows, sample_weight=weights))
    indices = NearestNeighbors().fit(rows).kneighbors(rows, return_distance=False)
    assert_array_equal(indices, np.array([np.flatnonzero(codes == code)[:5] for code in range(24)])[codes])


def test_long_integers_are_exact(host_path):
    stamps = 1_790_000_000_000_000_000 + np.array([[0], [3], [4], [10]])
    model = NearestNeighbors(n_neighbors=2).fit(stamps)
    assert_array_equal(model.kneighbors(stamps[:1] + 5), [[[1, 2]], [[2, 1]]])
    assert_array_equal(pickle.loads(pickle.dumps(model)).kneighbors()[0], [[3, 4], [1, 3], [1, 4], [6, 7]])


def test_a_radius_result_too_large_is_refused_by_its_size():
    model = NearestNeighbors(radius=9).fit(np.random.default_rng(0).random((300_000, 2)))
    with pytest.raises(MemoryError, match=r"90,000,000,000 pairs within the radius needs [\d,.]+ GB"):
        model.radius_neighbors()


@pytest.mark.parametrize("model", [NearestNeighbors(), DBSCAN(6.0), GuidedFuzzyCMeans(2, n_init=1, random_state=0)])
def test_a_fitted_model_keeps_its_index_and_threads_may_share_it(host_path, monkeypatch, model):
    model, sizes, build = sklearn.clone(model).fit(X), [], neighbors._build_tree
    ask, saved = getattr(model, "predict", None) or (lambda rows: model.kneighbors(rows)[1]), pickle.dumps(model)
    expected = ask(X)
    monkeypatch.setattr(neighbors, "_build_tree", lambda *a: (sizes.append(len(a[1].X)), build(*a))[1])
    with ThreadPoolExecutor(4) as pool:
        answers = [pool.submit(copy_context().run, ask, rows) for rows in np.split(X, 7)]
    assert_array_equal(np.concatenate([answer.result() for answer in answers]), expected)
    assert set(sizes) == {40} and pickle.dumps(model) == saved
    model.fit(X[-70:])
    assert_array_equal(ask(X[-70:]), getattr(model, "labels_", np.argsort(squared_distances(X[-70:], X[-70:]))[:, :5]))


def test_cosine_makes_no_float64_copy():
    rows = np.random.default_rng(0).standard_normal((20_000, 256), dtype=np.float32)
    with backend.config(kernels="tuned", n_threads=2):
        DBSCAN(0.3, metric="cosine").fit(rows[:500])
        assert peak_bytes(lambda: DBSCAN(0.3, metric="cosine").fit(rows)) < 2.6 * rows.nbytes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.kneighbors(n_neighbors=280), "n_samples=280 rows, and each is left out"),
        (lambda model: model.kneighbors(X, 0), "n_neighbors must be"),
        (lambda model: model.radius_neighbors(radius=-1), "radius must be"),
        (lambda model: model.radius_neighbors(return_distance=False, sort_results=True), "return_distance=True"),
        (lambda model: model.kneighbors_graph(mode="weights"), "mode must be"),
        (lambda model: model.set_params(algorithm="hnsw").fit(X), "algorithm must be"),
        (lambda model: model.set_params(n_jobs=0).fit(X), "n_jobs must be"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(NearestNeighbors().fit(X))
