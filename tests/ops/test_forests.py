"""Components, the condensed tree and the choice of clusters from it, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gpuclust._algorithms.density import selection
from gpuclust._algorithms.density.hierarchy import Hierarchy, condensed, stabilities
from gpuclust._ops import forests
from gpuclust._ops.portable import subtrees
from gpuclust._runtime.arrays import map_arrays, to_host
from gpuclust._runtime.scatter import least_at

SHAPES = ["random", "chain", "star", "comb"]


def random_tree(shape, n, rng):
    """Return the int32 ends of a tree's edges, with the vertices numbered at random."""
    later = np.arange(1, n)
    earlier = {
        "random": rng.integers(later),
        "chain": later - 1,
        "star": 0 * later,
        "comb": np.where(later % 4, later - 1, later - 4),
    }[shape]
    names = rng.permutation(n).astype(np.int32)
    return names[earlier], names[later]


def components(n, firsts, seconds):
    return connected_components(coo_array((np.ones(len(firsts)), (firsts, seconds)), (n, n)), directed=False)[1]


def lowest_of_each(labels):
    return np.unique(labels, return_index=True)[1][labels]


@pytest.mark.parametrize("n", [1, 2, 40, 700])
def test_partners_are_joined_by_a_forest_even_through_long_cycles(path, n):
    rng = np.random.default_rng(n)
    for partners in rng.integers(n, size=n), rng.permutation(n), np.maximum(np.arange(n) - 1, 0):
        given = path.put(partners.astype(np.int32)) + 0
        numbers, n_sets, is_needed = map_arrays(path.get, forests.kernels_like(given).join_partners(given))
        expected = components(n, np.arange(n), partners)
        assert_array_equal(lowest_of_each(numbers), lowest_of_each(expected))
        assert n_sets == numbers.max() + 1 == expected.max() + 1 == n - is_needed.sum()
        assert_array_equal(components(n, np.flatnonzero(is_needed), partners[is_needed]), expected)


@pytest.mark.parametrize(("n", "n_links"), [(1, 0), (50, 0), (300, 200), (300, 900)])
def test_each_item_finds_the_lowest_that_it_is_connected_to(path, n, n_links):
    firsts, seconds = np.random.default_rng(n).integers(n, size=(2, n_links), dtype=np.int32)
    found = forests.kernels_like(path.put(np.ones(n))).lowest_connected(n, path.put(firsts), path.put(seconds))
    assert_array_equal(path.get(found, np.int32), lowest_of_each(components(n, firsts, seconds)))


def condensed_by_definition(edges, cores, weights, least_size):
    """Raise the level one length at a time. A cluster is named by its level and its first row when it forms."""
    n = len(weights)
    parents, current, entries = {}, [None] * n, [None] * n
    for level in np.unique(np.r_[edges.lengths, cores]):
        sets = components(n, edges.firsts[edges.lengths <= level], edges.seconds[edges.lengths <= level])
        for label in np.flatnonzero(np.bincount(sets, weights) >= least_size):
            rows = np.flatnonzero(sets == label)
            if len(rows) == 1 and cores[rows[0]] > level:
                continue
            met = {current[row] for row in rows} - {None}
            cluster = next(iter(met)) if len(met) == 1 else (level, rows[0])
            parents |= dict.fromkeys(met, cluster) | {cluster: None}
            for row in rows:
                current[row] = cluster
                entries[row] = entries[row] or (cluster, level)
    return parents, entries


def random_problem(shape, seed):
    rng = np.random.default_rng(seed)
    n = [1, 2, 30, 150][seed % 4]
    firsts, seconds = random_tree(shape, n, rng)
    lengths = 1.0 + (rng.integers(6, size=n - 1) if seed % 3 else rng.random(n - 1))
    lengths = np.sort(lengths) if shape == "chain" and seed % 2 else lengths  # which makes the deepest dendrogram
    order = lengths.argsort()
    weights = rng.choice([0, 0.5, 1, 1, 5], n)
    weights[0] = 4
    return forests.Edges(lengths[order], firsts[order], seconds[order]), rng.choice([0.5, 1], n), weights


@pytest.mark.parametrize("shape", SHAPES)
def test_the_condensed_tree_follows_its_definition(path, shape):
    for seed in range(12):
        edges, cores, weights = random_problem(shape, seed)
        tree = condensed(map_arrays(lambda x: path.put(x) + 0, edges), path.put(cores), path.put(weights), 3)
        tree = map_arrays(path.get, tree)
        parents, entries = condensed_by_definition(edges, cores, weights, 3)
        names = sorted(parents)
        numbers = {name: number for number, name in enumerate(names)} | {None: -1}
        # Clusters that form at one level may be numbered in either order, so match them through their rows.
        matched = np.full(len(names) + 1, -1)
        for ours, (theirs, _) in zip(tree.row_clusters, entries, strict=True):
            while theirs is not None:
                assert matched[ours] in (-1, numbers[theirs]) and tree.deaths[ours] == theirs[0]
                matched[ours] = numbers[theirs]
                ours, theirs = tree.parents[ours], parents[theirs]
            assert ours == -1
        assert sorted(matched[:-1]) == list(range(tree.n_clusters))
        assert_array_equal(tree.row_levels, [level for _, level in entries])


def chosen_one_by_one(tree, is_allowed):
    """Excess of mass, from the leaves up."""
    own = stabilities(tree, tree.sizes())
    below, is_best = np.zeros(tree.n_clusters + 1), np.zeros(tree.n_clusters, bool)
    for cluster, parent in enumerate(tree.parents):
        is_best[cluster] = is_allowed[cluster] and own[cluster] >= below[cluster]
        below[parent] += own[cluster] if is_best[cluster] else below[cluster]
    is_covered = np.zeros(tree.n_clusters + 1, bool)
    for cluster in reversed(range(tree.n_clusters)):
        is_covered[cluster] = is_best[cluster] or is_covered[tree.parents[cluster]]
    return is_best & ~is_covered[tree.parents]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("allows_root", "most_size"), [(False, np.inf), (True, np.inf), (True, 40)])
def test_the_most_stable_clusters_are_those_of_a_pass_from_the_leaves_up(path, shape, allows_root, most_size):
    rng = np.random.default_rng(0)
    n = 400
    later = np.arange(1, n)
    earlier = {"random": rng.integers(later), "chain": later - 1, "star": 0 * later, "comb": (later - 1) & ~1}[shape]
    parents = np.r_[(n - 1 - earlier)[::-1], -1].astype(np.int32)
    deaths = np.sort(rng.lognormal(0, 3, n))
    births = np.r_[deaths[parents[:-1]], 2 * deaths[-1]]
    row_levels = deaths + (births - deaths) * rng.random(n) ** 4
    tree = Hierarchy(parents, deaths, np.arange(n, dtype=np.int32), row_levels, np.ceil(rng.lognormal(0, 2, n)))
    found = selection.most_stable(map_arrays(path.put, tree), allows_root, most_size)
    is_allowed = (tree.sizes() <= most_size) & ((parents >= 0) | allows_root)
    assert_array_equal(to_host(found), chosen_one_by_one(tree, is_allowed))


def test_a_close_call_between_a_cluster_and_its_descendants_goes_the_same_way_on_every_path(path):
    rng = np.random.default_rng(0)
    parents = np.r_[np.full(30, 30), -1].astype(np.int32)
    for _ in range(20):
        values = rng.random(31)
        values[-1] = values[:-1].sum()
        found = forests.kernels_like(path.put(values)).beats_descendants(path.put(parents), path.put(values))
        assert_array_equal(path.get(found), subtrees.beats_descendants(parents, values))


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.int32])
def test_the_least_at_each_place_keeps_every_bit(path, dtype):
    rng = np.random.default_rng(0)
    places, values = rng.integers(40, size=100), (1e9 * rng.standard_normal(100) ** 3 / 50).astype(dtype)
    expected = np.full(50, 2 * 10**9, dtype)
    np.minimum.at(expected, places, values)
    assert_array_equal(path.get(least_at(path.put(places), path.put(values), 50, 2 * 10**9), dtype), expected)
