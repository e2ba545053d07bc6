"""Checking and applying scalar parameters."""

import math
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuclust._runtime.progress import verbosely
from gpuclust._runtime.settings import config, thread_count


def check_count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}.")
    return int(value)


def check_real(value: Any, name: str, *, at_least: float = -math.inf, above: float = -math.inf) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and number >= at_least and number > above):
        bound = f"of at least {at_least:g}" if at_least > above else f"above {above:g}"
        raise ValueError(f"{name} must be a finite number {bound}, got {value!r}.")
    return number


def check_distance(value: Any, name: str) -> float:
    """Return a distance, which may be 0 or infinite."""
    return math.inf if isinstance(value, Real) and value == math.inf else check_real(value, name, at_least=0)


def random_generator(random_state: Any) -> np.random.Generator:
    """None takes fresh entropy, and leaves NumPy's global state alone."""
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"random_state must be None, a non-negative integer, a Generator or a RandomState, got {random_state!r}."
        ) from error


def with_jobs(n_jobs: Any) -> AbstractContextManager[None]:
    """None and -1 are every thread that the settings allow, and -2 is all but one."""
    if n_jobs is None:
        return nullcontext()
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or an integer other than 0, got {n_jobs!r}.")
    return config(n_threads=int(n_jobs) if int(n_jobs) > 0 else max(1, thread_count() + 1 + int(n_jobs)))


def with_verbosity(verbose: Any) -> AbstractContextManager[None]:
    if type(verbose) not in (int, bool) or verbose < 0:
        check_count(verbose, "verbose", least=0)
    return verbosely() if verbose else nullcontext()


def check_choice(value: Any, name: str, choices: Collection[Any]) -> None:
    if not (isinstance(value, str | bool | np.bool_ | None) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
