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
    for library, count in counts.items():
        library.set_num_threads(count)
        if library.internal_api == "openblas":  # or threadpoolctl would ignore the next thread that sets one
            library.clear_controlling_thread()


@cache
def _libraries(per_thread: bool) -> list[Any]:
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    kinds = [{library.internal_api, getattr(library, "threading_layer", None)} for library in found]
    return [library for library, kind in zip(found, kinds, strict=True) if bool(kind & {"mkl", "openmp"}) == per_thread]


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.Lock()
    was_limited = bool(_holders)
    _holders[:] = [holder for holder in _holders if holder == threading.get_ident()]
    if was_limited and not _holders:
        _set_counts(_usual_counts)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
