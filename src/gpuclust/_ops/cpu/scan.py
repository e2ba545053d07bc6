"""Comparing whole blocks of wide rows, where a tree prunes little.

The float32 product filter gives each pair a lower bound, a slab of features at a time. A tile is left as soon as all
its bounds pass their limits. A search of rows against themselves meets each pair once.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import aligned_zeros, inline, kernel, step
from gpuclust._ops.cpu.queues import first_lanes
from gpuclust._ops.cpu.simd import (
    LANE_NUMBERS,
    LANES,
    count_bits,
    doubles,
    floats,
    load,
    maximum,
    minimum,
    multiply_add,
    narrow,
    store,
    widen,
)
from gpuclust._ops.cpu.tile import SCAN_TILE_ROWS, scan_tile
from gpuclust._ops.cpu.walk import box_distances, new_search
from gpuclust._ops.shared.rounding import FLOAT32_FLOOR, float32_tolerance, frame_of
from gpuclust._ops.shared.tree import WIDE_FEATURES, Tree
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.settings import thread_count
from gpuclust._runtime.threads import spans

LEAST_QUERIES = 33  # fewer would not pay for packing the rows
LEAST_SHARE_IN_REACH = 0.12  # of the leaves; where a walk would meet fewer, it is quicker
PROBED_PACKETS, PROBED_LEAVES = 8, 48
BLOCK_VALUES, LEAST_BLOCK, MOST_BLOCK = 1 << 18, 256, 2048  # larger blocks pack less often; smaller stay in cache
LEAST_SLAB, MOST_SLABS = 16, 12  # more slabs leave a tile sooner, and test it more often
LARGEST_VALUE = 2.0**40  # in the frame. Clamping brings no pair farther apart, so lower bounds still hold
LARGEST_UPPER_BOUND = 2.0**50  # less than that of any pair with a clamped row


class Side(NamedTuple):
    panels: HostArray
    n_rows: int
    limits: HostArray  # by position, in the frame: a pair matters if its lower bound is within either row's limit


class Scratch(NamedTuple):
    """Packed panels have two more features in each slab, whose product adds both squared norms less their error."""

    scale: float
    tolerance: float
    origin: HostArray
    queries: HostArray  # (packets * slabs, slab + 2, 16), of -2 q
    query_norms: HostArray
    rows: HostArray  # (slabs, slab + 2, 16): one panel
    row_norms: HostArray
    scores: HostArray  # the lower bounds of a tile


class Scan:
    def __init__(self, tree: Tree, n_queries: int, is_symmetric: bool) -> None:
        self.n, self.d = tree.X.shape
        self.n_queries, self.is_symmetric = n_queries, is_symmetric
        self.scale = frame_of(tree.panels[:: -(-len(tree.panels) // 64), :, 0]).scale
        fitting = min(BLOCK_VALUES // self.d, max(self.n, n_queries) // (4 * thread_count()))
        self.block = 1 << min(max(fitting, LEAST_BLOCK), MOST_BLOCK).bit_length() - 1
        self._idle: list[Scratch] = []

    def rounds(self) -> Iterator[list[tuple[slice, slice]]]:
        """Pairs of a block of queries and one of rows, nearest first. Within a round, no block appears twice."""
        queries = spans(self.n_queries, min(self.block, LANES * -(-self.n_queries // (LANES * thread_count()))))
        if not self.is_symmetric:
            for rows in spans(self.n, max(self.block, 4 * self.block**2 // queries[0].stop // LANES * LANES)):
                yield [(block, rows) for block in queries]
            return
        for apart in range(1 << (len(queries) - 1).bit_length()):
            yield [(block, queries[at ^ apart]) for at, block in enumerate(queries) if at ^ apart <= at]

    def run(
        self, scan_kernel: Callable[..., int], queries: Side, rows: Side, task: tuple[slice, slice], job: Any
    ) -> int:
        try:
            scratch = self._idle.pop()
        except IndexError:
            scratch = self._new_scratch()
        ends = task[0].start, task[0].stop, task[1].start, task[1].stop
        state = scan_kernel(queries, rows, ends, self.is_symmetric, scratch, job)
        self._idle.append(scratch)
        return state

    def _new_scratch(self) -> Scratch:
        n_slabs = min(max(self.d // LEAST_SLAB, 1), MOST_SLABS)
        slab, packets = -(-self.d // n_slabs), -(-min(self.block, self.n_queries) // LANES)
        shapes = (packets * n_slabs, slab + 2), (packets,), (n_slabs, slab + 2), (1,), (SCAN_TILE_ROWS,)
        arrays = (aligned_zeros((*shape, LANES), np.float32) for shape in shapes)
        # Norms and products are each added in order within a slab, and then the slabs.
        return Scratch(self.scale, float32_tolerance(2 * (slab + n_slabs)), np.empty(self.d), *arrays)


def could_scan(queries: Tree) -> bool:
    return queries.norm is None and queries.X.shape[0] >= LEAST_QUERIES and queries.X.shape[1] >= WIDE_FEATURES


def probed_packets(queries: Tree) -> HostArray:
    whole = len(queries.X) // LANES
    count = min(max(whole // 32, 1), PROBED_PACKETS)
    return (2 * np.arange(count) + 1) * whole // (2 * count)


def prunes_little(tree: Tree, queries: Tree, squared_radii: HostArray) -> bool:
    """`squared_radii` are those of the probed packets' lanes."""
    n_leaves, packets = -(-len(tree.X) // tree.leaf_rows), probed_packets(queries)
    leaves = (1 << tree.depth) + np.arange(0, n_leaves, -(-n_leaves // PROBED_LEAVES))
    in_reach = _count_in_reach(new_search(tree, queries), packets, squared_radii, leaves)
    return in_reach > LEAST_SHARE_IN_REACH * len(packets) * len(leaves)


@kernel
def _count_in_reach(search: Any, packets: HostArray, squared_radii: HostArray, leaves: HostArray) -> int:
    count = 0
    for index in range(len(packets)):
        for leaf in leaves:
            lanes = box_distances(search, packets[index], leaf, False) <= load(squared_radii, index * LANES)
            count += count_bits(lanes) > 0
    return count


@inline
def scan_blocks(meet: Any, queries: Any, rows: Any, ends: Any, is_symmetric: bool, s: Any, job: Any) -> int:
    """Call `meet` for each row and packet with a pair that matters. Returns the state that those calls pass on.

    In a symmetric scan, a meeting is *mutual* if it stands for the reverse pairs too.
    """
    first_packet, last_packet = ends[0] // LANES, (ends[1] - 1) // LANES
    n_slabs, width = s.rows.shape[:2]
    for feature in range(len(s.origin)):
        s.origin[feature] = queries.panels[(first_packet + last_packet) // 2, feature, 0]
    for packet in range(first_packet, last_packet + 1):
        own = packet - first_packet
        for slab in range(n_slabs):
            _pack(queries.panels, packet, slab, True, s.queries[own * n_slabs + slab], s.query_norms[own], s)
    state = 0
    for panel in range(ends[2] // LANES, (ends[3] - 1) // LANES + 1):
        n_packed = 0
        for packet in range(max(panel, first_packet) if is_symmetric else first_packet, last_packet + 1):
            own = packet - first_packet
            for first in range(panel * LANES, min((panel + 1) * LANES, rows.n_rows), SCAN_TILE_ROWS):
                limits, close = load(queries.limits, packet * LANES), 0
                for slab in range(n_slabs):
                    if slab == n_packed:
                        _pack(rows.panels, panel, slab, False, s.rows[slab], s.row_norms[0], s)
                        n_packed += 1
                    start = slab * width * LANES + first % LANES
                    tile = scan_tile(s.rows, start, 1, LANE_NUMBERS, 0, s.queries, own * n_slabs + slab, width)
                    excess = floats(np.inf)
                    for r in range(SCAN_TILE_ROWS):
                        score = tile[r] + load(s.scores, r * LANES) if slab else tile[r]
                        store(s.scores, r * LANES, score)
                        excess = minimum(excess, score - maximum(limits, floats(rows.limits[np.uint64(first + r)])))
                    close = excess <= floats(0.0)
                    if not close:
                        break
                if close:
                    lanes, is_mutual = first_lanes(queries.n_rows - packet * LANES), is_symmetric and packet != panel
                    for r in range(min(SCAN_TILE_ROWS, rows.n_rows - first)):
                        norms = load(s.query_norms, own * LANES) + floats(s.row_norms[0, first % LANES + r])
                        lower = load(s.scores, r * LANES)
                        upper = multiply_add(
                            norms, floats(2 * s.tolerance), lower + floats(2 * n_slabs * FLOAT32_FLOOR)
                        )
                        state = meet(job, state, queries, packet, lanes, rows, first + r, lower, upper, is_mutual)
    return state


@step
def _pack(
    panels: HostArray, panel: int, slab: int, is_query: bool, packed: HostArray, norms: HostArray, s: Any
) -> None:
    d, size = panels.shape[1], len(packed) - 2
    factor, squares = floats(-2.0 if is_query else 1.0), floats(0.0)
    for feature in range(slab * size, min((slab + 1) * size, d)):
        offsets = widen(load(panels, (panel * d + feature) * LANES)) - doubles(s.origin[feature])
        values = maximum(minimum(narrow(offsets * doubles(s.scale)), floats(LARGEST_VALUE)), floats(-LARGEST_VALUE))
        store(packed, (feature - slab * size) * LANES, values * factor)
        squares = multiply_add(values, values, squares)
    store(norms, 0, squares + load(norms, 0) if slab else squares)
    store(packed, (size + is_query) * LANES, multiply_add(squares, floats(1 - s.tolerance), floats(-FLOAT32_FLOOR / 2)))
    store(packed, (size + 1 - is_query) * LANES, floats(1.0))
