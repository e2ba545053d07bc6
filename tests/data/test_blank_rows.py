"""A row of weight 0 may hold NaN. It changes nothing, and its label is -1."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs
from scipy.sparse import csr_array
from sklearn import clone

import gpuclust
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
)
from gpuclust._data import opening, streamed

X, GROUPS = blobs([[9, 1, 1], [1, 9, 1], [1, 1, 9]], 40, 1.0)
WEIGHTS = np.where(np.arange(120) % 7, 1 + np.arange(120) % 3, 0)
IS_BLANK = (WEIGHTS == 0) & (np.arange(120) != 14)  # row 14 is absent, but has its values
BLANKED = X.copy()
BLANKED[IS_BLANK, 1] = np.nan
BLANKED[7] = np.inf
FAR = np.where(IS_BLANK[:, None], 99.0, X)  # near other rows, one of weight 0 could be a core sample
MODELS = [
    KMeans(3, init=X[1:4]),
    KMeans(3, init=X[1:4], metric="cosine"),
    MiniBatchKMeans(3, init=X[1:4], compute_labels=False),
    DBSCAN(1.5),
    DBSCAN(2.5, metric="manhattan"),
    HDBSCAN(10, store_centers="both"),
    AgglomerativeClustering(3),
    Leiden(n_neighbors=10, resolution=0.3, random_state=0),
    GaussianMixture(3, random_state=0),
    FuzzyCMeans(3, init=X[1:4]),
    GuidedFuzzyCMeans(3, n_init=1, random_state=0),
    GuidedFuzzyCMeans(3, grid=(10, 12), n_init=1, random_state=0),
]


def assert_marked(found, expected):
    assert_allclose(found[~IS_BLANK], expected[~IS_BLANK], atol=1e-9)
    assert_array_equal(found[IS_BLANK], -1 if found.dtype.kind == "i" else np.nan)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_blank_rows_change_no_other_row(path, model):
    found, expected = clone(model), clone(model)
    labels = found.fit_predict(path.put(BLANKED), sample_weight=path.put(WEIGHTS))
    assert_marked(path.get(labels, np.int32), expected.fit_predict(FAR, sample_weight=WEIGHTS))
    for name in {"memberships_", "probabilities_", "outlier_scores_"} & vars(found).keys():
        assert_marked(path.get(getattr(found, name)), getattr(expected, name))
    for name in {"cluster_centers_", "centroids_", "medoids_", "means_"} & vars(found).keys():
        assert_allclose(path.get(getattr(found, name)), getattr(expected, name), atol=1e-9)
    if isinstance(model, DBSCAN):
        assert not IS_BLANK[path.get(found.core_sample_indices_)].any()
    if isinstance(model, HDBSCAN):
        assert_marked(path.get(found.dbscan_clustering(2.0)), expected.dbscan_clustering(2.0))


@pytest.mark.parametrize(
    "model", [KMeans(3, init=X[1:4]), PCA(2), FuzzyCMeans(3, init=X[1:4])], ids=lambda model: type(model).__name__
)
def test_their_coordinates_are_nan(path, model):
    found, expected = clone(model), clone(model)
    coordinates = found.fit_transform(path.put(BLANKED), sample_weight=path.put(WEIGHTS))
    assert_marked(path.get(coordinates), expected.fit_transform(X, sample_weight=WEIGHTS))
    assert found.score(path.put(BLANKED), sample_weight=WEIGHTS) == pytest.approx(
        expected.score(X, sample_weight=WEIGHTS)
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda rows, **weights: gpuclust.silhouette_score(rows, GROUPS, **weights),
        lambda rows, **weights: gpuclust.suggest_eps(rows, **weights),
        lambda rows, **weights: gpuclust.choose_k(rows, [2, 3], random_state=0, **weights).silhouette,
        lambda rows, **weights: gpuclust.kmeans_plusplus(rows, 3, random_state=0, **weights)[1],
        lambda rows, **weights: (
            MiniBatchKMeans(3, init=X[1:4]).partial_fit(rows, **weights).partial_fit(rows, **weights).inertia_
        ),
    ],
)
def test_the_functions_leave_them_out(call):
    assert_allclose(call(BLANKED, sample_weight=WEIGHTS), call(X, sample_weight=WEIGHTS))


def test_they_get_no_silhouette_and_no_class():
    assert_marked(*(gpuclust.silhouette_samples(rows, GROUPS, sample_weight=WEIGHTS) for rows in (BLANKED, X)))
    y = np.where(np.arange(120) < 20, GROUPS, -1)
    model = ClusterLabelPropagation(3, random_state=0)
    assert_marked(*(model.fit(rows, y, sample_weight=WEIGHTS).transduction_ for rows in (BLANKED, X)))


def on_dask(rows):
    return pytest.importorskip("dask.array").from_array(rows, chunks=((1, 60, 59), 2), asarray=False)


@pytest.mark.parametrize("hold", [csr_array, np.ma.masked_invalid, pd.DataFrame, on_dask, "streamed"])
def test_in_any_container(monkeypatch, hold):
    expected = KMeans(3, init=X[1:4]).fit(X, sample_weight=WEIGHTS)
    if hold == "streamed":
        monkeypatch.setattr(opening, "SMALL_INPUT", 0)
        monkeypatch.setattr(opening, "SHARE_OF_DEVICE", -1)
        monkeypatch.setattr(streamed, "BLOCK_BYTES", 400)
        hold = np.asarray
    found = clone(expected).fit(hold(BLANKED), sample_weight=WEIGHTS)
    assert_marked(np.asarray(found.labels_), expected.labels_)
    assert_allclose(found.cluster_centers_, expected.cluster_centers_)
    with pytest.raises(ValueError, match=r"NaN.* at row 21, column 1"):
        found.fit(hold(BLANKED), sample_weight=WEIGHTS + (np.arange(120) == 21))


def test_long_integers_stay_exact_beside_a_missing_one():
    times = pd.array([None, *(2**60 + step for step in (0, 3, 6, 100, 103, 106))], "Int64")
    labels = DBSCAN(3, min_samples=2).fit_predict(pd.DataFrame({"when": times}), sample_weight=[0, *[1] * 6])
    assert labels.tolist() == [-1, 0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("model", [HDBSCAN(), Leiden(random_state=0), AgglomerativeClustering(3)], ids=repr)
def test_a_weight_that_vanishes_beside_the_others_is_still_present(host_path, model):
    rows = np.random.default_rng(0).random((40, 2))
    lightest, light = (
        clone(model).fit(rows, sample_weight=np.where(np.arange(40) % 5, 1e100, least)) for least in (1e-300, 1e-200)
    )
    assert_array_equal(lightest.labels_, light.labels_)
