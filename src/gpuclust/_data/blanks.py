"""Rows of weight 0 may hold NaN or infinity, as the masked pixels of an image do. Such a row is *blank*.

No algorithm needs to know. A blank row is replaced by a copy of a sound one, which keeps the rows' numbers, and at a
weight of 0 changes nothing. Its results are marked at the end: a label with -1, and any other value with NaN.
"""

from typing import Any

from gpuclust._data.validation import check_values, unsound_rows
from gpuclust._ops.distances import magnitudes_of
from gpuclust._ops.shared.exact import Magnitudes
from gpuclust._ops.shared.rounding import LARGEST_VALUE
from gpuclust._runtime.arrays import Array, item_size, namespace, row_numbers
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.sparse import is_sparse, values_per_row


def checked_rows(X: Array, weights: Array | None, first_row: int, source: Any) -> tuple[Array, Array, Magnitudes]:
    """Raise a ValueError for NaN, infinity or a huge value in a row of positive weight, and fill the blank rows.

    Returns the filled rows, a mask of the blank ones (or None if there are none), and the range of the values'
    magnitudes. `first_row` and `source`, the user's own object, let the message name the row and the column.
    """
    if weights is None:
        return X, None, check_values(X, first_row=first_row, source=source)
    magnitudes = magnitudes_of(X)
    if magnitudes.largest <= LARGEST_VALUE:
        return X, None, magnitudes
    is_blank = unsound_rows(X)
    xp = namespace(weights)
    if xp.any(is_refused := is_blank & (weights > 0)):
        row = int(xp.nonzero(is_refused)[0][0])
        check_values(X[row : row + 1, :], first_row=first_row + row, source=source)
    X = with_blanks_filled(X, is_blank)
    return X, is_blank, magnitudes_of(X)


def with_blanks_filled(X: Array, is_blank: Array) -> Array:
    """Return X with its first row that is not blank in place of each blank one, or zeros if all are blank."""
    if is_blank is None:
        return X
    xp = namespace(X)
    require_memory(X.shape[0] * values_per_row(X) * item_size(X), "Leaving out the rows that have missing values", X)
    if xp.all(is_blank):
        return type(X)(X.shape, dtype=X.dtype) if is_sparse(X) else xp.zeros_like(X)
    first_sound = int(xp.nonzero(~is_blank)[0][0])
    return xp.take(X, xp.where(is_blank, first_sound, row_numbers(is_blank)), axis=0)


def marked_blank(values: Array, is_blank: Array) -> Array:
    """Return one or more results for each row, with -1 or NaN in those of the blank rows."""
    if is_blank is None:
        return values
    xp = namespace(values)
    mark = -1 if xp.isdtype(values.dtype, "integral") else xp.nan
    return xp.where(is_blank if values.ndim == 1 else is_blank[:, None], mark, values)
