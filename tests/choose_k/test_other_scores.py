"""The scores that choose_k reports beside the silhouette, and its measure of stability."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
import sklearn.cluster
from array_api_compat import array_namespace
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.metrics import adjusted_rand_score, calinski_harabasz_score, davies_bouldin_score
from sklearn.preprocessing import normalize

from gpuclust import KChoice, KMeans, choose_k
from gpuclust._algorithms.choose_k.stability import adjusted_rand_index

X, _ = blobs([[20, 0], [29, 0], [24.5, 7.8]], 30, 0.7)  # a triangle, which no two clusters fit better than others


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_both_scores_are_those_of_a_loop_over_copies(metric):
    counts = np.arange(len(X)) % 4
    choice = choose_k(X, [1, 2, 4], KMeans(metric=metric, random_state=0), sample_weight=counts)
    points = (normalize(X) if metric == "cosine" else X).repeat(counts, axis=0)
    labelings = [KMeans(k, metric=metric, random_state=0).fit_predict(X, sample_weight=counts) for k in (2, 4)]
    for curve, score in (
        (choice.davies_bouldin, davies_bouldin_score),
        (choice.calinski_harabasz, calinski_harabasz_score),
    ):
        assert_allclose(curve, [np.nan, *(score(points, labels.repeat(counts)) for labels in labelings)])
    for view in repr(choice), choice._repr_html_():
        assert f"{choice.davies_bouldin[1]:.4f}" in view and "Calinski-Harabasz" in view and "stability" not in view
    assert choice.stability is None


def test_a_cluster_for_each_row_has_no_scores():
    choice = choose_k(X[:5], [2, 5], n_resamples=2, random_state=0)
    assert np.isnan([choice.davies_bouldin, choice.calinski_harabasz]).tolist() == [[False, True]] * 2


def test_only_the_true_k_is_stable_and_asking_changes_nothing_else():
    plain, choice, again = (choose_k(X, [1, 2, 3, 6], n_resamples=n, random_state=0) for n in (None, 8, 8))
    assert np.isnan(choice.stability[0]) and choice.stability[2] == 1 and (choice.stability[[1, 3]] < 0.9).all()
    assert_array_equal(choice.stability, again.stability)
    assert (choice.baseline, choice.silhouette[2]) == (plain.baseline, plain.silhouette[2])
    assert "stability" in repr(choice) and "1.000" in repr(choice)


def test_stability_is_the_agreement_of_successive_subsamples():
    fits = []

    class Recording(sklearn.cluster.AgglomerativeClustering):
        def fit_predict(self, rows):
            fits.append(dict(zip(map(tuple, rows), super().fit_predict(rows), strict=True)))
            return np.array(list(fits[-1].values()))

    choice = choose_k(X, [5], Recording(), n_resamples=4, random_state=0)
    assert list(map(len, fits)) == [90, 72, 72, 72, 72]
    shared = [[(one[row], other[row]) for row in one.keys() & other.keys()] for one, other in pairwise(fits[1:])]
    assert choice.stability[0] == pytest.approx(np.mean([adjusted_rand_score(*np.transpose(both)) for both in shared]))


class Halving(ClusterMixin, BaseEstimator):
    """Splits the rows at the weighted mean of their first feature, in whichever library holds them."""

    def __init__(self, n_clusters=2):
        self.n_clusters = n_clusters

    def fit(self, rows, sample_weight):
        xp = array_namespace(rows, sample_weight)
        self.labels_ = xp.astype(rows[:, 0] > xp.sum(rows[:, 0] * sample_weight) / xp.sum(sample_weight), xp.int32)
        return self


def test_stability_is_the_same_on_every_path(path):
    expected, found = (
        choose_k(put(X), [2], Halving(), sample_weight=put(1.0 + np.arange(90) % 3), n_resamples=3, random_state=0)
        for put in (np.asarray, path.put)
    )
    assert 0 < expected.stability[0] < 1 and found.stability == pytest.approx(expected.stability)


def test_rows_of_no_weight_are_in_no_subsample():
    rows, weights = np.r_[X, np.full((200, 2), np.nan)], np.r_[np.ones(len(X)), np.zeros(200)]
    assert choose_k(rows, [3], sample_weight=weights, n_resamples=2, random_state=0).stability == [1]


@given(st.integers(0, 2**32), st.integers(1, 30), st.integers(1, 30), st.integers(1, 30))
def test_the_adjusted_rand_index_is_scikit_learns(seed, n, k, other_k):
    first, second = np.random.default_rng(seed).integers(-1, [[k - 1], [other_k - 1]], (2, n), np.int32)
    expected = adjusted_rand_score(first, second)
    assert adjusted_rand_index(first, second, np.full(n, 1.1)) == pytest.approx(expected, abs=1e-9)


def test_one_subsample_is_refused():
    with pytest.raises(ValueError, match="n_resamples"):
        choose_k(X, [3], n_resamples=1)


def test_a_choice_that_was_pickled_without_the_scores_still_prints():
    choice = choose_k(X, [3], random_state=0)
    for name in "davies_bouldin", "calinski_harabasz", "stability":
        del vars(choice)[name]
    loaded = pickle.loads(pickle.dumps(choice))
    assert type(loaded) is KChoice and loaded.davies_bouldin is None and "inertia" in repr(loaded)
