"""k-means++ and random starts, against their definitions."""

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_array_equal
from reference import blobs, squared_distances
from scipy.stats import chisquare
from sklearn.exceptions import ConvergenceWarning

from gpuclust import KMeans, kmeans_plusplus


def literal_greedy_plusplus(X, weights, k, trials, seed):
    rng = np.random.default_rng(seed)

    def draw(mass, count):
        return np.searchsorted(np.cumsum(mass), rng.random(count) * mass.sum(), side="right")

    chosen = [draw(weights, 1)[0]]
    while len(chosen) < k:
        closest = squared_distances(X, X[chosen]).min(axis=1)
        candidates = draw(weights * closest, trials)
        chosen.append(
            candidates[(weights @ np.minimum(closest[:, None], squared_distances(X, X[candidates]))).argmin()]
        )
    return chosen


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("trials", [1, 4, 20])
def test_picks_are_those_of_the_textbook_loop(path, trials, dtype):
    X = np.random.default_rng(0).normal(1000, 1, (2100, 6)).astype(dtype)
    weights = np.random.default_rng(1).integers(3, size=len(X))
    centers, indices = kmeans_plusplus(path.put(X), 12, sample_weight=weights, random_state=5, n_local_trials=trials)
    assert_array_equal(path.get(indices, np.int64), literal_greedy_plusplus(X, weights, 12, trials, seed=5))
    assert_array_equal(path.get(centers, np.float64), X[path.get(indices)])


def test_pairs_are_drawn_by_weight_and_squared_distance(host_path):
    X, weights, rng = np.array([[0.0], [1.0], [3.0]]), np.array([1.0, 2.0, 1.0]), np.random.default_rng(0)
    counts = np.zeros((3, 3))
    for _ in range(600):
        counts[tuple(kmeans_plusplus(X, 2, sample_weight=weights, random_state=rng, n_local_trials=1)[1])] += 1
    second = weights * squared_distances(X, X)
    expected = 600 * (weights / 4)[:, None] * second / second.sum(axis=1, keepdims=True)
    assert chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 0.01


def test_as_good_as_scikit_learns_on_average(host_path):
    X = blobs(np.random.default_rng(0).normal(0, 4, (20, 4)), 50, 1.0)[0]

    def mean_inertia(seeding):
        return np.mean([squared_distances(X, seeding(X, 20, random_state=s)[0]).min(axis=1).sum() for s in range(40)])

    assert mean_inertia(kmeans_plusplus) < 1.04 * mean_inertia(sklearn.cluster.kmeans_plusplus)


def test_no_index_repeats_when_rows_do(path):
    with pytest.warns(ConvergenceWarning, match="only 2 distinct rows"):
        _, indices = kmeans_plusplus(path.put([[0.0], [0.0], [0.0], [1.0], [1.0]]), 5, random_state=0)
    assert sorted(path.get(indices)) == [0, 1, 2, 3, 4]


def test_a_random_start_takes_different_rows_however_uneven_the_weights(path):
    X = np.arange(30.0)[:, None]
    model = KMeans(30, init="random", n_init=1, random_state=0).fit(path.put(X), sample_weight=10.0 ** -X[:, 0])
    assert (model.inertia_, model.n_iter_) == (0, 1)


@pytest.mark.parametrize("make", [int, np.random.default_rng, np.random.RandomState])
def test_kinds_of_random_state(make):
    X = np.random.default_rng(0).random((200, 2))
    first, again, other = (kmeans_plusplus(X, 5, random_state=make(seed))[1].tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("seed", range(3))
def test_seeding_in_rounds_finds_more_separated_groups_than_scikit_learn(seed):
    X = blobs([(10 * i, 10 * j) for i in range(15) for j in range(15)], 30, 1.0, seed)[0]
    ours, theirs = KMeans(225, refine=False, random_state=seed), sklearn.cluster.KMeans(225, random_state=seed)
    assert ours.fit(X).inertia_ < 1.001 * theirs.fit(X).inertia_


def test_seeding_in_rounds_takes_each_distinct_row_once(path):
    X = np.tile(np.random.default_rng(0).random((140, 2)) * 10.0 ** np.arange(-7, 7, 0.1)[:, None], (3, 1))
    with pytest.warns(ConvergenceWarning, match="only 140 distinct rows"):
        model = KMeans(150, refine=False, random_state=0).fit(path.put(X))
    assert (model.inertia_, model.n_iter_) == (0, 1)


def test_rare_far_groups_are_found_among_many_clusters():
    X, groups = blobs([[0, 0], [3000, 0], [0, -4000]], [200_000, 4, 3], 1.0)
    labels = KMeans(300, max_iter=5, random_state=0).fit_predict(X)
    assert all(len(set(groups[labels == label])) == 1 for label in labels[groups > 0])
