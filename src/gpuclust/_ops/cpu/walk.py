"""Walking the tree with a packet: a panel of sixteen queries, one in each lane.

A walk needs no stack. It counts leaves `at` 0, 1, 2, ... and visits leaf `at ^ home`, so it starts at
home and works outward. It stands on the node `height` levels above that leaf, and goes down or skips past.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust._arrays import HostArray
from gpuclust._ops.cpu.jit import inline
from gpuclust._ops.cpu.simd import LANE_NUMBERS, LANES, doubles, load, lowest_bit, maximum, narrow_like, widen
from gpuclust._ops.cpu.tile import PANEL_TILE_ROWS, panel_tile, reference_distances
from gpuclust._ops.threads import run_all, spans
from gpuclust._ops.tree import Tree

PACKETS_PER_TASK = 256
WORK_PER_CALL = 1 << 20  # nodes visited times features; a kernel returns soon after this, so that Ctrl-C is seen


def run_packets(walk: Callable[..., int], queries: Tree, *arguments: Any) -> None:
    """`walk(first, stop, hits, *arguments)` handles packets from the first on, and returns how far it got."""
    stopped = False

    def finish(packets: slice) -> None:
        first, hits = packets.start, np.empty(LANES, np.int64)
        while first < packets.stop and not stopped:
            first = walk(first, packets.stop, hits, *arguments)

    try:
        run_all(finish, spans(len(queries.panels), PACKETS_PER_TASK))
    finally:
        stopped = True


@inline
def node_at(tree: Any, home: int, at: int, height: int) -> int:
    return ((1 << tree.depth) + (at ^ home)) >> height


@inline
def skip(at: int, height: int) -> tuple[int, int]:
    return at + (1 << height), lowest_bit(at + (1 << height))


@inline
def panels_of(tree: Any, leaf: int) -> range:
    return range(leaf * (tree.leaf_rows // LANES), (leaf + 1) * (tree.leaf_rows // LANES))


@inline
def box_distances(tree: Any, node: int, queries: HostArray, packet: int, farthest: bool) -> Any:
    """To a box's nearest point or its farthest. Rounding is monotonic, so these bound the reference exactly."""
    d, sums = queries.shape[1], doubles(0.0)
    for feature in range(d):
        values = widen(load(queries, (packet * d + feature) * LANES))
        low, high = doubles(tree.lows[np.uint64(node), feature]), doubles(tree.highs[np.uint64(node), feature])
        if farthest:
            gaps = maximum(values - low, high - values)
        else:
            gaps = maximum(maximum(low - values, values - high), doubles(0.0))
        sums = sums + gaps * gaps
    return sums


@inline
def exact_distances(tree: Any, position: int, queries: HostArray, packet: int) -> Any:
    return reference_distances(tree.panels[position // LANES].T, position % LANES, queries, packet)


@inline
def find_hits(
    tree: Any, panel: int, queries: HostArray, packet: int, lanes: int, radii: Any, error: Any, hits: HostArray
) -> int:
    """For each row of a panel, which lanes have it within their squared radii. Returns the rows that any lane has."""
    d, rows_hit = queries.shape[1], 0
    surely = narrow_like(queries, radii * doubles(1 - error.relative) - doubles(error.floor))
    possibly = narrow_like(queries, radii * doubles(1 + error.relative) + doubles(error.floor))
    for first in range(0, LANES, PANEL_TILE_ROWS):
        squared = panel_tile(tree.panels, panel * d * LANES + first, 1, LANE_NUMBERS, 0, queries, packet, d)
        unsure = 0
        for r in range(PANEL_TILE_ROWS):
            hits[first + r] = bits = lanes & (squared[r] <= possibly)
            unsure |= int((bits & ~(squared[r] < surely)) != 0) << r
            rows_hit |= int(bits != 0) << (first + r)
        while unsure:
            row = first + lowest_bit(unsure)
            unsure &= unsure - 1
            hits[row] &= exact_distances(tree, panel * LANES + row, queries, packet) <= radii
    return rows_hit
