"""The data as k-means and PCA see it: blocks of rows, each of which returns a small summary."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from gpuclust import _ops
from gpuclust._arrays import Array, as_float64, namespace, row_numbers

Summary = TypeVar("Summary")


@dataclass(frozen=True)
class Block:
    X: Array
    weights: Array | None
    start: int

    @property
    def n_rows(self) -> int:
        return int(self.X.shape[0])

    def weighted_sum(self, values: Array) -> float:
        return float(namespace(values).sum(values if self.weights is None else values * self.weights))

    def where_present(self, values: Array, otherwise: float) -> Array:
        """A row of weight 0 is absent."""
        return values if self.weights is None else namespace(values).where(self.weights > 0, values, otherwise)

    def origin(self) -> Array:
        """A float64 point among the present rows, made of their own values, from which sums lose no accuracy."""
        xp = namespace(self.X)
        indices = row_numbers(self.X) if self.weights is None else xp.nonzero(self.weights)[0]
        return as_float64(_ops.median_row(xp.take(self.X, _ops.sample_of(indices), axis=0)))


class Dataset(ABC):
    """Checked rows: in memory, streamed from the host, or on Dask.

    Weights are held divided by `weight_unit`, a power of two, so that no sum over them leaves float64's range.
    """

    source: Any  # what the user passed
    xp: Any  # of summaries and centres
    is_resident = False  # whether blocks stay loaded, so that state can be kept beside them
    n_rows: int
    n_features: int
    float_dtype: np.dtype  # of per-row results
    n_present: int
    total_weight: float
    weight_unit: float

    @abstractmethod
    def fold(
        self, work: Callable[..., Summary], combine: Callable[[Summary, Summary], Summary], *shared: Any
    ) -> Summary:
        """`work(block, *shared)` for every block, combined in order. Arrays, also in tuples, move as needed."""

    @abstractmethod
    def per_row(self, work: Callable[..., Array], *shared: Any, dtype: Any, columns: tuple[int, ...] = ()) -> Array:
        """`work(block, *shared)` for every block, as one array of the user's kind. `dtype` is NumPy's."""

    @abstractmethod
    def here(self, x: Array) -> Array:
        """x where summaries are."""

    @abstractmethod
    def result(self, x: Array) -> Array:
        """A small array in the kind that the user passed."""

    @property
    @abstractmethod
    def origin(self) -> Array:
        """As for a block."""


def power_of_two_below(largest_weight: float) -> float:
    return math.ldexp(0.5, math.frexp(largest_weight)[1])
