"""The CPU kernels for a Gaussian mixture. They work in float64 on a *strip* of rows, which are in the vectors' lanes.

A strip's scores for all components come first. Each component then sums only its *members*, the rows whose
responsibility for it is not 0. Where components lie apart, a row is a member of only one or two.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import (
    aligned_zeros,
    fold_stripes,
    inline,
    kernel,
    read_only,
    round_up,
    step,
    task_spans,
    weights_argument,
)
from gpuclust._ops.cpu.power import exp2, log2
from gpuclust._ops.cpu.queues import append_lanes, first_lanes
from gpuclust._ops.cpu.simd import (
    LANE_NUMBERS,
    LANES,
    doubles,
    ints,
    load,
    load_first,
    maximum,
    minimum,
    multiply_add,
    select,
    store,
    store_first,
    total,
    widen,
)
from gpuclust._ops.cpu.tile import DOUBLE_TILE_ROWS, copy_to_panel, double_panel_tile, double_tile
from gpuclust._ops.mixture import (
    MOST_MAHALANOBIS,
    NEGLIGIBLE_SCORE,
    Components,
    MixtureSums,
    Posterior,
    from_lower_triangles,
)
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.threads import run_all

STRIP_ROWS = 128  # more reuse each component's factor and sums more often, and fewer stay in a nearer cache
STRIP_PANELS = STRIP_ROWS // LANES
PAIR_WORK = 48  # what a row and a component cost besides their features, in multiply-adds
LN_2 = math.log(2)


class _Model(NamedTuple):
    """The components as the kernels read them."""

    means: HostArray  # (k, features padded to whole vectors)
    factors: HostArray  # (k, features padded to whole tiles, features), transposed; or (k, 1, features) diagonals
    offsets: HostArray  # (k,)
    reach: float  # a score that is farther than this under a row's best gets no responsibility


class _Scratch(NamedTuple):
    """One task's work space for a strip."""

    columns: HostArray  # (panels, features, 16) the rows
    rows: HostArray  # (vectors of features, strip rows, 16) the same rows, with features in the lanes
    differences: HostArray  # (1, features, 16) one panel's rows less one mean
    shares: HostArray  # (k, strip rows) scores at first, and then weighted responsibilities
    members: HostArray  # the places in the strip of one component's members
    centered: HostArray  # (vectors of features, strip rows, 16) those members less the mean
    weighted: HostArray  # the same, times their shares
    feature_starts: HostArray  # where each feature's first value lies in `weighted`


def mixture_sums(X: HostArray, weights: HostArray | None, components: Components, is_hard: bool) -> MixtureSums:
    X = read_only(X)
    row_weights = weights_argument(weights)
    model = _packed(components, 0.0 if is_hard else NEGLIGIBLE_SCORE)
    k, d = components.means.shape
    pitch = model.means.shape[1]

    def stripe_sums(rows: slice) -> MixtureSums:
        masses = np.zeros(k)
        sums = np.zeros((k, pitch))
        products = np.zeros((k, model.factors.shape[1], pitch))
        log_likelihood = _add_rows(X[rows], row_weights[rows], model, _new_scratch(k, d), masses, sums, products)
        return MixtureSums(masses, sums, products, log_likelihood)

    result_bytes = 8 * k * model.factors.shape[1] * pitch
    found = fold_stripes(stripe_sums, MixtureSums.combined_with, len(X), _work_per_row(model), STRIP_ROWS, result_bytes)
    products = found.products[:, 0, :d] if components.is_diagonal else from_lower_triangles(found.products[:, :d, :d])
    return found._replace(sums=found.sums[:, :d], products=products)


def posterior(X: HostArray, components: Components, with_responsibilities: bool) -> Posterior:
    X = read_only(X)
    model = _packed(components, NEGLIGIBLE_SCORE)
    n, d = X.shape
    k = len(model.offsets)
    labels = np.empty(n, np.int32)
    log_densities = np.empty(n)
    responsibilities = np.empty((n if with_responsibilities else 0, k), X.dtype)

    def fill(rows: slice) -> None:
        _answer_rows(X[rows], model, _new_scratch(k, d), labels[rows], log_densities[rows], responsibilities[rows])

    run_all(fill, task_spans(n, _work_per_row(model), LANES))
    return Posterior(labels, log_densities, responsibilities if with_responsibilities else None)


def _packed(components: Components, reach: float) -> _Model:
    k, d = components.means.shape
    means = np.zeros((k, round_up(d, LANES)))
    means[:, :d] = components.means
    if components.is_diagonal:
        factors = np.array(components.factors[:, None, :], order="C")
    else:
        factors = np.zeros((k, round_up(d, DOUBLE_TILE_ROWS), d))
        factors[:, :d] = components.factors.transpose(0, 2, 1)
    return _Model(means, factors, np.array(components.offsets), reach)


def _work_per_row(model: _Model) -> int:
    return 2 * model.factors.size + PAIR_WORK * len(model.offsets)


def _new_scratch(k: int, d: int) -> _Scratch:
    n_vectors = -(-d // LANES)
    features = np.minimum(np.arange(d + DOUBLE_TILE_ROWS, dtype=np.int32), d - 1)
    return _Scratch(
        columns=aligned_zeros((STRIP_PANELS, d, LANES), np.float64),
        rows=aligned_zeros((n_vectors, STRIP_ROWS, LANES), np.float64),
        differences=aligned_zeros((1, d, LANES), np.float64),
        shares=aligned_zeros((k, STRIP_ROWS), np.float64),
        members=np.zeros(STRIP_ROWS + 2 * LANES, np.int32),
        centered=aligned_zeros((n_vectors, STRIP_ROWS, LANES), np.float64),
        weighted=aligned_zeros((n_vectors, STRIP_ROWS, LANES), np.float64),
        feature_starts=features // LANES * (STRIP_ROWS * LANES) + features % LANES,
    )


@kernel
def _add_rows(
    X: HostArray,
    weights: HostArray,
    model: _Model,
    scratch: _Scratch,
    masses: HostArray,
    sums: HostArray,
    products: HostArray,
) -> float:
    """Add the rows to each component's running sums, and return their weighted log-likelihood."""
    log_likelihood = doubles(0.0)
    for first in range(0, len(X), STRIP_ROWS):
        strip = X[first : first + STRIP_ROWS]
        n_panels = _score(strip, model, scratch)
        for at in range(0, len(strip), LANES):
            row_weights = load_first(weights, first + at, len(strip) - at) if len(weights) else doubles(1.0)
            row_weights = select(first_lanes(len(strip) - at), row_weights, doubles(0.0))  # spare lanes weigh nothing
            log_densities = _share_out(scratch.shares, at, model.reach, row_weights)
            log_likelihood = multiply_add(log_densities, row_weights, log_likelihood)
        _copy_rows(strip, scratch.rows)
        for component in range(len(masses)):
            count = 0
            mass = doubles(0.0)
            for at in range(0, n_panels * LANES, LANES):
                shares = load(scratch.shares, component * STRIP_ROWS + at)
                count = append_lanes(scratch.members, count, shares > doubles(0.0), at)
                mass = mass + shares
            if count:
                masses[component] += total(mass)
                _add_members(component, count, model, scratch, sums[component], products[component])
    return total(log_likelihood)


@kernel
def _answer_rows(
    X: HostArray,
    model: _Model,
    scratch: _Scratch,
    labels: HostArray,
    log_densities: HostArray,
    responsibilities: HostArray,
) -> None:
    """Fill in the rows' labels and log densities, and their responsibilities unless that array is empty."""
    k = len(model.offsets)
    for first in range(0, len(X), STRIP_ROWS):
        strip = X[first : first + STRIP_ROWS]
        _score(strip, model, scratch)
        for at in range(0, len(strip), LANES):
            best = load(scratch.shares, at)
            winners = ints(0)
            for component in range(1, k):
                scores = load(scratch.shares, component * STRIP_ROWS + at)
                winners = select(scores > best, ints(component), winners)
                best = maximum(scores, best)
            store_first(labels, first + at, winners, len(strip) - at)
            found = _share_out(scratch.shares, at, model.reach, doubles(1.0))
            store_first(log_densities, first + at, found, len(strip) - at)
        for row in range(len(strip) if len(responsibilities) else 0):
            for component in range(k):
                responsibilities[first + row, component] = scratch.shares[component, row]


@step
def _score(strip: HostArray, model: _Model, scratch: _Scratch) -> int:
    """Write each row's score for each component to `scratch.shares`, and return the number of panels in the strip."""
    n_panels = -(-len(strip) // LANES)
    for panel in range(n_panels):
        copy_to_panel(strip, panel * LANES, scratch.columns, panel)
    is_diagonal = model.factors.shape[1] == 1
    for component in range(len(model.offsets)):
        offset = doubles(model.offsets[component])
        for panel in range(n_panels):
            if is_diagonal:
                squared = _diagonal_mahalanobis(model, component, scratch.columns, panel)
            else:
                squared = _full_mahalanobis(model, component, scratch.columns, panel, scratch.differences)
            scores = multiply_add(minimum(squared, doubles(MOST_MAHALANOBIS)), doubles(-0.5), offset)
            store(scratch.shares, component * STRIP_ROWS + panel * LANES, scores)
    return n_panels


@inline
def _diagonal_mahalanobis(model: _Model, component: int, columns: HostArray, panel: int) -> Any:
    """Return the squared Mahalanobis distances of a panel's rows from a component with a diagonal factor."""
    d = columns.shape[1]
    mean = model.means[component]
    factor = model.factors[component, 0]
    # Two sums take the features in turn, so that a multiply-add need not wait for the one before it.
    squared = other_squared = doubles(0.0)
    for feature in range(d):
        differences = load(columns, (panel * d + feature) * LANES) - doubles(mean[np.uint64(feature)])
        whitened = differences * doubles(factor[np.uint64(feature)])
        squared, other_squared = other_squared, multiply_add(whitened, whitened, squared)
    return squared + other_squared


@inline
def _full_mahalanobis(model: _Model, component: int, columns: HostArray, panel: int, differences: HostArray) -> Any:
    """Return the squared Mahalanobis distances of a panel's rows from a component with a triangular factor."""
    d = columns.shape[1]
    mean = model.means[component]
    for feature in range(d):
        values = load(columns, (panel * d + feature) * LANES)
        store(differences, feature * LANES, values - doubles(mean[np.uint64(feature)]))
    squared = doubles(0.0)
    for first in range(0, d, DOUBLE_TILE_ROWS):
        start = (component * model.factors.shape[1] + first) * d
        n_terms = min(first + DOUBLE_TILE_ROWS, d)  # the factor is 0 beyond its diagonal
        whitened = double_tile(model.factors, start, d, LANE_NUMBERS, 0, differences, 0, n_terms)
        for r in range(DOUBLE_TILE_ROWS):
            squared = multiply_add(whitened[r], whitened[r], squared)
    return squared


@step
def _share_out(shares: HostArray, at: int, reach: float, weights: Any) -> Any:
    """Turn the scores of the sixteen rows from `at` into weighted responsibilities, and return their log densities."""
    end = len(shares) * STRIP_ROWS
    best = doubles(-np.inf)
    for place in range(at, end, STRIP_ROWS):
        best = maximum(load(shares, place), best)
    totals = doubles(0.0)
    for place in range(at, end, STRIP_ROWS):
        behind = load(shares, place) - best
        share = doubles(0.0)
        in_reach = doubles(-reach) <= behind
        if in_reach:
            share = select(in_reach, exp2(behind * doubles(1 / LN_2)), share)
        store(shares, place, share)
        totals = totals + share
    factors = weights / totals
    for place in range(at, end, STRIP_ROWS):
        store(shares, place, load(shares, place) * factors)
    return multiply_add(log2(totals), doubles(LN_2), best)


@inline
def _copy_rows(strip: HostArray, rows: HostArray) -> None:
    """Copy a strip to `rows` in float64, a vector of features at a time."""
    n, d = strip.shape
    for row in range(n):
        for feature in range(0, d, LANES):
            store(rows, feature * STRIP_ROWS + row * LANES, widen(load_first(strip, row * d + feature, d - feature)))


@step
def _add_members(
    component: int, count: int, model: _Model, scratch: _Scratch, sums: HostArray, products: HostArray
) -> None:
    """Add the `count` rows in `scratch.members` to one component's sums and products."""
    d = scratch.columns.shape[1]
    pitch = len(sums)
    is_diagonal = len(products) == 1
    shares = scratch.shares[component]
    for feature in range(0, pitch, LANES):
        mean = load(model.means, component * pitch + feature)
        running = doubles(0.0)
        squares = other_squares = doubles(0.0)  # which take the members in turn, as in `_diagonal_mahalanobis`
        for member in range(count):
            row = scratch.members[np.uint64(member)]
            centered = load(scratch.rows, feature * STRIP_ROWS + row * LANES) - mean
            weighted = centered * doubles(shares[np.uint64(row)])
            running = running + weighted
            if is_diagonal:
                squares, other_squares = other_squares, multiply_add(weighted, centered, squares)
            else:
                store(scratch.centered, feature * STRIP_ROWS + member * LANES, centered)
                store(scratch.weighted, feature * STRIP_ROWS + member * LANES, weighted)
        store(sums, feature, load(sums, feature) + running)
        if is_diagonal:
            store(products, feature, load(products, feature) + (squares + other_squares))
    if not is_diagonal:
        _add_outer_products(d, count, scratch, products)


@inline
def _add_outer_products(d: int, count: int, scratch: _Scratch, products: HostArray) -> None:
    """Add the products of the weighted and the centred members to the tiles that cover the lower triangle."""
    pitch = products.shape[1]
    for column in range(0, pitch, LANES):
        centered = scratch.centered[column // LANES :]
        for first in range(column - column % DOUBLE_TILE_ROWS, d, DOUBLE_TILE_ROWS):
            tile = double_panel_tile(scratch.weighted, 0, 1, scratch.feature_starts, first, centered, 0, count)
            for r in range(DOUBLE_TILE_ROWS):
                place = (first + r) * pitch + column
                store(products, place, load(products, place) + tile[r])
