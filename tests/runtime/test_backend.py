"""Devices, settings and `python -m gpuclust`."""

import sys
import threading
from importlib import import_module
from pkgutil import walk_packages
from types import SimpleNamespace

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import gpuclust.__main__ as command
from gpuclust import KMeans, backend, kmeans_plusplus
from gpuclust._algorithms.kmeans import lloyd
from gpuclust._ops import cpu, paths
from gpuclust._ops.paths import path_name
from gpuclust._runtime.settings import settings, thread_count

X = np.random.default_rng(0).random((60, 3))


def cupy_with(cards):
    def count():
        if isinstance(cards, str):
            raise RuntimeError(cards)
        return cards

    return SimpleNamespace(
        ndarray=type("ndarray", (), {}), cuda=SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=count))
    )


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy_with("cudaErrorNoDevice"))


@pytest.mark.parametrize(
    ("cupy", "message"),
    [
        (cupy_with("cudaErrorInsufficientDriver"), "no working NVIDIA driver"),
        (cupy_with("cudaErrorNoDevice"), "no CUDA card"),
        (cupy_with(1), "no card 'cuda:1'"),
    ],
)
def test_what_is_missing_is_named(monkeypatch, cupy, message):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    for call in (KMeans(2, device="cuda:1").fit, lambda X: kmeans_plusplus(X, 2, device="cuda:1")):
        with pytest.raises(backend.DeviceUnavailableError, match=message):
            call(X)


def test_missing_cupy_names_the_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(backend.DeviceUnavailableError, match=r"needs CuPy.*pip install"):
        KMeans(2, device="cuda").fit(X)


def test_auto_takes_the_cpu_without_a_gpu(no_gpu):
    assert backend.available_devices() == ["cpu"]
    assert backend.to_device(X, "auto") is X


def test_the_call_outranks_config_which_outranks_the_environment(no_gpu, monkeypatch):
    monkeypatch.setenv("GPUCLUST_DEVICE", "cuda")
    with pytest.raises(backend.DeviceUnavailableError):
        KMeans(2).fit(X)
    with backend.config(device="cpu"):
        KMeans(2).fit(X)
        with pytest.raises(backend.DeviceUnavailableError):
            KMeans(2, device="cuda").fit(X)
    monkeypatch.setenv("GPUCLUST_DEVICE", "gpu")
    with pytest.raises(ValueError, match="GPUCLUST_DEVICE"):
        KMeans(2).fit(X)


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_results_come_back_in_the_inputs_kind_wherever_they_were_computed(path, device):
    model = KMeans(3, init=X[:3], device=device).fit(path.put(X))
    assert_array_equal(path.get(model.labels_), KMeans(3, init=X[:3], device="cpu").fit(X).labels_)
    assert_array_equal(model.predict(X.tolist()), path.get(model.predict(path.put(X))))


def test_settings_nest_and_stay_in_their_thread():
    seen = []
    with backend.config(n_threads=3, memory_limit="1.5 GB"), backend.config(kernels="portable"):
        assert (thread_count(), settings().memory_limit, settings().kernels) == (3, 1_500_000_000, "portable")
        thread = threading.Thread(target=lambda: seen.append(settings()))
        thread.start()
        thread.join()
    assert seen == [settings()] and settings().kernels == "auto"


@pytest.mark.parametrize(
    "setting",
    [
        {"device": "tpu"},
        {"kernels": "fast"},
        {"n_threads": 0},
        {"n_threads": True},
        {"memory_limit": True},
        {"memory_limit": "lots"},
        {"memory_limit": -1},
        {"progress": "y"},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))), backend.config(**setting):
        pass


def test_threads_follow_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert thread_count() == 5


@pytest.fixture
def new_process(monkeypatch):
    monkeypatch.setattr(paths, "_portable_work", 0)
    monkeypatch.setattr(paths, "_in_use", set())


@pytest.mark.parametrize(("is_compiled", "expected"), [(False, "portable"), (True, "cpu")])
def test_auto_loads_kernels_for_less_work_than_it_compiles_them(new_process, monkeypatch, is_compiled, expected):
    monkeypatch.setattr(paths, "_is_compiled", lambda primitive: is_compiled)
    assert path_name("nearest", np.empty((1797, 64)), 10, passes=10) == "portable"
    assert path_name("nearest", np.empty((273_280, 3)), 64, passes=10) == expected
    assert path_name("nearest", np.empty((273_280, 3)), 64, passes=100) == "cpu"


@pytest.mark.parametrize(("is_compiled", "n_calls"), [(False, 20_000), (True, 5000)])
def test_a_loop_of_small_calls_reaches_the_kernels(new_process, monkeypatch, is_compiled, n_calls):
    monkeypatch.setattr(paths, "_is_compiled", lambda primitive: is_compiled)
    chosen = [path_name("nearest", X, 3) for _ in range(n_calls)]
    assert chosen[0] == "portable" and chosen[-1] == "cpu" and chosen == sorted(chosen, reverse=True)


def test_auto_keeps_to_kernels_that_are_loaded(new_process):
    with backend.config(kernels="tuned"):
        path_name("nearest", X, 3)
    assert path_name("nearest", X, 3) == "cpu"


def test_the_dense_centers_of_sparse_rows_take_the_kernels_too(new_process):
    KMeans(3, random_state=0).fit(csr_array(X))
    assert path_name("sums", X, 3) == "cpu"


def test_work_whose_bits_could_differ_goes_by_its_size_alone(monkeypatch):
    monkeypatch.setattr(paths, "_portable_work", 10**15)
    assert "portable" in paths.kernels_by_size("fuzzy", np.empty((1797, 64)), 10).__name__
    assert "cpu" in paths.kernels_by_size("fuzzy", np.empty((1797, 64)), 10, passes=100).__name__


@pytest.fixture
def no_warm_up(monkeypatch):
    monkeypatch.setattr(command, "warm_kernels", lambda device: None)


def test_the_command_warms_every_cpu_kernel():
    command.warm_kernels("cpu")
    modules = [import_module(found.name) for found in walk_packages(cpu.__path__, f"{cpu.__name__}.")]
    dispatchers = {value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)}
    kernels = [each for each in dispatchers if not each.targetoptions.get("no_cpython_wrapper")]
    assert len(kernels) > 20 and [each.__name__ for each in kernels if not each.signatures] == []


def test_the_command_checks_each_path(no_gpu, no_warm_up, capsys):
    assert command.main([]) == 0
    verdicts = [line for line in capsys.readouterr().out.splitlines() if line.startswith("cpu")]
    assert sum(" ok " in line for line in verdicts) == 2


def test_the_command_fails_on_a_wrong_answer(no_gpu, monkeypatch, capsys):
    right = lloyd.cluster_means
    monkeypatch.setattr(lloyd, "cluster_means", lambda *arguments: (arguments[2], right(*arguments)[1]))
    assert command.main([]) == 1
    assert "FAILED" in capsys.readouterr().out


def test_the_command_can_require_a_gpu(no_gpu):
    assert command.main(["--require-gpu"]) == 1


@pytest.mark.gpu
def test_the_command_checks_each_card(no_warm_up, capsys):
    assert command.main(["--require-gpu"]) == 0
    verdicts = [line for line in capsys.readouterr().out.splitlines() if line.startswith("cuda:0")]
    assert sum(" ok " in line for line in verdicts) == 2
