"""GF-FCM on rows that have no places of their own: windows are made of near rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from gpuclust._algorithms.fuzzy.feature_maps import FeatureMap
from gpuclust._algorithms.fuzzy.guided_fit import GuidedSolution, Settings, guided_fit, unfiltered_memberships
from gpuclust._data.in_memory import Rows
from gpuclust._index.repeats import all_repeats
from gpuclust._index.tree import TreeIndex
from gpuclust._ops.fuzzy import as_memberships
from gpuclust._runtime.arrays import Array, as_float64, contiguous, namespace


def fit_among_neighbors(rows: Rows, k: int, settings: Settings, rng: np.random.Generator) -> GuidedSolution:
    xp, present = rows.xp, rows.present(rows.X)
    firsts, places = repeats = all_repeats(TreeIndex(present))  # copies would fill the windows
    weights = repeats.totals(rows.present(rows.weights))
    distinct = Rows(contiguous(xp.take(present, firsts, axis=0)), weights)
    found = guided_fit(distinct, k, settings, rng)
    if rows.n_present == rows.n_rows:
        memberships = xp.take(found.memberships, places, axis=0)
    else:
        index = TreeIndex(distinct.X)
        memberships = memberships_near(
            rows.X, found.arrays, found.kernel, found.m, index, partial(xp.take, found.memberships, axis=0)
        )
        firsts = xp.take(xp.nonzero(rows.weights)[0], firsts)
    return replace(found, memberships=memberships, arrays=found.arrays | {"rows": distinct.X, "firsts": firsts})


def memberships_near(
    X: Array, fitted: FeatureMap, kernel: str | None, m: float, index: TreeIndex, known: Callable[[Array], Array]
) -> Array:
    """Memberships from the centres, plus what the filter did to the nearest training row.

    `index` holds the distinct training rows, and `known` returns the memberships of some of those.
    """
    xp = namespace(X)
    squared, nearest = index.k_nearest(1, X)
    here, at_nearest = (
        as_float64(unfiltered_memberships(points, fitted, kernel, m))
        for points in (X, xp.take(index.points.X, nearest[:, 0], axis=0))
    )
    there = known(nearest[:, 0])
    moved = as_memberships(there + (here - at_nearest))
    return xp.where(squared == 0, there, xp.astype(moved, xp.result_type(there, X)))
