"""Sums of rows by label."""

from operator import add

from gpuclust._ops.sums import Moments
from gpuclust._runtime.arrays import Array, as_float64, device_of, namespace
from gpuclust._runtime.tiles import fold_tiles


class LabelSums:
    """Sums as a product with the membership matrix: no dearer than the search that made the labels."""

    def __init__(self, X: Array, weights: Array | None, n_labels: int) -> None:
        self.X, self.weights = X, weights
        self.xp = namespace(X)
        self.label_numbers = self.xp.arange(n_labels, dtype=self.xp.int32, device=device_of(X))[:, None]

    def moments(self, labels: Array) -> Moments:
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
        return Moments(anchors, xp.sum(shares, axis=1), shares @ offsets, shares @ xp.vecdot(offsets, offsets))
