"""The library's one thread pool. Results never depend on how many threads there are."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from gpuclust._progress import progress
from gpuclust._settings import thread_count

Task = TypeVar("Task")
Result = TypeVar("Result")

MOST_THREADS = 1024  # the pool starts a thread only when none is idle


class _Shared:
    """State that a forked child must not inherit: its threads are gone, and the lock may be held."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(MOST_THREADS, thread_name_prefix="gpuclust")
        self.blas_lock = threading.Lock()


_shared = _Shared()


def _start_afresh() -> None:
    global _shared
    _shared = _Shared()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def spans(n: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, n)) for start in range(0, n, step)]


def run_all(work: Callable[[Task], Result], tasks: Sequence[Task], at_once: int | None = None) -> list[Result]:
    """Return `[work(task) for task in tasks]`, computed on the pool and on this thread.

    Tasks must be short: this thread sees Ctrl-C only between two of them.
    """
    if len(tasks) == 1:
        return [work(tasks[0])]
    results: list[Any] = [None] * len(tasks)
    waiting = list(reversed(range(len(tasks))))

    def drain(after_each: Callable[[], object]) -> None:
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
        helpers = [_shared.pool.submit(lambda: job[0](advance)) for _ in range(n_threads - 1)]
        drain(advance)
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        job.clear()
    return results


def run_all_with_blas(
    work: Callable[[Task], Result], tasks: Sequence[Task], at_once: int | None = None
) -> list[Result]:
    """`run_all`, with BLAS held to one thread so that its rounding is always the same. Must not nest.

    Callers take turns: overlapping limits undo each other, and a limit must end in the thread that set it.
    """

    def limited(task: Task) -> Result:
        with _blas().limit(limits=1):  # some libraries keep a limit for each thread
            return work(task)

    with _shared.blas_lock, _blas().limit(limits=1):
        return run_all(limited if len(tasks) > 1 else work, tasks, at_once)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
