"""The points that a neighbour search compares: plain rows, or rows that stand for their unit vectors."""

from typing import NamedTuple

from gpuclust._runtime.arrays import Array, as_float64, namespace
from gpuclust._runtime.tiles import IN_CACHE, fill_by_tiles


class Points(NamedTuple):
    """The rows of X, or their float64 unit vectors, which are computed on demand to save a copy of X.

    With `divisors`, point i is `X[i] / divisors[i, 0] / divisors[i, 1]`, computed in float64 and in that order.
    """

    X: Array
    divisors: Array = None  # (rows, 2); kernels take an empty array for None

    @property
    def n_rows(self) -> int:
        return int(self.X.shape[0])

    @property
    def has_divisors(self) -> bool:
        return self.divisors is not None and self.divisors.shape[0] > 0

    def take(self, rows: Array | slice) -> "Points":
        """Return the points at these row numbers, still with their divisors apart."""
        xp = namespace(self.X)

        def rows_of(matrix: Array) -> Array:
            return matrix[rows, :] if isinstance(rows, slice) else xp.take(matrix, rows, axis=0)

        return Points(rows_of(self.X), rows_of(self.divisors) if self.has_divisors else None)

    def exact(self, rows: Array | slice) -> Array:
        """Return the coordinates of the points at these row numbers: float64 if they have divisors, else as in X."""
        X, divisors = self.take(rows)
        if divisors is None:
            return X
        points = as_float64(X) / divisors[:, :1]
        points /= divisors[:, 1:]
        return points

    def written_out(self, dtype: object) -> Array:
        """Return all the points as a matrix of this dtype. It is X itself if that needs no change."""
        if not self.has_divisors and self.X.dtype == dtype:
            return self.X
        return fill_by_tiles(self.exact, self.X, IN_CACHE * self.X.shape[1], dtype, self.X.shape[1:])
