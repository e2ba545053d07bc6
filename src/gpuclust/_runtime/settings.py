"""The settings in force: `config` blocks first, then the environment."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral, Real

import joblib

_BYTES_PER_UNIT = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_BYTES_PER_UNIT |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}


@dataclass(frozen=True)
class Settings:
    device: str | None = None
    kernels: str = "auto"
    n_threads: int | None = None
    memory_limit: int | None = None
    progress: bool | None = None


_DEFAULTS = Settings()
_current = ContextVar("gpuclust_settings", default=_DEFAULTS)


def settings() -> Settings:
    return _current.get()


@contextmanager
def config(
    *,
    device: str | None = None,
    kernels: str | None = None,
    n_threads: int | None = None,
    memory_limit: float | str | None = None,
    progress: bool | None = None,
) -> Iterator[None]:
    """Change settings inside a `with` block, for this thread or task alone.

    A setting left as None keeps its value.

    Parameters
    ----------
    device : {"cpu", "cuda", "cuda:N", "auto"}
        Where to compute when a call names no device. The default is `GPUCLUST_DEVICE`, or
        else where the data lies.
    kernels : {"auto", "portable", "tuned"}
        "auto", the default, takes the tuned kernels, except for NumPy work that would be over
        before they had loaded or compiled.
    n_threads : int
        The default is `OMP_NUM_THREADS`, or else the cores that this process may use.
    memory_limit : int or str
        Working memory beyond the input, in bytes or as text such as "2GB".
    progress : bool
        Whether work that passes two seconds shows a bar. By default it does in a terminal or
        a notebook.

    Examples
    --------
    >>> import gpuclust
    >>> with gpuclust.backend.config(n_threads=1, memory_limit="500MB"):
    ...     model = gpuclust.KMeans(2, random_state=0).fit([[0.0], [1.0], [9.0]])
    """
    if device is not None:
        check_device_name(device)
    if kernels not in (None, "auto", "portable", "tuned"):
        raise ValueError(f"kernels must be 'auto', 'portable' or 'tuned', got {kernels!r}.")
    if n_threads is not None and not (isinstance(n_threads, Integral) and n_threads >= 1):
        raise ValueError(f"n_threads must be an integer of at least 1, got {n_threads!r}.")
    if progress not in (None, True, False):
        raise ValueError(f"progress must be True or False, got {progress!r}.")
    given = {
        "device": device,
        "kernels": kernels,
        "n_threads": n_threads,
        "memory_limit": None if memory_limit is None else _byte_count(memory_limit),
        "progress": progress,
    }
    changes: dict = {name: value for name, value in given.items() if value is not None}
    token = _current.set(replace(settings(), **changes))
    try:
        yield
    finally:
        _current.reset(token)


def check_device_name(device: object, source: str = "device") -> str:
    if not (isinstance(device, str) and re.fullmatch(r"cpu|auto|cuda(:\d+)?", device)):
        raise ValueError(f"{source} must be 'cpu', 'cuda', 'cuda:N' or 'auto', got {device!r}.")
    return device


def chosen_device(device: str | None) -> str | None:
    """The device that a call asked for, or else the default one. None is where the data lies."""
    if device is not None:
        return check_device_name(device)
    if settings().device is None and (name := os.environ.get("GPUCLUST_DEVICE")):
        return check_device_name(name, "GPUCLUST_DEVICE")
    return settings().device


def thread_count() -> int:
    outer_level = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return settings().n_threads or (outer_level.isdecimal() and int(outer_level)) or _usable_cores()


@cache
def _usable_cores() -> int:
    return int(joblib.cpu_count())  # honours affinity masks and container quotas


def _byte_count(limit: object) -> int:
    size = limit
    if isinstance(limit, str) and (match := re.fullmatch(r"(\d+\.?\d*) *([kmgt]i?b|b)", limit.lower())):
        size = float(match[1]) * _BYTES_PER_UNIT[match[2]]
    if not (isinstance(size, Real) and 1 <= float(size) < float("inf")):
        raise ValueError(f"memory_limit must be a number of bytes or a size such as '2GB', got {limit!r}.")
    return int(float(size))
