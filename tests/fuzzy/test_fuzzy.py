"""FuzzyCMeans against the textbook equations."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from literal_gf_fcm import literal_exponent
from numpy.testing import assert_allclose, assert_array_equal
from reference import awkward_matrices, blobs, fuzzy_memberships, nearest, peak_bytes, same_partition, squared_distances
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from gpuclust import FuzzyCMeans, GuidedFuzzyCMeans, backend
from gpuclust._algorithms.kmeans.fit import kmeans_centers
from gpuclust._data.in_memory import Rows
from gpuclust._data.opening import embedded
from gpuclust._model.metrics import metric_named

unfinished_is_fine = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def overlapping(n=420, d=5):
    return blobs(np.random.default_rng(0).normal(0, 2, (7, d)), n // 7, 1.0)[0]


@unfinished_is_fine
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("m", [1.01, 1.3, 2, 5])
@pytest.mark.parametrize(("n", "d", "k"), [(4207, 2, 3), (420, 19, 17)])
def test_the_textbook_iteration(path, n, d, k, m, weighted):
    X = overlapping(n, d)
    weights, centers = np.random.default_rng(0).integers(4, size=n) if weighted else np.ones(n), X[:k] + 0.5
    model = FuzzyCMeans(k, m, init=centers, max_iter=4, tol=0).fit(
        path.put(X), sample_weight=weights if weighted else None
    )
    for _ in range(4):
        pulls = weights[:, None] * fuzzy_memberships(X, centers, m) ** m
        centers = pulls.T @ X / pulls.sum(axis=0)[:, None]
    memberships = fuzzy_memberships(X, centers, m)
    assert_allclose(path.get(model.cluster_centers_, np.float64), centers, atol=1e-8)
    assert_allclose(path.get(model.memberships_, np.float64), memberships, atol=1e-8)
    assert_allclose(path.get(model.predict_proba(path.put(X[:9].astype("f4"))), "f4"), memberships[:9], atol=1e-4)
    assert_array_equal(path.get(model.labels_, np.int32), memberships.argmax(axis=1))
    assert model.objective_ == pytest.approx(np.sum(weights @ (memberships**m * squared_distances(X, centers))))


@unfinished_is_fine
@given(
    X=awkward_matrices(most_rows=100), k=st.integers(1, 9), m=st.sampled_from([1 + 1e-12, 1.001, "auto", 2, 30, 1e9])
)
def test_memberships_are_always_shares(path, X, k, m):
    model = FuzzyCMeans(min(k, len(X)), m, n_init=1, max_iter=3, random_state=0).fit(path.put(X))
    centers = path.get(model.cluster_centers_)
    assert np.isfinite(centers).all()
    for memberships in (path.get(model.memberships_, X.dtype), path.get(model.predict_proba(path.put(centers)))):
        assert (memberships >= 0).all()
        assert_allclose(memberships.sum(axis=1), 1, rtol=1e-6)
    assert_array_equal(path.get(model.labels_), nearest(X, centers))
    assert_array_equal(path.get(model.predict(path.put(X))), nearest(X, centers))


@pytest.mark.parametrize("m", [1.1, 2, 100])
def test_a_row_on_a_center_belongs_to_it_alone(path, m):
    X = np.repeat([[0.1, 1.79e9], [0.7, 1.79e9]], 5, axis=0)
    model = FuzzyCMeans(2, m, init=X[[0, 5]]).fit(path.put(X))
    assert_array_equal(path.get(model.memberships_), np.repeat(np.eye(2), 5, axis=0))


@pytest.mark.parametrize(
    ("scale", "shift", "dtype"), [(1e20, 0, "f4"), (1e-20, 0, "f4"), (1e-130, 0, "f8"), (1, 1.79e9, "f8")]
)
def test_scale_and_offset_make_no_difference(path, scale, shift, dtype):
    X = overlapping(140)
    plain, moved = (FuzzyCMeans(3, init=x[:3]).fit(path.put(x)) for x in (X, (X * scale + shift).astype(dtype)))
    assert_allclose(path.get(moved.memberships_), path.get(plain.memberships_), atol=1e-5)


def test_weights_count_as_repeated_rows_and_zero_as_absent(path):
    X, counts = np.c_[overlapping(140), np.ones(140)], np.random.default_rng(0).integers(3, size=140)
    repeated = FuzzyCMeans(3, init=X[:3]).fit(path.put(np.repeat(X, counts, axis=0)))
    weighted = FuzzyCMeans(3, init=X[:3]).fit(path.put(np.where(counts[:, None], X, 1e20)), sample_weight=counts)
    assert_allclose(path.get(weighted.cluster_centers_), path.get(repeated.cluster_centers_), atol=1e-10)
    assert (weighted.m_, weighted.n_iter_, weighted.objective_) == pytest.approx(
        (repeated.m_, repeated.n_iter_, repeated.objective_)
    )


@unfinished_is_fine
def test_the_objective_never_rises(path):
    X = overlapping(140)
    objectives = [FuzzyCMeans(4, 2, init=X[:4], max_iter=n, tol=0).fit(path.put(X)).objective_ for n in range(1, 9)]
    assert (np.diff(objectives) < 0).all()


def test_n_init_keeps_the_lowest_objective(host_path):
    X = overlapping()
    starts = [X[start : start + 6] for start in range(0, 60, 10)]
    objectives, remaining = [FuzzyCMeans(6, 1.1, init=start).fit(X).objective_ for start in starts], iter(starts)
    assert FuzzyCMeans(6, 1.1, init=lambda *_, **__: next(remaining), n_init=6).fit(X).objective_ == min(objectives)
    assert max(objectives) > 1.01 * min(objectives)


def test_digits_do_not_collapse_and_m_2_says_what_would_work(host_path):
    X, digits = load_digits(return_X_y=True)
    model = FuzzyCMeans(10, random_state=0).fit(X)
    assert adjusted_rand_score(digits, model.labels_) > 0.62 and 0.7 < model.memberships_.max(axis=1).mean() < 0.9
    assert model.m_ == pytest.approx(literal_exponent(X))
    with pytest.warns(ConvergenceWarning, match=r"m=2 is too large.*Use m='auto'"):
        collapsed = FuzzyCMeans(10, m=2, n_init=1, random_state=0).fit(X)
    assert_allclose(collapsed.memberships_, 0.1, atol=0.02)


def test_thirty_blobs(path):
    X, groups = blobs(np.random.default_rng(1).uniform(-50, 50, (30, 20)), 60, 1.0)
    planted = FuzzyCMeans(30, 2, init=[X[groups == group].mean(axis=0) for group in range(30)]).fit(path.put(X))
    assert planted.objective_ == pytest.approx(34_714.8, abs=0.05)
    assert path.get(planted.memberships_).max(axis=1).mean() == pytest.approx(0.982, abs=5e-4)
    assert same_partition(path.get(FuzzyCMeans(30, random_state=0).fit(path.put(X)).labels_), groups)


def test_warnings_name_the_cause():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        FuzzyCMeans(3, max_iter=2, random_state=0).fit(overlapping())
    with pytest.warns(ConvergenceWarning, match="Only 2 of 3 clusters"):
        FuzzyCMeans(3).fit([[0.0], [0.0], [1.0], [1.0]])


@pytest.mark.parametrize("m", [1, 0.5, np.inf, "fuzzy", None])
def test_a_bad_m_is_named(m):
    with pytest.raises(ValueError, match="m, if not 'auto'"):
        FuzzyCMeans(1, m).fit([[0.0]])


@unfinished_is_fine
def test_the_same_bits_at_any_thread_count(host_path):
    X, results = overlapping(49_000), set()
    for n_threads in (1, 2, 7):
        with backend.config(n_threads=n_threads):
            results.add(FuzzyCMeans(9, n_init=1, max_iter=4, random_state=0).fit(X).memberships_.tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(("k", "d", "spread"), [(3, 300, 10), (40, 50, 10), (6, 200, 0.5)])
def test_the_automatic_m_keeps_groups_in_many_dimensions_apart(k, d, spread):
    X, groups = blobs(np.random.default_rng(0).normal(0, spread, (k, d)), 40, 1.0)
    assert same_partition(FuzzyCMeans(k, random_state=0).fit_predict(X), groups)


@pytest.mark.parametrize("make", [FuzzyCMeans, GuidedFuzzyCMeans])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_transform_and_score_follow_their_definitions(path, make, metric):
    X, weights = overlapping(140), np.arange(70.0)
    model = make(3, metric=metric, n_init=1, random_state=0).fit(path.put(X))
    new = path.put(X[::2] + 0.1)
    distances = cdist(X[::2] + 0.1, path.get(model.cluster_centers_), metric)
    assert_allclose(path.get(model.transform(new)), distances, rtol=1e-8)
    costs = path.get(model.predict_proba(new)) ** model.m_ * distances ** (2 if metric == "euclidean" else 1)
    assert model.score(new, sample_weight=weights) == pytest.approx(-np.sum(weights @ costs))


@pytest.mark.parametrize("make", [FuzzyCMeans, GuidedFuzzyCMeans])
def test_under_cosine_only_directions_count(path, make):
    X, lengths = overlapping(140), 2.0 ** np.random.default_rng(0).integers(-9, 9, (140, 1))
    plain, scaled = (make(3, metric="cosine", n_init=1, random_state=0).fit(path.put(x)) for x in (X, X * lengths))
    assert_array_equal(path.get(scaled.memberships_), path.get(plain.memberships_))
    assert_array_equal(path.get(scaled.predict(path.put(X))), path.get(plain.labels_))
    assert_allclose(np.linalg.norm(path.get(plain.cluster_centers_), axis=1), 1)
    if make is FuzzyCMeans:
        assert plain.score(path.put(X)) == pytest.approx(-plain.objective_)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_acceleration_reaches_the_plain_optimum_in_fewer_iterations(host_path, metric):
    X = np.random.default_rng(0).random((1500, 3))
    quick = FuzzyCMeans(12, 2, metric=metric, n_init=1, tol=1e-6, random_state=0).fit(X)
    start = kmeans_centers(
        embedded(Rows(X), metric_named(metric).embed), 12, np.random.default_rng(0), metric_named(metric)
    )
    plain = FuzzyCMeans(12, 2, metric=metric, init=start, tol=1e-6, max_iter=3000).fit(X)
    assert quick.n_iter_ < plain.n_iter_ / 2 and quick.objective_ < (1 + 1e-6) * plain.objective_


def test_many_rows_are_sampled_first_and_still_end_at_a_fixed_point(host_path):
    X, groups = blobs([[0, 0], [5, 0], [0, 5], [3000, 0]], [30_000, 20_000, 10_000, 5], 1.0)
    model = FuzzyCMeans(4, random_state=0).fit(X)
    pulls = fuzzy_memberships(X, model.cluster_centers_, model.m_) ** model.m_
    assert_allclose(model.cluster_centers_, pulls.T @ X / pulls.sum(axis=0)[:, None], atol=1e-3)
    assert_allclose(FuzzyCMeans(4, random_state=0).fit(csr_array(X)).objective_, model.objective_, rtol=1e-6)
    assert model.n_iter_ < 8 and adjusted_rand_score(groups, model.labels_) > 0.95


def sparse_rows(dtype="f8"):
    rng = np.random.default_rng(0)
    X = (rng.random((240, 90)) < 0.04) * rng.random((240, 90))
    X[:, :12] += np.repeat(np.eye(3), 4, axis=1)[np.arange(240) // 80] * rng.random((240, 12))
    X[:, 20] = 1e3 + rng.random(240) / 9
    X[:, 40:] = 0
    return X.astype(dtype)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    "model",
    [
        FuzzyCMeans(3),
        GuidedFuzzyCMeans(3),
        GuidedFuzzyCMeans(3, averaging=0),
        GuidedFuzzyCMeans(3, weighted=True, kernel="rbf"),
        GuidedFuzzyCMeans(3, grid=(12, 20)),
    ],
    ids=str,
)
def test_sparse_rows_give_what_dense_ones_give(host_path, model, metric):
    X, weights = sparse_rows(), np.arange(240) % 5
    if metric == "cosine":
        X[:, 20] = X[7] = 0
    options = {"metric": metric, "m": 1.1, "n_init": 1, "tol": 1e-7, "random_state": 0}
    found, expected = (clone(model).set_params(**options).fit(x, sample_weight=weights) for x in (csr_array(X), X))
    found = pickle.loads(pickle.dumps(found))
    assert_allclose(found.memberships_, expected.memberships_, atol=1e-5)
    assert_allclose(found.cluster_centers_, expected.cluster_centers_, atol=1e-5)
    new = X * 1.0001
    new[::2, 77] = 0.1
    for fitted, rows in (found, csr_array(new)), (found, new), (expected, csr_array(new)):
        assert_allclose(fitted.predict_proba(rows), expected.predict_proba(new), atol=1e-4)
        assert fitted.score(rows) == pytest.approx(expected.score(new), rel=1e-4)


@pytest.mark.parametrize("make", [FuzzyCMeans, GuidedFuzzyCMeans])
def test_wide_sparse_rows_stay_sparse(make):
    rng, n, d = np.random.default_rng(0), 3000, 30_000
    columns = np.c_[rng.integers(30, d, (n, 5)), 10 * (np.arange(n)[:, None] % 3) + rng.integers(10, size=(n, 8))]
    X = csr_array((np.ones(columns.size, "f4"), columns.ravel(), 13 * np.arange(n + 1)), (n, d))
    model = make(3, metric="cosine", random_state=0).fit(X[:99])
    with backend.config(n_threads=2):
        assert peak_bytes(lambda: model.fit(X)) < n * d / 2
    assert same_partition(model.labels_, np.arange(n) % 3)
    assert_array_equal(model.predict(X), model.labels_)
