"""The nearest centre against float64 brute force, at sizes that are no multiple of any tile."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from reference import KINDS, awkward_matrices, awkward_rows, nearest, some_centers

from gpuclust._ops.nearest import AssignmentOnBestPath, nearest_center
from gpuclust._ops.sums import binning_of, label_sums

DTYPES = [np.float32, np.float64]


@pytest.fixture
def path(search_path):
    return search_path


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (333, 3, 70), (1100, 19, 37), (131, 130, 131)])
def test_nearest_center_is_the_references(path, kind, dtype, n, d, k):
    X = awkward_rows(kind, n, d, dtype)
    centers = some_centers(X, k, np.random.default_rng(1))
    assert_array_equal(path.get(nearest_center(path.put(X), path.put(centers)), np.int32), nearest(X, centers))


@given(X=awkward_matrices(), k=st.sampled_from([1, 2, 17, 40, 300]), cache=st.sampled_from([0, 8, 12, 999]))
def test_bounds_never_change_the_nearest_center(path, X, k, cache):
    rng = np.random.default_rng(k)
    centers, binning = some_centers(X, k, rng), binning_of(X, None)
    search = AssignmentOnBestPath(path.put(X), None, k, binning, cache)
    for step in (0, 1e-7, 1e-3, 0.1, 1, 1e-3):
        movers = rng.random((k, 1)) < 0.5
        centers = centers + step * movers * (some_centers(X, k, rng) - centers)
        labels = nearest(X, centers).astype(np.int32)
        assert_array_equal(path.get(search.nearest(path.put(centers))), labels)
    assert_array_equal(path.get(search.sums()), label_sums(X, None, k, binning).update(labels))


@pytest.mark.parametrize("d", [2, 7, 24, 300])
@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_a_rounding_away_from_a_boundary(path, d, dtype):
    rng = np.random.default_rng(d)
    centers = rng.standard_normal((20, d))
    first, second = centers[rng.integers(20, size=(2, 500))]
    X = (first + (second - first) * (0.5 + 10.0 ** rng.uniform(-17, -4, (500, 1)))).astype(dtype)
    assert_array_equal(path.get(nearest_center(path.put(X), path.put(centers))), nearest(X, centers))


def test_subnormal_float32_rows(path):
    X = (np.random.default_rng(0).integers(100, size=(200, 9)) * 1e-44).astype(np.float32)
    centers = X[:20].astype(float)
    assert_array_equal(path.get(nearest_center(path.put(X), path.put(centers))), nearest(X, centers))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_tie_between_any_two_centers_never_reads_past_the_last(path, dtype):
    rng = np.random.default_rng(0)
    for first in range(0, 32, 8):
        held = rng.standard_normal((64, 19))
        held[32] = held[first]
        held[37:] = row = (held[first] + 0.01).astype(dtype)
        X = np.r_[[row], held[:37]].astype(dtype)
        assert path.get(nearest_center(path.put(X), path.put(held)[:37, :]))[0] == first
