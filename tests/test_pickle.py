"""Models travel."""

import io
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from pickles.write import MODELS, X
from sklearn import clone

from gpuclust import KMeans


class Laptop(pickle.Unpickler):
    """Knows NumPy and gpuclust's public names, and nothing else."""

    def find_class(self, module, name):
        assert module == "gpuclust" or module.split(".")[0] == "numpy"
        return super().find_class(module, name)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_model_loads_and_predicts_without_its_device(path, monkeypatch, model):
    on_device = {"init": path.put(X[1:3])} if "init" in model.get_params() else {}
    model = clone(model).set_params(**on_device).fit(path.put(X))
    saved, labels = pickle.dumps(model.set_params(device="cuda")), path.get(model.labels_)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.setattr(sys, "path", [])
    loaded = Laptop(io.BytesIO(saved)).load()
    assert loaded.device == "cuda" and type(loaded.labels_) is np.ndarray
    assert_array_equal(loaded.predict(X), labels)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_stored_pickles_load_whole(model):
    files = list((Path(__file__).parent / "pickles").glob(f"{type(model).__name__}-format*.pickle"))
    assert files
    for file in files:
        loaded, fresh = pickle.loads(file.read_bytes()), clone(model).fit(X)
        assert vars(loaded).keys() == vars(fresh).keys()
        assert_equal(loaded.get_params(), fresh.get_params())
        for name in (name for name in vars(fresh) if name.endswith("_")):
            assert getattr(loaded, name) == pytest.approx(getattr(fresh, name), abs=1e-9)
        assert_array_equal(loaded.predict(X), fresh.labels_)


def test_an_unknown_format_is_refused():
    with pytest.raises(ValueError, match=r"format 99.*Upgrade gpuclust"):
        KMeans().__setstate__({"format": 99})
