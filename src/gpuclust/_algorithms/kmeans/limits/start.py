"""A start under size limits, made from the best centres without them.

Without limits, sparse regions get many centres for their rows. Lloyd's algorithm would have to drag those into the
dense regions, along chains of full clusters, which is the auction's slowest work. So they are put there first.
"""

import numpy as np

from gpuclust._algorithms.kmeans.limits.shortlist import Members
from gpuclust._algorithms.kmeans.limits.sizes import SizeLimits
from gpuclust._runtime.arrays import Array, HostArray, as_float64, to_host
from gpuclust._runtime.sorting import sort_by_label
from gpuclust._runtime.threads import long_step

# A centre may move if its cluster has at most this share of the least size. Higher disturbs more of a good clustering.
SPARE_SHARE = 0.5
# It moves only if that gives it this many times more rows.
LEAST_GROWTH = 1.5
# Fewer moves than this are left to Lloyd's algorithm, which is quick with them and finds better places.
LEAST_MOVES = 8


def redistributed(
    centers: Array, labels: Array, members: Members, limits: SizeLimits, rng: np.random.Generator
) -> Array:
    """Return the centres with those of far too small clusters moved to random members of the largest ones."""
    rows = members.rows
    k = centers.shape[0]
    order, starts = long_step(lambda: sort_by_label(labels, k), labels)
    starts = to_host(starts)
    spares, hosts = _moves(np.diff(starts), limits.tightened(members.count, k).least)
    if len(spares) < LEAST_MOVES:
        return centers
    places = rows.xp.take(order, rows.on_device(rng.integers(starts[hosts], starts[hosts + 1])))
    moved = to_host(centers).copy()
    moved[spares] = to_host(as_float64(members.values_at(places)))
    return rows.on_device(moved)


def _moves(sizes: HostArray, least: int) -> tuple[HostArray, HostArray]:
    """Return the centres to move, smallest cluster first, and for each the cluster that offers it the most rows."""
    spares = np.argsort(sizes, stable=True)[: np.count_nonzero(sizes <= SPARE_SHARE * least)]
    n_sharing = np.full(len(sizes), 2)  # the centres that each cluster would have, with one more
    hosts = []
    for spare in spares:
        host = np.argmax(sizes / n_sharing)
        if sizes[host] / n_sharing[host] <= LEAST_GROWTH * sizes[spare]:
            break
        n_sharing[host] += 1
        hosts.append(host)
    return spares[: len(hosts)], np.array(hosts, np.int64)
