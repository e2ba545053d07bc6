"""The inner loops that compare rows with targets, such as centres or other rows.

A *panel* holds sixteen targets transposed, with shape (features, 16), so that one feature of all sixteen is a vector. A
*tile* compares a few rows with one panel, and keeps all its running sums in registers.

A *reference* distance is the one that defines every decision: float64 squared differences, added in feature order, with
no fused multiply-add.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuclust._ops.cpu.jit import aligned_zeros, inline, step
from gpuclust._ops.cpu.numba_internals import HAS_AVX512, counted_loop, mixed_tuple, uniform_tuple, variable
from gpuclust._ops.cpu.simd import (
    LANE_NUMBERS,
    LANES,
    Emitter,
    Vector,
    doubles,
    emitting,
    gather,
    ints,
    lane_of,
    load,
    load_first,
    minimum,
    prefetch,
    store,
    widen,
)
from gpuclust._runtime.arrays import HostArray

# A tile has as many rows as can keep their sums in registers. A float32 vector takes one AVX-512 register, or two of
# AVX2. The last two sizes are for rows that are themselves in a panel, so they must divide 16.
TILE_ROWS = 8 if HAS_AVX512 else 6
PANEL_TILE_ROWS = 8 if HAS_AVX512 else 4
SCAN_TILE_ROWS = 16 if HAS_AVX512 else 4
DOUBLE_TILE_ROWS = 4 if HAS_AVX512 else 2  # for float64 panels, whose vectors take twice as many registers

_I32 = ir.IntType(32)
_FOUR_DOUBLES = ir.VectorType(ir.DoubleType(), 4)


def as_panels(targets: HostArray, dtype: Any) -> HostArray:
    """Return the targets as panels, with shape (panels, features, 16). The last target fills any spare lanes."""
    n_targets, n_features = targets.shape
    whole, rest = divmod(n_targets, LANES)
    panels = aligned_zeros((whole + bool(rest), n_features, LANES), dtype)
    by_target = panels.transpose(0, 2, 1)
    by_target[:whole] = targets[: whole * LANES].reshape(whole, LANES, n_features)
    if rest:
        by_target[whole, :rest] = targets[-rest:]
        by_target[whole, rest:] = targets[-1]
    return panels


def _tile(add_feature: Callable[[Emitter, Any, Any, Any], Any], n_rows: int = TILE_ROWS, stride: int = 1) -> Any:
    """Return an intrinsic, `tile(rows, start, pitch, queue, at, panels, panel, n_features)`.

    It compares the rows numbered `queue[at : at + n_rows]` with the targets in `panels[panel]`, and returns a tuple
    with one vector for each row, in the panels' dtype. Row r begins at offset `start + r * pitch` of `rows`, and its
    features lie `stride` apart.

    `add_feature(emitter, value, column, running)` emits the addition of one feature to a row's running sums. `value` is
    the row's feature in every lane, and `column` is that feature of the sixteen targets.
    """

    def body(
        e: Emitter, rows: Any, start: Any, pitch: Any, queue: Any, at: Any, panels: Any, panel: Any, d: Any
    ) -> Any:
        b = e.builder
        element = panels.type.pointee
        numbers = [b.sext(b.load(e.at(e.at(queue, at), r)), start.type) for r in range(n_rows)]
        pointers = [e.at(rows, b.add(start, b.mul(number, pitch))) for number in numbers]
        targets = e.at(panels, b.mul(b.mul(panel, d), d.type(LANES)))
        sums = [variable(b, ir.VectorType(element, LANES)(None)) for _ in pointers]
        with counted_loop(b, d) as loop:
            column = e.load(targets, b.mul(loop.index, d.type(LANES)))
            for pointer, running in zip(pointers, sums, strict=True):
                value = e.splat(e.convert(b.load(e.at(pointer, b.mul(loop.index, d.type(stride)))), element))
                b.store(add_feature(e, value, column, b.load(running)), running)
        return uniform_tuple(b, [b.load(running) for running in sums])

    def signature(
        _: Any, rows: Any, start: Any, pitch: Any, queue: Any, at: Any, panels: Any, panel: Any, d: Any
    ) -> Any:
        offset = types.int64
        result = types.UniTuple(Vector(panels.dtype), n_rows)
        return result(rows, offset, offset, queue, offset, panels, offset, offset), emitting(body)

    return intrinsic(signature)


def _add_squared_difference(e: Emitter, value: Any, column: Any, running: Any) -> Any:
    difference = e.builder.fsub(column, value)
    return e.math("fmuladd", difference, difference, running)


def _add_product(e: Emitter, value: Any, column: Any, running: Any) -> Any:
    return e.math("fmuladd", value, column, running)


def _add_as_reference(e: Emitter, value: Any, column: Any, running: Any) -> Any:
    """Add a squared difference as the reference does, rounding the square before it is added."""
    difference = e.builder.fsub(column, value)
    return e.builder.fadd(running, e.builder.fmul(difference, difference))


reference_tile = _tile(_add_as_reference)  # squared distances; the reference's, if the panels are float64
product_tile = _tile(_add_product)  # dot products
difference_tile = _tile(_add_squared_difference)  # squared distances, in which multiplying and adding may be fused

# Tiles for rows that are themselves stored in a panel.
panel_tile = _tile(_add_squared_difference, PANEL_TILE_ROWS, stride=LANES)  # squared distances
scan_tile = _tile(_add_product, SCAN_TILE_ROWS, stride=LANES)  # dot products

# Tiles for float64 panels.
double_tile = _tile(_add_product, DOUBLE_TILE_ROWS)  # dot products
double_panel_tile = _tile(_add_product, DOUBLE_TILE_ROWS, stride=LANES)  # the same, for rows in a panel
double_difference_tile = _tile(_add_squared_difference, DOUBLE_TILE_ROWS)  # squared distances


@inline
def reference_distances(X: HostArray, row: int, panels: HostArray, panel: int) -> Any:
    """Return the reference's squared distances from one row of X to the sixteen targets of a panel."""
    d = X.shape[1]
    sums = doubles(0.0)
    for feature in range(d):
        difference = doubles(X[row, feature]) - widen(load(panels, (panel * d + feature) * LANES))
        sums = sums + difference * difference
    return sums


def _columns_of(e: Emitter, four_rows: Sequence[Any]) -> Iterator[Any]:
    """Transpose four float64 vectors: for each of the sixteen lanes, yield a vector of its four values."""

    def pick(left: Any, right: Any, lanes: Sequence[int]) -> Any:
        return e.builder.shuffle_vector(left, right, ir.VectorType(_I32, 4)(list(lanes)))

    for lane in range(0, LANES, 4):
        w, x, y, z = (pick(row, row, range(lane, lane + 4)) for row in four_rows)
        pairs = [(pick(w, x, lanes), pick(y, z, lanes)) for lanes in ([0, 4, 2, 6], [1, 5, 3, 7])]
        for halves in ([0, 1, 4, 5], [2, 3, 6, 7]):
            yield from (pick(left, right, halves) for left, right in pairs)


@intrinsic
def _add_lanes_in_order(_: Any, sums: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Return four sums, after adding to each the lanes of one float64 vector, from the first lane to the last.

    The reference fixes that order, so each addition must wait for the one before. The four sums share a register, and
    so wait together.
    """

    def body(e: Emitter, sums: Any, *vectors: Any) -> Any:
        b = e.builder
        running = _FOUR_DOUBLES(None)
        for r in range(4):
            running = b.insert_element(running, b.extract_value(sums, r), _I32(r))
        for column in _columns_of(e, vectors):
            running = b.fadd(running, column)
        return uniform_tuple(b, [b.extract_element(running, _I32(r)) for r in range(4)])

    return sums(sums, first, first, first, first), emitting(body)


@intrinsic
def _store_in_panel(_: Any, panels: Any, offset: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Store sixteen features of four rows in a float64 panel. The first row's first feature goes at `offset`."""

    def body(e: Emitter, panels: Any, offset: Any, *vectors: Any) -> None:
        for feature, column in enumerate(_columns_of(e, vectors)):
            place = e.at(e.at(panels, offset), feature * LANES)
            e.builder.store(column, e.builder.bitcast(place, _FOUR_DOUBLES.as_pointer()), align=1)

    return types.void(panels, types.int64, first, first, first, first), emitting(body)


@inline
def copy_to_panel(X: HostArray, first: int, panels: HostArray, panel: int) -> None:
    """Copy the sixteen rows of X from `first` on into a float64 panel. The last row of X fills any spare lanes."""
    n, d = X.shape
    for lane in range(0, LANES, 4):
        # The offsets of four rows, which are transposed together.
        a = min(first + lane, n - 1) * d
        b = min(first + lane + 1, n - 1) * d
        c = min(first + lane + 2, n - 1) * d
        e = min(first + lane + 3, n - 1) * d
        for feature in range(0, d - d % LANES, LANES):
            for start in (a, b, c, e):
                prefetch(X, start + LANES * d + feature)
            _store_in_panel(
                panels,
                (panel * d + feature) * LANES + lane,
                widen(load(X, a + feature)),
                widen(load(X, b + feature)),
                widen(load(X, c + feature)),
                widen(load(X, e + feature)),
            )
    # The features that don't fill a vector are gathered one at a time.
    starts = minimum(load(LANE_NUMBERS, 0), ints(n - 1 - first)) * ints(d)
    for feature in range(d - d % LANES, d):
        store(panels, (panel * d + feature) * LANES, widen(gather(X[first, feature:], starts)))


@inline
def _squared_gaps(X: HostArray, row: int, points: HostArray, point: int, feature: int) -> Any:
    """Return the squared differences between a row and a point, in sixteen features from `feature` on."""
    gaps = widen(load(X, row * X.shape[1] + feature)) - load(points, point * X.shape[1] + feature)
    return gaps * gaps


@inline
def _squared_gap(X: HostArray, row: int, points: HostArray, point: int, feature: int) -> float:
    """Return the squared difference between a row and a point in one feature."""
    gap = X[np.uint64(row), np.uint64(feature)] - points[np.uint64(point), np.uint64(feature)]
    return gap * gap


@inline
def four_reference_distances(X: HostArray, rows: Any, points: HostArray, numbers: Any) -> Any:
    """Return the reference's squared distance from `X[rows[i]]` to the float64 `points[numbers[i]]`, for i < 4."""
    d = X.shape[1]
    sums = 0.0, 0.0, 0.0, 0.0
    for feature in range(0, d - d % LANES, LANES):
        sums = _add_lanes_in_order(
            sums,
            _squared_gaps(X, rows[0], points, numbers[0], feature),
            _squared_gaps(X, rows[1], points, numbers[1], feature),
            _squared_gaps(X, rows[2], points, numbers[2], feature),
            _squared_gaps(X, rows[3], points, numbers[3], feature),
        )
    for feature in range(d - d % LANES, d):
        sums = (
            sums[0] + _squared_gap(X, rows[0], points, numbers[0], feature),
            sums[1] + _squared_gap(X, rows[1], points, numbers[1], feature),
            sums[2] + _squared_gap(X, rows[2], points, numbers[2], feature),
            sums[3] + _squared_gap(X, rows[3], points, numbers[3], feature),
        )
    return sums


@step
def reference_distance(A: Any, a_row: int, B: Any, b_row: int) -> float:
    """Return the reference's squared distance from a row of A to a row of B, where A and B are `Points`."""
    d = A.X.shape[1]
    squared = 0.0
    for feature in range(0, d, LANES):
        gaps = _exact_values(A, a_row, feature) - _exact_values(B, b_row, feature)
        terms = gaps * gaps
        # Lanes past the last feature hold 0, so adding them changes nothing.
        for lane in range(LANES if d > 4 else 4):
            squared += lane_of(terms, lane)
    return squared


@step
def reference_distances_to_four(A: Any, a_row: int, B: Any, b_rows: Any) -> Any:
    """Return the reference's squared distances from a row of A to four rows of B, where A and B are `Points`."""
    sums = 0.0, 0.0, 0.0, 0.0
    for feature in range(0, A.X.shape[1], LANES):
        values = _exact_values(A, a_row, feature)
        first = values - _exact_values(B, b_rows[0], feature)
        second = values - _exact_values(B, b_rows[1], feature)
        third = values - _exact_values(B, b_rows[2], feature)
        fourth = values - _exact_values(B, b_rows[3], feature)
        sums = _add_lanes_in_order(sums, first * first, second * second, third * third, fourth * fourth)
    return sums


@inline
def _exact_values(points: Any, row: int, feature: int) -> Any:
    """Return sixteen float64 features of one of the `Points`, from `feature` on, with zeros past the last."""
    d = points.X.shape[1]
    values = widen(load_first(points.X, np.int64(row) * d + feature, d - feature))
    if len(points.divisors):
        return values / doubles(points.divisors[row, 0]) / doubles(points.divisors[row, 1])
    return values


@intrinsic
def two_least(_: Any, scores: Any, offset: Any) -> Any:
    """Return the least value, its lane, and the next least value, of each of sixteen float32 vectors.

    The vectors lie one after another in `scores`, from `offset`. Lane i of the three results describes vector i.

    They are found by a knock-out tournament, in which each round halves the lanes of two vectors and packs both into
    one. A value carries its lane number in its four lowest bits, which moves it by under 2⁻¹⁹ of itself.
    """

    def body(e: Emitter, scores: Any, offset: Any) -> Any:
        b = e.builder
        integers = ir.VectorType(_I32, LANES)
        reals = ir.VectorType(ir.FloatType(), LANES)

        def tagged(row: int) -> Any:
            """Load one vector, and replace the four lowest bits of each value by its lane number."""
            bits = b.bitcast(e.load(e.at(scores, offset), row * LANES), integers)
            cleared = b.and_(bits, integers([-LANES] * LANES))
            return b.bitcast(b.or_(cleared, integers(list(range(LANES)))), reals)

        def play(rows: list[int], rounds: list[list[int]]) -> tuple[Any, Any]:
            """Return the winners and runners-up that remain of these vectors, each packed into one vector."""
            if len(rows) == 1:
                return tagged(rows[0]), None
            half = len(rows) // 2
            best1, next1 = play(rows[:half], rounds[1:])
            best2, next2 = play(rows[half:], rounds[1:])
            kept = rounds[0]
            opposed = [lane for lane in range(2 * LANES) if lane not in kept]
            left, right = e.shuffle(best1, best2, kept), e.shuffle(best1, best2, opposed)
            runner_up = e.greater(left, right)
            if next1 is not None:
                beaten = e.lesser(e.shuffle(next1, next2, kept), e.shuffle(next1, next2, opposed))
                runner_up = e.lesser(runner_up, beaten)
            return e.lesser(left, right), runner_up

        # For each round, from the last to the first, the lanes that play against those `width` further on.
        rounds = [[lane for lane in range(2 * LANES) if not lane & width] for width in (1, 2, 4, 8)]
        best, runner_up = play(list(range(LANES)), rounds)
        lane = b.and_(b.bitcast(best, integers), integers([LANES - 1] * LANES))
        return mixed_tuple(b, [best, lane, runner_up])

    result = types.Tuple([Vector(types.float32), Vector(types.int32), Vector(types.float32)])
    return result(scores, types.int64), emitting(body)
