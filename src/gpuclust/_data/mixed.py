"""A table of mixed columns and missing values, as features whose means can be taken. Only `describe` reads one.

A category becomes a feature that is 1 in its rows. A missing value gets a weight of 0, in its own column alone.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gpuclust._data.containers import column_labels, factorized, frame_columns, host_numbers, is_missing
from gpuclust._data.in_memory import Rows
from gpuclust._data.sparse import hold
from gpuclust._data.validation import as_matrix, as_sparse_matrix, check_values
from gpuclust._ops.distances import magnitudes_of
from gpuclust._ops.shared.rounding import LARGEST_VALUE, sample_of
from gpuclust._runtime.arrays import (
    Array,
    HostArray,
    as_float64,
    contiguous,
    namespace,
    placed_like,
    row_numbers,
    to_host,
)
from gpuclust._runtime.sparse import is_sparse

# Of one column, the commonest are kept. More would find rarer ones, but each takes a mean for every cluster.
MOST_CATEGORIES = 1000
# A column that is 0 in under a tenth of the rows is a measurement, or else a word such as "the". Texts are taken to
# have at most this share of their nonzero values in such columns.
MOST_STOP_WORD_SHARE = 0.2


class Features(NamedTuple):
    """Some features of one kind, in which the same rows are missing."""

    names: Sequence[Any]
    kind: str  # "number", "date" (in seconds since 1970), "flag" (of a boolean) or "category"
    rows: Rows


class _NumberedNames(Sequence[str]):
    """The names x0, x1 and so on. Hashed features have millions, so each is made only when it is asked for."""

    def __init__(self, count: int) -> None:
        self._numbers = range(count)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, place: Any) -> Any:
        return f"x{self._numbers[place]}"


def names_of_features(table: Any, n_features: int, given: Any) -> Sequence[Any]:
    """Return the names that a user gave, or else a frame's own, or else x0, x1 and so on, as scikit-learn does."""
    if given is not None:
        return checked_names(given, n_features, "feature_names")
    return column_labels(table) if is_frame(table) else _NumberedNames(n_features)


def checked_names(names: Any, count: int, parameter: str) -> list[Any]:
    """Return a user's names as a list, or raise a ValueError unless they are a sequence of this many."""
    if isinstance(names, str | dict | set) or not hasattr(names, "__len__"):
        raise ValueError(f"{parameter} must be a sequence of {count} names, got a {type(names).__name__}.")
    if len(names) != count:
        raise ValueError(f"{parameter} must have {count} names, got {len(names)}.")
    return names.tolist() if hasattr(names, "tolist") else list(names)


def index_labels(table: Any) -> Any:
    """Return the index of a pandas frame, or None if there is none or it only numbers the rows."""
    if not hasattr(table, "iloc"):
        return None
    index = table.index
    return None if index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index))) else index


def features_of(table: Any, feature_names: Any, rows: Rows) -> Iterator[Features]:
    """Yield the features of a frame or a matrix that has a row for each of `rows`, with the weights of those."""
    if not is_frame(table):
        table = as_sparse_matrix(table) if is_sparse(table) else rows.on_device(as_matrix(table, "original"))
    if table.shape[0] != rows.n_rows:
        raise ValueError(f"original must have {rows.n_rows} rows, as X does, got {table.shape[0]}.")
    names = names_of_features(table, table.shape[1], feature_names)
    weights = None if rows.weights is None else rows.at_given_weights(rows.weights)
    if is_frame(table):
        return _of_frame(table, names, None if weights is None else to_host(weights))
    return _of_matrix(table, names, "number", None if weights is None else placed_like(weights, table))


def looks_like_words(rows: Rows) -> bool:
    """Guess whether the rows are counts or weights of words, from a sample of them.

    Those are never negative, and at least half are 0. Unlike one-hot columns they are not all 0 or 1, and unlike a
    table that has both numbers and one-hot columns, they have few columns that are hardly ever 0.
    """
    chosen = sample_of(rows.present(row_numbers(rows.X)))
    sample: Array = to_host(rows.xp.take(rows.on_used_columns().X, chosen, axis=0))
    values = sample.data if is_sparse(sample) else sample
    if values.min(initial=0) < 0 or np.isin(values, (0, 1)).all():
        return False
    counts = (sample != 0).sum(axis=0)
    in_full_columns = counts[counts > 0.9 * sample.shape[0]].sum()
    is_mostly_zero = counts.sum() <= sample.shape[0] * rows.n_features / 2
    return bool(is_mostly_zero and in_full_columns <= MOST_STOP_WORD_SHARE * counts.sum())


def is_frame(table: Any) -> bool:
    """Return whether a table is a data frame that holds its values."""
    return hasattr(table, "shape") and hasattr(table, "columns")


def _of_frame(frame: Any, names: Sequence[Any], weights: HostArray | None) -> Iterator[Features]:
    """Yield the features of a frame's columns. Those that hold numbers are taken together, which is quicker."""
    by_kind: dict[str, list[tuple[Any, HostArray]]] = {"number": [], "flag": [], "date": []}
    for name, (_, column) in zip(names, frame_columns(frame), strict=True):
        column = _typed(column)
        dtype = str(column.dtype).lower()
        if re.match("date|timestamp", dtype):
            by_kind["date"].append((name, _in_units(column, "datetime64[ms]", 1000)))
        elif re.match("timedelta|duration", dtype):
            by_kind["number"].append((f"{name} (days)", _in_units(column, "timedelta64[us]", 86_400e6)))
        elif (numbers := _as_numbers(column, dtype)) is not None:
            by_kind["flag" if dtype.startswith("bool") else "number"].append((name, numbers))
        else:
            yield from _of_categories(column, name, weights)
    for kind, columns in by_kind.items():
        if columns:
            matrix = as_matrix(np.stack([values for _, values in columns], axis=1))
            yield from _of_matrix(matrix, [name for name, _ in columns], kind, weights)


def _typed(column: Any) -> Any:
    """Return a column, with a dtype of their own for the booleans or the dates that pandas holds as objects."""
    if str(column.dtype) != "object":
        return column
    types = set(map(type, column.dropna()))
    return column.astype("boolean" if types == {bool} else "datetime64[s]" if types == {date} else object)


def _in_units(column: Any, dtype: str, ticks_per_unit: float) -> HostArray:
    """Return a column of dates or durations as floats, with NaN for each missing one."""
    times = column.to_numpy(dtype) if hasattr(column, "iloc") else np.asarray(column).astype(dtype)
    return np.where(np.isnat(times), np.nan, times.astype(np.int64) / ticks_per_unit)


def _as_numbers(column: Any, dtype: str) -> HostArray | None:
    """Return a column's values as numbers, or None if they are categories. Text such as "02134" is not a number."""
    if re.match("categor|enum|dictionary|str|large_str", dtype):
        return None
    values = np.asarray(column)
    if values.ndim == 1 and not (values.dtype == object and any(isinstance(value, str) for value in values)):
        with suppress(TypeError, ValueError):
            return host_numbers(values, "original")
    return None


def _of_categories(column: Any, name: Any, weights: HostArray | None) -> Iterator[Features]:
    """Yield a feature for each of a column's categories, except those that occur only once, as names do."""
    try:
        # NumPy would make floats of integer categories that have a missing value among them.
        items, places = factorized(np.asarray(column.astype(object) if hasattr(column, "iloc") else column))
    except TypeError as error:
        raise ValueError(f"Column {name!r} of original holds neither numbers nor categories: {error}.") from error
    missing = is_missing(items.astype(object))
    (known,) = np.nonzero(~missing)
    places = np.where(missing[places], len(items), places)  # every kind of missing value is one last category
    copies = np.bincount(places, None if weights is None else np.ceil(weights), len(items) + 1)
    candidates = np.append(known, len(items))
    kept = candidates[np.argsort(-copies[candidates], kind="stable")[:MOST_CATEGORIES]]
    kept = np.sort(kept[copies[kept] > 1])
    if len(kept):
        n = len(places)
        one_hot = csr_array((np.ones(n), places, np.arange(n + 1)), (n, len(items) + 1))[:, kept]
        names = [f"{name} = {items[place]}" if place < len(items) else f"{name} is missing" for place in kept]
        yield Features(names, "category", hold(as_sparse_matrix(one_hot), weights))


def _of_matrix(X: Array, names: Sequence[Any], kind: str, weights: Array | None) -> Iterator[Features]:
    """Yield a matrix's complete columns together. Each other column comes alone, and so does whether it is missing."""
    magnitudes = check_values(X, "original") if is_sparse(X) else magnitudes_of(X)
    if magnitudes.largest <= LARGEST_VALUE:
        yield Features(names, kind, hold(X, weights, magnitudes=magnitudes))
        return
    xp = namespace(X)
    complete = []
    for number, name in enumerate(names):
        column = contiguous(as_float64(X[:, number : number + 1]))
        is_known = xp.abs(column) <= LARGEST_VALUE
        if xp.all(is_known):
            complete.append(number)
            continue
        yield Features([f"{name} is missing"], "category", hold(as_float64(~is_known), weights))
        known_weights = as_float64(is_known[:, 0]) * (1.0 if weights is None else weights)
        if xp.any(known_weights > 0):
            yield Features([name], kind, hold(xp.where(is_known, column, 0.0), known_weights))
    if complete:
        columns = contiguous(xp.take(X, placed_like(np.array(complete), X), axis=1))
        yield Features([names[number] for number in complete], kind, hold(columns, weights))
