"""An approximate search for each row's nearest rows, for many wide rows, among which an exact one compares all pairs.

k-means cuts the rows into *cells*. Each row is listed in the few cells whose centres are nearest it, and searches only
the list of its own cell. Every step is exact, so a seed gives the same neighbours on every device.
"""

import numpy as np

from gpuclust._algorithms.kmeans.assignment import assigned
from gpuclust._algorithms.kmeans.lloyd import lloyd
from gpuclust._algorithms.kmeans.sample import uniform_sample
from gpuclust._data.parameters import with_jobs
from gpuclust._data.sparse import hold
from gpuclust._index.tree import TreeIndex
from gpuclust._model.metrics import EUCLIDEAN
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.tree import WIDE_FEATURES
from gpuclust._runtime.arrays import Array, as_float64, cast, item_size, namespace, row_numbers, to_host
from gpuclust._runtime.scatter import inverse_of
from gpuclust._runtime.sorting import sort_by_label
from gpuclust._runtime.tiles import run_tiles, take

MOST_EXACT_ROWS = 15_000  # up to here, cells would save under a third of a fit
ROWS_PER_CELL = 300  # smaller cells follow the data more closely, but each costs an index
CELLS_PER_ROW = 5  # in which it is listed; more find more of the true neighbours, and take longer
TRAINING_ROWS_PER_CELL = 40  # from which the centres are found; more give rounder cells, and take longer
TRAINING_ITERATIONS = 8
COPIES_PER_CELL = 3  # of the rows in its list, which its search holds


def is_worth_cells(points: Points, k: int) -> bool:
    """Return whether these dense points are so wide and so many that a search of nearby cells pays."""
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

    own_bounds, list_bounds = to_host(member_starts).tolist(), to_host(list_starts).tolist()

    def search(cell: int) -> tuple[Array, Array]:
        candidates = listed[list_bounds[cell] : list_bounds[cell + 1]]
        if candidates.shape[0] < k:  # a cell of a few outliers
            candidates = xp.astype(row_numbers(X), xp.int32)
        with with_jobs(1):  # the threads are already busy with other cells
            queries = take(X, members[own_bounds[cell] : own_bounds[cell + 1]])
            squared, places = TreeIndex(take(X, candidates)).k_nearest(k, queries)
        return squared, xp.reshape(xp.take(candidates, xp.reshape(places, (-1,))), places.shape)

    cell_bytes = COPIES_PER_CELL * int(np.diff(list_bounds).max()) * X.shape[1] * item_size(X)
    found = run_tiles(search, X, np.flatnonzero(np.diff(own_bounds)).tolist(), cell_bytes)
    place_of = inverse_of(members)
    squared, rows = (take(xp.concat(parts), place_of) for parts in zip(*found, strict=True))
    return squared, rows


def _cell_centers(X: Array, n_cells: int, rng: np.random.Generator) -> Array:
    """Return the centres of the cells, from a short k-means of a sample."""
    sample = hold(uniform_sample(hold(X), TRAINING_ROWS_PER_CELL * n_cells, rng).X)
    start = as_float64(sample.take(rng.choice(sample.n_rows, n_cells, replace=False)))
    return lloyd(assigned(sample, n_cells), start, TRAINING_ITERATIONS, 0.0, EUCLIDEAN).centers
