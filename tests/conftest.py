"""`path` runs a test on every array library and kernel path."""

import os
import re
from dataclasses import dataclass
from typing import Any

import array_api_strict
import cards
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from gpuclust import backend
from gpuclust._ops.cuda import runtime
from gpuclust._ops.paths import path_name

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.register_profile("stress", settings.get_profile("seeded"), max_examples=450)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

HOST_PATHS = ["numpy-portable", "numpy-tuned"]
# "ampere" is a card without Hopper's own instructions, and "plain" one without tensor cores.
CUPY_PORTABLE, CUPY_TUNED, CUPY_AMPERE, CUPY_PLAIN = (
    pytest.param(f"cupy-{kernels}", marks=pytest.mark.gpu) for kernels in ("portable", "tuned", "ampere", "plain")
)
PATHS = [*HOST_PATHS, "strict-portable", CUPY_PORTABLE, CUPY_TUNED]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        cards.require_cupy()


# Cases that take many seconds, and that another path or parameter of the same test already covers in `make test`.
SLOW_CASES = re.compile(
    r"test_noisy_stripes_are_found_and_predicted\[cupy-tuned-volume"
    r"|test_a_seed_gives_the_same_on_every_path\[(cupy|strict)-\w+-\{'"
    r"|test_thirty_blobs\[cupy-portable"
    r"|test_kernels_compile_without_spills\[\w+-(80|120)-double"
)


@pytest.hookimpl(tryfirst=True)
def pytest_itemcollected(item):
    """Mark the cases that `make test` leaves to `make stress` and `make gpu-check`, to stay within CI's time."""
    is_property_test = getattr(getattr(item, "obj", None), "is_hypothesis_test", False)
    if SLOW_CASES.match(item.name) or (is_property_test and re.search("(cupy|strict)-portable", item.name)):
        item.add_marker(pytest.mark.slow)


def pytest_collection_modifyitems(config, items):
    """The stand-in is slow, so it runs each test on CuPy's portable path for its first parameters only."""
    if not cards.ON_STANDIN:
        return
    seen, kept, dropped = set(), [], []
    for item in items:
        is_portable, test = "cupy-portable" in item.name, item.nodeid.partition("[")[0]
        (dropped if is_portable and test in seen else kept).append(item)
        if is_portable:
            seen.add(test)
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)


@dataclass
class Path:
    name: str
    xp: Any
    device: Any

    @property
    def is_fast(self):
        """False where the library or the stand-in is too slow for large input."""
        return self.xp is np or (self.name.startswith("cupy") and cards.ON_REAL_CARD)

    def put(self, x):
        if x is None:
            return None
        x = np.array(x, order="C")
        if self.xp is np:
            x.flags.writeable = False
            return x
        return self.xp.asarray(x, device=self.device) if self.xp is array_api_strict else self.xp.asarray(x)

    def get(self, x, dtype=None):
        """x as NumPy, once it is known to be of this path's kind, on its device, and of this dtype."""
        assert type(x) is type(self.put([0])) and x.device == self.device
        x = backend.to_device(x, "cpu")
        assert dtype is None or x.dtype == dtype
        return x


def _use_path(name, monkeypatch):
    library, kernels = name.split("-")
    if library == "cupy":
        import cupy

        path = Path(name, cupy, cupy.cuda.Device())
    elif library == "numpy":
        path = Path(name, np, "cpu")
    else:
        path = Path(name, array_api_strict, array_api_strict.Device("device1"))
    if kernels in ("ampere", "plain"):
        most, actual = 80 if kernels == "ampere" else 75, runtime.compute_capability
        monkeypatch.setattr(runtime, "compute_capability", lambda X: min(most, actual(X)))
    with backend.config(kernels="portable" if kernels == "portable" else "tuned"):
        expected = "portable" if kernels == "portable" else "cpu" if library == "numpy" else "cuda"
        assert path_name("nearest", path.put([[0.0]]), 1) == expected
        yield path


@pytest.fixture(params=PATHS)
def path(request, monkeypatch):
    yield from _use_path(request.param, monkeypatch)


@pytest.fixture(params=[*PATHS, CUPY_PLAIN])
def kernel_path(request, monkeypatch):
    """For primitives that use tensor cores where there are any."""
    yield from _use_path(request.param, monkeypatch)


@pytest.fixture(params=[*PATHS, CUPY_AMPERE, CUPY_PLAIN])
def search_path(request, monkeypatch):
    """For the nearest centre, which also has kernels for Hopper alone."""
    yield from _use_path(request.param, monkeypatch)


@pytest.fixture(params=[CUPY_TUNED, CUPY_AMPERE])
def tensor_path(request, monkeypatch):
    yield from _use_path(request.param, monkeypatch)


@pytest.fixture(params=[CUPY_TUNED, CUPY_PLAIN])
def walk_path(request, monkeypatch):
    """The CUDA kernels, with tensor cores and without."""
    yield from _use_path(request.param, monkeypatch)


@pytest.fixture(params=[CUPY_TUNED])
def cuda_path(request, monkeypatch):
    yield from _use_path(request.param, monkeypatch)


@pytest.fixture(params=[*HOST_PATHS, CUPY_PORTABLE, CUPY_TUNED])
def streaming_path(request, monkeypatch):
    """The libraries to which `device=` can send host data."""
    yield from _use_path(request.param, monkeypatch)


@pytest.fixture(params=HOST_PATHS)
def host_path(request, monkeypatch):
    """For input that only the host can hold, such as lists and frames."""
    yield from _use_path(request.param, monkeypatch)


@pytest.fixture(autouse=True)
def _no_default_device(monkeypatch):
    monkeypatch.delenv("GPUCLUST_DEVICE", raising=False)
