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
    """Return a parameter as an int, or raise a ValueError unless it is an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}.")
    return int(value)


def check_count_or_auto(value: Any, name: str, least: int = 1) -> int | None:
    """Return a parameter as an int of at least `least`, or None for "auto". Raise a ValueError for anything else."""
    return None if isinstance(value, str) and value == "auto" else check_count(value, f"{name}, if not 'auto',", least)


def check_real(value: Any, name: str, *, at_least: float = -math.inf, above: float = -math.inf) -> float:
    """Return a parameter as a float, or raise a ValueError unless it is a finite number within the bounds."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and number >= at_least and number > above):
        bound = f"of at least {at_least:g}" if at_least > above else f"above {above:g}"
        raise ValueError(f"{name} must be a finite number {bound}, got {value!r}.")
    return number


def check_distance(value: Any, name: str) -> float:
    """Return a parameter as a float, or raise a ValueError unless it is a distance. It may be 0 or infinite."""
    return math.inf if isinstance(value, Real) and value == math.inf else check_real(value, name, at_least=0)


def random_generator(random_state: Any) -> np.random.Generator:
    """Return a NumPy generator for a `random_state`. None takes fresh entropy, not NumPy's global state."""
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"random_state must be None, a non-negative integer, a Generator or a RandomState, got {random_state!r}."
        ) from error


def with_jobs(n_jobs: Any) -> AbstractContextManager[None]:
    """Return a context in which work uses `n_jobs` threads.

    None and -1 mean every thread that the settings allow, -2 means all but one, and so on.
    """
    if n_jobs is None:
        return nullcontext()
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or an integer other than 0, got {n_jobs!r}.")
    return config(n_threads=int(n_jobs) if int(n_jobs) > 0 else max(1, thread_count() + 1 + int(n_jobs)))


def with_verbosity(verbose: Any) -> AbstractContextManager[None]:
    """Check a `verbose` parameter, and return a context in which `is_verbose()` is true if it is not 0."""
    check_verbose(verbose)
    return verbosely() if verbose else nullcontext()


def check_verbose(verbose: Any) -> None:
    """Raise a ValueError unless a `verbose` parameter is a boolean or an integer of at least 0."""
    if type(verbose) not in (int, bool) or verbose < 0:
        check_count(verbose, "verbose", least=0)


def check_choice(value: Any, name: str, choices: Collection[Any]) -> None:
    """Raise a ValueError unless a parameter is one of the choices, which are strings, booleans or None."""
    if not (isinstance(value, str | bool | np.bool_ | None) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
