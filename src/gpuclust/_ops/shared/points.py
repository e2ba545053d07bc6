"""Rows as a neighbour search takes them."""

from typing import NamedTuple

from gpuclust._runtime.arrays import Array, as_float64, namespace
from gpuclust._runtime.tiles import IN_CACHE, fill_by_tiles


class Points(NamedTuple):
    """The rows of X, or float64 unit vectors that are not written out: each row over its two divisors in turn."""

    X: Array
    divisors: Array = None  # (rows, 2); kernels take an empty array for None

    @property
    def n_rows(self) -> int:
        return int(self.X.shape[0])

    @property
    def has_divisors(self) -> bool:
        return self.divisors is not None and self.divisors.shape[0] > 0

    def take(self, rows: Array | slice) -> "Points":
        xp, fields = namespace(self.X), self if self.has_divisors else self[:1]
        return Points(*(x[rows, :] if isinstance(rows, slice) else xp.take(x, rows, axis=0) for x in fields))

    def exact(self, rows: Array | slice) -> Array:
        X, divisors = self.take(rows)
        if divisors is None:
            return X
        points = as_float64(X) / divisors[:, :1]
        points /= divisors[:, 1:]
        return points

    def written_out(self, dtype: object) -> Array:
        """All points in this dtype. Nothing is copied if they are the rows of X as they are."""
        if not self.has_divisors and self.X.dtype == dtype:
            return self.X
        return fill_by_tiles(self.exact, self.X, IN_CACHE * self.X.shape[1], dtype, self.X.shape[1:])
