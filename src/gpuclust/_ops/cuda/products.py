"""The products between the columns of centred rows, in one pass over them. Launches kernels/products_f64.cu."""

import numpy as np

from gpuclust._ops.cuda import runtime
from gpuclust._ops.cuda.constants import FULL_GRID, PRODUCT_TILE, THREADS
from gpuclust._ops.cuda.f16 import passes_check
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch, wait_for_card, zeros
from gpuclust._runtime.arrays import Array, namespace, placed_like, to_host
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import run_all, spans

LEAST_CAPABILITY = 90  # from here on, a card has the kernel's float64 products
LEAST_FEATURES = 32  # with fewer, so much of a tile is empty that a library's product is quicker
MOST_FEATURES = 4096  # with more, a library's product takes far longer than centring does, and one launch too long
MOST_STRIPE_ROWS = 1 << 14  # longer stripes leave fewer results to add, but round more, and make Ctrl-C wait longer


def can_multiply(X: Array) -> bool:
    """Return whether `centered_products` suits these rows and their card."""
    if not LEAST_FEATURES <= X.shape[1] <= MOST_FEATURES or runtime.compute_capability(X) < LEAST_CAPABILITY:
        return False
    return passes_check(X, "The float64 tensor-core kernels", "cuBLAS", _products_are_right)


def centered_products(X: Array, origin: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return the weighted column sums of A = X - origin, and the weighted AᵀA, in float64."""
    n, d = X.shape
    n_tiles = blocks_for(d, PRODUCT_TILE)
    n_pairs = n_tiles * (n_tiles + 1) // 2
    most_stripes = max(1, min(FULL_GRID // n_pairs, tile_rows(X, 8 * d * d)))
    stripe_rows = min(THREADS * blocks_for(n, THREADS * most_stripes), MOST_STRIPE_ROWS)
    roots = None if weights is None else namespace(X).sqrt(weights)
    total_sums = zeros(d, np.float64)
    total_products = zeros((d, d), np.float64)

    def add(rows: slice) -> None:
        if rows.start:
            wait_for_card()  # Ctrl-C can't stop launches that are already queued
        count = rows.stop - rows.start
        n_stripes = blocks_for(count, stripe_rows)
        sums = empty((n_stripes * THREADS // PRODUCT_TILE, d), np.float64)
        products = empty((n_stripes, d, d), np.float64)
        arguments = X[rows], count, np.int32(d), origin, None if roots is None else roots[rows], stripe_rows
        launch("products_f64.centered_products", n_stripes * n_pairs, *arguments, sums, products)
        total_sums[...] += sums.sum(axis=0)
        total_products[...] += products.sum(axis=0)

    run_all(add, spans(n, most_stripes * stripe_rows), at_once=1)
    return total_sums, total_products


def _products_are_right(like: Array) -> bool:
    """Return whether the card of `like` multiplies some integers exactly, which float32 could not."""
    X = np.random.default_rng(0).integers(-(2**20), 2**20, (21, PRODUCT_TILE + 3)).astype(float)
    _, products = centered_products(placed_like(X, like), placed_like(np.zeros(X.shape[1]), like), None)
    return bool((to_host(products) == X.T @ X).all())
