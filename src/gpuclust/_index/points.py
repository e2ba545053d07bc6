"""The forms in which an index takes its rows and its queries."""

from typing import NamedTuple

import numpy as np

from gpuclust._ops.shared.points import Points
from gpuclust._runtime.arrays import Array, HostArray, as_float64, namespace


class LongPoints(NamedTuple):
    """Rows that hold integers past 2**53. Each exact value is the sum of its rounded value and its residual."""

    X: Array
    residuals: Array

    @classmethod
    def of(cls, points: "SearchPoints") -> "LongPoints":
        """Return any dense rows in this form."""
        if isinstance(points, LongPoints):
            return points
        X = as_float64(points.X)
        return cls(X, namespace(X).zeros_like(X))

    @property
    def n_rows(self) -> int:
        return int(self.X.shape[0])

    def take(self, rows: Array | slice) -> "LongPoints":
        return LongPoints(*(Points(x).take(rows).X for x in self))


class GivenRows(NamedTuple):
    """Some rows of a matrix of precomputed distances, dense or sparse. Taking rows copies no distances."""

    X: Array  # the whole matrix, which has a column for each row of the fit
    numbers: HostArray  # of the rows that are meant
    is_square: bool  # whether row i is the sample of column i, and so lies at distance 0 from it

    @property
    def n_rows(self) -> int:
        return len(self.numbers)

    def take(self, rows: HostArray | slice) -> "GivenRows":
        return self._replace(numbers=self.numbers[rows])

    @classmethod
    def all_of(cls, X: Array, is_square: bool) -> "GivenRows":
        """Return every row of the matrix X."""
        return cls(X, np.arange(X.shape[0]), is_square)


SearchPoints = Points | LongPoints | GivenRows
