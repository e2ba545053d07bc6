"""Holding BLAS to one thread, so that its rounding is always the same. Limits may nest, and overlap between threads."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders: list[int] = []  # a thread's identifier for each limit that it holds
_usual_counts: dict[Any, int] = {}  # of the libraries whose limit holds for the whole process


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit every BLAS library to one thread, inside a `with` block or a decorated function.

    Some libraries keep a limit for each calling thread, which each holder sets and restores. The others have one for
    the whole process, which the first holder sets and the last one restores.
    """
    own_counts = {library: library.num_threads for library in _libraries(per_thread=True)}
    try:
        with _lock:
            _holders.append(threading.get_ident())
            if len(_holders) == 1:
                _usual_counts.update({library: library.num_threads for library in _libraries(per_thread=False)})
                _set_counts(dict.fromkeys(_usual_counts, 1))
        _set_counts(dict.fromkeys(own_counts, 1))
        yield
    finally:
        _set_counts(own_counts)
        with _lock:
            _holders.remove(threading.get_ident())
            if not _holders:
                _set_counts(_usual_counts)


def _set_counts(counts: dict[Any, int]) -> None:
    """Set the number of threads of each library."""
    for library, count in counts.items():
        library.set_num_threads(count)
        if library.internal_api == "openblas":  # or threadpoolctl would ignore the next thread that sets one
            library.clear_controlling_thread()


@cache
def _libraries(per_thread: bool) -> list[Any]:
    """Return the loaded BLAS libraries that keep a limit for each thread, or else those with one for the process."""

    def has_limit_per_thread(library: Any) -> bool:
        kinds = {library.internal_api, getattr(library, "threading_layer", None)}
        return bool(kinds & {"mkl", "openmp"})

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if has_limit_per_thread(library) == per_thread]


def _forget_other_threads() -> None:
    """Drop the lock and the limits that other threads held, in a forked child, which lacks those threads."""
    global _lock
    _lock = threading.Lock()
    was_limited = bool(_holders)
    _holders[:] = [holder for holder in _holders if holder == threading.get_ident()]
    if was_limited and not _holders:
        _set_counts(_usual_counts)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
