"""The filter's parts against the paper's equations, written out as loops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from literal_gf_fcm import literal_filter, literal_windows
from numpy.testing import assert_allclose, assert_array_equal
from reference import awkward_matrices

from gpuclust._algorithms.fuzzy.filter import GuidedFilter
from gpuclust._algorithms.fuzzy.loop import entropy_weights, new_centers, share_out
from gpuclust._algorithms.fuzzy.windows import mutual_windows
from gpuclust._index.repeats import all_repeats
from gpuclust._index.tree import TreeIndex
from gpuclust._ops.fuzzy import fuzzy_sweep


def sample(n=61, d=3, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, d)) * rng.uniform(0.5, 3, d), rng.dirichlet(np.ones(7), n), rng.dirichlet(np.ones(d))


def windows_of(X, n_neighbors):
    squared, nearest = TreeIndex(X).k_nearest(min(n_neighbors + 1, X.shape[0]))
    return mutual_windows(nearest, squared < np.inf)


def filtered(path, X, values, weights, eps=0.01, n_neighbors=6):
    windows = windows_of(path.put(X), n_neighbors)
    guided = GuidedFilter(windows, path.put(X), path.put(X[0]), path.put(weights), path.put(eps * X.var(axis=0)))
    return path.get(guided.apply(path.put(values)))


@given(X=awkward_matrices(most_rows=120), n_neighbors=st.sampled_from([1, 10, 200]))
def test_windows_are_the_mutual_neighbours(path, X, n_neighbors):
    X = np.unique(X, axis=0)
    members, in_use, mirror_slots = map(path.get, windows_of(path.put(X), n_neighbors))
    windows = [set(row[used]) for row, used in zip(members, in_use, strict=True)]
    assert windows == [set(window) for window in literal_windows(X, n_neighbors)]
    assert all(row in windows[row] and all(row in windows[other] for other in windows[row]) for row in range(len(X)))
    assert (members[members, mirror_slots] == np.arange(len(X))[:, None]).all()


@given(n=st.integers(2, 50), d=st.integers(1, 12), eps=st.sampled_from([1e-3, 0.01, 10]), seed=st.integers(0, 99))
def test_blocks_agree_with_the_literal_loop_and_rows_sum_to_one(path, n, d, eps, seed):
    X, memberships, weights = sample(n, d, seed)
    found = filtered(path, X, memberships, weights, eps)
    assert_allclose(
        found, literal_filter(X, literal_windows(X, 6), memberships, weights, eps * X.var(axis=0)), atol=1e-12, rtol=0
    )
    assert_allclose(found.sum(axis=1), 1, atol=1e-12, rtol=0)


def test_the_map_is_symmetric_by_window_size_with_eigenvalues_from_0_to_1(path):
    X, _, weights = sample()
    W, sizes = filtered(path, X, np.eye(len(X)), weights), np.array([len(window) for window in literal_windows(X, 6)])
    assert_allclose(sizes[:, None] * W, (sizes[:, None] * W).T, atol=1e-12)
    values = np.linalg.eigvalsh(np.sqrt(sizes)[:, None] * W / np.sqrt(sizes))
    assert values.min() > -1e-12 and values.max() == pytest.approx(1, abs=1e-12)


def test_a_huge_eps_gives_the_window_mean_twice(path):
    X, memberships, weights = sample()
    means = np.array([np.isin(np.arange(len(X)), window) / len(window) for window in literal_windows(X, 6)])
    assert_allclose(filtered(path, X, memberships, weights, eps=1e14), means @ means @ memberships, atol=1e-12)


def test_a_tiny_eps_keeps_a_lone_feature(path):
    X, _, weights = sample(d=1)
    assert_allclose(filtered(path, X, X, weights, eps=1e-18), X, atol=1e-10)


def test_a_row_alone_in_its_window_is_left_as_it_is(path):
    X, memberships, weights = sample()
    X[5] = 1e3
    assert_array_equal(filtered(path, X, memberships, weights)[5], memberships[5])


@given(X=awkward_matrices())
def test_distinct_rows(path, X):
    weights = 10.0 ** np.random.default_rng(0).uniform(-20, 20, len(X))
    repeats = all_repeats(TreeIndex(path.put(X)))
    firsts, places, sums = map(path.get, (*repeats, repeats.totals(path.put(weights))))
    assert_array_equal(firsts, np.sort(np.unique(X, axis=0, return_index=True)[1]))
    assert_array_equal(X[firsts][places], X)
    assert_allclose(sums, np.bincount(places, weights), rtol=1e-12)


@pytest.mark.parametrize("entropy", [0.05, 0.5])
def test_the_weighted_objective_is_the_stated_one_and_never_rises(path, entropy):
    X, _, _ = sample(200, 5)
    X[::2, 0] += 8
    variances, weights, centers, objectives = X.var(axis=0), np.full(5, 0.2), X[:3] + 0.1, []
    sweep = fuzzy_sweep(path.put(X), None, 3, X[0], share_out)
    reweigh = entropy_weights(variances, 200, entropy)
    for _ in range(12):
        sums = sweep.step(centers, 1.5, np.sqrt(weights))
        centers, (weights, objective) = new_centers(sums, centers), reweigh(sums)
        pulls = path.get(sweep.memberships) ** 1.5
        R = np.einsum("ji,jif->f", pulls, (X[:, None] - centers) ** 2) / (200 * variances)
        p = variances / variances.sum()
        q = p * weights / (p @ weights)
        assert objective == pytest.approx(q @ R + entropy * q @ np.log(q / p))
        objectives.append(objective)
    assert (np.diff(objectives) < 1e-14).all()
