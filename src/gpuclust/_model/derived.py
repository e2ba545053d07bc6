"""The one cache of what a fitted model derives from its attributes, such as packed centres or an index.

It lies outside the models, so it is never pickled or copied, and `predict` changes no attribute.

One rule keeps results independent of it: an entry is used only while its sources are as they were. Users can edit a
public attribute in place, so the entry is derived from a copy, and the values are compared at each use. A private
attribute is never edited, so it is enough that it is the same object.
"""

from collections.abc import Callable, Hashable
from operator import is_
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from gpuclust._runtime.arrays import Array, are_equal, current_device, namespace

Derived = TypeVar("Derived")


class _Entry(NamedTuple):
    """A cached value, and the sources from which it was derived."""

    public: tuple[Array, ...]  # copies
    private: tuple[Any, ...]
    value: Any


_entries: WeakKeyDictionary[Any, dict[Hashable, _Entry]] = WeakKeyDictionary()


def derived(
    model: Any, key: Hashable, derive: Callable[..., Derived], public: tuple[Array, ...], private: tuple[Any, ...]
) -> Derived:
    """Return `derive(*public)`, from the model's cache under `key` if the sources have not changed.

    `public` holds the arrays that users may edit, which are compared by value. `private` holds whatever else `derive`
    reads, which is compared by identity.
    """
    entries = _entries.setdefault(model, {})
    entry = entries.get(key)
    if entry is None or not (all(map(is_, entry.private, private)) and all(map(_is_unchanged, entry.public, public))):
        copies = tuple(map(_copy, public))
        entry = entries[key] = _Entry(copies, private, derive(*copies))
    return entry.value


def forget(model: Any) -> None:
    """Free all that a model has derived."""
    _entries.pop(model, None)


def _is_unchanged(copy: Array, x: Array) -> bool:
    with current_device(x):
        return are_equal(copy, x) and copy.dtype == x.dtype


def _copy(x: Array) -> Array:
    with current_device(x):
        return namespace(x).asarray(x, copy=True)
