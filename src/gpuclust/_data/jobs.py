"""scikit-learn's parameters for how work is done. None changes a result."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral
from typing import Any

import numpy as np

from gpuclust._data.parameters import check_count
from gpuclust._runtime.progress import verbosely
from gpuclust._runtime.settings import config, thread_count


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
