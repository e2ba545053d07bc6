"""Sums of rows by label."""

from operator import add

from gpuclust._ops.paths import is_tiny
from gpuclust._ops.sums import Moments
from gpuclust._runtime.arrays import Array, as_float64, device_of, namespace, squared_norms, sum_in_order
from gpuclust._runtime.tiles import fold_tiles


class label_sums:
    """Sums as a product with the membership matrix: no dearer than the search that made the labels."""

    def __init__(self, X: Array, weights: Array | None, n_labels: int) -> None:
        self.X, self.weights = X, weights
        self.xp = namespace(X)
        self.label_numbers = self.xp.arange(n_labels, dtype=self.xp.int32, device=device_of(X))[:, None]

    def moments(self, labels: Array) -> Moments:
        if is_tiny(self.X, self.label_numbers.shape[0]):
            return self._tile_moments(slice(None), labels)
        bytes_per_row = 17 * self.label_numbers.shape[0] + 24 * self.X.shape[1]
        return fold_tiles(
            lambda rows: self._tile_moments(rows, labels[rows]),
            add,
            self.X,
            bytes_per_row,
            min(self.label_numbers.shape[0], self.X.shape[1]),
        )

    def _tile_moments(self, rows: slice, labels: Array) -> Moments:
        xp, tile = self.xp, as_float64(self.X[rows, :])
        shares = as_float64(self.label_numbers == labels)
        if self.weights is not None:
            shares *= self.weights[rows]
        anchors = xp.take(tile, xp.argmax(shares, axis=1), axis=0)  # the heaviest member
        offsets = tile - xp.take(anchors, xp.astype(labels, xp.int64), axis=0)
        if is_tiny(self.X, self.label_numbers.shape[0]):
            terms = shares[:, :, None] * offsets
            squares = sum_in_order(sum_in_order(terms * offsets, axis=1), axis=1)
            return Moments(anchors, sum_in_order(shares, axis=1), sum_in_order(terms, axis=1), squares)
        return Moments(anchors, xp.sum(shares, axis=1), shares @ offsets, shares @ squared_norms(offsets))


def update_centers(moments: Moments, centers: Array) -> tuple[Array, Array]:
    means, scatters = moments.means(where_empty=centers), moments.scatter()
    movements = sum_in_order((means - centers) * (means - centers), axis=1)
    errors = scatters + moments.weights * movements
    return means, namespace(means).stack([moments.weights, movements, scatters, errors])
