"""Distances against float64 brute force."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import awkward_matrices, some_centers, squared_distances

from gpuclust._ops.distances import distances, squared_distance_to_own


@given(X=awkward_matrices(), k=st.sampled_from([1, 5, 16, 35]))
def test_distances(path, X, k):
    centers = some_centers(X, k, np.random.default_rng(k))
    expected = np.sqrt(squared_distances(X, centers))
    found = path.get(distances(path.put(X), path.put(centers)), X.dtype)
    assert_allclose(found, expected, rtol=1e-6 if X.dtype == np.float32 else 1e-9, atol=0)


@given(X=awkward_matrices())
def test_distance_to_own_center_has_the_references_bits(path, X):
    rng = np.random.default_rng(0)
    centers, labels = some_centers(X, 7, rng), rng.integers(7, size=len(X), dtype=np.int32)
    found = squared_distance_to_own(path.put(X), path.put(centers), path.put(labels))
    assert_array_equal(path.get(found, np.float64), squared_distances(X, centers)[np.arange(len(X)), labels])
