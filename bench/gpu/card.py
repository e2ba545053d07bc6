"""Timing and profiling on a card, and making large inputs there."""

import time
from collections import Counter
from importlib.util import find_spec

import numpy as np

import gpuclust
from bench.measure import Run
from bench.workloads import mixture, noise

MOST_RUNS, ENOUGH_SECONDS = 9, 0.5
MOST_HOST_VALUES = 10**7  # of an input; a larger one is made on the card, which is much quicker
SHOWN_KERNELS = 8


class Card:
    def __init__(self):
        gpuclust.backend.to_device(np.zeros(1), "cuda")  # names what is missing
        import cupy

        self.xp, self.put = cupy, cupy.asarray
        self.device, self.pool = cupy.cuda.Device(), cupy.get_default_memory_pool()
        self.name = f"{cupy.cuda.runtime.getDeviceProperties(self.device.id)['name'].decode()}, CuPy {cupy.__version__}"
        self.has_torch = bool(find_spec("torch")) and __import__("torch").cuda.is_available()

    def mixture(self, n, d, groups, spread=1.0):
        return self.put(mixture(n, d, groups, spread, xp=self.xp if n * d > MOST_HOST_VALUES else np))

    def noise(self, n, d):
        return self.put(noise(n, d, xp=self.xp if n * d > MOST_HOST_VALUES else np))

    def run(self, work):
        """Return the median time of the runs after a warm-up. Memory is what CuPy's pool grew by."""
        self.pool.free_all_blocks()
        before, times = self.pool.total_bytes(), []
        while len(times) < 2 or (len(times) <= MOST_RUNS and sum(times[1:]) < ENOUGH_SECONDS):
            result = None
            self.device.synchronize()
            started = time.perf_counter()
            result = work()
            self.device.synchronize()
            times.append(time.perf_counter() - started)
        return Run(float(np.median(times[1:])), (self.pool.total_bytes() - before) / 1e6, result)

    def kernel_times(self, work):
        """Return each kernel's name and milliseconds, in the order of launch. torch's profiler also sees CuPy's."""
        from torch.profiler import ProfilerActivity, profile

        with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
            work()
            self.device.synchronize()
        events = [event for event in profiler.events() if event.device_type.name == "CUDA"]
        events.sort(key=lambda event: event.time_range.start)
        return [(event.name[:40], event.device_time / 1e3) for event in events]

    def print_profile(self, work):
        if not self.has_torch:
            return
        totals, counts = Counter(), Counter()
        for name, milliseconds in self.kernel_times(work):
            totals[name] += milliseconds
            counts[name] += 1
        slowest = ", ".join(f"{name} {time:.2f} ({counts[name]})" for name, time in totals.most_common(SHOWN_KERNELS))
        print(f"    busy for {totals.total():.2f} ms in {counts.total()} calls: {slowest}", flush=True)

    def report(self, title, work):
        run = self.run(work)
        print(f"\n{title}\n  {1e3 * run.seconds:.2f} ms and {run.megabytes:.0f} MB", flush=True)
        self.print_profile(work)
        return run

    def ceilings(self, size):
        """Return the TFLOP/s of an f16 matrix product, and the GB/s of a copy."""
        matrix, memory = self.noise(size, size).astype(np.float16), self.noise(4 * size, size)
        products, copies = self.run(lambda: matrix @ matrix), self.run(memory.copy)
        return 2 * size**3 / products.seconds / 1e12, 2 * memory.nbytes / copies.seconds / 1e9
