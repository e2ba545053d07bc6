"""Turning the labels that users pass, integers or strings on any device, into class numbers."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from gpuclust._data.containers import is_masked, with_nan_for_missing
from gpuclust._data.in_memory import Rows
from gpuclust._data.validation import computable
from gpuclust._runtime.arrays import Array, HostArray, current_device, is_foreign, namespace, to_host


def encode_labels(labels: Any, rows: Rows, name: str, *, none_is_unlabelled: bool = False) -> tuple[HostArray, Array]:
    """Return the sorted classes, and each row's int32 index among them on the rows' device. A label of -1 stays -1.

    A missing label, such as None, is an error, unless `none_is_unlabelled` makes it count as -1. Errors call the labels
    `name`.
    """
    labels = computable(labels)
    if not is_foreign(labels):
        labels = _host_labels(labels, name, none_is_unlabelled)
    if tuple(labels.shape) != (rows.n_rows,):
        raise ValueError(f"{name} must have shape ({rows.n_rows},), one label for each row, got {tuple(labels.shape)}.")
    xp = namespace(labels)
    with current_device(labels):
        values, places = xp.unique_inverse(labels) if is_foreign(labels) else np.unique(labels, return_inverse=True)
    values = to_host(values)
    if values.dtype.kind == "f" and not (is_whole := np.isfinite(values) & (values == np.floor(values))).all():
        row = int(np.argmin(is_whole[to_host(places)]))
        raise ValueError(
            f"Unknown label type: {name} must hold integers or strings, not continuous values, NaN or infinity, but "
            f"row {row} is {float(to_host(labels)[row])}. Use -1 for a row with no label."
        )
    is_class = values.astype(str) != "-1" if values.dtype.kind in "OSU" else values != -1
    numbers = np.where(is_class, np.cumsum(is_class) - 1, -1).astype(np.int32)
    return values[is_class], rows.xp.take(rows.on_device(numbers), rows.on_device(places))


def _host_labels(labels: Any, name: str, none_is_unlabelled: bool) -> HostArray:
    """Return labels from a list, a frame's column or a NumPy array as a NumPy array of numbers or of strings."""
    if labels is None:
        raise ValueError(f"This requires {name} to be passed, but the target {name} is None.")
    if is_masked(labels):
        labels = np.where(labels.mask, None, labels.data)
    array = np.asarray(labels)
    if array.ndim == 2 and array.shape[1] == 1:
        array = column_or_1d(array, warn=True)
    if array.dtype.kind == "f" and type(labels).__module__.startswith(("pandas", "polars")) and np.isnan(array).any():
        # There NaN marks a missing value, and turns integers into floats.
        array = np.array([int(value) if value.is_integer() else value for value in array.tolist()], object)
    if array.dtype.kind != "O":
        # NumPy would turn a NaN in a list of strings into "nan".
        if not (isinstance(labels, list | tuple) and array.dtype.kind == "U"):
            return array
        array = np.array(labels, object).reshape(array.shape)
    return _from_objects(array, name, none_is_unlabelled)


def _from_objects(array: HostArray, name: str, none_is_unlabelled: bool) -> HostArray:
    """Return an array of objects as numbers if all are, and otherwise as strings. Missing ones are -1, or an error."""
    array = with_nan_for_missing(array)
    missing = (array != array) | np.equal(array, None)  # type: ignore[call-overload]
    if missing.any() and not none_is_unlabelled:
        raise ValueError(f"{name} has a missing value at row {np.argmax(missing)}. Use -1 for a row with no label.")
    if array.ndim != 1:
        return array  # the caller names the shape
    values = np.where(missing, -1, array).tolist()
    if all(isinstance(value, Real) for value in values):
        return np.array(values)
    texts = np.array(values, str)
    _check_distinct_as_text(values, texts, name)
    return texts


def _check_distinct_as_text(values: list[Any], texts: HostArray, name: str) -> None:
    """Raise a ValueError if two different labels, such as 1 and "1", have the same text. Every -1 means no label."""
    first_with: dict[str, Any] = {}
    for value, text in zip(values, texts.tolist(), strict=True):
        if text != "-1" and first_with.setdefault(text, value) != value:
            raise ValueError(f"{name} holds both {first_with[text]!r} and {value!r}. Give its labels one type.")
