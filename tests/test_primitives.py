"""Each primitive against float64 brute force, at sizes that are no multiple of any tile."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import KINDS, awkward_matrices, awkward_rows, nearest, squared_distances

from gpuclust import _ops, backend

DTYPES = [np.float32, np.float64]


@pytest.fixture
def path(kernel_path):
    return kernel_path


def some_centers(X, k, rng):
    """Rows, repeated rows and midpoints: the centres that make ties."""
    first, second = X[rng.integers(len(X), size=(2, k))].astype(float)
    return np.where(rng.random((k, 1)) < 0.5, first, (first + second) / 2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (333, 3, 70), (1100, 19, 37), (131, 130, 131)])
def test_nearest_center_is_the_references(path, kind, dtype, n, d, k):
    X = awkward_rows(kind, n, d, dtype)
    centers = some_centers(X, k, np.random.default_rng(1))
    assert_array_equal(path.get(_ops.nearest_center(path.put(X), path.put(centers)), np.int32), nearest(X, centers))


@given(X=awkward_matrices(), k=st.sampled_from([1, 2, 17, 40, 300]), cache=st.sampled_from([0, 8, 12, 999]))
def test_bounds_never_change_the_nearest_center(path, X, k, cache):
    rng = np.random.default_rng(k)
    centers, search = some_centers(X, k, rng), _ops.center_search(path.put(X), k, cache)
    for step in (0, 1e-7, 1e-3, 0.1, 1, 1e-3):
        movers = rng.random((k, 1)) < 0.5
        centers = centers + step * movers * (some_centers(X, k, rng) - centers)
        assert_array_equal(path.get(search.nearest(path.put(centers))), nearest(X, centers))


@pytest.mark.parametrize("d", [2, 7, 24, 300])
@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_a_rounding_away_from_a_boundary(path, d, dtype):
    rng = np.random.default_rng(d)
    centers = rng.standard_normal((20, d))
    first, second = centers[rng.integers(20, size=(2, 500))]
    X = (first + (second - first) * (0.5 + 10.0 ** rng.uniform(-17, -4, (500, 1)))).astype(dtype)
    assert_array_equal(path.get(_ops.nearest_center(path.put(X), path.put(centers))), nearest(X, centers))


def test_subnormal_float32_rows(path):
    X = (np.random.default_rng(0).integers(100, size=(200, 9)) * 1e-44).astype(np.float32)
    centers = X[:20].astype(float)
    assert_array_equal(path.get(_ops.nearest_center(path.put(X), path.put(centers))), nearest(X, centers))


@given(X=awkward_matrices(), k=st.sampled_from([1, 5, 16, 35]))
def test_distances(path, X, k):
    centers = some_centers(X, k, np.random.default_rng(k))
    expected = np.sqrt(squared_distances(X, centers))
    found = path.get(_ops.distances(path.put(X), path.put(centers)), X.dtype)
    assert_allclose(found, expected, rtol=1e-6 if X.dtype == np.float32 else 1e-9, atol=0)


@given(X=awkward_matrices())
def test_distance_to_own_center_has_the_references_bits(path, X):
    rng = np.random.default_rng(0)
    centers, labels = some_centers(X, 7, rng), rng.integers(7, size=len(X), dtype=np.int32)
    found = _ops.squared_distance_to_own(path.put(X), path.put(centers), path.put(labels))
    assert_array_equal(path.get(found, np.float64), squared_distances(X, centers)[np.arange(len(X)), labels])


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
        sums = _ops.label_sums(path.put(X), path.put(weights) if weighted else None, k)
        for share in (0, 0.02, 0.9):
            labels = np.where(rng.random(len(X)) < share, rng.integers(k, size=len(X), dtype=np.int32), labels)
            check_moments(path, sums.moments(path.put(labels)), X, weights, labels, k)


@pytest.mark.parametrize(("n", "d"), [(9001, 2), (33_001, 2), (1500, 261)])
def test_sums_of_large_and_wide_clusters(path, n, d):
    X, labels = awkward_rows("offset", n, d, np.float64), (np.arange(n) % 7 // 6 * 2).astype(np.int32)
    check_moments(path, _ops.label_sums(path.put(X), None, 4).moments(path.put(labels)), X, np.ones(n), labels, 4)


@pytest.mark.parametrize("weighted", [False, True])
def test_sums_of_many_rows_have_the_same_bits_at_any_thread_count(host_path, weighted):
    X, results = awkward_rows("sentinels", 300_001, 2, np.float32), set()
    weights = np.random.default_rng(0).random(len(X)) if weighted else np.ones(len(X))
    for n_threads in (1, 3, 9):
        sums = _ops.label_sums(X, weights if weighted else None, 5)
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
    sums, labels = _ops.label_sums(path.put(X), path.put(weights), 2), np.zeros(1000, np.int32)
    exact = float(sum(map(Fraction, np.delete(X, visitor))) / 999)
    for _ in range(2):
        labels[visitor] = 0
        sums.moments(path.put(labels))
        labels[visitor] = 1
        moments = sums.moments(path.put(labels))
        assert_allclose(path.get(moments.means(moments.anchors))[:, 0], [exact, value], rtol=1e-14)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "trials", "weighted"), [(2, 3, True), (21, 19, False)])
def test_seeding_mass(path, kind, dtype, d, trials, weighted):
    rng, X = np.random.default_rng(0), awkward_rows(kind, 2500, d, dtype)
    weights = rng.choice([0, 0.5, 1.5], len(X)) if weighted else np.ones(len(X))
    mass = _ops.seeding_mass(path.put(X), path.put(weights) if weighted else None, path.put(X[:1]), 5)
    closest = squared_distances(X, X[:1])
    for _ in range(4):
        running = np.cumsum(weights * closest[:, 0])
        assert_allclose(float(mass.total), running[-1], rtol=1e-5)
        targets = rng.random(trials) * running[-1]
        drawn = path.get(mass.draw(path.put(targets)))
        assert (weights[drawn] * closest[drawn, 0] > 0).all()
        assert (running[drawn] >= targets * (1 - 1e-5)).all()
        assert (np.r_[0, running][drawn] <= targets * (1 + 1e-5)).all()
        after = np.minimum(closest, squared_distances(X, X[drawn]))
        assert_allclose(path.get(mass.totals_with(path.put(X[drawn]))), weights @ after, rtol=1e-5)
        mass.accept(path.put([trials - 1]))
        closest = after[:, -1:]


@given(n=st.integers(1, 9000), count=st.integers(1, 40))
def test_largest_values(path, n, count):
    values = np.random.default_rng(n).integers(500, size=n).astype(float)
    largest, rows = map(path.get, _ops.largest_values(path.put(values), count))
    assert_array_equal(rows, np.argsort(-values, kind="stable")[:count])
    assert_array_equal(largest, values[rows])


def test_least_by_label_across_tiles(path):
    rng = np.random.default_rng(0)
    values, labels = rng.integers(50, size=999).astype(float), rng.choice([0, 2, 3, 5], 999).astype(np.int32)
    with backend.config(memory_limit=20_000):
        least, rows = map(path.get, _ops.least_by_label(path.put(values), path.put(labels), 7))
    table = np.where(labels == np.arange(7)[:, None], values, np.inf)
    assert_array_equal(least, table.min(axis=1))
    assert_array_equal(rows[[0, 2, 3, 5]], table.argmin(axis=1)[[0, 2, 3, 5]])
