"""DBSCAN against its definition, scikit-learn, and inputs on which other libraries go wrong."""

import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from reference import awkward_matrices, blobs, peak_bytes, same_partition, squared_distances
from sklearn.datasets import load_digits

from gpuclust import DBSCAN, backend

EARTH_METRES = 6_371_000


def by_definition(X, eps, min_samples, weights):
    inside = squared_distances(X, X) <= eps * eps
    is_core, labels = inside @ weights >= min_samples, np.full(len(X), -1)
    for start in np.flatnonzero(is_core):
        reached = np.arange(len(X)) == start
        if labels[start] < 0:
            while (grown := reached | inside[reached & is_core].any(axis=0)).sum() > reached.sum():
                reached = grown
            labels[reached & (labels < 0)] = labels.max() + 1
    return labels, np.flatnonzero(is_core)


@given(X=awkward_matrices(), min_samples=st.integers(1, 9), share=st.floats(0, 0.1), weighted=st.booleans())
def test_the_definition(path, X, min_samples, share, weighted):
    eps = float(np.sqrt(np.quantile(squared_distances(X, X), share, method="lower"))) or 1e-30
    weights = np.r_[1, np.random.default_rng(0).choice([0, 0.5, 2], len(X) - 1)] if weighted else np.ones(len(X))
    labels, cores = by_definition(X, eps, min_samples, weights)
    model = DBSCAN(eps, min_samples=min_samples).fit(path.put(X), sample_weight=weights if weighted else None)
    assert_array_equal(path.get(model.labels_, np.int32), labels)
    assert_array_equal(path.get(model.core_sample_indices_, np.int64), cores)
    assert_array_equal(path.get(model.components_, X.dtype), X[cores])
    assert_array_equal(path.get(model.predict(path.put(X)), np.int32), labels)
    assert_array_equal(path.get(model.predict(path.put(X[-3:].astype(float)))), labels[-3:])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("metric", "d", "eps"),
    [
        ("euclidean", 2, 0.02),
        ("euclidean", 20, 0.55),
        ("cosine", 3, 2e-3),
        ("cosine", 20, 0.03),
        ("haversine", 2, 0.02),
    ],
)
def test_labels_are_scikit_learns(path, metric, d, eps, weighted):
    X = blobs(np.random.default_rng(0).uniform(-0.9, 0.9, (8, d)), 150, 0.11)[0]
    weights = np.random.default_rng(0).integers(4, size=len(X)) / 2 if weighted else None
    peer = sklearn.cluster.DBSCAN(eps, metric=metric).fit(X, sample_weight=weights)
    model = DBSCAN(eps, metric=metric).fit(path.put(X), sample_weight=path.put(weights))
    assert peer.labels_.max() > 2 and len(peer.components_) < (peer.labels_ >= 0).sum() < len(X)
    assert_array_equal(path.get(model.labels_), peer.labels_)
    assert_array_equal(path.get(model.components_), peer.components_)
    assert_array_equal(path.get(model.predict(path.put(X))), peer.labels_)


def test_large_inputs_match_scikit_learn_at_any_thread_count(host_path):
    X = blobs(np.random.default_rng(0).uniform(0, 30, (20, 2)), 4500, 1.0)[0]
    expected = sklearn.cluster.DBSCAN(0.06, min_samples=6).fit(X).labels_
    for n_threads in (1, 5):
        with backend.config(n_threads=n_threads):
            assert_array_equal(DBSCAN(0.06, min_samples=6).fit(X).labels_, expected)


def test_digits_with_pairs_exactly_at_eps(host_path):
    X = load_digits().data
    assert_array_equal(DBSCAN(22).fit(X).labels_, by_definition(X, 22, 5, np.ones(len(X)))[0])


def test_a_timestamp_among_sixteen_columns(path):
    centers = np.zeros((20, 16))
    centers[:, 0] = 1.79e9 + 5 * np.arange(20)
    X, groups = blobs(centers, 50, 0.1)
    labels = path.get(DBSCAN(1.0).fit(path.put(X)).labels_)
    assert same_partition(labels, groups) and labels.min() == 0


def test_map_coordinates_in_float32(path):
    grid = 100.0 * np.array([(i, j) for i in range(3) for j in range(2)])
    X, groups = blobs(grid + np.array([450_000, 5_400_000]), 500, 5.0)
    labels = path.get(DBSCAN(10.0).fit(path.put(X.astype(np.float32))).labels_)
    assert same_partition(labels, groups) and labels.min() == 0


def test_dense_blobs_in_little_memory(path):
    X, groups = blobs([[0, 0], [50, 0], [0, 50], [50, 50]], 15_000 if path.is_fast else 1000, 1.0)
    model, there = DBSCAN(3.0), path.put(X)
    model.fit(path.put(X[:200]))  # compile first
    with backend.config(n_threads=2):
        assert peak_bytes(lambda: model.fit(there)) < 3 * X.nbytes + 100 * len(X) + 2 * 2**23
    assert same_partition(path.get(model.labels_), groups)
    assert model.core_sample_indices_.shape == (len(X),)


@pytest.mark.parametrize("d", [1, 2, 15, 16, 64])
def test_gaps_of_exactly_eps_are_inside(path, d):
    X = np.tile(0.1 + np.random.default_rng(0).random(d), (200, 1))
    X[:, 0] = 0.5 * np.arange(200)
    assert not path.get(DBSCAN(0.5, min_samples=3).fit(path.put(X)).labels_).any()
    assert (path.get(DBSCAN(np.nextafter(0.5, 0), min_samples=2).fit(path.put(X)).labels_) == -1).all()


def test_a_long_shuffled_chain_with_one_break_and_far_outliers(path):
    n = 100_000 if path.is_fast else 4000
    places = np.random.default_rng(0).permutation(n)
    X = np.c_[places + (places >= n // 3), np.zeros(n)].astype(np.float32)
    X = np.r_[X, np.float32([[1e20, 0], [-3e38, 3e38], [0, -9999]])]
    labels = path.get(DBSCAN(1.0, min_samples=3).fit(path.put(X)).labels_)
    assert same_partition(labels[:n], places >= n // 3) and labels[:n].min() == 0
    assert labels[n:].tolist() == [-1] * 3


def test_many_identical_rows_of_tiny_weight(path):
    n = 200_000 if path.name.endswith("tuned") and path.is_fast else 1000
    X = path.put(np.ones((n, 3)))
    for weight, label in ((1 / n, 0), (0.999 / n, -1)):
        assert (path.get(DBSCAN(min_samples=1).fit(X, sample_weight=weight).labels_) == label).all()


def test_a_border_row_takes_the_lowest_cluster_not_the_nearest(path):
    X = path.put([[2.0], [0.9], [0.0], [3.0], [-1.0]])
    model = DBSCAN(1.1, min_samples=4).fit(X, sample_weight=[1, 0, 1, 3, 3])
    assert path.get(model.core_sample_indices_).tolist() == [0, 2, 3, 4]
    assert path.get(model.labels_).tolist() == [0, 0, 1, 0, 1]


def test_a_row_of_weight_zero_can_be_core_and_join_clusters(path):
    model = DBSCAN(1.0, min_samples=3).fit(path.put([[0.0], [1.0], [2.0]]), sample_weight=[3, 0, 3])
    assert path.get(model.labels_).tolist() == [0, 0, 0]


def date_line_degrees():
    places, groups = blobs([[-16.8, 180.0], [-16.8, 179.99], [69.6, 18.9]], 100, 2e-4)
    places[:, 1] = (places[:, 1] + 180) % 360 - 180
    return places, groups


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_haversine_across_the_date_line(path, dtype):
    places, groups = date_line_degrees()
    model = DBSCAN(50 / EARTH_METRES, metric="haversine").fit(path.put(np.radians(places).astype(dtype)))
    assert same_partition(path.get(model.labels_), groups) and path.get(model.labels_).min() == 0


@pytest.mark.parametrize(
    ("metric", "X", "eps"),
    [
        ("cosine", [[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]], 1),
        ("cosine", [[1, 1, 0], [0, 1, 1]], 0.5),
        ("cosine", [[1e-130, 2e-130], [-3e130, -6e130]], 2),
        ("haversine", [[0.0, 0.25], [0.0, 0.75]], 0.5),
        ("haversine", [[np.pi / 2, 0.0], [-np.pi / 2, 1.0]], np.pi),
    ],
)
def test_the_ball_is_closed_on_the_sphere(path, metric, X, eps):
    for radius, labels in ((eps, [0, 0]), (np.pi, [0, 0]), (eps * (1 - 1e-6), [-1, -1])):
        assert path.get(DBSCAN(radius, min_samples=2, metric=metric).fit(path.put(X)).labels_).tolist() == labels


def test_bad_input_for_a_metric_is_named(path):
    on_sphere, by_angle = (DBSCAN(metric=metric).fit(path.put([[0.1, 0.2]])) for metric in ("haversine", "cosine"))
    for method in (on_sphere.fit, on_sphere.predict):
        with pytest.raises(ValueError, match=r"row 0 .*degrees"):
            method(path.put(date_line_degrees()[0]))
    by_angle.set_params(min_samples=1).fit(path.put([[1.0, 0.0], [0.0, 0.0]]))
    assert path.get(by_angle.labels_).tolist() == [0, -1]
    with pytest.raises(ValueError, match="2 features"):
        on_sphere.fit(path.put(np.zeros((4, 3))))


@pytest.mark.parametrize(
    ("name", "value"),
    [("eps", 0), ("eps", np.nan), ("min_samples", 0), ("min_samples", 1.5), ("metric", "nearby")],
)
def test_a_parameter_out_of_range_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        DBSCAN(**{name: value}).fit([[0.0]])


def test_new_rows_far_from_every_cluster_are_noise(path):
    X, groups = blobs([[0, 0], [5, 0]], 200, 0.3)
    model = DBSCAN(0.3).fit(path.put(X)).set_params(eps=99.0, metric="cosine")
    left, right = (np.median(path.get(model.labels_)[groups == group]) for group in (0, 1))
    new = path.put([[0, 0.1], [5, 0.1], [2.4, 0], [1e3, 1e3]])
    assert path.get(model.predict(new)).tolist() == [left, right, -1, -1] and {left, right} == {0, 1}
    assert path.get(model.predict(new, n_neighbors=5)).tolist() == [left, right, left, right]
    assert path.get(model.predict(new, n_neighbors=5, max_distance=3)).tolist() == [left, right, left, -1]


@pytest.mark.parametrize("k", [1, 4, 9, 10_000])
@pytest.mark.parametrize("max_distance", [None, 0, 3])
def test_the_vote_is_brute_forces(path, k, max_distance):
    rng = np.random.default_rng(0)
    X, new = rng.integers(30, size=(250, 2)), rng.integers(-5, 35, size=(150, 2))
    model = DBSCAN(1.5, min_samples=3).fit(path.put(X))
    core_labels, expected = path.get(model.labels_)[path.get(model.core_sample_indices_)], []
    for squared in squared_distances(new, path.get(model.components_)):
        voters = [
            core
            for core in np.argsort(squared, kind="stable")[:k]
            if max_distance is None or squared[core] <= max_distance**2
        ]
        expected.append(np.bincount(core_labels[voters]).argmax() if voters else -1)
    assert_array_equal(path.get(model.predict(path.put(new), k, max_distance), np.int32), expected)


def test_the_vote_measures_in_the_metric(path):
    model = DBSCAN(0.01, min_samples=1, metric="cosine").fit(path.put([[100.0, 0.0], [0.0, 1.0]]))
    new = path.put([[4.0, 3.0]])  # at a cosine distance of 0.2 from the first
    assert [int(path.get(model.predict(new, 1, reach))[0]) for reach in (None, 0.2, 0.19)] == [0, 0, -1]


def test_a_model_with_no_clusters_predicts_noise(path):
    X = path.put(np.eye(3))
    model = DBSCAN().fit(X)
    assert model.components_.shape == (0, 3)
    assert path.get(model.predict(X)).tolist() == path.get(model.predict(X, n_neighbors=2)).tolist() == [-1] * 3


@pytest.mark.parametrize("arguments", [{"max_distance": 1}, {"n_neighbors": 0}, {"max_distance": -1, "n_neighbors": 1}])
def test_bad_vote_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        DBSCAN().fit([[0.0]]).predict([[0.0]], **arguments)


def test_an_index_that_cannot_fit_is_refused():
    with backend.config(memory_limit="100kB"), pytest.raises(MemoryError, match="index of 10,000 rows"):
        DBSCAN().fit(np.zeros((10_000, 2)))
