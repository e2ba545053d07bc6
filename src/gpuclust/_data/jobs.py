"""scikit-learn's parameters for how work is done. None changes a result."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral
from typing import Any

from gpuclust._runtime.settings import config, thread_count


def with_jobs(n_jobs: Any) -> AbstractContextManager[None]:
    """None and -1 are every thread that the settings allow, and -2 is all but one."""
    if n_jobs is None:
        return nullcontext()
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or an integer other than 0, got {n_jobs!r}.")
    return config(n_threads=int(n_jobs) if int(n_jobs) > 0 else max(1, thread_count() + 1 + int(n_jobs)))


def check_choice(value: Any, name: str, choices: Collection[Any]) -> None:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
