"""What fitted centres say about new rows."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, nearest, same_partition, squared_distances
from sklearn.metrics.pairwise import haversine_distances

from gpuclust import KMeans, MiniBatchKMeans, backend

X = np.random.default_rng(0).random((300, 9))


def test_centers_that_are_edited_or_replaced_are_prepared_again(path):
    rows = path.put(X)
    model = KMeans(4, random_state=0).fit(rows)
    saved = pickle.dumps(model)
    model.predict(rows), model.transform(rows)
    assert pickle.dumps(model) == saved
    model.cluster_centers_[0, :] = 0.5
    for _ in range(2):
        centers = backend.to_device(model.cluster_centers_, "cpu")
        assert_array_equal(path.get(model.predict(rows)), nearest(X, centers))
        assert_allclose(path.get(model.transform(rows)) ** 2, squared_distances(X, centers))
        model.cluster_centers_ = X[:7].copy()


def test_threads_may_share_a_model(host_path):
    rows = np.random.default_rng(0).random((20_000, 30))
    model = KMeans(40, init=rows[:40], max_iter=1).fit(rows)
    with ThreadPoolExecutor(8) as pool:
        assert_array_equal(np.concatenate(list(pool.map(model.predict, np.split(rows, 40)))), model.labels_)


def test_several_representatives_come_nearest_first(path):
    rows, weights = np.r_[X, X[:5] + 50], np.r_[np.arange(300) % 4, [1, 1, 0, 0, 0]]
    model = KMeans(3, init=rows[[1, 2, 300]]).fit(path.put(rows), sample_weight=weights)
    squared = squared_distances(rows, path.get(model.cluster_centers_))
    chosen = path.get(model.representatives(path.put(rows), weights, n_per_cluster=3), np.int64)
    for label in range(3):
        members = np.flatnonzero((squared.argmin(axis=1) == label) & (weights > 0))
        assert_array_equal(chosen[label], [*members[np.argsort(squared[members, label], kind="stable")], -1][:3])
    assert_array_equal(path.get(model.representatives(path.put(rows), weights)), chosen[:, 0])


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_haversine_joins_places_across_the_date_line(path, estimator):
    degrees, groups = blobs([[-17, 180], [51, 0], [35, 139]], 60, 2.0)
    degrees[:, 1] = (degrees[:, 1] + 180) % 360 - 180
    places = np.radians(degrees)
    model = estimator(3, metric="haversine", random_state=0).fit(path.put(places))
    arcs = haversine_distances(places, path.get(model.cluster_centers_))
    assert same_partition(path.get(model.labels_), groups)
    assert_array_equal(path.get(model.predict(path.put(places))), arcs.argmin(axis=1))
    assert_allclose(path.get(model.transform(path.put(places))), arcs, atol=1e-7)
    assert model.inertia_ == pytest.approx(((2 * np.sin(arcs.min(axis=1) / 2)) ** 2).sum())
    with pytest.raises(ValueError, match="radians"):
        model.predict(path.put(degrees))


def test_the_default_affinity_tells_close_centers_apart_in_many_dimensions():
    rng = np.random.default_rng(0)
    X = rng.normal(0, 0.3, (8, 300)).repeat(60, axis=0) + rng.standard_normal((480, 300))
    scores = np.sort(KMeans(8, random_state=0).fit(X).affinity(X.astype(np.float32)), axis=1)
    assert np.median(scores[:, -1] / scores[:, 3]) == pytest.approx(np.e, rel=0.05)  # the factor that gamma_ aims at
    assert scores.min() > 0
