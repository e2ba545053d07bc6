"""k-means on a file larger than the memory limit, and on Dask."""

import os
import re
import tempfile
import threading
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import gpuclust
from bench.kmeans.lloyd import fitted
from bench.measure import lead, race, target
from bench.workloads import mixture, random_start


def anonymous_bytes():
    """Memory other than the pages of mapped files."""
    return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def memmap():
    piece = mixture(1_000_000, 32, 50)
    gpuclust.KMeans(100, max_iter=2).fit(piece)
    with tempfile.NamedTemporaryFile() as file:
        for _ in range(47):
            piece.tofile(file)
        X = np.memmap(file.name, np.float32, "r").reshape(-1, 32)
        print(f"\nk-means on a {X.nbytes / 1e9:.1f} GB file, k=100, 3 iterations, memory_limit='1GB'")
        samples, done = [anonymous_bytes()], threading.Event()

        def watch():
            while not done.wait(0.005):
                samples.append(anonymous_bytes())

        threading.Thread(target=watch, daemon=True).start()
        started = time.perf_counter()
        with gpuclust.backend.config(memory_limit="1GB"):
            gpuclust.KMeans(100, max_iter=3, refine=False, random_state=0).fit(X)
        done.set()
        print(f"  {time.perf_counter() - started:.1f} s")
        target("GB added", (max(samples) - samples[0]) / 1e9, at_most=1)


# Starting workers sets OMP_NUM_THREADS=1 in this process too, which would slow everything measured later.
@mock.patch.dict(os.environ)
def on_dask():
    import dask.array
    from distributed import Client, wait

    X = mixture(10_000_000, 32, 50)
    start = random_start(X, 100)

    def in_memory():
        with gpuclust.backend.config(n_threads=2):
            return fitted(gpuclust.KMeans, X, start)

    def compare(_, theirs, ours):
        return np.array_equal(np.asarray(theirs.labels_), np.asarray(ours.labels_)), f"inertia {theirs.inertia_:.6g}"

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        chunks = client.scatter(np.split(X, 10))
        spread = dask.array.concatenate(
            [dask.array.from_delayed(c, (len(X) // 10, 32), X.dtype) for c in chunks]
        ).persist()
        wait(spread)
        contenders = {
            "Dask, 2 workers": partial(fitted, gpuclust.KMeans, spread, start),
            "in memory": in_memory,
        }
        target(
            "time over that in memory",
            1 / lead(race("k-means 10,000,000 x 32, k=100", contenders, compare)),
            at_most=1.5,
        )


def default_fits():
    import dask.array

    X = mixture(2_000_000, 16, 10)

    def fit(rows, **settings):
        with gpuclust.backend.config(**settings):
            return gpuclust.KMeans(20, random_state=0).fit(rows)

    contenders = {
        "in memory": partial(fit, X),
        "streamed": partial(fit, X, memory_limit="100MB"),
        "Dask's threads": partial(fit, dask.array.from_array(X, chunks=(500_000, 16))),
    }
    race(
        "The default fit of 2,000,000 x 16, k=20",
        contenders,
        lambda _, model, __: (True, f"inertia {model.inertia_:.6g}"),
    )
