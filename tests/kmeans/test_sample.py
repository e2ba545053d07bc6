"""The search on a sample."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reference import blobs, nearest, same_partition

from gpuclust import KMeans, MiniBatchKMeans
from gpuclust._algorithms.kmeans.sample import weighted_sample
from gpuclust._data.in_memory import Rows


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize("seed", range(3))
def test_a_far_group_of_seven_among_two_million_is_found(estimator, seed):
    X, groups = blobs([[0, 0], [20, 0], [0, 20], [5000, 5000]], [700_000, 700_000, 599_993, 7], 1.0, seed)
    assert same_partition(estimator(4, random_state=seed).fit_predict(X.astype(np.float32)), groups)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_sample_gives_each_group_about_its_true_weight(path, is_weighted, seed):
    X, groups = blobs([[0, 0], [20, 0], [900, 900]], [4000, 1995, 5], 1.0)
    weights = 1.0 + 3 * (groups == 1) if is_weighted else None
    sample = weighted_sample(Rows(path.put(X), path.put(weights)), 600, 3, np.random.default_rng(seed))
    rows, rows_weights = path.get(sample.X), path.get(sample.at_given_weights(sample.weights))
    found = np.bincount(nearest(rows, [[0, 0], [20, 0], [900, 900]]), rows_weights)
    true = np.bincount(groups, weights)
    assert len(rows) < 1200 and found / found.sum() == pytest.approx(true / true.sum(), rel=0.2)


def test_a_sampled_fit_ends_on_all_rows(host_path):
    X = np.random.default_rng(0).random((30_000, 3))
    model = KMeans(5, tol=0, random_state=0).fit(X)
    assert_array_equal(model.labels_, nearest(X, model.cluster_centers_))
    assert model.cluster_centers_ == pytest.approx(np.array([X[model.labels_ == k].mean(axis=0) for k in range(5)]))
