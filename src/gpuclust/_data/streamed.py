"""A host array, most often a memory-mapped file, that is read a block at a time."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from gpuclust._data.dataset import Block, Partial
from gpuclust._data.out_of_core import OutOfCoreDataset
from gpuclust._data.validation import float_dtype_for, weights_for_slicing
from gpuclust._runtime.arrays import Array, HostArray, to_host
from gpuclust._runtime.memory import require_result
from gpuclust._runtime.progress import progress
from gpuclust._runtime.settings import settings
from gpuclust._runtime.threads import spans

BLOCK_BYTES = 1 << 27  # larger blocks amortise each pass's set-up; smaller ones need less memory
BLOCKS_PER_LIMIT = 16  # a block's copies and per-row state fit a quarter of `memory_limit`


class StreamedRows(OutOfCoreDataset):
    """A host array that is too large to convert or move whole. Each pass loads it a block at a time."""

    def __init__(self, X: HostArray, sample_weight: Any, device_array: Array) -> None:
        """Prepare to stream X to the device of `device_array`. No row is read yet."""
        self.source = X
        self.device_array = device_array
        self.n_rows, self.n_features = X.shape
        self.float_dtype = float_dtype_for(X.dtype)
        self.weights = weights_for_slicing(sample_weight, self.n_rows)
        limit = settings().memory_limit
        block_bytes = min(BLOCK_BYTES, limit // BLOCKS_PER_LIMIT) if limit else BLOCK_BYTES
        bytes_per_row = self.n_features * self.float_dtype.itemsize + 16
        self.parts = spans(self.n_rows, max(1, block_bytes // bytes_per_row))

    def fold(
        self, work: Callable[..., Partial], combine: Callable[[Partial, Partial], Partial], *shared: Any
    ) -> Partial:
        return reduce(combine, (work(block, *shared) for block in self._blocks()))

    def per_row(self, work: Callable[..., Array], *shared: Any, dtype: Any, columns: tuple[int, ...] = ()) -> Array:
        self.require_result(columns, dtype)
        result = np.empty((self.n_rows, *columns), dtype)
        # A wide result is made in pieces, so that each piece's result is about as large as a block.
        result_width = columns[0] if columns else 1
        n_pieces = max(1, result_width // self.n_features)
        for block in self._blocks():
            pieces = [block] if n_pieces == 1 else map(block.part, spans(block.n_rows, -(-block.n_rows // n_pieces)))
            for piece in pieces:
                result[piece.start : piece.start + piece.n_rows] = to_host(piece.marked(work(piece, *shared)))
        return result

    def require_result(self, columns: tuple[int, ...], dtype: Any) -> None:
        require_result(self.n_rows, columns, dtype, self.source)

    def _blocks(self) -> Iterator[Block]:
        """Load each block in turn, and show the progress."""
        stored = self.source.dtype
        # Integers stay integers for now, so that the loader can see what rounding long ones takes from them.
        dtype = stored.newbyteorder("=") if stored.kind in "iu" else self.float_dtype
        with progress("reading blocks", len(self.parts)) as advance:
            for part in self.parts:
                chunk = self.on_device(np.asarray(self.source[part], dtype, order="C"))
                yield self.loader(chunk, None if self.weights is None else self.weights[part], part.start)
                advance()
