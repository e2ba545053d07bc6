"""Models travel."""

import inspect
import io
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from pickles.write import MODELS, X, Y
from sklearn import clone

import gpuclust
from gpuclust import KMeans

# Fuzzy fits start elsewhere since format 4, so earlier models are held to what their own release answered.
EARLIER_MEMBERSHIPS = {
    gpuclust.FuzzyCMeans: [0.999945612437, 0.999449000508, 0.001174503697, 0.00304095663],
    gpuclust.GuidedFuzzyCMeans: [0.001687535726, 0.006930666615, 0.987939484681, 0.976898435066],
}


class Laptop(pickle.Unpickler):
    """Knows NumPy and gpuclust's public names, and nothing else."""

    def find_class(self, module, name):
        assert module == "gpuclust" or module.split(".")[0] == "numpy"
        return super().find_class(module, name)


def answers(model, rows):
    if hasattr(model, "kneighbors"):
        return model.kneighbors(rows)[0]
    return model.predict(rows) if hasattr(model, "predict") else model.transform(rows)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_model_loads_and_answers_without_its_device(path, monkeypatch, model):
    on_device = {"init": path.put(X[1:3])} if "init" in model.get_params() else {}
    model = clone(model).set_params(**on_device).fit(path.put(X), path.put(Y))
    expected, saved = path.get(answers(model, path.put(X))), pickle.dumps(model.set_params(device="cuda"))
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.setattr(sys, "path", [])
    loaded = Laptop(io.BytesIO(saved)).load()
    assert loaded.device == "cuda"
    assert_allclose(answers(loaded, X), expected, atol=1e-12)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_stored_pickles_load_whole(model):
    files = list((Path(__file__).parent / "pickles").glob(f"{type(model).__name__}-format*.pickle"))
    assert files
    for file in files:
        loaded, fresh = pickle.loads(file.read_bytes()), clone(model).fit(X, Y)
        assert vars(loaded).keys() == vars(fresh).keys()
        assert_equal(loaded.get_params(), fresh.get_params())
        if type(model) in EARLIER_MEMBERSHIPS and file.stem[-1] in "123":
            assert_allclose(loaded.predict_proba(X), loaded.memberships_, atol=1e-12)
            assert_allclose(loaded.predict_proba(X + 0.3)[:, 0], EARLIER_MEMBERSHIPS[type(model)], atol=1e-9)
            assert_equal(loaded.predict(X), loaded.labels_)
            continue
        for name in (name for name in vars(fresh) if name.endswith("_")):
            assert getattr(loaded, name) == pytest.approx(getattr(fresh, name), abs=1e-9)
        assert_allclose(answers(loaded, X + 0.3), answers(fresh, X + 0.3), atol=1e-9)


@pytest.mark.parametrize("number", [1, 2, 3, 4, 5])
def test_a_stored_stream_goes_on(number):
    loaded = pickle.loads((Path(__file__).parent / f"pickles/MiniBatchKMeans-format{number}.pickle").read_bytes())
    labels = np.r_[loaded.predict(X), loaded.predict(X[:3] + 0.01)]
    rows = np.r_[X, X[:3] + 0.01]
    means = np.array([rows[labels == label].mean(axis=0) for label in range(loaded.n_clusters)])
    loaded.partial_fit(rows[len(X) :])
    assert_allclose(loaded.cluster_centers_, means)
    assert loaded.inertia_ == pytest.approx(((rows - means[labels]) ** 2).sum())


def test_an_unfitted_kmeans_of_format_4_gains_no_size_limits():
    state = {name: value for name, value in vars(KMeans(2)).items() if not name.startswith("size_")}
    loaded = KMeans.__new__(KMeans)
    loaded.__setstate__({"format": 4, "state": state})
    assert loaded.get_params() == KMeans(2).get_params()


def test_an_unknown_format_is_refused():
    with pytest.raises(ValueError, match=r"format 99.*Upgrade gpuclust"):
        KMeans().__setstate__({"format": 99})


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("name", [name for name in gpuclust.__all__ if inspect.isclass(getattr(gpuclust, name))])
def test_a_class_shows_its_source_and_pickles_by_its_public_name(name, protocol):
    public = getattr(gpuclust, name)
    assert Laptop(io.BytesIO(pickle.dumps(public, protocol))).load() is public
    assert f"class {name}(" in inspect.getsource(public)


class UsersKMeans(KMeans):
    pass


def test_a_users_subclass_pickles_as_itself():
    assert type(pickle.loads(pickle.dumps(UsersKMeans(2).fit(X)))) is UsersKMeans
