"""The passes of a Gaussian mixture. Launches kernels/mixture.cu."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust._ops.cuda.constants import FULL_GRID, THREADS, WARP
from gpuclust._ops.cuda.runtime import (
    FLOAT64_COST,
    MOST_FLOAT32_WORK,
    blocks_for,
    empty,
    launch,
    multiprocessors,
    wait_for_card,
    zeros,
)
from gpuclust._ops.mixture import NEGLIGIBLE_SCORE, Components, MixtureSums, Posterior, from_lower_triangles
from gpuclust._runtime.arrays import Array, placed_like, to_host
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import run_all, spans


def mixture_sums(X: Array, weights: Array | None, components: Components, is_hard: bool) -> MixtureSums:
    k, d = components.means.shape
    n_products = d if components.is_diagonal else d * d
    size = k * (1 + d + n_products) + 1  # each component's mass, sums and products, and then the log-likelihood
    blocks, model = _prepare(X, components, size)
    by_block = zeros((blocks, size), np.float64)
    reach = 0.0 if is_hard else NEGLIGIBLE_SCORE
    _in_steps(
        lambda rows: launch("mixture.add_rows", blocks, X, rows.start, rows.stop, *model, reach, weights, by_block),
        X,
        components,
        blocks,
    )
    totals = empty(size, np.float64)
    launch("mixture.add_blocks", blocks_for(size, THREADS // WARP), by_block, blocks, size, totals)

    found = to_host(totals)
    table = found[:-1].reshape(k, -1)
    products = table[:, 1 + d :].reshape(components.factors.shape)
    if not components.is_diagonal:
        products = from_lower_triangles(products)
    return MixtureSums(table[:, 0], table[:, 1 : 1 + d], products, float(found[-1]))


def posterior(X: Array, components: Components, with_responsibilities: bool) -> Posterior:
    n = X.shape[0]
    blocks, model = _prepare(X, components, 0)
    responsibilities = empty((n, len(components.means)), X.dtype) if with_responsibilities else None
    found = Posterior(empty(n, np.int32), empty(n, np.float64), responsibilities)
    _in_steps(
        lambda rows: launch("mixture.answer_rows", blocks, X, rows.start, rows.stop, *model, NEGLIGIBLE_SCORE, *found),
        X,
        components,
        blocks,
    )
    return found


def _prepare(X: Array, components: Components, result_size: int) -> tuple[int, tuple[Any, ...]]:
    """Return the number of blocks to launch, and the kernels' arguments for the components and the blocks' scratch.

    Each block also holds `result_size` values of its own, so large results allow fewer blocks.
    """
    k, d = components.means.shape
    scratch_size = THREADS * (k + d)
    blocks = min(blocks_for(X.shape[0]), FULL_GRID, tile_rows(X, 8 * (scratch_size + result_size)))
    uploaded = placed_like(np.concatenate([field.ravel() for field in components]), X)  # one transfer for all three
    scratch = empty((blocks, scratch_size), np.float64)
    return blocks, (np.int32(d), np.int32(k), np.int32(components.is_diagonal), uploaded, scratch)


def _in_steps(launch_on: Callable[[slice], None], X: Array, components: Components, blocks: int) -> None:
    """Launch a kernel on runs of the rows that are short enough for Ctrl-C to be heard within a second."""
    work_per_chunk = 2 * THREADS * components.factors.size
    chunks = min(blocks, multiprocessors(X)) * max(1, MOST_FLOAT32_WORK // FLOAT64_COST // work_per_chunk)

    def launch_step(rows: slice) -> None:
        if rows.start:
            wait_for_card()  # Ctrl-C can't stop launches that are already queued
        launch_on(rows)

    run_all(launch_step, spans(X.shape[0], chunks * THREADS), at_once=1)
