"""An approximate search for each row's nearest rows, for many wide rows, among which an exact one compares all pairs.

k-means cuts the rows into *cells*. Each row is listed in the few cells whose centres are nearest it, and searches only
the list of its own cell. Every step is exact, so a seed gives the same neighbours on every device.
"""

from itertools import pairwise

import numpy as np

from gpuclust._algorithms.kmeans.assignment import assigned
from gpuclust._algorithms.kmeans.lloyd import lloyd
from gpuclust._algorithms.kmeans.sample import uniform_sample
from gpuclust._data.sparse import hold
from gpuclust._index.tree import TreeIndex
from gpuclust._model.metrics import EUCLIDEAN
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.tree import WIDE_FEATURES
from gpuclust._runtime.arrays import Array, as_float64, cast, namespace, row_numbers, to_host
from gpuclust._runtime.progress import progress
from gpuclust._runtime.scatter import inverse_of
from gpuclust._runtime.sorting import sort_by_label
from gpuclust._runtime.sparse import is_sparse
from gpuclust._runtime.tiles import take

MOST_EXACT_ROWS = 15_000  # up to here an exact search is about as quick
ROWS_PER_CELL = 400  # smaller cells follow the data more closely, but each costs an index
CELLS_PER_ROW = 8  # in which it is listed; more find more of the true neighbours, and take longer
TRAINING_ROWS_PER_CELL = 40  # from which the centres are found; more give rounder cells, and take longer
TRAINING_ITERATIONS = 8


def is_worth_cells(points: object, k: int) -> bool:
    """Return whether these points are dense, wide and so many that a search of nearby cells pays."""
    if not isinstance(points, Points) or is_sparse(points.X):
        return False
    return points.n_rows > MOST_EXACT_ROWS and points.X.shape[1] >= WIDE_FEATURES and k <= ROWS_PER_CELL


def nearest_in_cells(points: Points, k: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the squared distances and the numbers of about each row's k nearest rows, itself included."""
    xp = namespace(points.X)
    n_cells = points.n_rows // ROWS_PER_CELL
    X = points.written_out(points.X.dtype)  # rounding unit vectors costs far less than the cells do
    centers = cast(_cell_centers(X, n_cells, rng), X.dtype)
    _, cells = TreeIndex(centers).k_nearest(CELLS_PER_ROW, X)
    members, member_starts = sort_by_label(xp.asarray(cells[:, 0], copy=True), n_cells)
    entries, list_starts = sort_by_label(xp.reshape(cells, (-1,)), n_cells)
    listed = xp.astype(entries // CELLS_PER_ROW, xp.int32)

    found = []
    bounds = zip(pairwise(to_host(member_starts).tolist()), pairwise(to_host(list_starts).tolist()), strict=True)
    with progress("neighbours", n_cells) as advance:
        for own, near in bounds:
            candidates = listed[slice(*near)]
            if candidates.shape[0] < k:  # a cell of a few outliers
                candidates = xp.astype(row_numbers(X), xp.int32)
            if own[0] < own[1]:
                squared, places = TreeIndex(take(X, candidates)).k_nearest(k, take(X, members[slice(*own)]))
                found.append((squared, xp.reshape(xp.take(candidates, xp.reshape(places, (-1,))), places.shape)))
            advance()
    place_of = inverse_of(members)
    squared, rows = (take(xp.concat(parts), place_of) for parts in zip(*found, strict=True))
    return squared, rows


def _cell_centers(X: Array, n_cells: int, rng: np.random.Generator) -> Array:
    """Return the centres of the cells, from a short k-means of a sample."""
    sample = hold(uniform_sample(hold(X), TRAINING_ROWS_PER_CELL * n_cells, rng).X)
    start = as_float64(sample.take(rng.choice(sample.n_rows, n_cells, replace=False)))
    return lloyd(assigned(sample, n_cells), start, TRAINING_ITERATIONS, 0.0, EUCLIDEAN).centers
