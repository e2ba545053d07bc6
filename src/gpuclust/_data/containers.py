"""From lists, frames and masked arrays to NumPy arrays of numbers."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np

from gpuclust._runtime.arrays import HostArray

ADVICE = "must hold numbers. Encode text, and turn dates into seconds."


def host_numbers(x: Any, name: str) -> HostArray:
    """Return x as a NumPy array of numbers, with NaN for each missing or masked value. Errors call it `name`."""
    if isinstance(x, list | tuple) and np.ma.MaskedArray in set(map(type, x)):
        x = np.ma.stack(x)
    if is_masked(x):
        return np.where(x.mask, np.nan, host_numbers(x.data, name))
    if hasattr(type(x), "collect"):
        raise TypeError(f"{name} is a lazy frame. Pass {name}.collect().")
    if hasattr(x, "columns") and hasattr(x, "dtypes"):
        return _frame_numbers(x, name)
    return _numbers(np.asarray(x), name)


def _frame_numbers(frame: Any, name: str) -> HostArray:
    """Return a data frame as a matrix of numbers, or raise a ValueError that names a column of another kind."""
    is_numeric = all(re.match("u?int|float|bool", str(dtype), re.IGNORECASE) for dtype in set(frame.dtypes))
    if is_numeric and (whole := np.asarray(frame)).dtype.kind != "O":
        return _numbers(whole, name)
    columns = []
    for label, column in frame_columns(frame):
        if re.match("categor|enum|dictionary", str(column.dtype), re.IGNORECASE):
            raise ValueError(
                f"Column {label!r} of {name} is categorical, so distances between its values mean nothing. One-hot "
                "encode it, or convert it to floats if its values are quantities."
            )
        try:
            if re.match("date|time|duration|period|str", str(column.dtype), re.IGNORECASE):
                raise TypeError("These would convert, but to no meaningful number.")
            columns.append(_numbers(np.asarray(column), name).reshape(len(column)))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} {ADVICE} Column {label!r} has dtype {column.dtype}.") from error
    return np.stack(columns, axis=1) if columns else np.empty(frame.shape)


def _numbers(array: HostArray, name: str) -> HostArray:
    """Return an array in a numeric dtype of native byte order. Objects become float64; text and dates are refused."""
    if array.dtype.kind in "biufc":
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.name == "bfloat16":  # ml_dtypes' type, which NumPy takes for raw bytes
        return array.astype(np.float32)
    if array.dtype.kind != "O":
        raise ValueError(f"{name} {ADVICE} Its dtype is {array.dtype}.")
    return with_nan_for_missing(array).astype(np.float64)


def frame_columns(frame: Any) -> Iterable[tuple[Any, Any]]:
    """Return the name and the values of each column of a pandas, polars or Arrow table."""
    return frame.items() if hasattr(frame, "iloc") else ((label, frame[label]) for label in column_labels(frame))


def column_labels(frame: Any) -> list[Any]:
    is_arrow = hasattr(type(frame), "column_names")  # its `columns` are the values, not the names
    return list(frame.column_names if is_arrow else frame.columns)


def column_name(source: Any, number: int) -> str:
    """Return how a message names a column: by its label if `source` is a frame, and otherwise by its number."""
    return repr(column_labels(source)[number]) if hasattr(source, "columns") else str(number)


def is_masked(x: Any) -> bool:
    """Return whether x is a NumPy masked array with at least one masked value.

    NumPy's own test is not enough: it takes any attribute called `_mask`, which pandas' arrays have, for a mask.
    """
    return isinstance(x, np.ma.MaskedArray) and np.ma.is_masked(x)


def with_nan_for_missing(objects: HostArray) -> HostArray:
    """Return an array of objects with NaN for pandas' missing values, which neither convert nor compare."""
    pandas = sys.modules.get("pandas")
    return np.where(pandas.isna(objects), np.nan, objects) if pandas else objects


def is_missing(objects: HostArray) -> HostArray:
    """Return whether each of some objects is None, NaN or one of pandas' missing values."""
    objects = with_nan_for_missing(objects)
    return (objects != objects) | np.equal(objects, None)  # type: ignore[call-overload]


def factorized(array: HostArray) -> tuple[HostArray, HostArray]:
    """Return a vector's distinct items in order of appearance, and each item's place among them.

    Hashing strings is several times quicker than sorting them, and also takes objects that have no order.
    """
    numbers: dict[Any, int] = defaultdict(count().__next__)
    places = np.fromiter(map(numbers.__getitem__, array.tolist()), np.intp, len(array))
    return np.fromiter(numbers, array.dtype, len(numbers)), places
