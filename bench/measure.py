"""Timing, peak memory and the report."""

import ctypes
import math
import os
import re
import time
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np

MOST_RUNS = 5
ENOUGH_SECONDS = 3.0

disagreements = []


@dataclass
class Run:
    seconds: float
    megabytes: float
    result: Any


def measure(work, warm_up=None):
    """The fastest of up to five runs after one warm-up, and the most memory that any added."""
    started = time.perf_counter()
    (warm_up or work)()
    warm_up_seconds = math.inf if warm_up else time.perf_counter() - started
    time.sleep(0.3)  # the last contender's threads may still be spinning
    times, peaks = [], []
    # A run that is far slower than the warm-up has stopped to compile kernels, so it can't be the only one.
    while len(times) < MOST_RUNS and (sum(times) < ENOUGH_SECONDS or min(times) > 2 * warm_up_seconds):
        result = None
        before = _reset_peak()
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
        peaks.append(_peak() - before)
    return Run(min(times), max(peaks), result)


def race(title, contenders, compare, warm_ups=None):
    """Time each contender; the first is ours. `compare(name, theirs, ours)` returns (agrees, remark)."""
    print(f"\n{title}")
    runs = {}
    for name, work in contenders.items():
        run = runs[name] = measure(work, (warm_ups or {}).get(name))
        ours = next(iter(runs.values()))
        agrees, remark = compare(name, run.result, ours.result)
        if not agrees:
            disagreements.append(f"{title}: {name}")
        figures = f"{run.seconds:8.3f} s {run.seconds / ours.seconds:6.1f}x {run.megabytes:6.0f} MB"
        print(f"  {name:22} {figures}   {remark}{'' if agrees else '   DISAGREES'}", flush=True)
    return runs


def within(tolerance):
    def compare(_, theirs, ours):
        return np.abs(theirs - ours).max() < tolerance, f"within {np.abs(theirs - ours).max():.0e}"

    return compare


def lead(runs, *peers):
    """How many times faster ours was than the fastest of these peers, or of all."""
    (_, ours), *others = runs.items()
    return min(run.seconds for name, run in others if name in peers or not peers) / ours.seconds


def target(what, value, *, at_least=-float("inf"), at_most=float("inf")):
    goal = f"at least {at_least:g}" if at_most == float("inf") else f"at most {at_most:g}"
    print(f"  {'met' if at_least <= value <= at_most else 'MISSED'}: {what} {value:.3g} ({goal})", flush=True)


def print_machine(packages):
    cpu = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpu)
    vectors = "AVX-512" if "avx512f" in cpu else "AVX2" if "avx2" in cpu else os.uname().machine
    print(f"{model[1] if model else 'CPU'}, {len(os.sched_getaffinity(0))} cores, {vectors}")
    print(", ".join(f"{found.name} {found.version}" for name in packages for found in distributions(name=name)))
    print("Columns: time, time over ours, peak host memory added, agreement.")


def _reset_peak():
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _peak()


def _peak():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
