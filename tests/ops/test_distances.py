"""Distances against float64 brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import awkward_matrices, some_centers, squared_distances

from gpuclust._index.centers import PreparedCenters
from gpuclust._ops.distances import squared_distance_to_own


@given(X=awkward_matrices(), k=st.sampled_from([1, 5, 16, 35]))
def test_distances(path, X, k):
    centers = some_centers(X, k, np.random.default_rng(k))
    expected = np.sqrt(squared_distances(X, centers))
    found = path.get(PreparedCenters(centers).distances(path.put(X)), X.dtype)
    assert_allclose(found, expected, rtol=1e-4 if X.dtype == np.float32 else 1e-9, atol=0)


@given(X=awkward_matrices())
def test_distance_to_own_center_has_the_references_bits(path, X):
    rng = np.random.default_rng(0)
    centers, labels = some_centers(X, 7, rng), rng.integers(7, size=len(X), dtype=np.int32)
    found = squared_distance_to_own(path.put(X), path.put(centers), path.put(labels))
    assert_array_equal(path.get(found, np.float64), squared_distances(X, centers)[np.arange(len(X)), labels])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("d", "k"), [(3, 9), (30, 40), (700, 70)])
def test_distances_keep_their_digits_at_every_closeness(path, dtype, d, k):
    rng = np.random.default_rng(d)
    centers = rng.normal(5, 1, (k, d)).astype(dtype).astype(float)
    gaps = np.r_[0, np.logspace(-6, 1, 299)][:, None] * rng.normal(size=(300, d))
    X = (centers[rng.integers(k, size=300)] + gaps).astype(dtype)
    found = path.get(PreparedCenters(centers).distances(path.put(X)), dtype)
    assert_allclose(found, np.sqrt(squared_distances(X, centers)), rtol=1e-4 if dtype == np.float32 else 1e-9, atol=0)
