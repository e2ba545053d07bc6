"""One progress bar for the outermost piece of long work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

from gpuclust._runtime.settings import settings

QUIET_SECONDS = 2.0

_bar: ContextVar[Any] = ContextVar("gpuclust_progress", default=None)


@contextmanager
def progress(label: str, steps: int) -> Iterator[Callable[[], object]]:
    """Yield a function to call after each step. Inside other work, it only keeps that bar's clock running."""
    if (outer := _bar.get()) is not None:
        yield lambda: outer.update(0)
    elif not _wanted():
        yield lambda: None
    else:
        with tqdm(desc=label, total=steps, delay=QUIET_SECONDS, leave=False, miniters=0) as bar:
            token = _bar.set(bar)
            try:
                yield bar.update
            finally:
                _bar.reset(token)


def _wanted() -> bool:
    if (choice := settings().progress) is not None:
        return choice
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
