"""The single-linkage dendrogram of a spanning tree, built by contracting the tree, in parallel array steps.

The idea is that of PANDORA (Sao, Prokopenko and Lebrun-Grandié, 2024). Here the dendrogram is first found as a *line*:
an order of the rows, with an edge in each *gap* between two, such that every subtree is a run of rows. An edge is known
by its *rank*, its place in the order of length. Its subtree reaches to the nearest gap of higher rank on either side.
"""

from typing import NamedTuple

from gpuclust._ops.forests import Dendrogram
from gpuclust._runtime.arrays import Array, device_of, namespace, row_numbers
from gpuclust._runtime.scatter import chain_ends, inverse_of, least_at, written_at
from gpuclust._runtime.sorting import ranks_among

END = 2**31 - 1  # the rank in the gaps at both ends of a line, which is higher than any edge's


class _Line(NamedTuple):
    """Some vertices in a row, and the gaps around them."""

    places: Array  # of each vertex
    gaps: Array  # the rank before each place, and one more after the last


def dendrogram(firsts: Array, seconds: Array, weights: Array) -> Dendrogram:
    """Return the dendrogram of a spanning tree whose int32 edges come shortest first. Sums of weights must be exact."""
    xp = namespace(weights)
    n_rows = weights.shape[0]
    ranks = xp.astype(row_numbers(firsts), xp.int32)
    places, gaps = _line_of(firsts, seconds, ranks)

    # Find the two gaps that bound each node's run of rows.
    own_gaps = inverse_of(gaps[1:-1]) + 1
    lefts = xp.concat([places, n_rows - _first_above(xp.flip(gaps), n_rows - own_gaps + 1, ranks)])
    rights = xp.concat([places + 1, _first_above(gaps, own_gaps + 1, ranks)])

    parent_ranks = xp.minimum(xp.take(gaps, lefts), xp.take(gaps, rights))
    parent_ranks[-1] = n_rows - 2  # the root is the last node
    weight_before = xp.cumulative_sum(written_at(xp.empty_like(weights), places, weights), include_initial=True)
    return Dendrogram(n_rows + parent_ranks, xp.take(weight_before, rights) - xp.take(weight_before, lefts))


def _line_of(firsts: Array, seconds: Array, ranks: Array) -> _Line:
    """Return the line of a tree that has these edges, in order of rank, and one vertex more than edges.

    Each vertex takes its lowest edge. That joins the vertices into groups, at most half as many, each of which grows
    outwards from a *seed*. The other edges form a tree of the groups, whose line is found first. A seed takes its
    group's place there. Any other vertex joins whichever subtree holds its group when its own edge is added, so it goes
    at the end of that subtree's run.
    """
    xp = namespace(ranks)
    n_edges = ranks.shape[0]
    vertices = xp.arange(n_edges + 1, dtype=xp.int32, device=device_of(ranks))
    end = xp.full(1, END, dtype=xp.int32, device=device_of(ranks))
    if n_edges == 0:
        return _Line(vertices, xp.concat([end, end]))

    edges = vertices[:-1]
    lowest = xp.minimum(least_at(firsts, edges, n_edges + 1, END), least_at(seconds, edges, n_edges + 1, END))
    partners = (xp.take(firsts, lowest) - vertices) + xp.take(seconds, lowest)
    is_seed = (xp.take(partners, partners) == vertices) & (vertices < partners)
    groups = xp.take(ranks_among(is_seed), chain_ends(xp.where(is_seed, vertices, partners)))

    first_groups, second_groups = xp.take(groups, firsts), xp.take(groups, seconds)
    (between,) = xp.nonzero(first_groups != second_groups)
    coarse = _line_of(*(xp.take(x, between) for x in (first_groups, second_groups, ranks)))

    group_places = xp.take(coarse.places, groups)
    joining_ranks = xp.where(is_seed, -1, xp.take(ranks, lowest))
    run_ends = _first_above(coarse.gaps, group_places + 1, joining_ranks)
    order = xp.astype(xp.argsort((xp.astype(run_ends, xp.int64) << 32) + joining_ranks, stable=False), xp.int32)
    gaps = xp.where(is_seed, xp.take(coarse.gaps, group_places), joining_ranks)
    return _Line(inverse_of(order), xp.concat([xp.take(gaps, order), end]))


def _first_above(values: Array, starts: Array, limits: Array) -> Array:
    """Return, for each start, the first place from there on whose value is above its limit. The last value must be.

    A search looks at the pair of places in which it starts. If that fails, it goes on among the maxima of the pairs.
    """
    xp = namespace(values)
    found = xp.where(xp.take(values, starts) > limits, starts, starts | 1)
    (unfinished,) = xp.nonzero(xp.take(values, found) <= limits)
    if unfinished.shape[0] == 0:
        return found
    values = xp.concat([values, values[-1:]]) if values.shape[0] % 2 else values
    limits = xp.take(limits, unfinished)
    next_pairs = (xp.take(starts, unfinished) >> 1) + 1
    pair_starts = 2 * _first_above(xp.maximum(values[::2], values[1::2]), next_pairs, limits)
    return written_at(found, unfinished, xp.where(xp.take(values, pair_starts) > limits, pair_starts, pair_starts + 1))
