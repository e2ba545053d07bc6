"""What streamed and Dask data share: blocks are loaded for each pass, after one pass that checks them all."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust import _ops
from gpuclust._arrays import Array, HostArray, safe_from_flushing, to_host
from gpuclust._data.blocks import Block, Dataset, power_of_two_below
from gpuclust._data.validation import as_matrix, as_weights, check_present, check_scale, check_values

Embed = Callable[[Array, int], Array]
"""Rows, and the number of the first, to the points that are clustered."""


class Loader(NamedTuple):
    """From a stored chunk to a block. Until the survey has set a unit, it leaves the weights as they are stored."""

    embed: Embed | None = None
    weight_unit: float | None = None

    def __call__(self, chunk: Array, weights: Any, start: int) -> Block:
        X = safe_from_flushing(as_matrix(chunk))
        if weights is not None and self.weight_unit is not None:
            weights = as_weights(weights, X, start) / self.weight_unit
        return Block(X if self.embed is None else self.embed(X, start), weights, start)


class Survey(NamedTuple):
    problem: ValueError | None = None
    largest_value: float = 0.0
    largest_weight: float = 1.0
    total_weight: float = 0.0
    n_present: int = 0
    origin: HostArray | None = None


def survey(block: Block, embed: Embed | None) -> Survey:
    """A problem is returned, not raised, so that the first one is reported in whatever order blocks run."""
    try:
        largest = check_values(block.X, first_row=block.start)
        block = Loader(embed, 1.0)(block.X, block.weights, block.start)
    except ValueError as problem:
        return Survey(problem)
    weights = np.broadcast_to(1.0, block.n_rows) if block.weights is None else to_host(block.weights)
    n_present = block.n_rows if block.weights is None else int(np.count_nonzero(weights))
    return Survey(
        None, largest, weights.max(), weights.sum(), n_present, to_host(block.origin()) if n_present else None
    )


class PassingRows(Dataset):
    loader = Loader()

    def check(self, embed: Embed | None, fitting: bool) -> None:
        surveys = self.fold(_surveyed, list.__add__, embed)
        for found in surveys:
            if found.problem:
                raise found.problem
        check_scale(max(found.largest_value for found in surveys), "X", fitting)
        self.n_present = sum(found.n_present for found in surveys)
        check_present(self.n_present, fitting)
        self.weight_unit = power_of_two_below(max(found.largest_weight for found in surveys))
        self.total_weight = float(sum(found.total_weight for found in surveys)) / self.weight_unit
        self.origins = [found.origin for found in surveys if found.origin is not None]
        self.loader = Loader(embed, self.weight_unit)

    @property
    def origin(self) -> Array:
        return self.here(_ops.median_row(np.array(self.origins)))


def _surveyed(block: Block, embed: Embed | None) -> list[Survey]:
    return [survey(block, embed)]
