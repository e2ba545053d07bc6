"""The library's one thread pool. Results never depend on how many threads there are."""

import atexit
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from threading import Thread
from typing import Any, TypeVar

import numpy as np

from gpuclust._runtime.progress import progress
from gpuclust._runtime.settings import thread_count

Task = TypeVar("Task")
Result = TypeVar("Result")

MOST_THREADS = 1024  # the pool starts a thread only when none is idle
LONG_STEP_VALUES = 1 << 20  # a sort of fewer values is over within a fifth of a second


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(MOST_THREADS, thread_name_prefix="gpuclust")


_pool: ThreadPoolExecutor
_start_pool()
if hasattr(os, "register_at_fork"):  # a forked child has none of the pool's threads
    os.register_at_fork(after_in_child=_start_pool)


def spans(n: int, step: int) -> list[slice]:
    """Return consecutive slices of `step` items that cover `range(n)`. The last may be shorter."""
    return [slice(start, min(start + step, n)) for start in range(0, n, step)]


def run_all(work: Callable[[Task], Result], tasks: Sequence[Task], at_once: int | None = None) -> list[Result]:
    """Return `[work(task) for task in tasks]`, computed on the pool and on this thread.

    No more than `at_once` tasks run together. Tasks must be short: this thread sees Ctrl-C only between two of them.
    """
    if len(tasks) <= 1:
        return list(map(work, tasks))
    results: list[Any] = [None] * len(tasks)
    waiting = list(reversed(range(len(tasks))))

    def drain(after_each: Callable[[], object]) -> None:
        """Run waiting tasks until none is left. After an error, the other threads start no more."""
        try:
            while True:
                try:
                    index = waiting.pop()
                except IndexError:
                    return
                results[index] = work(tasks[index])
                after_each()
        finally:
            waiting.clear()

    n_threads = min(thread_count(), len(tasks), at_once or MOST_THREADS)
    with progress("gpuclust", len(tasks)) as advance:
        # A cancelled helper stays in the pool's queue until a thread wakes. It must not keep the work's arrays alive.
        job = [drain]
        helpers = [_pool.submit(copy_context().run, lambda: job[0](advance)) for _ in range(n_threads - 1)]
        drain(advance)
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        job.clear()
    return results


def long_step(work: Callable[[], Result], values: Any) -> Result:
    """Return `work()`, for a step that can't be cut into tasks, such as a sort.

    `values` is what it works on. If that is a large NumPy array, the step runs where Ctrl-C need not wait for it.
    """
    is_long = isinstance(values, np.ndarray) and values.size >= LONG_STEP_VALUES
    return interruptibly(work) if is_long else work()


def interruptibly(work: Callable[[], Result]) -> Result:
    """Return `work()`, computed on a thread of its own. Ctrl-C raises at once, and leaves that thread to finish."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    thread = Thread(target=copy_context().run, args=[run], name="gpuclust", daemon=True)
    thread.start()
    try:
        return future.result()
    except KeyboardInterrupt:
        atexit.register(_wait_unless_interrupted, thread)
        raise


def _wait_unless_interrupted(thread: Thread) -> None:
    """Wait for an abandoned thread as the interpreter exits, unless Ctrl-C is the cause of the exit.

    An ordinary exit unloads BLAS, which the thread may still be using. An exit by Ctrl-C unloads nothing.
    """
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        thread.join()
