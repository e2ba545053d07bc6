"""The passes of a Gaussian mixture on the array API. A tile's arrays have the axes (component, feature, row)."""

import numpy as np

from gpuclust._ops.mixture import MOST_MAHALANOBIS, NEGLIGIBLE_SCORE, Components, MixtureSums, Posterior
from gpuclust._runtime.arrays import Array, as_float64, cast, device_of, namespace, placed_like, to_host
from gpuclust._runtime.tiles import fold_tiles, map_tiles


def mixture_sums(X: Array, weights: Array | None, components: Components, is_hard: bool) -> MixtureSums:
    xp = namespace(X)
    placed = _placed(components, X)

    def tile_sums(rows: slice) -> MixtureSums:
        differences, scores = _differences_and_scores(X[rows, :], placed)
        shares, log_densities = _share_out(scores, 0.0 if is_hard else NEGLIGIBLE_SCORE)
        if weights is not None:
            shares = shares * weights[rows]
            log_densities = log_densities * weights[rows]
        weighted = differences * shares[:, None, :]
        if components.is_diagonal:
            products = xp.sum(weighted * differences, axis=2)
        else:
            products = weighted @ xp.matrix_transpose(differences)
        masses = xp.sum(shares, axis=1)
        sums = xp.sum(weighted, axis=2)
        return MixtureSums(to_host(masses), to_host(sums), to_host(products), float(xp.sum(log_densities)))

    result_rows = 1 if components.is_diagonal else X.shape[1]
    return fold_tiles(tile_sums, MixtureSums.combined_with, X, _bytes_per_row(components), result_rows)


def posterior(X: Array, components: Components, with_responsibilities: bool) -> Posterior:
    xp = namespace(X)
    placed = _placed(components, X)
    n = X.shape[0]
    shape = n, len(components.means)
    found = Posterior(
        labels=xp.empty(n, dtype=xp.int32, device=device_of(X)),
        log_densities=xp.empty(n, dtype=xp.float64, device=device_of(X)),
        responsibilities=xp.empty(shape, dtype=X.dtype, device=device_of(X)) if with_responsibilities else None,
    )

    def fill(rows: slice) -> None:
        _, scores = _differences_and_scores(X[rows, :], placed)
        shares, log_densities = _share_out(scores, NEGLIGIBLE_SCORE)
        found.labels[rows] = xp.astype(xp.argmax(scores, axis=0), xp.int32)
        found.log_densities[rows] = log_densities
        if with_responsibilities:
            found.responsibilities[rows, :] = cast(shares.T, X.dtype)

    map_tiles(fill, X, _bytes_per_row(components))
    return found


def _placed(components: Components, X: Array) -> Components:
    """Return the components with their arrays on the device of X."""
    return Components(*(placed_like(field, X) for field in components))


def _bytes_per_row(components: Components) -> int:
    k, d = components.means.shape
    return 32 * k * (d + 2)


def _differences_and_scores(tile: Array, components: Components) -> tuple[Array, Array]:
    """Return each row's differences from each mean, and its score for each component."""
    xp = namespace(tile)
    means, factors, offsets = components
    columns = xp.reshape(xp.reshape(as_float64(tile).T, (-1,)), (1, tile.shape[1], tile.shape[0]))  # in C order
    differences = columns - means[:, :, None]
    with np.errstate(over="ignore"):
        if components.is_diagonal:
            whitened = differences * factors[:, :, None]
        else:
            whitened = xp.matrix_transpose(factors) @ differences
        squared = xp.sum(whitened * whitened, axis=1)
    return differences, offsets[:, None] - 0.5 * xp.where(squared < MOST_MAHALANOBIS, squared, MOST_MAHALANOBIS)


def _share_out(scores: Array, reach: float) -> tuple[Array, Array]:
    """Return the responsibilities and each row's log density. A score over `reach` under a row's best gets nothing."""
    xp = namespace(scores)
    best = xp.max(scores, axis=0)
    behind = scores - best
    is_in_reach = behind >= -reach
    shares = xp.where(is_in_reach, xp.exp(xp.where(is_in_reach, behind, 0.0)), 0.0)
    totals = xp.sum(shares, axis=0)
    return shares / totals, best + xp.log(totals)
