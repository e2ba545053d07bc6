"""What users are told while they wait: a progress bar, a word about long compiles, and warnings."""

import math
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from gpuclust._runtime.settings import settings

QUIET_SECONDS = 2.0  # how long work may last before it shows a bar or a message
LIBRARIES = ("gpuclust", "sklearn", "joblib", "contextlib")  # a warning points at the first caller outside these

_outermost: ContextVar[Any] = ContextVar("gpuclust_progress", default=None)
_is_verbose = ContextVar("gpuclust_verbose", default=False)
_seconds_compiling = 0.0


class progress:
    """A progress bar: inside `with progress(label, steps) as advance`, call `advance()` after each step.

    Only the outermost one shows. An inner one's `advance` just redraws that bar, which keeps its clock running. The bar
    is made only after `QUIET_SECONDS`, because making it takes longer than a small call.
    """

    def __init__(self, label: str, steps: int) -> None:
        self._label = label
        self._steps = steps
        self._done = 0
        self._bar: Any = None
        self._token: Any = None

    def __enter__(self) -> Callable[[], object]:
        if (outer := _outermost.get()) is not None:
            return outer.show
        self._token = _outermost.set(self)
        self._thread = threading.get_ident()
        self._show_at = time.monotonic() + QUIET_SECONDS
        return self.advance

    def __exit__(self, *error: object) -> None:
        if self._token is not None:
            _outermost.reset(self._token)
        if self._bar is not None:
            self._bar.close()

    def advance(self) -> None:
        self._done += 1
        self.show()

    def show(self) -> None:
        """Draw or update the bar, if the work has lasted long enough and this is the thread that started it."""
        if time.monotonic() < self._show_at or threading.get_ident() != self._thread:
            return
        if not _wanted():
            self._show_at = math.inf
        elif self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(desc=self._label, total=self._steps, initial=self._done, leave=False, miniters=0)
        else:
            self._bar.update(self._done - self._bar.n)


@contextmanager
def verbosely() -> Iterator[None]:
    """Make `is_verbose()` true inside a `with` block, for this thread or task alone."""
    token = _is_verbose.set(True)
    try:
        yield
    finally:
        _is_verbose.reset(token)


is_verbose = _is_verbose.get


@contextmanager
def compiling() -> Iterator[None]:
    """Wrap the compiling of a kernel, and explain the wait once, when such waits add up to `QUIET_SECONDS`."""
    global _seconds_compiling
    if _seconds_compiling > QUIET_SECONDS or not _wanted():
        yield
        return
    message = "gpuclust is compiling its kernels, which are then cached. `python -m gpuclust` compiles them all."
    timer = threading.Timer(QUIET_SECONDS - _seconds_compiling, print, [message], {"file": sys.stderr})
    started = time.monotonic()
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        _seconds_compiling += time.monotonic() - started


def _wanted() -> bool:
    """Return whether to show progress: as the settings say, or else only in a notebook or a terminal."""
    if (choice := settings().progress) is not None:
        return choice
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the user's own call, however deep in the library it arises."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in LIBRARIES:
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
