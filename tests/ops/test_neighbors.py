"""The neighbour primitives against float64 brute force."""

import numpy as np
import pytest
from conftest import Path
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from reference import KINDS, awkward_matrices, awkward_rows, squared_distances
from scipy.sparse.csgraph import connected_components

from gpuclust import backend
from gpuclust._index import tree as neighbors
from gpuclust._index.tree import TreeIndex
from gpuclust._ops.cpu import listed, scan, scan_nearest
from gpuclust._ops.cuda import k_nearest as cuda_k_nearest

NUMPY = Path("numpy-tuned", np, "cpu")


@pytest.fixture
def path(kernel_path):
    return kernel_path


def check_radius_index(path, X, quantile):
    """The radius is a distance that occurs, so some pair lies exactly on the edge of the ball."""
    rng, squared = np.random.default_rng(len(X)), squared_distances(X, X)
    radius = float(np.quantile(squared, quantile, method="lower"))
    inside, index = squared <= radius, TreeIndex(path.put(X)).within(radius)

    for weights in (None, rng.choice([0, 0.25, 3], len(X))):
        totals = inside.sum(axis=1) if weights is None else inside @ weights
        for need in (1, int(np.median(totals)) + 1, max(1, int(np.quantile(totals, 0.3)))):
            chosen, members = index.weigh(path.put(weights), need) >= float(need), totals >= need
            assert_array_equal(path.get(index.by_row(chosen), bool), members)

    labels, expected = index.link(chosen), np.full(len(X), -1)
    expected[members] = connected_components(inside[members][:, members])[1]
    assert_array_equal(path.get(index.by_row(labels), np.int32), expected)

    least = np.where(inside & members, expected, len(X)).min(axis=1)
    assert_array_equal(path.get(index.by_row(index.spread(labels)), np.int32), np.where(least < len(X), least, -1))
    assert_array_equal([path.get(x, np.int64) for x in index.pairs(measures=False)[:2]], np.nonzero(inside))


@given(X=awkward_matrices(), quantile=st.sampled_from([0, 0.005, 0.02, 0.1, 0.5, 1]))
def test_radius_index(path, X, quantile):
    check_radius_index(path, X, quantile)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "d", "dtype"), [(2301, 2, np.float32), (701, 17, np.float64)])
def test_radius_index_on_a_deep_tree(path, kind, n, d, dtype):
    check_radius_index(path, awkward_rows(kind, n, d, dtype), 0.003)


def test_radius_index_in_small_tiles(path):
    with backend.config(memory_limit="8MB"):
        check_radius_index(path, awkward_rows("plain", 900, 3, np.float64), 0.1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [2, 9, 300])
def test_rows_a_rounding_away_from_the_radius(path, d, dtype):
    rng = np.random.default_rng(d)
    directions = rng.standard_normal((300, d))
    queries = (directions / np.linalg.norm(directions, axis=1, keepdims=True)).astype(dtype)
    X = np.r_[np.zeros((1, d)), 5 * queries[:40]].astype(dtype)
    found = TreeIndex(path.put(X), path.put(np.zeros(41, np.int32))).least_label_within(1.0, path.put(queries))
    expected = squared_distances(queries, X[:1])[:, 0] <= 1
    assert 30 < expected.sum() < 270
    assert_array_equal(path.get(found) == 0, expected)


def queries_for(X, count, dtype):
    rng = np.random.default_rng(count)
    first, second = X[rng.integers(len(X), size=(2, count))].astype(float)
    return np.where(rng.random((count, 1)) < 0.5, first, first / 2 + second / 2).astype(dtype or X.dtype)


@given(X=awkward_matrices(), count=st.sampled_from([1, 150]), dtype=st.sampled_from([None, np.float64]))
def test_least_label_for_new_rows(path, X, count, dtype):
    queries, labels = queries_for(X, count, dtype), np.random.default_rng(0).integers(30, size=len(X), dtype=np.int32)
    squared = squared_distances(queries, X)
    radius = float(np.quantile(squared, 0.03, method="lower"))
    least = np.where(squared <= radius, labels, 99).min(axis=1)
    found = TreeIndex(path.put(X), path.put(labels)).least_label_within(radius, path.put(queries))
    assert_array_equal(path.get(found, np.int32), np.where(least == 99, -1, least))


def check_k_nearest(path, X, queries, k):
    distances, indices = TreeIndex(path.put(X)).k_nearest(k, None if queries is X else path.put(queries))
    squared = squared_distances(queries, X)
    expected = np.argsort(squared, axis=1, kind="stable")[:, :k]
    assert_array_equal(path.get(indices, np.int32), expected)
    assert_array_equal(path.get(distances, np.float64), np.take_along_axis(squared, expected, axis=1))


@given(X=awkward_matrices(), k=st.sampled_from([1, 2, 11, 70, 400]), count=st.sampled_from([None, 1, 150]))
def test_k_nearest(path, X, k, count):
    check_k_nearest(path, X, X if count is None else queries_for(X, count, None), min(k, len(X)))


@pytest.mark.parametrize("kind", KINDS)
def test_k_nearest_on_a_deep_tree(path, kind):
    X = awkward_rows(kind, 4500, 3, np.float32)
    check_k_nearest(path, X, queries_for(X, 200, np.float64), 7)
    X = X[:1100]
    check_k_nearest(path, X, X, 5)


def test_an_index_builds_its_tree_once(path, monkeypatch):
    X, sizes, build = awkward_rows("plain", 300, 20, np.float32), [], neighbors._build_tree
    monkeypatch.setattr(neighbors, "_build_tree", lambda *a, **k: (sizes.append(a[1].X.shape[0]), build(*a, **k))[1])
    index = TreeIndex(path.put(X))
    index.within(9.0).weigh(None, 3)
    index.k_nearest(2)
    index.k_nearest(2, path.put(X[:5]))
    assert sizes == [300, 5]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "dtype"), [(19, np.float64), (210, np.float32)])
@pytest.mark.parametrize("scans", [False, True])
def test_wide_rows_give_the_same_by_walk_and_by_scan(monkeypatch, kind, d, dtype, scans):
    X = awkward_rows(kind, 1100, d, dtype)
    monkeypatch.setattr(scan, "LEAST_SHARE_IN_REACH", -1 if scans else 2)
    monkeypatch.setattr(scan_nearest, "ALWAYS_SCANNED", 0)
    with backend.config(kernels="tuned", n_threads=3):
        check_radius_index(NUMPY, X, 0.01)
        check_k_nearest(NUMPY, X, X, 6)
        check_k_nearest(NUMPY, X, queries_for(X, 300, None), 6)


def test_a_scan_whose_pairs_outgrow_their_memory_gives_way_to_the_walk(monkeypatch):
    monkeypatch.setattr(listed, "cache_bytes_per_row", lambda *_: 20)
    with backend.config(kernels="tuned"):
        check_radius_index(NUMPY, awkward_rows("plain", 1100, 20, np.float32), 0.2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("d", "k", "dtype"), [(50, 1, np.float32), (70, 40, np.float64), (128, 9, np.float32), (130, 5, np.float32)]
)
def test_k_nearest_among_enough_wide_rows_for_a_sweep(walk_path, kind, d, k, dtype):
    X = awkward_rows(kind, 1100, d, dtype)
    check_k_nearest(walk_path, X, queries_for(X, 40, dtype), k)


@pytest.mark.parametrize("d", [3, 64])
def test_k_nearest_in_small_batches_with_heaps_off_the_chip(walk_path, monkeypatch, d):
    monkeypatch.setattr(cuda_k_nearest, "most_shared_bytes", lambda _: 0)
    monkeypatch.setattr(cuda_k_nearest, "tile_rows", lambda *_: 1)
    X = awkward_rows("plain", 600, d, np.float32)
    X[:200] = X[0]  # too many ties for a list
    check_k_nearest(walk_path, X, X, 6)
