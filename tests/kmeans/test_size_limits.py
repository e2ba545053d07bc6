"""`KMeans(size_min=, size_max=)` meets its limits exactly, and at the least cost that its centres allow."""

import dask.array
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment, linprog
from scipy.spatial.distance import cdist

from gpuclust import KMeans, backend
from gpuclust._algorithms.kmeans.limits import search, shortlist, start


def least_cost(costs, size_min, size_max):
    """Solve the assignment as a linear program."""
    n, k = costs.shape
    scale = costs.mean() or 1.0
    by_row = scipy.sparse.kron(scipy.sparse.eye(n), np.ones((1, k)))
    by_cluster = scipy.sparse.kron(np.ones((1, n)), scipy.sparse.eye(k))
    bounds = np.r_[np.full(k, size_max or n), np.full(k, -(size_min or 0))]
    found = linprog(costs.ravel() / scale, scipy.sparse.vstack([by_cluster, -by_cluster]), bounds, by_row, np.ones(n))
    return costs[np.arange(n), found.x.reshape(n, k).argmax(axis=1)].sum()


def check(model, X, weights=None, points=lambda X: X, scale=1.0, optimum=least_cost):
    """Assert that the labels meet the limits, that the inertia is theirs, and that no valid labels cost less."""
    labels, centers = (backend.to_device(x, "cpu") for x in (model.labels_, model.cluster_centers_))
    weights = np.ones(len(X)) if weights is None else weights
    present = weights > 0
    costs = scale * cdist(points(X[present].astype(float)), points(centers), "sqeuclidean") * weights[present, None]
    sizes = np.bincount(labels[present], minlength=model.n_clusters)
    assert (model.size_min or 0) <= sizes.min() and sizes.max() <= (model.size_max or len(X))
    cost = costs[np.arange(len(costs)), labels[present]].sum()
    assert_allclose(model.inertia_, cost, rtol=1e-9)
    assert cost <= optimum(costs, model.size_min, model.size_max) * (1 + 1e-9)


def uneven_groups(rng, n, d=3, spread=6):
    means = rng.normal(0, spread, (4, d))
    return means[rng.choice(4, n, p=[0.7, 0.2, 0.07, 0.03])] + rng.standard_normal((n, d))


SHAPES = {
    "noise": lambda rng, n: rng.standard_normal((n, rng.integers(1, 9))),
    "uneven groups": uneven_groups,
    "distant groups": lambda rng, n: uneven_groups(rng, n, spread=1e4),
    "far outliers": lambda rng, n: np.r_[rng.standard_normal((n - 2, 2)), 1e5 * rng.standard_normal((2, 2))],
    "grid": lambda rng, n: rng.integers(0, 4, (n, 2)).astype(float),
    "half copies": lambda rng, n: rng.standard_normal((n, 2)) * (rng.random((n, 1)) < 0.5),
    "all equal": lambda rng, n: np.full((n, 2), 3.0),
    "offset": lambda rng, n: 1.7e9 + uneven_groups(rng, n),
    "huge": lambda rng, n: (1e20 * uneven_groups(rng, n)).astype(np.float32),
    "tiny": lambda rng, n: (1e-20 * uneven_groups(rng, n)).astype(np.float32),
}
LIMITS = {
    "most": lambda size: {"size_max": size + 2},
    "least": lambda size: {"size_min": size - 1},
    "both": lambda size: {"size_min": size - 2, "size_max": size + 1},
    "equal": lambda size: {"size_min": size, "size_max": size},
    "just enough room": lambda size: {"size_max": size},
}


@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.parametrize("shape", SHAPES)
def test_labels_are_optimal_within_the_limits(shape, limits):
    rng = np.random.default_rng(list((shape + limits).encode()))
    k, size = int(rng.integers(2, 20)), int(rng.integers(3, 12))
    X = SHAPES[shape](rng, k * size)
    max_iter = int(rng.choice([1, 3, 300]))  # the last assignment is optimal even if the centres are poor
    check(KMeans(k, max_iter=max_iter, random_state=0, **LIMITS[limits](size)).fit(X), X)


def test_long_chains_of_full_clusters():
    def by_matching(costs, size_min, size_max):
        seats = np.repeat(costs, size_max, axis=1)
        return seats[linear_sum_assignment(seats)].sum()

    X = np.random.default_rng(0).standard_normal((800, 2)) ** 3
    check(KMeans(200, size_max=4, random_state=0).fit(X), X, optimum=by_matching)


def test_shortlists_that_are_far_too_short_lose_nothing(monkeypatch):
    monkeypatch.setattr(shortlist, "LISTED", 2)
    X = uneven_groups(np.random.default_rng(0), 120)
    check(KMeans(15, size_max=8, init=X[:15] + 20, max_iter=1).fit(X), X)


def test_every_path_gives_the_same_bits(path, monkeypatch):
    monkeypatch.setattr(search, "LEAST_SAMPLE", 24)
    monkeypatch.setattr(search, "SAMPLE_ROWS_PER_CLUSTER", 3)
    monkeypatch.setattr(start, "LEAST_MOVES", 1)
    rng = np.random.default_rng(1)
    X = uneven_groups(rng, 70, spread=2).astype(np.float32)
    weights = rng.integers(0, 9, 70) / 3
    settings = {"n_clusters": 8, "size_min": 6, "size_max": 9, "max_iter": 2, "n_init": 1, "random_state": 0}
    model = KMeans(**settings).fit(path.put(X), sample_weight=path.put(weights))
    check(model, X, weights)
    with backend.config(kernels="portable", n_threads=1):
        expected = KMeans(**settings).fit(X, sample_weight=weights)
    assert_array_equal(path.get(model.labels_, np.int32), expected.labels_)
    assert_array_equal(path.get(model.cluster_centers_, np.float64), expected.cluster_centers_)
    assert model.inertia_ == expected.inertia_


@pytest.mark.parametrize("shape", ["distant groups", "grid"])
def test_gaps_and_ties_on_every_path(path, shape):
    X = SHAPES[shape](np.random.default_rng(0), 40).astype(np.float32)
    check(KMeans(8, size_max=5, n_init=1, max_iter=1, random_state=0).fit(path.put(X)), X)


def test_tiles_and_threads_change_nothing(host_path):
    X = uneven_groups(np.random.default_rng(0), 5000, d=8, spread=1)
    model = KMeans(10, size_max=520, max_iter=3, random_state=0)
    with backend.config(n_threads=1):
        expected = model.fit(X).labels_
    with backend.config(n_threads=3, memory_limit=8_000_000):
        assert_array_equal(model.fit(X).labels_, expected)
    assert np.bincount(expected).max() == 520


def test_converged_centres_are_the_means_of_their_clusters():
    X = uneven_groups(np.random.default_rng(0), 200)
    model = KMeans(8, size_max=27, tol=0, random_state=0).fit(X)
    assert model.n_iter_ < 100
    assert_allclose(model.cluster_centers_, [X[model.labels_ == label].mean(axis=0) for label in range(8)])


def test_predict_gives_the_nearest_centre_and_labels_obey_the_limits():
    X = np.array([[0.0], [1], [2], [3], [4], [20]])
    model = KMeans(2, size_max=3, init=[[0], [20]])
    assert model.fit_predict(X).tolist() == [0, 0, 0, 1, 1, 1]
    assert model.predict(X).tolist() == [0, 0, 0, 0, 0, 1]
    assert model.inertia_ == 2 + 36 + 25 + 121
    assert_allclose(model.fit_transform(X), abs(X - [1, 9]))


@pytest.mark.parametrize("limits", [{"size_min": 0}, {"size_max": 10**9}, {"size_min": 1, "size_max": 290}])
@pytest.mark.parametrize("k", [1, 4])
def test_limits_that_do_not_bind_give_the_ordinary_fit(k, limits):
    X = uneven_groups(np.random.default_rng(0), 290)
    model, ordinary = KMeans(k, random_state=0, **limits).fit(X), KMeans(k, random_state=0).fit(X)
    for name in ("labels_", "cluster_centers_", "inertia_", "n_iter_", "gamma_"):
        assert_array_equal(getattr(model, name), getattr(ordinary, name))


def test_a_cluster_for_each_row_parts_even_copies():
    X = np.random.default_rng(0).integers(0, 5, (40, 2))
    model = KMeans(40, size_max=1, random_state=0).fit(X)
    assert sorted(model.labels_) == list(range(40))
    assert_array_equal(model.cluster_centers_[model.labels_], X)


def test_limits_count_rows_of_positive_weight_and_weights_scale_their_costs():
    rng = np.random.default_rng(0)
    X = uneven_groups(rng, 130)
    weights = np.r_[np.zeros(30), 10 ** rng.uniform(-2, 3, 100)]
    X[0] = np.nan
    model = KMeans(10, size_min=10, size_max=10, random_state=0).fit(X, sample_weight=weights)
    check(model, X, weights)
    assert model.labels_[0] == -1
    assert_array_equal(model.labels_[1:30], model.predict(X[1:30]))


def test_cosine():
    X = uneven_groups(np.random.default_rng(0), 100, d=5)
    model = KMeans(9, size_max=12, metric="cosine", random_state=0).fit(X)
    check(model, X, points=lambda X: X / np.linalg.norm(X, axis=1, keepdims=True), scale=0.5)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)


def test_haversine():
    def on_sphere(places):
        latitudes, longitudes = places.T
        rings = np.cos(latitudes)
        return np.c_[rings * np.cos(longitudes), rings * np.sin(longitudes), np.sin(latitudes)]

    X = np.radians(uneven_groups(np.random.default_rng(0), 100, d=2))
    check(KMeans(9, size_min=10, metric="haversine", random_state=0).fit(X), X, points=on_sphere)


def test_sparse_rows(host_path):
    X = scipy.sparse.random_array((120, 400), density=0.005, format="csr", rng=np.random.default_rng(0))
    check(KMeans(9, size_min=12, size_max=14, random_state=0).fit(X), X.toarray())


@pytest.mark.parametrize("init", ["random", lambda X, k, random_state: X[random_state.permutation(len(X))[:k]]])
def test_other_starts(init):
    X = uneven_groups(np.random.default_rng(0), 90)
    check(KMeans(5, size_max=19, init=init, n_init=2, random_state=0).fit(X), X)


def test_a_limited_fit_is_a_fixed_point_of_another():
    X = uneven_groups(np.random.default_rng(0), 150)
    first = KMeans(6, size_max=26, tol=0, random_state=0).fit(X)
    again = KMeans(6, size_max=26, init=first.cluster_centers_).fit(X)
    assert again.n_iter_ == 1
    assert_array_equal(again.labels_, first.labels_)


def test_more_starts_are_ranked_by_their_inertia_within_the_limits():
    X = np.random.default_rng(0).standard_normal((150, 4))
    one, several = (KMeans(10, size_max=15, n_init=n, refine=False, random_state=0).fit(X) for n in (1, 6))
    assert several.inertia_ < one.inertia_


def test_the_default_takes_three_starts_only_for_few_clusters(monkeypatch):
    X = np.random.default_rng(0).standard_normal((150, 4))

    def inertia(n_init):
        return KMeans(10, size_max=15, n_init=n_init, refine=False, random_state=0).fit(X).inertia_

    assert inertia("auto") < inertia(1)
    monkeypatch.setattr(search, "MOST_CLUSTERS_FOR_STARTS", 9)
    assert inertia("auto") == inertia(1)


def test_refining_frees_a_centre_for_a_group_that_overflows():
    rng = np.random.default_rng(0)
    means = [[0, 0], [100, 0], [100, 9], [-100, 0]]
    X = np.repeat(means, [60, 5, 5, 30], axis=0) + rng.normal(0, 0.1, (100, 2))
    model = KMeans(4, size_max=40, init=means, refine=True, random_state=0).fit(X)
    assert len(set(model.labels_[:60])) == 2 and len(set(model.labels_[60:70])) == 1
    assert model.inertia_ < 250


def test_verbose_reports_each_iteration(capsys):
    X = uneven_groups(np.random.default_rng(0), 100)
    model = KMeans(4, size_max=25, init=X[:4], max_iter=2, verbose=1).fit(X)
    assert capsys.readouterr().out.count("k-means with size limits on 100 rows") == model.n_iter_ == 2


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"size_min": 4}, r"size_min=4 with n_clusters=3 needs 12 rows, but X has 10\. Lower size_min to 3"),
        ({"size_max": 3}, r"size_max=3 with n_clusters=3 has room for 9 rows, but X has 10\. Raise size_max to 4"),
        ({"size_min": 5, "size_max": 4}, "size_min=5 is more than size_max=4"),
        ({"size_min": -1}, "size_min must be an integer of at least 0"),
        ({"size_max": 0}, "size_max must be an integer of at least 1"),
        ({"size_max": 4.5}, "size_max must be an integer"),
    ],
)
def test_impossible_limits_are_refused_by_name(limits, message):
    with pytest.raises(ValueError, match=message):
        KMeans(3, **limits).fit(np.arange(10.0)[:, None])


def test_rows_of_weight_zero_do_not_make_up_a_size():
    with pytest.raises(ValueError, match="X has 5 of positive weight"):
        KMeans(3, size_min=2).fit(np.arange(10.0)[:, None], sample_weight=np.arange(10) % 2)


def test_data_beyond_memory_is_refused():
    X = np.random.default_rng(0).standard_normal((2000, 2))
    with pytest.raises(ValueError, match="size_min and size_max need all of X in memory"):
        KMeans(3, size_max=700).fit(dask.array.from_array(X, chunks=1000))
    with backend.config(memory_limit=100_000), pytest.raises(ValueError, match="need all of X in memory"):
        KMeans(3, size_max=700).fit(X)
    with backend.config(memory_limit=1_000_000), pytest.raises(MemoryError, match="Limiting the sizes"):
        KMeans(3, size_max=700).fit(X)
