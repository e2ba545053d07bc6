"""Averaging each row with its nearest neighbours, before the rows are clustered.

Among many features, most of a row's distance from its cluster's centre is its own noise, which its neighbours don't
share. Averaging removes much of that, and draws each row towards the group that it is linked with.
"""

import math
from typing import Any, NamedTuple

from gpuclust._data.in_memory import Rows
from gpuclust._ops.distances import squared_lengths
from gpuclust._runtime.arrays import Array, as_float64, cast, device_of, item_size, namespace, row_numbers, take_rows
from gpuclust._runtime.linalg import mean_and_variance
from gpuclust._runtime.progress import progress
from gpuclust._runtime.sparse import dense
from gpuclust._runtime.threads import long_step
from gpuclust._runtime.tiles import fill_by_tiles, map_tiles

INCOMING_PER_NEIGHBOR = 2  # caps the rows that a hub is averaged with; a higher cap is more even, and slower
SPHERE_TOLERANCE = 0.01  # of the rows' spread; if their lengths agree this well they lie on a sphere, as embeddings do


class Links(NamedTuple):
    """The rows that each row is averaged with. Both arrays are (n, slots), and an unused slot has a share of 0."""

    members: Array
    shares: Array  # which sum to 1 for each row


def averaging_bytes_per_row(window_size: int, n_features: int, X: Array) -> int:
    """Return the memory that averaging takes for each row."""
    return 3 * n_features * item_size(X) + (16 + 12 * (1 + INCOMING_PER_NEIGHBOR)) * window_size


def averaged(rows: Rows, nearest: Array, is_near: Array, rounds: int) -> Array:
    """Return the rows as a dense matrix, after each has been replaced `rounds` times by a mean over its links.

    `nearest` lists each row's nearest rows, starting with itself, and `is_near` says which of those are in reach. Means
    of points on a sphere fall inside it, the more so in a loose cluster, so those are put back on it at the end.
    """
    X = dense(rows.X)
    links = _links(nearest, is_near, rows.weights, X.dtype)
    means = X
    with progress("averaging", rounds) as advance:
        for _ in range(rounds):
            means = _averaged_once(means, links)
            advance()
    return _put_back_on_sphere(means, X)


def _links(nearest: Array, is_near: Array, weights: Array | None, dtype: Any) -> Links:
    """Link each row to its nearest rows, and to the rows that count it among theirs. A mutual link counts twice.

    With outgoing links alone, the rows in dense places would be everyone's neighbours, and would swallow the loose
    groups.
    """
    xp = namespace(nearest)
    n, size = nearest.shape
    # Listed rank by rank, the links into each row stay in order of rank once they are sorted by that row.
    targets = xp.reshape(xp.where(is_near, nearest, n).T, (-1,))
    order = long_step(lambda: xp.argsort(targets, stable=True), targets)
    own = row_numbers(nearest)
    ordered = xp.astype(xp.take(targets, order), own.dtype)
    starts, stops = (xp.searchsorted(ordered, own, side=side)[:, None] for side in ("left", "right"))
    incoming_slots = xp.arange(INCOMING_PER_NEIGHBOR * size, device=device_of(own))
    shape = n, size + incoming_slots.shape[0]
    links = Links(*(xp.empty(shape, dtype=kind, device=device_of(own)) for kind in (nearest.dtype, dtype)))

    def fill(rows: slice) -> None:
        places = starts[rows, :] + incoming_slots
        is_incoming = places < stops[rows, :]
        sources = take_rows(order[:, None], xp.where(is_incoming, places, 0))[:, :, 0] % n
        in_use = xp.concat([is_near[rows, :], is_incoming], axis=1)
        members = xp.concat([nearest[rows, :], xp.astype(sources, nearest.dtype)], axis=1)
        links.members[rows, :] = members = xp.where(in_use, members, nearest[rows, :1])
        shares = as_float64(in_use) * (1.0 if weights is None else take_rows(weights[:, None], members)[:, :, 0])
        links.shares[rows, :] = cast(shares / xp.sum(shares, axis=1, keepdims=True), dtype)

    map_tiles(fill, nearest, 64 * shape[1])
    return links


def _averaged_once(X: Array, links: Links) -> Array:
    """Return each row's mean over its links. It is summed from differences, which lose no digits to a large offset."""

    def of_tile(rows: slice) -> Array:
        differences = take_rows(X, links.members[rows, :])
        differences -= X[rows, :][:, None, :]
        return X[rows, :] + (links.shares[rows, :][:, None, :] @ differences)[:, 0, :]

    return fill_by_tiles(of_tile, X, 8 * item_size(X) * links.members.shape[1] * X.shape[1], X.dtype, X.shape[1:])


def _put_back_on_sphere(means: Array, X: Array) -> Array:
    """Return the means at the lengths of the rows X if those lie on a sphere around 0, and otherwise as they are.

    Zero rows, such as empty texts, are not asked to lie on it.
    """
    xp = namespace(X)
    lengths = xp.sqrt(squared_lengths(X))
    longest = xp.max(lengths)
    thickness = float(longest - xp.min(xp.where(lengths > 0, lengths, longest)))
    if thickness > SPHERE_TOLERANCE * math.sqrt(float(xp.sum(mean_and_variance(X, None)[1]))):
        return means
    found = xp.sqrt(squared_lengths(means))
    means *= cast(lengths / xp.where(found > 0, found, 1.0), X.dtype)[:, None]
    return means
