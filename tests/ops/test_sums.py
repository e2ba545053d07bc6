"""Sums by label against NumPy's means and exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import awkward_matrices, awkward_rows

from gpuclust import backend
from gpuclust._ops.sums import label_sums


def check_moments(path, moments, X, weights, labels, k):
    means, scatter = path.get(moments.means(where_empty=moments.anchors), np.float64), path.get(moments.scatter())
    assert_allclose(path.get(moments.weights), np.bincount(labels, weights, k), rtol=1e-11)
    for label in np.unique(labels[weights > 0]):
        members = (labels == label) & (weights > 0)
        rows, w = X[members].astype(float), weights[members]
        anchor = rows[w.argmax()]
        offset = np.average(rows - anchor, axis=0, weights=w)
        variance = np.average(((rows - anchor - offset) ** 2).sum(axis=1), weights=w)
        assert_allclose(means[label], anchor + offset, rtol=1e-15, atol=1e-10 * np.sqrt(variance))
        assert_allclose(scatter[label], variance * w.sum(), rtol=1e-6)


@given(X=awkward_matrices(), k=st.sampled_from([1, 3, 50]), weighted=st.booleans(), tiled=st.booleans())
def test_sums_follow_the_labels(path, X, k, weighted, tiled):
    rng = np.random.default_rng(k)
    weights = rng.choice([0, 1e-12, 0.3, 1.7], len(X)) if weighted else np.ones(len(X))
    labels = rng.integers(k, size=len(X), dtype=np.int32)
    with backend.config(memory_limit=400_000 if tiled else None):
        sums = label_sums(path.put(X), path.put(weights) if weighted else None, k)
        for share in (0, 0.02, 0.9):
            labels = np.where(rng.random(len(X)) < share, rng.integers(k, size=len(X), dtype=np.int32), labels)
            check_moments(path, sums.moments(path.put(labels)), X, weights, labels, k)


@pytest.mark.parametrize(("n", "d"), [(9001, 2), (33_001, 2), (1500, 261)])
def test_sums_of_large_and_wide_clusters(path, n, d):
    X, labels = awkward_rows("offset", n, d, np.float64), (np.arange(n) % 7 // 6 * 2).astype(np.int32)
    check_moments(path, label_sums(path.put(X), None, 4).moments(path.put(labels)), X, np.ones(n), labels, 4)


@pytest.mark.parametrize("weighted", [False, True])
def test_sums_of_many_rows_have_the_same_bits_at_any_thread_count(host_path, weighted):
    X, results = awkward_rows("sentinels", 300_001, 2, np.float32), set()
    weights = np.random.default_rng(0).random(len(X)) if weighted else np.ones(len(X))
    for n_threads in (1, 3, 9):
        sums = label_sums(X, weights if weighted else None, 5)
        with backend.config(n_threads=n_threads):
            for labels in (np.arange(len(X)) // 70_000, np.arange(len(X)) % 2, (np.abs(X).max(axis=1) > 99) * 3):
                moments = sums.moments(labels.astype(np.int32))
                check_moments(host_path, moments, X, weights, labels, 5)
        results.add(moments.sums.tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("visitor", [0, 500])
@pytest.mark.parametrize(("value", "weight"), [(1e20, 1.0), (0.25, 1e18)])
def test_a_huge_row_passing_through_leaves_no_trace(path, visitor, value, weight):
    X, weights = np.random.default_rng(0).random((1000, 1)), np.ones(1000)
    X[visitor], weights[visitor] = value, weight
    sums, labels = label_sums(path.put(X), path.put(weights), 2), np.zeros(1000, np.int32)
    exact = float(sum(map(Fraction, np.delete(X, visitor))) / 999)
    for _ in range(2):
        labels[visitor] = 0
        sums.moments(path.put(labels))
        labels[visitor] = 1
        moments = sums.moments(path.put(labels))
        assert_allclose(path.get(moments.means(moments.anchors))[:, 0], [exact, value], rtol=1e-14)
