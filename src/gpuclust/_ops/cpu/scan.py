"""The scan: comparing blocks of queries with blocks of rows by products, for wide rows where a tree prunes little.

Float32 products give each pair a lower bound on its squared distance, a *slab* of features at a time. Each row has a
*limit*, past which a pair is of no use to it, and a tile of pairs is left as soon as all its bounds pass their limits.
Bounds and limits are in the *frame*: rows are shifted and scaled there, to suit float32.

A scan is *symmetric* if the queries are the rows themselves. It then meets each pair of panels only once.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import aligned_zeros, inline, kernel, round_up, step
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
from gpuclust._ops.cpu.walk import Search, box_distances, new_search
from gpuclust._ops.shared.rounding import FLOAT32_FLOOR, float32_tolerance, frame_of
from gpuclust._ops.shared.tree import WIDE_FEATURES, Tree
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.progress import progress
from gpuclust._runtime.settings import thread_count
from gpuclust._runtime.threads import run_all, spans

LEAST_QUERIES = 33  # fewer would not pay for packing the rows
LEAST_SHARE_IN_REACH = 0.12  # of the leaves; where a walk would meet fewer, it is quicker
PROBED_PACKETS = 8  # at most, to estimate that share; more make the choice surer, and slower
PROBED_LEAVES = 48  # at most, for each probed packet, with the same trade
FRAME_ROWS = 64  # at most, sampled to choose the frame's scale
BLOCK_VALUES = 1 << 18  # larger blocks pack less often; smaller stay in cache
LEAST_BLOCK = 256  # rows; fewer would not pay for packing
MOST_BLOCK = 2048  # rows; more would make a task long
LEAST_SLAB = 16  # features; a thinner slab would not pay for its test
MOST_SLABS = 12  # more slabs leave a tile sooner, and test it more often

LARGEST_VALUE = 2.0**40  # in the frame. Clamping brings no pair farther apart, so lower bounds still hold
LARGEST_UPPER_BOUND = 2.0**50  # less than that of any pair with a clamped row
LIMIT_ROUNDING = 2.0**-22  # a relative margin that covers rounding a limit to float32
LEAST_LIMIT = 2.0**-120  # added to a limit, to keep it above float32's subnormals
LARGEST_LIMIT = 2.0**127  # finite in float32


class Side(NamedTuple):
    """The queries of a scan, or the rows that they are compared with."""

    panels: HostArray
    n_rows: int
    limits: HostArray  # by position, in the frame: a pair matters if its lower bound is within either row's limit


class Limiter(NamedTuple):
    """Turns the reference's squared distance into a limit in the frame, which allows for the error of the bounds."""

    factor: float
    offset: float


class Extent(NamedTuple):
    """One task of a scan: the positions of a block of queries and of a block of rows."""

    query_start: int
    query_stop: int
    row_start: int
    row_stop: int


class Meeting(NamedTuple):
    """The pairs of a packet of queries with one row."""

    packet: int
    lanes: int  # those that aren't padding
    position: int  # of the row
    lower: Any  # each lane's bounds on its squared distance to the row, in the frame
    upper: Any
    is_mutual: bool  # whether it stands for the reverse pairs too, which a symmetric scan won't meet


class Scratch(NamedTuple):
    """One task's frame, and its rows as they are packed for the products.

    Packed panels have two more features in each slab, whose product adds both squared norms less their error.
    """

    scale: float
    tolerance: float  # the error of a squared distance, as a share of the sum of both squared norms
    origin: HostArray  # a query from the middle of the block
    queries: HostArray  # (packets * slabs, slab + 2, 16), of -2 q
    query_norms: HostArray  # (packets, 16), squared
    rows: HostArray  # (slabs, slab + 2, 16): one panel
    row_norms: HostArray  # (1, 16), squared
    scores: HostArray  # (SCAN_TILE_ROWS, 16): the lower bounds of a tile


class Scan:
    """Cuts the comparison of some queries with a tree's rows into tasks, and runs kernels on them."""

    def __init__(self, tree: Tree, n_queries: int, is_symmetric: bool) -> None:
        self.n, self.d = tree.X.shape
        self.n_queries = n_queries
        self.is_symmetric = is_symmetric
        stride = -(-len(tree.panels) // FRAME_ROWS)
        self.scale = frame_of(tree.panels[::stride, :, 0]).scale
        self.limiter = Limiter(
            factor=(1 + tree.error.relative + LIMIT_ROUNDING) * self.scale**2,
            offset=tree.error.floor * self.scale**2 + LEAST_LIMIT,
        )
        fitting = min(BLOCK_VALUES // self.d, max(self.n, n_queries) // (4 * thread_count()))
        block = min(max(fitting, LEAST_BLOCK), MOST_BLOCK)
        self.block = 1 << (block.bit_length() - 1)  # rounded down to a power of two
        self._idle: list[Scratch] = []

    def open_sides(self, tree: Tree, query_panels: HostArray) -> tuple[Side, Side]:
        """Return the queries and the rows as the sides of a scan in which no query has a limit yet."""
        # A limit of minus infinity wants no pair: that suits padding, and rows that aren't queries.
        queries = Side(query_panels, self.n_queries, np.full(round_up(self.n_queries, LANES), np.inf, np.float32))
        queries.limits[self.n_queries :] = -np.inf
        if self.is_symmetric:
            return queries, queries
        return queries, Side(tree.panels, self.n, np.full(len(tree.order), -np.inf, np.float32))

    def rounds(self) -> Iterator[list[Extent]]:
        """Yield lists of tasks that can run at once, because no two of them write to the same block.

        A symmetric scan writes to both blocks of a task, and any other only to the queries. A symmetric scan also
        starts with the blocks that are closest in the tree, so that limits shrink early.
        """
        share = LANES * -(-self.n_queries // (LANES * thread_count()))  # one thread's queries, in whole packets
        blocks = spans(self.n_queries, min(self.block, share))
        if self.is_symmetric:
            for apart in range(1 << (len(blocks) - 1).bit_length()):
                yield [_extent(block, blocks[at ^ apart]) for at, block in enumerate(blocks) if (at ^ apart) <= at]
        else:
            # A task has about 4 block² pairs, so fewer queries take more rows.
            n_rows = max(self.block, 4 * self.block**2 // blocks[0].stop // LANES * LANES)
            for rows in spans(self.n, n_rows):
                yield [_extent(block, rows) for block in blocks]

    def run_rounds(self, scan_kernel: Callable[..., int], queries: Side, rows: Side, job: NamedTuple) -> None:
        """Run a kernel that calls `scan_blocks` on every task, round by round, on the thread pool."""
        rounds = list(self.rounds())
        with progress("gpuclust", len(rounds)) as advance:
            for tasks in rounds:
                run_all(lambda task: self.run(scan_kernel, queries, rows, task, job), tasks)
                advance()

    def run(self, scan_kernel: Callable[..., int], queries: Side, rows: Side, task: Extent, job: NamedTuple) -> int:
        """Run a kernel that calls `scan_blocks` on one task, and return what it returns. Any thread may call this."""
        try:
            scratch = self._idle.pop()
        except IndexError:
            scratch = self._new_scratch()
        state = scan_kernel(queries, rows, task, self.is_symmetric, scratch, job)
        self._idle.append(scratch)
        return state

    def _new_scratch(self) -> Scratch:
        n_slabs = min(max(self.d // LEAST_SLAB, 1), MOST_SLABS)
        slab = -(-self.d // n_slabs)
        n_packets = -(-min(self.block, self.n_queries) // LANES)
        return Scratch(
            scale=self.scale,
            # Norms and products are each added in order within a slab, and then the slabs.
            tolerance=float32_tolerance(2 * (slab + n_slabs)),
            origin=np.empty(self.d),
            queries=aligned_zeros((n_packets * n_slabs, slab + 2, LANES), np.float32),
            query_norms=aligned_zeros((n_packets, LANES), np.float32),
            rows=aligned_zeros((n_slabs, slab + 2, LANES), np.float32),
            row_norms=aligned_zeros((1, LANES), np.float32),
            scores=aligned_zeros((SCAN_TILE_ROWS, LANES), np.float32),
        )


def _extent(queries: slice, rows: slice) -> Extent:
    return Extent(queries.start, queries.stop, rows.start, rows.stop)


@inline
def limit_for(squared: float, limiter: Limiter) -> float:
    """Return the limit that lets through every pair within this squared distance."""
    return min(squared * limiter.factor + limiter.offset, LARGEST_LIMIT)


def could_scan(queries: Tree) -> bool:
    """Return whether the distance is Euclidean, and the queries are many and wide enough for a scan to pay."""
    return queries.norm is None and queries.X.shape[0] >= LEAST_QUERIES and queries.X.shape[1] >= WIDE_FEATURES


def probed_packets(queries: Tree) -> HostArray:
    """Return a few evenly spaced packets, as a sample from which to choose between a walk and a scan."""
    whole = len(queries.X) // LANES
    count = min(max(whole // 32, 1), PROBED_PACKETS)
    return (2 * np.arange(count) + 1) * whole // (2 * count)


def prunes_little(tree: Tree, queries: Tree, squared_radii: HostArray) -> bool:
    """Return whether a walk would meet so many leaves that a scan is quicker.

    `squared_radii` has a search radius for each lane of `probed_packets(queries)`.
    """
    packets = probed_packets(queries)
    n_leaves = -(-len(tree.X) // tree.leaf_rows)
    leaves = (1 << tree.depth) + np.arange(0, n_leaves, -(-n_leaves // PROBED_LEAVES))
    in_reach = _count_in_reach(new_search(tree, queries), packets, squared_radii, leaves)
    return in_reach > LEAST_SHARE_IN_REACH * len(packets) * len(leaves)


@kernel
def _count_in_reach(search: Search, packets: HostArray, squared_radii: HostArray, leaves: HostArray) -> int:
    """Count the pairs of a packet and a leaf in which some lane's ball touches the leaf's box."""
    count = 0
    for index in range(len(packets)):
        for leaf in leaves:
            lanes = box_distances(search, packets[index], leaf, farthest=False) <= load(squared_radii, index * LANES)
            count += count_bits(lanes) > 0
    return count


@inline
def scan_blocks(
    meet: Any, queries: Side, rows: Side, extent: Extent, is_symmetric: bool, scratch: Scratch, job: Any
) -> int:
    """Compare a block of queries with a block of rows, and call `meet` for each row of a tile with a pair that matters.

    `meet(job, state, queries, rows, meeting)` updates an integer state, which starts at 0. Return the last state.
    """
    first_packet = extent.query_start // LANES
    last_packet = (extent.query_stop - 1) // LANES
    _pack_queries(queries, first_packet, last_packet, scratch)
    state = 0
    for panel in range(extent.row_start // LANES, (extent.row_stop - 1) // LANES + 1):
        n_packed = 0
        for packet in range(max(panel, first_packet) if is_symmetric else first_packet, last_packet + 1):
            slot = packet - first_packet
            for first in range(panel * LANES, min((panel + 1) * LANES, rows.n_rows), SCAN_TILE_ROWS):
                close, n_packed = _score_tile(queries, packet, slot, rows, panel, first, n_packed, scratch)
                if not close:
                    continue
                lanes = first_lanes(queries.n_rows - packet * LANES)
                is_mutual = is_symmetric and packet != panel
                for r in range(min(SCAN_TILE_ROWS, rows.n_rows - first)):
                    lower = load(scratch.scores, r * LANES)
                    upper = _upper_bounds(lower, slot, first % LANES + r, scratch)
                    state = meet(job, state, queries, rows, Meeting(packet, lanes, first + r, lower, upper, is_mutual))
    return state


@inline
def _pack_queries(queries: Side, first_packet: int, last_packet: int, scratch: Scratch) -> None:
    """Set the frame's origin to a query from the middle of these packets, and pack them all."""
    n_slabs = len(scratch.rows)
    for feature in range(len(scratch.origin)):
        scratch.origin[feature] = queries.panels[(first_packet + last_packet) // 2, feature, 0]
    for packet in range(first_packet, last_packet + 1):
        slot = packet - first_packet
        for slab in range(n_slabs):
            packed = scratch.queries[slot * n_slabs + slab]
            _pack(queries.panels, packet, slab, True, packed, scratch.query_norms[slot], scratch)


@inline
def _score_tile(
    queries: Side, packet: int, slot: int, rows: Side, panel: int, first: int, n_packed: int, scratch: Scratch
) -> tuple[int, int]:
    """Write to `scratch.scores` the lower bounds between a packet and a panel's rows from position `first` on.

    `slot` is the packet's place among the packed ones. The panel's slabs are packed when first needed, and `n_packed`
    counts them. Return the lanes with a pair that matters, and the new count. With no such lane, it stops early.
    """
    n_slabs, width = scratch.rows.shape[:2]
    limits = load(queries.limits, packet * LANES)
    close = 0
    for slab in range(n_slabs):
        if slab == n_packed:
            _pack(rows.panels, panel, slab, False, scratch.rows[slab], scratch.row_norms[0], scratch)
            n_packed += 1
        start = slab * width * LANES + first % LANES
        tile = scan_tile(scratch.rows, start, 1, LANE_NUMBERS, 0, scratch.queries, slot * n_slabs + slab, width)
        excess = floats(np.inf)  # the least by which a lane's bounds pass their limits
        for r in range(SCAN_TILE_ROWS):
            score = tile[r] + load(scratch.scores, r * LANES) if slab else tile[r]
            store(scratch.scores, r * LANES, score)
            excess = minimum(excess, score - maximum(limits, floats(rows.limits[np.uint64(first + r)])))
        close = excess <= floats(0.0)
        if not close:
            break
    return close, n_packed


@inline
def _upper_bounds(lower: Any, slot: int, row: int, scratch: Scratch) -> Any:
    """Return upper bounds between a packed packet and a row of the packed panel: `lower` plus twice its error."""
    n_slabs = len(scratch.rows)
    norms = load(scratch.query_norms, slot * LANES) + floats(scratch.row_norms[0, row])
    return multiply_add(norms, floats(2 * scratch.tolerance), lower + floats(2 * n_slabs * FLOAT32_FLOOR))


@step
def _pack(
    panels: HostArray, panel: int, slab: int, is_query: bool, packed: HostArray, norms: HostArray, scratch: Scratch
) -> None:
    """Write one slab of a panel to `packed` as float32 in the frame, and count it in the squared `norms`.

    A query becomes (-2 q, 1, |q|²) and a row (x, |x|², 1), so that their product is the slab's squared distance. Each
    squared norm is lessened by its share of the error, which makes that product a lower bound.
    """
    d = panels.shape[1]
    size = len(packed) - 2
    factor = floats(-2.0 if is_query else 1.0)
    squares = floats(0.0)
    for feature in range(slab * size, min((slab + 1) * size, d)):
        offsets = widen(load(panels, (panel * d + feature) * LANES)) - doubles(scratch.origin[feature])
        scaled = narrow(offsets * doubles(scratch.scale))
        values = maximum(minimum(scaled, floats(LARGEST_VALUE)), floats(-LARGEST_VALUE))
        store(packed, (feature - slab * size) * LANES, values * factor)
        squares = multiply_add(values, values, squares)
    store(norms, 0, squares + load(norms, 0) if slab else squares)
    lessened = multiply_add(squares, floats(1 - scratch.tolerance), floats(-FLOAT32_FLOOR / 2))
    store(packed, (size + is_query) * LANES, lessened)
    store(packed, (size + 1 - is_query) * LANES, floats(1.0))
