"""The CPU path's kernels for sparse rows. `_ops/sparse/contract.py` states what each name does."""

from gpuclust._ops.cpu.sparse.centers import CenterProducts, squared_to_own
from gpuclust._ops.cpu.sparse.pairs import pair_squares, repeats_no_column, squared_lengths
from gpuclust._ops.cpu.sparse.rows import RowProducts, there_and_back
from gpuclust._ops.cpu.sparse.sums import move_rows

__all__ = [
    "CenterProducts",
    "RowProducts",
    "move_rows",
    "pair_squares",
    "repeats_no_column",
    "squared_lengths",
    "squared_to_own",
    "there_and_back",
]
