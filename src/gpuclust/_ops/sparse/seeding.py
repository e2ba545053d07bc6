"""Sampling rows by their squared distance to the seeds."""

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops.cpu.jit import kernel, weights_argument
from gpuclust._ops.seeding import draw_rows
from gpuclust._ops.shared.product_filter import VALUE_ACCURACY
from gpuclust._ops.shared.rounding import float64_tolerance
from gpuclust._ops.sparse.pairs import Stored, merged_square, stored
from gpuclust._ops.sparse.table import SparseTable, bound_query
from gpuclust._runtime.arrays import HostArray

NO_SEED = 1e300  # the squared distance before the first


class SeedingMass:
    """Through the inverted index, a candidate costs only the rows that share a feature with it, and one sweep."""

    def __init__(self, X: csr_array, weights: HostArray | None, first_row: int) -> None:
        self.table, self.weights = SparseTable(X), weights
        self.closest = np.full(X.shape[0], NO_SEED)
        self.add_best(np.array([first_row]))

    def draw(self, fractions: HostArray) -> HostArray:
        mass = self.closest if self.weights is None else self.closest * self.weights
        return draw_rows(mass, fractions)

    def add_best(self, candidates: HostArray) -> HostArray:
        if not (self.closest if self.weights is None else self.closest * self.weights).any():
            return np.array([-1])
        table, totals = self.table, np.empty(len(candidates))
        closest = np.empty((len(candidates), len(self.closest)))
        least_share = 8 * float64_tolerance(2 * table.most_stored) / VALUE_ACCURACY
        rows = stored(table.X), table.by_feature, table.norms, weights_argument(self.weights)
        _try(*rows, least_share, candidates, self.closest, closest, totals)
        self.closest = closest[totals.argmin()]
        return candidates[totals.argmin(axis=0, keepdims=True)]


@kernel
def _try(
    X: Stored,
    by_feature: Stored,
    norms: HostArray,
    weights: HostArray,
    least_share: float,
    candidates: HostArray,
    before: HostArray,
    after: HostArray,
    totals: HostArray,
) -> None:
    for trial, candidate in enumerate(candidates):
        found, total, least_accurate = after[trial], 0.0, least_share * norms[candidate]
        bound_query(X, candidate, by_feature, norms, 1.0, found)
        for row in range(len(found)):
            squared = found[row] if found[row] > least_accurate else merged_square(X, candidate, X, row)
            found[row] = min(squared, before[row])
            total += found[row] * weights[row] if len(weights) else found[row]
        totals[trial] = total
