"""Refining, and spherical k-means."""

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, same_partition
from sklearn.datasets import load_digits

from gpuclust import ClusterLabelPropagation, KMeans, MiniBatchKMeans
from gpuclust._algorithms.kmeans import refine as refining
from gpuclust._data import in_memory


@pytest.mark.parametrize("seed", range(10))
def test_all_of_a_hundred_separated_blobs_are_found(host_path, seed):
    X, groups = blobs([(10 * i, 10 * j) for i in range(10) for j in range(10)], 100, 1.0)
    model = KMeans(100, random_state=seed).fit(X)
    assert same_partition(model.labels_, groups) and model.inertia_ == pytest.approx(19_605.3, abs=0.05)


def test_a_given_start_is_refined_only_on_request(path):
    X, groups = blobs([[0, 0], [20, 0], [40, 0], [60, 0]], 30, 1.0)
    stuck = [[0, -1], [0, 1], [30, 0], [60, 0]]
    for refine, is_found in (("auto", False), (False, False), (True, True)):
        assert (
            same_partition(
                path.get(KMeans(4, init=stuck, refine=refine, random_state=0).fit_predict(path.put(X))), groups
            )
            == is_found
        )


@pytest.mark.parametrize("seed", range(5))
def test_refining_never_ends_higher(host_path, seed):
    X = np.random.default_rng(seed).standard_t(3, (600, 4))
    plain, refined = (KMeans(15, refine=refine, random_state=seed).fit(X) for refine in (False, True))
    assert refined.inertia_ <= plain.inertia_ and refined.n_iter_ == plain.n_iter_


@pytest.mark.parametrize("k", [1, 40])
def test_a_first_run_that_is_cut_short_still_ends_at_a_fixed_point(monkeypatch, k):
    X = np.random.default_rng(0).random((3000, 3))
    plain = KMeans(k, tol=0, refine=False, random_state=0).fit(X)
    monkeypatch.setattr(refining, "WORK", 1.0)
    model = KMeans(k, tol=0, random_state=0).fit(X)
    assert model.n_iter_ == min(plain.n_iter_, refining.SHORT_RUN) and model.inertia_ < 1.01 * plain.inertia_
    assert_allclose(model.cluster_centers_, [X[model.labels_ == label].mean(axis=0) for label in range(k)])


def test_one_refined_start_matches_ten_of_scikit_learns():
    X = load_digits().data
    ours, theirs = (
        [make(seed).fit(X).inertia_ for seed in range(3)]
        for make in (
            lambda seed: KMeans(50, random_state=seed),
            lambda seed: sklearn.cluster.KMeans(50, n_init=10, random_state=seed),
        )
    )
    assert np.mean(ours) < 1.001 * np.mean(theirs)


def test_bounds_change_no_bit_of_a_refined_fit(path, monkeypatch):
    X = path.put(np.random.default_rng(0).random((400, 9)))
    with_bounds = KMeans(20, max_iter=10, random_state=0).fit(X)
    monkeypatch.setattr(in_memory, "cache_bytes_per_row", lambda *_: 0)
    assert_array_equal(
        path.get(KMeans(20, max_iter=10, random_state=0).fit(X).cluster_centers_),
        path.get(with_bounds.cluster_centers_),
    )


def unit(X):
    return X / np.linalg.norm(X, axis=1, keepdims=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cosine_is_the_textbook_spherical_k_means(path, dtype):
    rng = np.random.default_rng(0)
    X = (blobs(rng.standard_normal((5, 6)), 50, 0.7)[0] * 10.0 ** rng.integers(-20, 20, (250, 1))).astype(dtype)
    points, weights = unit(X.astype(float)), rng.random(250)
    model = KMeans(4, init=X[:4], tol=0, metric="cosine").fit(path.put(X), sample_weight=weights)
    centers = points[:4]
    for _ in range(100):
        centers = unit((np.eye(4)[(points @ centers.T).argmax(axis=1)].T * weights) @ points)
    distances = 1 - points @ centers.T
    assert_allclose(path.get(model.cluster_centers_), centers, atol=1e-12)
    assert_array_equal(path.get(model.labels_), distances.argmin(axis=1))
    assert_array_equal(path.get(model.predict(path.put(points * 7))), distances.argmin(axis=1))
    assert_allclose(path.get(model.transform(path.put(X)), dtype), distances, atol=1e-6)
    assert (
        model.inertia_
        == pytest.approx(weights @ distances.min(axis=1))
        == -model.score(path.put(X), sample_weight=weights)
    )
    assert_array_equal(path.get(model.representatives(path.put(X))), distances.argmin(axis=0))


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_cosine_clusters_by_direction(path, estimator):
    X, groups = blobs(np.eye(3), 100, 0.05)
    X *= np.random.default_rng(0).uniform(0.01, 100, (300, 1))
    model = estimator(3, metric="cosine", random_state=0).fit(path.put(X))
    assert same_partition(path.get(model.labels_), groups)
    assert_allclose(np.linalg.norm(path.get(model.cluster_centers_), axis=1), 1)
    chosen = np.isin(np.arange(300), path.get(model.representatives(path.put(X))))
    assert ClusterLabelPropagation(model).fit(path.put(X), np.where(chosen, groups, -1)).score(path.put(X), groups) == 1


def test_cosine_with_opposite_rows_and_zero_vectors(path):
    model = KMeans(1, init=[[0, 2]], metric="cosine").fit(path.put([[1.0, 0], [-1, 0]]))
    assert path.get(model.cluster_centers_).tolist() == [[0, 1]]
    assert path.get(model.transform(path.put([[1.0, 0], [0, 0]])))[:, 0] == pytest.approx([1, 2])
    with pytest.raises(ValueError, match="init holds a zero vector"):
        model.set_params(init=[[0, 0]]).fit(path.put([[1.0, 0]]))
