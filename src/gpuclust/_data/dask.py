"""The dataset for a Dask array. Each pass is one task for each chunk, and only partial results travel.

Tasks keep no state, so any of them can run again on another worker.
"""

import sys
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate, compress, repeat
from typing import Any, NamedTuple

import dask
import dask.array
import numpy as np

from gpuclust._data.containers import host_numbers, is_masked
from gpuclust._data.dataset import Block, Partial
from gpuclust._data.out_of_core import Loader, OutOfCoreDataset
from gpuclust._data.validation import check_shape, float_dtype_for, weights_for_slicing
from gpuclust._runtime.arrays import (
    Array,
    HostArray,
    cast,
    chunks_on_host,
    current_device,
    map_arrays,
    namespace,
    placed_like,
    to_host,
)
from gpuclust._runtime.devices import to_device
from gpuclust._runtime.memory import require_result
from gpuclust._runtime.settings import config, settings


class _Task(NamedTuple):
    """All that a worker needs to load one chunk as a block and call `work` on it."""

    work: Callable[..., Any]
    loader: Loader
    device: str | None
    options: dict[str, Any]  # for `config`, because the caller's settings don't reach a worker

    def partial_result(self, chunk: Array, weights: Any, start: int, shared: tuple[Any, ...]) -> Any:
        """Return one chunk's part of a `fold`, with its arrays on the host."""
        return map_arrays(to_host, self._run(chunk, weights, start, shared))

    def rows(self, chunk: Array, starts: list[int], shared: tuple[Any, ...], like: HostArray, block_id: Any) -> Array:
        """Return one chunk's part of a `per_row` result, as a matrix on the chunk's device.

        `like` has the result's dtype and columns, and no rows. `starts` has each chunk's first row, and Dask's
        `block_id` says which chunk this is.
        """
        marking = self._replace(work=partial(_marked, self.work))
        found = marking._run(chunk, None, starts[block_id[0]], shared) if len(chunk) else like
        return cast(placed_like(found, chunk), like.dtype).reshape(len(chunk), like.shape[1])

    def _run(self, chunk: Array, weights: Any, start: int, shared: tuple[Any, ...]) -> Any:
        """Return `work(block, *shared)` for the block that a chunk loads as, on the task's device."""
        if self.device is not None:
            chunk = to_device(host_numbers(chunk, "X") if is_masked(chunk) else chunk, self.device)
        with config(**self.options), current_device(chunk):
            block = self.loader(chunk, weights, start)
            return self.work(block, *map_arrays(lambda x: placed_like(x, block.X), shared))


def _marked(work: Callable[..., Array], block: Block, *shared: Any) -> Array:
    """Return `work(block, *shared)`, with -1 or NaN for each blank row."""
    return block.marked(work(block, *shared))


class DaskRows(OutOfCoreDataset):
    """The rows of a Dask array, with a block for each chunk of rows. Results for each row are lazy Dask arrays."""

    def __init__(self, X: Any, sample_weight: Any, device: str | None) -> None:
        check_shape(X.shape, "X")
        self.source = X
        self.device = device
        self.device_array = np.empty(0)
        self.X = X = _with_whole_rows(_with_known_chunks(X))
        check_shape(X.shape, "X")
        self.n_rows, self.n_features = map(int, X.shape)
        self.float_dtype = float_dtype_for(X.dtype)
        self.starts = list(accumulate(X.chunks[0], initial=0))
        is_lazy = isinstance(sample_weight, dask.array.Array)
        weights = weights_for_slicing(_with_known_chunks(sample_weight) if is_lazy else sample_weight, self.n_rows)
        # The cluster keeps these for as long as this object lives. Lazy results outlive it, so they start from X.
        self.held = dask.persist(X, None if weights is None else dask.array.asarray(weights).rechunk(X.chunks[:1]))
        chunks, chunk_weights = (repeat(None) if x is None else x.to_delayed().ravel() for x in self.held)
        pieces = zip(chunks, chunk_weights, self.starts, strict=False)
        self.pieces = list(compress(pieces, X.chunks[0]))  # without the chunks that have no rows

    def fold(
        self, work: Callable[..., Partial], combine: Callable[[Partial, Partial], Partial], *shared: Any
    ) -> Partial:
        run = dask.delayed(partial(self._task(work).partial_result, shared=shared))
        return reduce(combine, dask.compute(*(run(*piece) for piece in self.pieces)))

    def per_row(self, work: Callable[..., Array], *shared: Any, dtype: Any, columns: tuple[int, ...] = ()) -> Array:
        task = self._task(work)
        starts = self.starts
        like = np.empty((0, *(columns or (1,))), dtype)

        def run(chunk: Array, block_id: Any = None) -> Array:
            return task.rows(chunk, starts, shared, like, block_id)

        # Dropping the axis here would copy each chunk, on whichever card is current.
        meta = dask.array.utils.meta_from_array(self.X, dtype=dtype)
        result = self.X.map_blocks(run, chunks=(self.X.chunks[0], like.shape[1]), meta=meta)
        return result if columns else result[:, 0]

    def lasting(self, labels: Array, n_labels: int) -> Array:
        """Return the labels, still lazy unless their rows exist only on a Dask cluster.

        Those would be lost when the cluster closes, so they are fetched now, in the smallest dtype that holds them.
        """
        distributed = sys.modules.get("distributed")
        if distributed is None or not distributed.futures_of(self.X):
            return labels
        compact = np.min_scalar_type(-max(n_labels, 2))
        require_result(self.n_rows, (), compact, on=None)
        fetched = chunks_on_host(labels.astype(compact)).compute()
        held = dask.array.from_array(fetched, labels.chunks, name=False).astype(labels.dtype)
        meta = dask.array.utils.meta_from_array(labels)
        return held if isinstance(meta, np.ndarray) else held.map_blocks(to_device, "cuda", meta=meta)

    def require_result(self, columns: tuple[int, ...], dtype: Any) -> None:
        """Do nothing, because lazy results take no memory."""

    def _task(self, work: Callable[..., Any]) -> _Task:
        options = {name: getattr(settings(), name) for name in ("kernels", "n_threads", "memory_limit")}
        return _Task(work, self.loader, self.device, options | {"progress": False})


def _with_whole_rows(X: Any) -> Any:
    """Return X with whole rows in each chunk, like `X.rechunk({1: -1})`, but joined on the card that holds them."""
    if X.numblocks[1] == 1:
        return X
    meta = dask.array.utils.meta_from_array(X)
    return dask.array.blockwise(_side_by_side, "ik", X, "ij", new_axes={"k": X.shape[1]}, meta=meta)


def _side_by_side(chunks: list[Array]) -> Array:
    """Join the chunks that hold the same rows, on the device of the first."""
    chunks = [host_numbers(chunk, "X") if is_masked(chunk) else chunk for chunk in chunks]  # joining drops masks
    with current_device(chunks[0]):
        return namespace(chunks[0]).concat([placed_like(chunk, chunks[0]) for chunk in chunks], axis=1)


def _with_known_chunks(x: Any) -> Any:
    """Return a Dask array whose chunk sizes are known. They are computed if not, as after a boolean mask."""
    return x.copy().compute_chunk_sizes() if np.isnan(x.shape).any() else x
