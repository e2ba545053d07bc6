"""What estimators that search their fitted rows share."""

from collections.abc import Callable
from typing import Any

from scipy.sparse import csr_array

from gpuclust._data.dataset import Block
from gpuclust._data.flushing import safe_from_flushing
from gpuclust._data.in_memory import Rows
from gpuclust._index.known_rows import KnownRows
from gpuclust._index.long_integers import LongIntegerIndex
from gpuclust._index.points import SearchPoints
from gpuclust._index.protocol import NeighborIndex
from gpuclust._model.estimator import Estimator
from gpuclust._model.metrics import Metric
from gpuclust._runtime.arrays import Array, HostArray, to_host
from gpuclust._runtime.sparse import is_sparse


class IndexedEstimator(Estimator):
    """The base of estimators that answer for new rows by searching an index of their fitted ones."""

    _takes_sparse = True

    def _new_queries(self, X: Any, metric: Metric, fitted_rows: Array) -> Rows:
        """Open new rows to search for among the fitted ones. Sparse rows are searched on the host."""
        return self._checked(metric.open_queries(X, "cpu" if is_sparse(fitted_rows) else self.device))

    def _index_for(self, rows: Rows, build: Callable[..., NeighborIndex], **sources: Any) -> NeighborIndex:
        """Return the model's index for queries like these rows, from the cache or else from `build`.

        `sources` are the `public` and `private` attributes that it is built from. It is built again if they change.
        """
        return self._derived(("index", rows.has_long_integers), rows, build, **sources)

    def _with_known_labels(self, rows: Rows, metric: Metric, hashes: HostArray | None, labels: Array) -> Array:
        """Return predicted labels, with the fit's own for each row that has the hash of a fitted row."""
        if hashes is None:
            return labels
        known = self._derived("known rows", rows, lambda: KnownRows(hashes), private=(hashes,))
        numbers = known.find(metric.row_hashes(rows.X))
        labels[numbers >= 0] = to_host(self.labels_)[numbers[numbers >= 0]]
        return labels


def index_for_queries(
    rows: Rows, metric: Metric, X: Array, residuals: Array, labels: Array = None, chosen: Array = None
) -> NeighborIndex:
    """Return an index of the fitted rows X that can take `rows` as queries: on their device, and sparse if they are.

    `residuals` are what rounding long integers took from X, or None. With `chosen`, only the rows at those places are
    indexed. `labels` has one for each indexed row.
    """
    has_long_integers = residuals is not None or rows.has_long_integers
    if has_long_integers and (is_sparse(rows.X) or is_sparse(X)) and not metric.embed:
        raise ValueError("Integers past 2**53 can't be compared exactly with sparse rows. Pass both dense.")
    block = Block(rows.on_device(X), None, 0, None if residuals is None else rows.on_device(residuals))
    block = block if chosen is None else block.take(chosen)
    X = safe_from_flushing(block.X)
    block.X = csr_array(X) if is_sparse(rows.X) and not metric.is_given else X
    points = metric.search_points(block)
    if rows.has_long_integers and metric.embed is None:
        return LongIntegerIndex(points, labels)
    return metric.index(points, labels)


def queries_for(index: NeighborIndex, metric: Metric, block: Block) -> SearchPoints:
    """Return new rows as queries for an index: sparse if its rows are."""
    if is_sparse(index.points.X) and not metric.is_given:
        block = Block(csr_array(block.X), None, block.start)
    return metric.query_points(block)
