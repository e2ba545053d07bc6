"""The library as a guest in someone's process: imports, threads, forks, signals, memory and the terminal."""

import io
import os
import select
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
import time
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from operator import add
from pathlib import Path

import numpy as np
import psutil
import pytest
from everything import digest_of_everything
from reference import peak_bytes
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_info

import gpuclust
from gpuclust import KMeans, backend
from gpuclust._runtime import capacity, progress, threads
from gpuclust._runtime.settings import settings
from gpuclust._runtime.tiles import fold_tiles, map_tiles

PACKAGE = Path(gpuclust.__file__).parent
WITH_TESTS = os.pathsep.join([str(Path(__file__).parents[1]), str(PACKAGE.parent)])


def python(code, *arguments):
    return [sys.executable, "-c", "import sys, numpy as np, gpuclust\n" + textwrap.dedent(code), *arguments]


def run(code, *arguments, **environment):
    done = subprocess.run(
        python(code, *arguments), env=os.environ | environment, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_small_fit_imports_nothing_heavy():
    code = """
        gpuclust.KMeans(3).fit(np.random.rand(150, 4)).transform(np.ones((1, 4)))
        print([name for name in ("numba", "cupy", "dask", "matplotlib", "torch") if name in sys.modules])
    """
    assert run(code) == "[]"


def test_global_random_state_is_untouched():
    code = """
        np.random.seed(0)
        from everything import digest_of_everything
        digest_of_everything("portable", random_state=None)
        for init in "k-means++", "random", lambda X, k, random_state: random_state.rand(k, 9):
            gpuclust.KMeans(3, init=init).fit(np.eye(9))
        print(np.random.rand() == np.random.RandomState(0).rand())
    """
    assert run(code, PYTHONPATH=WITH_TESTS) == "True"


def test_everything_agrees_from_eight_threads_and_restores_blas(host_path):
    kernels, before = settings().kernels, threadpool_info()
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(digest_of_everything, [kernels] * 8)) == {digest_of_everything(kernels, n_threads=1)}
    assert threadpool_info() == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork, affinity masks and address-space limits")
@pytest.mark.parametrize("kernels", ["portable", "tuned"])
def test_everything_agrees_after_fork_and_spawn_and_on_one_core_under_a_memory_cap(kernels):
    code = """
        import multiprocessing, os, resource
        from everything import digest_of_everything
        digests = {digest_of_everything(sys.argv[1])}
        for method in "fork", "spawn":
            with multiprocessing.get_context(method).Pool(1) as pool:
                digests.add(pool.apply(digest_of_everything, sys.argv[1:]))
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 10**9,) * 2)
        digests.add(digest_of_everything(sys.argv[1], n_threads=1))
        try:
            gpuclust.KMeans(500, refine=False).fit(np.arange(500)[:, None]).transform(np.ones((10**6, 1)))
        except MemoryError as error:
            print(len(digests), "GB" in str(error))
    """
    assert run(code, kernels, PYTHONPATH=WITH_TESTS) == "1 True"


@pytest.mark.parametrize(
    "model",
    [
        "KMeans(len(X) // 20, init='random', n_init=len(X) // 100)",
        "DBSCAN(2.0)",
        "HDBSCAN()",
        "FuzzyCMeans(30, tol=0)",
        "GuidedFuzzyCMeans(passes=30, n_init=50)",
        "GaussianMixture(30, tol=0)",
        "PCA()",
    ],
)
@pytest.mark.parametrize("kernels", ["portable", "tuned"])
def test_ctrl_c_stops_a_fit(kernels, model):
    """The limit leaves room for a busy machine, and is far short of any of these fits."""
    code = """
        def fit(X):
            is_wide = sys.argv[2] == "PCA()"  # so that the signal comes inside LAPACK
            eval("gpuclust." + sys.argv[2]).fit(X[:250_000].reshape(-1, 3200) if is_wide else X)
        X = np.random.default_rng(0).random((1_000_000, 64), dtype=np.float32)
        with gpuclust.backend.config(kernels=sys.argv[1]):
            fit(X[:100])
            print("ready", flush=True)
            try:
                fit(X)
            except KeyboardInterrupt:
                print("stopped", flush=True)
    """
    with subprocess.Popen(python(code, kernels, model), stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            time.sleep(2)
            child.send_signal(signal.SIGINT)
            assert select.select([child.stdout], [], [], 3)[0] and child.communicate(timeout=60)[0] == "stopped\n"
            assert child.returncode == 0
        finally:
            child.kill()


@pytest.fixture
def installed_copy(tmp_path):
    return Path(shutil.copytree(PACKAGE, tmp_path / "gpuclust", ignore=shutil.ignore_patterns("__pycache__")))


TUNED_FIT = """
    with gpuclust.backend.config(kernels="tuned"):
        print(gpuclust.__file__, gpuclust.KMeans(2, init=[[0], [9]]).fit([[0], [2], [9]]).inertia_)
"""


def test_tuned_kernels_run_where_no_cache_can_be_written(installed_copy):
    # Files in place of the cache folders stop even root from writing.
    blocked = installed_copy / "_ops" / "cpu" / "__pycache__"
    blocked.touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    assert run(TUNED_FIT, PYTHONPATH=str(installed_copy.parent), **homes) == f"{installed_copy / '__init__.py'} 2.0"


DISTANCES = """
    from gpuclust._index.centers import PreparedCenters
    with gpuclust.backend.config(kernels="tuned"):
        print(*(PreparedCenters(np.array([[1.0]])).distances(np.array([[4]], dtype)).item() for dtype in ("f4", "f8")))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on file sizes")
def test_a_damaged_cache_or_a_full_disk_changes_nothing(tmp_path):
    def cached(pattern):
        return sorted(tmp_path.rglob(pattern))

    def check(code=""):
        assert run(textwrap.dedent(code) + textwrap.dedent(DISTANCES), NUMBA_CACHE_DIR=str(tmp_path)) == "3.0 3.0"

    check("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))")
    assert not cached("*.nbc")
    check()
    first, second = cached("*.nbc")
    first.write_bytes(second.read_bytes())  # the code for the other dtype
    second.write_bytes(second.read_bytes()[:100])
    check()
    (index,) = cached("*.nbi")
    index.write_bytes(index.read_bytes()[:50])
    check()
    assert min(file.stat().st_size for file in (index, first, second)) > 100, "the cache was not repaired"


def test_an_edit_to_a_callee_in_another_file_is_compiled(installed_copy):
    code = """
        with gpuclust.backend.config(kernels="tuned"):
            from gpuclust._index.centers import PreparedCenters
            print(PreparedCenters(np.array([[0.0]])).distances(np.array([[4.0]])).item())
    """
    assert run(code, PYTHONPATH=str(installed_copy.parent)) == "4.0"
    simd = installed_copy / "_ops" / "cpu" / "simd.py"
    simd.write_text(simd.read_text().replace('e.math("sqrt", a)', 'e.math("fabs", a)'))
    assert run(code, PYTHONPATH=str(installed_copy.parent)) == "16.0"


def test_the_cache_digest_covers_every_module_that_a_kernel_imports():
    code = """
        import importlib, pkgutil, types, pathlib
        for name in [name for name in sys.modules if name.startswith("gpuclust.")]:
            del sys.modules[name]
        from gpuclust._ops.cpu import jit
        for module in pkgutil.iter_modules([pathlib.Path(jit.__file__).parent]):
            importlib.import_module(f"gpuclust._ops.cpu.{module.name}")
        used = {pathlib.Path(module.__file__) for name, module in sys.modules.items() if name.startswith("gpuclust.")}
        print(len(used) > 30, used - set(jit.SOURCES))
    """
    assert run(code) == "True set()"


def test_tiles_may_start_tiles_and_keep_the_settings():
    X = np.ones((8, 1))

    def inner_sum(rows):
        assert settings().memory_limit == 8 and {library["num_threads"] for library in blas_libraries()} == {1}
        return fold_tiles(lambda part: X[part].sum(), add, X, 1)

    with backend.config(memory_limit=8, n_threads=3):
        assert fold_tiles(inner_sum, add, X, 1) == 4 * 8


def blas_libraries():
    return [library for library in threadpool_info() if library["user_api"] == "blas"]


def test_users_threads_do_not_take_turns_and_may_end_in_any_order():
    before, both_inside, first_has_left = threadpool_info(), threading.Barrier(2, timeout=20), threading.Event()

    def first():
        map_tiles(lambda rows: both_inside.wait(), np.ones((1, 1)), 1)
        first_has_left.set()

    def outlast_the_first(rows):
        both_inside.wait()
        assert first_has_left.wait(20)
        return {library["num_threads"] for library in blas_libraries()}

    with ThreadPoolExecutor(2) as pool:
        pool.submit(first)
        assert pool.submit(map_tiles, outlast_the_first, np.ones((1, 1)), 1).result() == [{1}]
    assert threadpool_info() == before


@pytest.mark.parametrize(
    "call",
    [
        lambda X: KMeans(5).fit(X),
        lambda X: KMeans(5).fit_transform(X),
        lambda X: gpuclust.MiniBatchKMeans(5).fit_predict(X),
        lambda X: gpuclust.kmeans_plusplus(X, 5),
        lambda X: gpuclust.FuzzyCMeans(2, max_iter=1).fit(X),
        lambda X: gpuclust.GuidedFuzzyCMeans(2, max_filter_iter=1).fit(X),
        lambda X: gpuclust.choose_k(X, [5]),
    ],
)
def test_warnings_point_at_the_users_line(call):
    with pytest.warns(ConvergenceWarning) as caught:
        call(np.repeat(np.eye(3), 4, axis=0))
    assert {(each.filename, each.lineno) for each in caught} == {(__file__, call.__code__.co_firstlineno)}


def test_only_the_documented_names_are_public():
    assert {name for name in vars(gpuclust) if name[0] != "_"} == set(gpuclust.__all__)
    assert {name for name in vars(gpuclust.plot) if name[0] != "_"} == set(gpuclust.plot.__all__)
    assert {name for name in vars(backend) if name[0] != "_"} == set(backend.__all__)


def test_everything_works_without_the_tuned_packages(installed_copy):
    for package in ("cpu", "cuda"):
        shutil.rmtree(installed_copy / "_ops" / package)
    assert run(TUNED_FIT, PYTHONPATH=str(installed_copy.parent)) == f"{installed_copy / '__init__.py'} 2.0"


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_a_fit_stays_under_the_memory_limit(host_path, init):
    X = np.random.default_rng(0).random((200_000, 48), dtype=np.float32)
    model = KMeans(40, init=init, n_init=2, max_iter=2, random_state=0)
    model.fit(X[:500])  # compile first
    with backend.config(memory_limit="20MB", n_threads=8):
        assert peak_bytes(lambda: model.fit(X, sample_weight=1.5).representatives(X)) < 20e6 < X.nbytes


def test_work_that_cannot_fit_is_refused_with_its_size(path):
    X = path.put(np.random.default_rng(0).random((1000, 2)))
    model = KMeans(100, init="random", n_init=1, max_iter=1, random_state=0).fit(X)
    with (
        backend.config(memory_limit=5000),
        pytest.raises(MemoryError, match="1,000 rows needs a memory_limit of at least"),
    ):
        model.fit(X)
    with backend.config(memory_limit=10**5), pytest.raises(MemoryError, match=r"by 100 columns.*1,600,000 bytes"):
        model.transform(X)


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (KMeans(6000).fit_transform, (2_000_000, 2)),
        (gpuclust.MiniBatchKMeans(6000).fit_transform, (2_000_000, 2)),
        (gpuclust.GuidedFuzzyCMeans(n_neighbors=300).fit, (200_000, 2)),
        (gpuclust.GaussianMixture(50).fit, (100, 20_000)),
        (gpuclust.FuzzyCMeans(6000).fit, (2_000_000, 2)),
        (gpuclust.PCA().fit, (5000, 5000)),
        (gpuclust.DBSCAN().fit, (10**10, 2)),
    ],
)
def test_work_that_the_machine_cannot_hold_is_refused_before_it_starts(monkeypatch, call, shape):
    monkeypatch.setattr(capacity, "_machine_bytes", lambda: psutil.Process().memory_info().rss + 10**9)
    with pytest.raises(MemoryError, match=r"needs [\d.,]+ GB, and this process can have only"):
        call(np.broadcast_to(np.uint8(1), shape))


def test_work_that_the_card_cannot_hold_is_refused(cuda_path):
    with pytest.raises(MemoryError, match=r"needs 1,600.0 GB, and card 0 can have only"):
        KMeans(200_000).fit_transform(cuda_path.put(np.ones((1_000_000, 1))))


def test_a_helper_that_never_started_holds_no_array(monkeypatch):
    queued = []
    monkeypatch.setattr(threads._pool, "submit", lambda *call: (queued.append(call), Future())[1])
    array = np.arange(2)
    watcher = weakref.ref(array)
    with backend.config(n_threads=2):
        assert threads.run_all(array.item, [0, 1]) == [0, 1]
    del array
    assert queued and watcher() is None


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "wanted", "is_long", "shown"),
    [
        (Terminal, None, True, True),
        (Terminal, None, False, False),
        (Terminal, False, True, False),
        (io.StringIO, None, True, False),
        (io.StringIO, True, True, True),
    ],
)
def test_long_work_shows_a_bar_in_a_terminal(monkeypatch, stream, wanted, is_long, shown):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0 if is_long else 1e6)
    with backend.config(progress=wanted):
        KMeans(3).fit(np.eye(9))
    assert ("k-means" in sys.stderr.getvalue()) == shown


@pytest.mark.parametrize(("stream", "shown"), [(Terminal, 1), (io.StringIO, 0)])
def test_a_long_compile_says_what_it_is_once(monkeypatch, stream, shown):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(progress, "_seconds_compiling", 0.0)
    for _ in range(2):
        with progress.compiling():
            time.sleep(0.3)
    assert sys.stderr.getvalue().count("compiling its kernels") == shown


@pytest.mark.parametrize(("kernels", "environment"), [("tuned", {"NUMBA_DISABLE_JIT": "1"}), ("portable", {})])
def test_dense_and_sparse_rows_work_without_numbas_compiler(kernels, environment):
    code = """
        from scipy.sparse import csr_array
        X = np.repeat(9 * np.eye(3), 20, axis=0) + np.random.default_rng(0).random((60, 3))
        with gpuclust.backend.config(kernels=sys.argv[1]):
            for rows in X, csr_array(X):
                for model in gpuclust.KMeans(3), gpuclust.DBSCAN(2), gpuclust.HDBSCAN(15):
                    assert np.bincount(model.fit(rows).predict(rows)).tolist() == [20] * 3
                assert gpuclust.silhouette_score(rows, model.labels_) > 0.9
        assert "gpuclust._ops.cpu" not in sys.modules
    """
    run(code, kernels, **environment)


def test_a_system_that_cannot_report_its_swap(monkeypatch):
    def fail():
        raise RuntimeError("PdhAddEnglishCounterW failed")

    monkeypatch.setattr(psutil, "swap_memory", fail)
    assert 0 < capacity._machine_bytes.__wrapped__() <= psutil.virtual_memory().total


def searches(metric):
    """Calls that compare every two rows, with every pair in reach."""
    return {
        "DBSCAN": lambda X: gpuclust.DBSCAN(1.9, metric=metric).fit(X).predict(X[:500], n_neighbors=200),
        "HDBSCAN": lambda X: gpuclust.HDBSCAN(150, metric=metric).fit(X).predict(X[:500]),
        "kneighbors": lambda X: gpuclust.NearestNeighbors(metric=metric).fit(X).kneighbors(),
        "silhouette": lambda X: gpuclust.silhouette_score(X, np.arange(X.shape[0]) % 3, metric=metric),
    }


@pytest.mark.parametrize("call", searches(None))
@pytest.mark.parametrize(
    ("form", "metric"),
    [
        (csr_array, "euclidean"),
        (csr_array, "cosine"),
        (np.asarray, "euclidean"),
        (np.asarray, "braycurtis"),
        (np.asarray, "manhattan"),
    ],
)
def test_every_search_stays_under_the_memory_limit(host_path, form, metric, call):
    rng = np.random.default_rng(0)
    X = form(np.eye(24)[rng.integers(24, size=1500)] * rng.integers(1, 3, (1500, 1)) / 4)  # full of ties
    searches(metric)[call](X[:300])
    with backend.config(memory_limit="8MB", n_threads=4):
        assert peak_bytes(lambda: searches(metric)[call](X)) < 8e6


def test_ctrl_c_is_heard_during_a_long_step():
    may_finish = threading.Event()

    def step():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        may_finish.wait(60)

    # A step on the calling thread would have to finish first.
    with pytest.raises(KeyboardInterrupt):
        threads.long_step(step, np.empty(threads.LONG_STEP_VALUES, bool))
    assert any(thread.name == "gpuclust" for thread in threading.enumerate())
    may_finish.set()
