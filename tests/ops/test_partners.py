"""Ward's cheapest partners, against brute force."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from reference import awkward_matrices, awkward_rows, squared_distances

from gpuclust import backend
from gpuclust._index.partners import find_partners


def assert_finds_the_cheapest(centers, weights, seekers, put=np.asarray, get=np.asarray):
    squared = squared_distances(centers[seekers], centers)
    costs = squared / (1 / weights[seekers, None] + 1 / weights)
    costs[np.arange(len(seekers)), seekers] = np.inf
    found_costs, partners = map(get, find_partners(put(centers), put(weights), put(seekers)))
    assert_array_equal(partners, np.lexsort((squared, costs))[:, 0])
    assert_array_equal(found_costs, costs.min(axis=1))


@settings(max_examples=settings().max_examples // 4)
@given(
    X=awkward_matrices(150),
    spread=st.sampled_from([0, 1, 30]),
    share=st.sampled_from([0.3, 1]),
    seed=st.integers(0, 99),
)
def test_awkward_clusters(path, X, spread, share, seed):
    rng = np.random.default_rng(seed)
    centers = np.r_[X, X[:1] / 2].astype(float)[: None if path.is_fast else 25]
    weights = 2.0 ** np.round(spread * rng.standard_normal(len(centers)).clip(-3, 1))  # which makes costs tie
    seekers = np.union1d(0, np.flatnonzero(rng.random(len(centers)) < share))
    assert_finds_the_cheapest(centers, weights, seekers, path.put, path.get)


@pytest.mark.parametrize("kind", ["plain", "grid", "two_far_groups", "sentinels", "mixed_scales"])
@pytest.mark.parametrize("n_features", [3, 20])
@pytest.mark.parametrize("step", [1, 3])
def test_the_kernels_on_many_blocks(kind, n_features, step):
    centers = awkward_rows(kind, 900, n_features, np.float64)
    with backend.config(kernels="tuned"):
        assert_finds_the_cheapest(centers, np.random.default_rng(0).geometric(0.3, 900) * 1.0, np.arange(0, 900, step))
