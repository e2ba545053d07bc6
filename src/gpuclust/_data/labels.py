"""Turning the labels that users pass, integers or strings on any device, into class numbers."""

from numbers import Real
from typing import Any

import array_api_compat as compat
import numpy as np
from sklearn.utils import column_or_1d

from gpuclust._data.containers import factorized, is_masked, is_missing
from gpuclust._data.dataset import Dataset
from gpuclust._data.validation import computable
from gpuclust._runtime.arrays import Array, HostArray, current_device, is_foreign, namespace, to_host

SAMPLED_LABELS = 4096  # that are sorted first; more miss fewer rare labels, and take longer


def encode_labels(
    labels: Any, rows: Dataset, name: str, *, none_is_unlabelled: bool = False
) -> tuple[HostArray, Array]:
    """Return the sorted classes, and each row's int32 index among them on the rows' device. A label of -1 stays -1.

    A missing label, such as None, is an error, unless `none_is_unlabelled` makes it count as -1. Errors call the labels
    `name`.
    """
    labels = to_host(labels) if compat.is_dask_array(labels) else computable(labels)
    if not is_foreign(labels):
        labels = _host_labels(labels, name)
    if tuple(labels.shape) != (rows.n_rows,):
        raise ValueError(f"{name} must have shape ({rows.n_rows},), one label for each row, got {tuple(labels.shape)}.")
    values, places = _distinct(labels, name, none_is_unlabelled)
    if values.dtype.kind == "f" and not (is_whole := np.isfinite(values) & (values == np.floor(values))).all():
        row = int(np.argmin(is_whole[to_host(places)]))
        raise ValueError(
            f"Unknown label type: {name} must hold integers or strings, not continuous values, NaN or infinity, but "
            f"row {row} is {float(values[int(places[row])])}. Use -1 for a row with no label."
        )
    is_class = values.astype(str) != "-1" if values.dtype.kind in "OSU" else values != -1
    numbers = np.where(is_class, np.cumsum(is_class) - 1, -1).astype(np.int32)
    return values[is_class], rows.xp.take(rows.on_device(numbers), rows.on_device(places))


def with_noise_as_cluster(classes: HostArray, codes: Array) -> tuple[HostArray, Array]:
    """Return the results of `encode_labels` with any noise as class 0, and the other classes moved up by one."""
    if not namespace(codes).any(codes < 0):
        return classes, codes
    return np.append(np.array(-1, np.int8), classes), codes + 1


def _distinct(labels: Array, name: str, none_is_unlabelled: bool) -> tuple[HostArray, Array]:
    """Return the distinct labels in order, as numbers or strings, and each row's place among them."""
    if is_foreign(labels):
        with current_device(labels):
            values, places = namespace(labels).unique_inverse(labels)
        return to_host(values), places
    if labels.dtype.kind != "O":
        return _counted(labels) or _searched(labels)
    items, places = factorized(labels)
    missing = is_missing(items)
    if missing.any() and not none_is_unlabelled:
        row = np.argmax(missing[places])
        raise ValueError(f"{name} has a missing value at row {row}. Use -1 for a row with no label.")
    values, ranks = np.unique(_from_objects(np.where(missing, -1, items).tolist(), name), return_inverse=True)
    return values, ranks[places]


def _searched(labels: HostArray) -> tuple[HostArray, HostArray]:
    """Return the distinct labels and each row's place among them, by sorting only a sample and what it lacks."""
    stride = 1 + len(labels) // SAMPLED_LABELS
    values = np.union1d(labels[::stride], labels[:SAMPLED_LABELS])  # a stride alone may keep step with a cycle
    places = values[:-1].searchsorted(labels)  # without the last, so that every place exists
    if (is_new := values[places] != labels).any():
        values = np.union1d(values, labels[is_new])
        places = values.searchsorted(labels)
    return values, places


def _counted(labels: HostArray) -> tuple[HostArray, HostArray] | None:
    """Return the distinct labels and each row's place among them, or None unless they are small integers."""
    if labels.dtype.kind not in "iu":
        return None
    least, most = int(labels.min()), int(labels.max())
    if max(-least, most) > len(labels):
        return None
    slots = np.subtract(labels, least, dtype=np.intp, casting="unsafe")
    is_used = np.bincount(slots) > 0
    values = (np.flatnonzero(is_used) + least).astype(labels.dtype)
    return values, slots if is_used.all() else (np.cumsum(is_used) - 1)[slots]


def _host_labels(labels: Any, name: str) -> HostArray:
    """Return labels from a list, a frame's column or a NumPy array as a NumPy array."""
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
    if isinstance(labels, list | tuple) and array.dtype.kind == "U":
        return np.array(labels, object).reshape(array.shape)  # NumPy would turn a NaN among strings into "nan"
    return array.astype(object) if array.dtype.kind == "T" else array  # strings of any length, which may be missing


def _from_objects(values: list[Any], name: str) -> HostArray:
    """Return some objects as numbers if all are, and otherwise as strings."""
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
