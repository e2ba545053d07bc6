"""How alike the clusterings of different subsamples are (Ben-Hur, Elisseeff and Guyon, 2002)."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust._algorithms.choose_k.fitting import fit_each
from gpuclust._data.in_memory import Rows
from gpuclust._ops.sums import totals_by_label
from gpuclust._runtime.arrays import Array, HostArray, namespace
from gpuclust._runtime.progress import progress

# The share of the rows in each subsample. With more, two subsamples are so alike that any k looks stable. With fewer,
# small clusters vanish from them.
SUBSAMPLE_SHARE = 0.8


class _Subsample(NamedTuple):
    """Some rows, and their clusters for each k."""

    chosen: Array  # row numbers, in rising order
    labelings: list[Array]


def stability(clusterer: Any, ks: list[int], rows: Rows, n_resamples: int, rng: np.random.Generator) -> HostArray:
    """Return, for each k, the mean agreement between the clusters of each subsample and those of the next.

    It is NaN for k=1, which can't disagree.
    """
    size = max(math.ceil(SUBSAMPLE_SHARE * rows.n_present), ks[-1])
    present = rows.present_numbers()
    agreements = []
    earlier = None
    with progress("stability", n_resamples) as advance:
        for _ in range(n_resamples):
            later = _cluster_subsample(clusterer, ks, rows, rows.sample(size, rng, among=present))
            if earlier is not None:
                agreements.append(_agreements(earlier, later, rows))
            earlier = later
            advance()
    return np.where(np.array(ks) > 1, np.mean(agreements, axis=0), np.nan)


def _cluster_subsample(clusterer: Any, ks: list[int], rows: Rows, chosen: Array) -> _Subsample:
    """Fit each k to the chosen rows. The clusterer gets them and their weights in the user's kind of array."""
    block = rows.whole.take(chosen)
    weights = None if block.weights is None else rows.result(rows.at_given_weights(block.weights))
    fits = fit_each(clusterer, ks, rows.result(block.X), weights, Rows(block.X))
    return _Subsample(chosen, [fit.labels for fit in fits])


def _agreements(first: _Subsample, second: _Subsample, rows: Rows) -> list[float]:
    """Return, for each k, the adjusted Rand index of two subsamples' clusters, on the rows that are in both."""
    xp = rows.xp
    places = xp.searchsorted(second.chosen[:-1], first.chosen)  # without the last, so that every place exists
    is_shared = xp.take(second.chosen, places) == first.chosen
    weights = rows.whole.weights_at(first.chosen[is_shared])
    return [
        adjusted_rand_index(one[is_shared], xp.take(other, places[is_shared]), weights)
        for one, other in zip(first.labelings, second.labelings, strict=True)
    ]


def adjusted_rand_index(first: Array, second: Array, weights: Array) -> float:
    """Return how well two labelings agree: 1 if they make the same clusters, and about 0 if only by chance.

    A pair of different rows counts by the product of their weights. Labels are int32, and -1 is one like any other.
    """
    xp = namespace(first)
    with_itself = float(xp.sum(weights * weights))
    in_first, in_second, in_both, overall = (
        _pair_weight(labels, weights) - with_itself
        for labels in (first, second, xp.astype(first, xp.int64) * 2**32 + second, xp.zeros_like(first))
    )
    if in_first == in_both == in_second:
        return 1.0
    by_chance = in_first * in_second / overall
    return (in_both - by_chance) / ((in_first + in_second) / 2 - by_chance)


def _pair_weight(labels: Array, weights: Array) -> float:
    """Return the total weight of the ordered pairs of rows that share a label, with each row also paired to itself."""
    xp = namespace(labels)
    values, groups = xp.unique_inverse(labels)
    sizes = totals_by_label(weights, None, xp.astype(groups, xp.int32), values.shape[0]).by_label()
    return math.fsum(sizes * sizes)
