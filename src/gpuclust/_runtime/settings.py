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
    """The values that `config` sets. None means that the environment or the data decides."""

    device: str | None = None
    kernels: str = "auto"
    n_threads: int | None = None
    memory_limit: int | None = None
    progress: bool | None = None


_DEFAULTS = Settings()
_current = ContextVar("gpuclust_settings", default=_DEFAULTS)


def settings() -> Settings:
    """Return the settings in force in this thread or task."""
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
    """Change gpuclust's settings inside a ``with`` block.

    The change holds for this thread or asyncio task alone, and is undone when the block ends. Blocks may nest. A
    setting that is left as None keeps its current value.

    Parameters
    ----------
    device : {"cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to compute when a call names no device. ``"auto"`` takes a GPU if one works. If this is never set, the
        environment variable ``GPUCLUST_DEVICE`` decides, and without that, work runs where the data lies.
    kernels : {"auto", "portable", "tuned"}, default=None
        Which implementation runs. ``"portable"`` uses only the array API, and needs no compiler. ``"tuned"`` uses the
        compiled CPU and CUDA kernels. ``"auto"``, the initial setting, takes the tuned kernels, except for NumPy work
        that would be over before they had loaded or compiled.
    n_threads : int, default=None
        The number of CPU threads. If this is never set, the environment variable ``OMP_NUM_THREADS`` decides, and
        without that, all the cores that this process may use.
    memory_limit : int, float or str, default=None
        The most working memory to use beyond the input, in bytes or as text such as ``"2GB"`` or ``"512MiB"``. Work
        that can't fit raises a `MemoryError`. Initially there is no limit.
    progress : bool, default=None
        Whether work that lasts more than two seconds shows a progress bar. If this is never set, it does in a terminal
        or a notebook.

    Yields
    ------
    None
        Nothing. The settings hold until the ``with`` block ends.

    Raises
    ------
    ValueError
        On entering the block, if a setting has an invalid value.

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
    if isinstance(n_threads, bool) or not (n_threads is None or (isinstance(n_threads, Integral) and n_threads >= 1)):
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
    """Return `device` if it is a valid name, or raise a ValueError that blames `source`. It need not exist."""
    if not (isinstance(device, str) and re.fullmatch(r"cpu|auto|cuda(:\d+)?", device)):
        raise ValueError(f"{source} must be 'cpu', 'cuda', 'cuda:N' or 'auto', got {device!r}.")
    return device


def chosen_device(device: str | None) -> str | None:
    """Return the device that a call names, or else the default one. None means to compute where the data lies."""
    if device is not None:
        return check_device_name(device)
    if settings().device is None and (name := os.environ.get("GPUCLUST_DEVICE")):
        return check_device_name(name, "GPUCLUST_DEVICE")
    return settings().device


def thread_count() -> int:
    """Return how many threads to use: `n_threads`, or else `OMP_NUM_THREADS`, or else the usable cores."""
    outer_level = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()  # it may list a count for each level
    from_environment = int(outer_level) if outer_level.isdecimal() else 0
    return settings().n_threads or from_environment or _usable_cores()


@cache
def _usable_cores() -> int:
    return int(joblib.cpu_count())  # honours affinity masks and container quotas


def _byte_count(limit: object) -> int:
    """Return a `memory_limit`, which is a number or text such as "2GB", in bytes."""
    size = limit
    if isinstance(limit, str) and (match := re.fullmatch(r"(\d+\.?\d*) *([kmgt]i?b|b)", limit.lower())):
        size = float(match[1]) * _BYTES_PER_UNIT[match[2]]
    if isinstance(size, bool) or not (isinstance(size, Real) and 1 <= float(size) < float("inf")):
        raise ValueError(f"memory_limit must be a number of bytes or a size such as '2GB', got {limit!r}.")
    return int(float(size))
