"""No result depends on what a model has cached, or on what happens to the input after a fit."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs
from scipy.sparse import csr_array
from sklearn import clone

from gpuclust import (
    DBSCAN,
    HDBSCAN,
    PCA,
    AgglomerativeClustering,
    ClusterLabelPropagation,
    FuzzyCMeans,
    GaussianMixture,
    GuidedFuzzyCMeans,
    KMeans,
    Leiden,
    MiniBatchKMeans,
    NearestNeighbors,
)
from gpuclust._index import tree

X, GROUPS = blobs([[0, 0], [12, 0], [0, 12]], 40, 1.0)
MODELS = [
    KMeans(3, random_state=0),
    MiniBatchKMeans(3, random_state=0),
    FuzzyCMeans(3, n_init=1, random_state=0),
    GuidedFuzzyCMeans(3, n_init=1, random_state=0),
    GaussianMixture(3, random_state=0),
    DBSCAN(2),
    HDBSCAN(),
    AgglomerativeClustering(3),
    Leiden(n_neighbors=10, resolution=0.3, random_state=0),
    NearestNeighbors(),
    PCA(),
    ClusterLabelPropagation(3, random_state=0),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def answers(model, rows):
    calls = [getattr(model, name) for name in ("predict", "predict_proba", "transform") if hasattr(model, name)]
    return [call(rows) for call in calls] or model.kneighbors(rows)


def assert_same_answers(path, first, second):
    for mine, theirs in zip(*(answers(model, path.put(X + 0.1)) for model in (first, second)), strict=True):
        assert_array_equal(path.get(mine), path.get(theirs))


@each_model
@pytest.mark.parametrize("is_in_place", [True, False])
def test_a_warm_model_answers_as_a_cold_one_after_any_edit(path, model, is_in_place):
    fitted = clone(model).fit(path.put(X), path.put(GROUPS))
    for name, value in vars(fitted).items():
        if name[0] == "_" or type(value) is not type(path.put(X)):
            continue
        cold, warm = (clone(model).fit(path.put(X), path.put(GROUPS)) for _ in range(2))
        answers(warm, path.put(X))
        for edited in cold, warm:
            changed = path.put(np.roll(path.get(value), 1, axis=0))
            if is_in_place:
                getattr(edited, name)[...] = changed
            else:
                setattr(edited, name, changed)
        assert_same_answers(path, cold, warm)


def test_dbscan_predicts_the_labels_that_the_user_merged_and_keeps_its_index_until_then(monkeypatch):
    model = DBSCAN(2).fit(X)
    model.predict(X)
    sizes, build = [], tree._build_tree
    monkeypatch.setattr(
        tree, "_build_tree", lambda kernels, points: sizes.append(points.n_rows) or build(kernels, points)
    )
    model.predict(X[:1])
    assert sizes == [1]
    model.labels_[model.labels_ == 1] = 0
    assert_array_equal(model.predict(X), model.labels_)


@each_model
def test_a_model_survives_a_later_change_to_x(host_path, model):
    rows = X.copy()
    model = clone(model).fit(rows, GROUPS)
    before = pickle.loads(pickle.dumps(model))
    answers(model, X[:1])
    rows /= 9
    assert_same_answers(host_path, before, model)
    assert_same_answers(host_path, before, pickle.loads(pickle.dumps(model)))


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("start", ["fit", "partial_fit", None])
@pytest.mark.parametrize(
    "edit", [lambda centers: centers[[2, 0, 1]], lambda centers: centers + 3], ids=["reordered", "moved"]
)
def test_partial_fit_goes_on_from_centres_that_the_user_set(form, start, edit):
    rows = np.pad(blobs([[0, 0], [12, 0], [0, 12]], 700, 1.0)[0], ((0, 0), (0, 6)))
    model = MiniBatchKMeans(3, random_state=0)
    wanted = edit(getattr(clone(model) if start is None else model, start or "fit")(form(rows)).cluster_centers_)
    model.cluster_centers_ = wanted.copy()
    earlier = np.bincount(model.predict(rows), minlength=3)[:, None] * (start is not None)
    labels = model.predict(rows[:30])
    sums, counts = np.eye(3)[labels].T @ rows[:30], np.bincount(labels)[:, None]
    model.partial_fit(form(rows[:30]))
    assert_allclose(model.cluster_centers_, (earlier * wanted + sums) / (earlier + counts), atol=1e-9)
    assert_array_equal(model.partial_fit(form(rows[30:60])).predict(rows[:30]), labels)


def test_partial_fit_sees_an_edit_in_place(path):
    model = MiniBatchKMeans(3, random_state=0).partial_fit(path.put(X))
    wanted = path.get(model.cluster_centers_)[[1, 2, 0]]
    model.cluster_centers_[...] = path.put(wanted)
    assert_allclose(path.get(model.partial_fit(path.put(X)).cluster_centers_), wanted)
