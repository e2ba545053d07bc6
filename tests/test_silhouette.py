"""The silhouette against its definition and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import awkward_matrices, awkward_rows, blobs, peak_bytes, squared_distances
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from gpuclust import DBSCAN, KMeans, backend, silhouette_samples, silhouette_score
from gpuclust._algorithms import silhouette as _silhouette
from gpuclust._data.in_memory import Rows
from gpuclust._model.metrics import metric_named
from gpuclust._ops.portable.distances import safe_for_differences


def by_definition(X, labels):
    distances, scores = np.sqrt(squared_distances(X, X)), np.full(len(X), np.nan)
    for row in np.flatnonzero(labels != -1):
        own = labels == labels[row]
        a = distances[row, own].sum() / max(own.sum() - 1, 1)
        b = min(distances[row, labels == other].mean() for other in set(labels) - {-1, labels[row]})
        scores[row] = (b - a) / max(a, b) if own.sum() > 1 and max(a, b) > 0 else 0
    return scores


@given(X=awkward_matrices(most_rows=150), k=st.sampled_from([2, 5, 60]))
def test_the_definition(path, X, k):
    X = np.r_[X, X[:1], X[:1]]
    labels = np.r_[np.random.default_rng(k).integers(-1, k, len(X) - 2) * 7, 14, -21]
    labels[labels == -7] = -1
    found = path.get(silhouette_samples(path.put(X), path.put(labels), noise="exclude"), X.dtype)
    assert_allclose(found, by_definition(X, labels), atol=1e-5 if X.dtype == np.float32 else 1e-9)


@pytest.mark.parametrize(("metric", "d"), [("euclidean", 3), ("euclidean", 130), ("cosine", 9), ("haversine", 2)])
def test_scores_are_scikit_learns(path, metric, d):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1.5, 1.5, (1103, d)) * np.r_[1, np.full(d - 1, 2)]
    labels = (X[:, 0] > 0) + 2 * (X[:, 1] > 1) - 1
    found = silhouette_samples(path.put(X), labels, metric=metric, noise="cluster")
    assert_allclose(path.get(found), sklearn.metrics.silhouette_samples(X, labels, metric=metric), atol=1e-9)


@pytest.mark.parametrize("most_groups", [1000, 12, 3])
def test_labelings_that_share_a_pass_score_as_they_do_alone(path, monkeypatch, most_groups):
    monkeypatch.setattr(_silhouette, "MOST_GROUPS", most_groups)
    rng = np.random.default_rng(0)
    X, queries = rng.random((160, 2)), np.arange(0, 160, 3)
    labelings = [rng.integers(low, k, 160, dtype=np.int32) for low, k in ((0, 2), (-1, 3), (0, 5), (-1, 9))]
    with backend.config(memory_limit="60kB"):
        found = _silhouette.silhouettes(
            Rows(path.put(X)), metric_named("euclidean"), list(map(path.put, labelings)), path.put(queries)
        )
    for labels, scores in zip(labelings, found, strict=True):
        assert_allclose(path.get(scores), by_definition(X, labels)[queries], atol=1e-9)


@pytest.mark.parametrize(("noise", "expected"), [("exclude", 0.9139), ("zero", 0.7478), ("cluster", 0.6507)])
def test_noise(path, noise, expected):
    X, groups = blobs([[0, 0], [10, 0], [0, 10]], 150, 0.5)
    X, labels = path.put(np.r_[X, np.random.default_rng(1).uniform(-10, 20, (100, 2))]), np.r_[groups, np.full(100, -1)]
    assert silhouette_score(X, labels, noise=noise) == pytest.approx(expected, abs=5e-5)
    scores = path.get(silhouette_samples(X, labels, noise=noise))
    assert np.nanmean(scores) == pytest.approx(expected, abs=5e-5)
    assert_array_equal(np.isnan(scores), (labels == -1) & (noise == "exclude"))


def test_a_sample_never_loses_a_small_cluster(host_path):
    X, groups = blobs([[0, 0], [20, 0]], [19_990, 10], 1.0)
    assert silhouette_score(X, groups) == pytest.approx(0.91156, abs=5e-6)
    assert silhouette_score(X, groups, sample_size=1000, random_state=0) == pytest.approx(0.91156, abs=0.003)


def test_sampled_rows_are_scored_against_all_rows(path):
    X, groups = blobs([[0, 0], [3, 0]], 30, 1.0)
    exact = by_definition(X, groups)
    for seed in range(5):
        assert np.isclose(
            exact, silhouette_score(path.put(X), groups, sample_size=1, random_state=seed), atol=1e-9
        ).any()


NAMES = np.array(["b", "a", "-1", "b", "a", "a"])


@pytest.mark.parametrize(
    "labels",
    [
        NAMES,
        list(NAMES),
        pd.Series(NAMES),
        pd.Categorical(NAMES),
        ["b", "a", -1, "b", "a", "a"],
        [2**62, 0, -1, 2**62, 0, 0],
        [1.0, 0, -1, 1, 0, 0],
    ],
)
def test_kinds_of_labels(labels):
    X = np.random.default_rng(0).random((6, 2))
    assert_allclose(silhouette_samples(X, labels), np.nan_to_num(by_definition(X, np.array([1, 0, -1, 1, 0, 0]))))


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 0, 0], {}, "at least 2 clusters"),
        ([-1, -1, -1], {"noise": "exclude"}, "only noise"),
        ([0, 0, 1], {"sample_weight": [1, 1, 0]}, "at least 2 clusters"),
        ([0, 1], {}, r"shape \(3,\)"),
        ([0, np.nan, 1], {}, "row 1 is nan"),
        (["a", "b", None], {}, "missing value at row 2"),
        ([1, "1", 2], {}, "both 1 and '1'"),
        (["a", np.nan, "b"], {}, "missing value at row 1"),
        ([0, 1, 1], {"noise": "drop"}, "noise"),
        ([0, 1, 1], {"metric": "nearby"}, "metric"),
        ([0, 1, 1], {"sample_size": 0}, "sample_size"),
    ],
)
def test_bad_input_is_named(labels, options, message):
    with pytest.raises(ValueError, match=message):
        silhouette_score(np.eye(3), labels, **options)


def test_little_memory_and_the_same_bits_with_a_cluster_for_every_other_row(host_path):
    X, labels, results = np.random.default_rng(0).random((5000, 4), dtype=np.float32), np.arange(5000) // 2, set()
    silhouette_samples(X[:9], labels[:9])  # compile first
    for n_threads in (1, 3):
        with backend.config(n_threads=n_threads):
            assert peak_bytes(lambda: results.add(silhouette_samples(X, labels).tobytes())) < 40e6
    assert len(results) == 1


def test_a_sweep_over_eps_does_not_pick_the_most_noise():
    X, cultivars = load_wine(return_X_y=True)
    found = [DBSCAN(eps).fit_predict(scale(X)) for eps in np.arange(1.0, 3.5, 0.1)]
    best = max(found, key=lambda labels: silhouette_score(scale(X), labels))
    assert np.mean(best < 0) < 0.35 and sklearn.metrics.adjusted_rand_score(cultivars, best) > 0.3


@pytest.mark.parametrize("labels", [[0, 0, -1], [-1, -1, -1]])
def test_fewer_than_two_clusters_beside_noise_score_zero(path, labels):
    assert silhouette_score(path.put(np.eye(3)), labels) == 0
    assert not path.get(silhouette_samples(path.put(np.eye(3)), labels)).any()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine"])
def test_weights_count_as_copies(path, metric, dtype):
    rng = np.random.default_rng(0)
    X, labels, counts = rng.random((203, 2)).astype(dtype), rng.integers(-1, 4, 203), rng.integers(4, size=203)
    counts[labels == 2] = 0
    copies = np.repeat(X, counts, axis=0), np.repeat(labels, counts)
    expected = np.zeros(counts.sum())
    expected[copies[1] >= 0] = sklearn.metrics.silhouette_samples(
        *(x[copies[1] >= 0].astype(float) for x in copies), metric=metric
    )
    found = path.get(silhouette_samples(path.put(X), labels, metric=metric, sample_weight=counts))
    assert_allclose(np.repeat(found, counts), expected, atol=1e-5)
    assert silhouette_score(path.put(X), labels, metric=metric, sample_weight=counts) == pytest.approx(
        expected.mean(), abs=1e-6
    )


@pytest.mark.parametrize("weight", [1e-200, 1 / 600, 1])
def test_equal_light_weights_change_nothing(path, weight):
    X, groups = blobs([[0, 0], [3, 0]], 30, 1.0)
    assert_allclose(path.get(silhouette_samples(path.put(X), groups, sample_weight=weight)), by_definition(X, groups))


def test_a_sample_follows_the_weights():
    X, groups = blobs([[0, 0], [3, 0], [90, 0]], [2000, 2000, 10], 1.0)
    weights = np.where(groups == 2, 400, 1)
    exact = silhouette_score(X, groups, sample_weight=weights)
    assert silhouette_score(X, groups, sample_weight=weights, sample_size=900, random_state=0) == pytest.approx(
        exact, abs=0.02
    )


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("kind", ["plain", "offset", "duplicates", "two_far_groups", "mixed_scales"])
def test_wide_rows_by_products(kind, is_weighted):
    X, rng = awkward_rows(kind, 1300, 130, np.float32), np.random.default_rng(0)
    labels, weights = KMeans(7, random_state=0).fit_predict(X) % 5, 1 + rng.integers(3, size=1300) * is_weighted
    settings = {"sample_weight": weights if is_weighted else None}
    with backend.config(kernels="portable"):
        expected = silhouette_samples(X.astype(float), labels, **settings)
        sampled = silhouette_score(X.astype(float), labels, sample_size=600, random_state=0, **settings)
    with backend.config(kernels="tuned"):
        assert_allclose(silhouette_samples(X, labels, **settings), expected, atol=1e-5)
        assert silhouette_score(X, labels, sample_size=600, random_state=0, **settings) == pytest.approx(
            sampled, abs=1e-6
        )


def test_cosine_is_linear_and_does_not_cancel_in_tight_clusters(path):
    rng, labels = np.random.default_rng(0), np.arange(200) % 4
    X = 1 + 3e-7 * rng.standard_normal((4, 20))[labels] + 2e-7 * rng.standard_normal((200, 20))
    units = X / np.linalg.norm(X, axis=1, keepdims=True)
    expected = sklearn.metrics.silhouette_samples(squared_distances(units, units), labels, metric="precomputed")
    assert_allclose(path.get(silhouette_samples(path.put(X), labels, metric="cosine")), expected, atol=1e-8)
    if path.xp is np:  # a million rows would take hours pair by pair
        assert silhouette_score(np.tile(X[:, :4], (5000, 1)), np.tile(labels, 5000), metric="cosine") > 0.3


def test_tiny_values_cost_float64_only_where_rows_differ_in_nothing_else(path):
    X = np.random.default_rng(0).random((50, 3), dtype=np.float32) * np.float32([1, 1, 1e-25])
    assert path.get(safe_for_differences(path.put(np.r_[X, X]))).dtype == np.float32
    X[1, :2] = X[0, :2]
    assert path.get(safe_for_differences(path.put(X))).dtype == np.float64


def test_labels_of_plus_and_minus_one_are_not_scored_as_one_cluster_beside_noise():
    rows, labels = [[0], [1], [8], [9]], [-1, -1, 1, 1]
    with pytest.raises(ValueError, match="noise='cluster'"):
        silhouette_score(rows, labels)
    assert silhouette_score(rows, labels, noise="cluster") == silhouette_score(rows, [0, 0, 1, 1])
