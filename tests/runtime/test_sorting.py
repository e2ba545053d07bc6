"""What is done through a sort, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpuclust import backend
from gpuclust._runtime.sorting import largest_values, least_by_label


@given(n=st.integers(1, 9000), count=st.integers(1, 40))
def test_largest_values(path, n, count):
    values = np.random.default_rng(n).integers(500, size=n).astype(float)
    largest, rows = map(path.get, largest_values(path.put(values), count))
    assert_array_equal(rows, np.argsort(-values, kind="stable")[:count])
    assert_array_equal(largest, values[rows])


@pytest.mark.parametrize("count", [1, 3, 260])
def test_least_by_label_across_tiles(path, count):
    rng = np.random.default_rng(0)
    values, labels = rng.integers(50, size=999).astype(float), rng.choice([0, 2, 3, 5], 999).astype(np.int32)
    with backend.config(memory_limit=20_000):
        least, rows = map(path.get, least_by_label(path.put(values), path.put(labels), 7, count))
    table = np.where(labels == np.arange(7)[:, None], values, np.inf)
    assert_array_equal(least, np.sort(table)[:, :count])
    assert_array_equal(rows[least < np.inf], np.argsort(table, kind="stable")[:, :count][least < np.inf])
