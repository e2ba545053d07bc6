"""Sums by label against exact fractions."""

import math
from fractions import Fraction
from functools import reduce
from operator import add

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import awkward_matrices, awkward_rows, squared_distances

from gpuclust import backend
from gpuclust._ops.distances import magnitudes_of
from gpuclust._ops.sums import binning_of, cluster_means, label_moments, label_sums, totals_by_label

as_integers = np.vectorize(lambda value: int(Fraction(float(value)) * 2**1074), [object])


def exact_means(X, weights, labels, centers):
    """Return the correctly rounded mean and weight of each label."""
    means, totals = centers.copy(), np.zeros(len(centers))
    for label in np.unique(labels[weights > 0]):
        of_members = as_integers(weights[labels == label])
        sums, total = of_members @ as_integers(X[labels == label]), of_members.sum()
        means[label] = [value / (total * 2**1074) for value in sums]
        totals[label] = total / 2**1074
    return means, totals


def check_sums(path, X, weights, k, labelings):
    rows, row_weights, centers = path.put(X), path.put(weights), np.ones((k, X.shape[1]))
    binning = binning_of(rows, row_weights)
    sums = label_sums(rows, row_weights, k, binning)
    for labels in labelings:
        table = sums.update(path.put(labels.astype(np.int32)))
        means, figures = map(path.get, cluster_means(table, binning, path.put(centers)))
        expected, totals = exact_means(X, np.ones(len(X)) if weights is None else weights, labels, centers)
        # A mean is right to 100 bits before it is rounded, so it can be a step off only in a near tie.
        assert_allclose(means, expected, rtol=2**-52, atol=0)
        assert weights is not None or X.dtype == np.float64 or np.mean(means != expected) < 0.01
        assert_allclose(figures[0], totals, rtol=2**-52, atol=0)
        assert_array_equal(figures[1], squared_distances(means, centers[:1])[:, 0])
    fresh = label_sums(rows, row_weights, k, binning).update(path.put(labels.astype(np.int32)))
    assert_array_equal(path.get(table), path.get(fresh))
    return path.get(table)


@given(X=awkward_matrices(150), k=st.sampled_from([1, 3, 50, 700]), weighted=st.booleans(), tiled=st.booleans())
def test_sums_follow_the_labels_exactly(path, X, k, weighted, tiled):
    rng = np.random.default_rng(k)
    weights = rng.choice([0, 1e-12, 0.3, 1.7], len(X)) if weighted else None
    labelings = [rng.integers(k, size=len(X))]
    for share in (0.02, 0.9):
        labelings.append(np.where(rng.random(len(X)) < share, rng.integers(k, size=len(X)), labelings[-1]))
    with backend.config(memory_limit=400_000 if tiled else None):
        table = check_sums(path, X, weights, k, labelings)
    with backend.config(kernels="portable"):
        on_host = label_sums(X, weights, k, binning_of(X, weights)).update(labelings[-1].astype(np.int32))
    assert_array_equal(table, on_host)


@pytest.mark.parametrize(("n", "d"), [(9001, 2), (33_001, 2), (1500, 261)])
def test_sums_of_large_and_wide_clusters(path, n, d):
    check_sums(path, awkward_rows("offset", n, d, np.float64), None, 4, [np.arange(n) % 7 // 6 * 2])


@pytest.mark.parametrize("n", [2**12 - 1, 2**12])
@pytest.mark.parametrize("weight", [None, 2 - 2.0**-52])
def test_the_fullest_bins_do_not_round(path, n, weight):
    X = np.nextafter(1, 0) - np.random.default_rng(0).random((n, 2)) * [1e-15, 1e-9]
    check_sums(path, X, weight and np.full(n, weight), 1, [np.zeros(n, int)])


@pytest.mark.parametrize(("kernels", "k"), [("portable", 5), ("tuned", 5), ("tuned", 40_000)])
@pytest.mark.parametrize("weighted", [False, True])
def test_sums_of_many_rows_have_the_same_bits_at_any_thread_count(kernels, k, weighted):
    X, results = awkward_rows("sentinels", 600_001, 2, np.float32), set()
    weights = np.random.default_rng(0).random(len(X)) if weighted else np.ones(len(X))
    given_weights = weights if weighted else None
    for n_threads in (1, 3, 9):
        with backend.config(kernels=kernels, n_threads=n_threads):
            sums = label_sums(X, given_weights, k, binning_of(X, given_weights))
            for labels in (np.arange(len(X)) // 130_000, np.arange(len(X)) % k, (np.abs(X).max(axis=1) > 99) * 3):
                table = sums.update(labels.astype(np.int32))
                means, figures = cluster_means(table, sums.binning, np.zeros((k, 2)))
                assert_allclose(figures[0], np.bincount(labels, weights, k), rtol=1e-11)
                for label in np.unique(labels)[:5]:
                    rows, w = X[labels == label].astype(float), weights[labels == label]
                    expected = [math.fsum(column * w) / math.fsum(w) for column in rows.T]
                    assert_allclose(means[label], expected, rtol=1e-15, atol=1e-14 * rows.std())
        results.add(table.tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(("value", "weight"), [(1e20, 1.0), (0.25, 1e18), (1e-310, 1.0), (0.3, 5e-324)])
def test_an_extreme_row_passing_through_leaves_no_trace(path, value, weight):
    X, weights = np.random.default_rng(0).random((300, 1)), np.ones(300)
    X[150], weights[150] = value, weight
    check_sums(path, X, weights, 2, [np.zeros(300, int), (np.arange(300) == 150) * 1] * 2)


@given(X=awkward_matrices(), k=st.sampled_from([1, 7]), n_pieces=st.sampled_from([1, 3, 40]))
def test_totals_are_correctly_rounded_however_they_are_cut(path, X, k, n_pieces):
    values, labels = X[:, 0].astype(float) ** 2, (np.arange(len(X)) % k).astype(np.int32)
    pieces = np.array_split(np.arange(len(X)), min(n_pieces, len(X)))
    totals = reduce(add, (totals_by_label(path.put(values[p]), None, path.put(labels[p]), k) for p in pieces))
    assert totals.overall() == math.fsum(values)
    assert totals.by_label().tolist() == [math.fsum(values[labels == label]) for label in range(k)]


@given(X=awkward_matrices(), weighted=st.booleans())
def test_the_moments_of_two_halves_add_up_to_those_of_the_whole(path, X, weighted):
    X, rng = np.r_[X, X[::-1]], np.random.default_rng(0)
    weights = rng.choice([0, 1e-12, 0.3, 1.7], len(X)) if weighted else np.ones(len(X))
    labels = rng.integers(3, size=len(X), dtype=np.int32)
    halves = np.array_split(np.arange(len(X)), 2)
    first, second = (label_moments(path.put(X[p]), path.put(weights[p]), path.put(labels[p]), 3) for p in halves)
    means, totals, scatters = map(path.get, first + second)
    expected, expected_totals = exact_means(X, weights, labels, means)
    assert_allclose(totals, expected_totals, rtol=1e-15)
    for label in np.flatnonzero(totals):
        members = labels == label
        scatter = weights[members] @ squared_distances(X[members], expected[[label]])[:, 0]
        assert_allclose(means[label], expected[label], rtol=1e-15, atol=1e-10 * np.sqrt(scatter / totals[label]))
        assert_allclose(scatters[label], scatter, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("place", [0, 1, 700, 1032])
def test_magnitudes_leave_out_zeros_and_keep_subnormals_and_nan(path, dtype, place):
    values, tiny = np.zeros(1033, dtype), float(np.finfo(dtype).smallest_subnormal)
    assert magnitudes_of(path.put(values)) == (math.inf, 0)
    values[500], values[place] = -3, -tiny
    assert magnitudes_of(path.put(values)) == (tiny, 3)
    values[place] = np.nan
    assert math.isnan(magnitudes_of(path.put(values)).largest)
