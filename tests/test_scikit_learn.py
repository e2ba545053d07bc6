"""The estimators in scikit-learn's machinery."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import (
    DBSCAN,
    HDBSCAN,
    PCA,
    ClusterLabelPropagation,
    FuzzyCMeans,
    GuidedFuzzyCMeans,
    KMeans,
    MiniBatchKMeans,
    NearestNeighbors,
)

RANDOM_SEEDING = {"check_sample_weight_equivalence_on_dense_data": "seeding is random; it is tested from a given start"}


def expected_failures(estimator):
    if isinstance(estimator, ClusterLabelPropagation):
        return {"check_classifiers_classes": "-1 marks an unlabelled row, so it is no class"} | RANDOM_SEEDING
    if isinstance(estimator, PCA) and estimator.n_components is None:
        return {"check_sample_weight_equivalence_on_dense_data": "copies of rows add components of no variance"}
    if isinstance(estimator, HDBSCAN):
        return {"check_sample_weight_equivalence_on_dense_data": "it shuffles the rows, which number the clusters"}
    return {} if isinstance(estimator, DBSCAN | PCA) else RANDOM_SEEDING


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        KMeans(3, n_init=2),
        DBSCAN(),
        HDBSCAN(),
        NearestNeighbors(),
        MiniBatchKMeans(3),
        PCA(),
        PCA(1, whiten=True),
        ClusterLabelPropagation(),
        FuzzyCMeans(3),
        GuidedFuzzyCMeans(),
        GuidedFuzzyCMeans(3, weighted=True, kernel="diffusion"),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pipeline_search_and_frame_output():
    X = load_iris(as_frame=True).data
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0)).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 4]}).fit(X)
    distances = search.transform(X)
    assert isinstance(distances, pd.DataFrame) and list(distances) == [f"kmeans{i}" for i in range(4)]
    assert (distances.to_numpy().argmin(axis=1) == search.predict(X)).all()


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("model", [KMeans(2, random_state=0), MiniBatchKMeans(2, random_state=0), PCA(2)])
def test_frames_in_and_out(library, model):
    X = pytest.importorskip(library).DataFrame({"a": [0.0, 1, 5, 6], "b": [1.0, 0, 2, 7]})
    found = clone(model).set_output(transform=library).fit_transform(X)
    assert type(found) is type(X) and list(found.columns) == [f"{type(model).__name__.lower()}{i}" for i in range(2)]
    assert_allclose(found.to_numpy(), clone(model).fit_transform(X.to_numpy()))


@pytest.mark.parametrize("model", [MiniBatchKMeans(), FuzzyCMeans(), GuidedFuzzyCMeans()])
def test_a_search_on_joblib_workers(model):
    X, species = load_iris(return_X_y=True)
    model, folds = (
        make_pipeline(PCA(2), clone(model).set_params(random_state=0)),
        KFold(2, shuffle=True, random_state=0),
    )
    grid = {f"{model.steps[1][0]}__n_clusters": [1, 3]}
    alone, shared = (
        GridSearchCV(model, grid, scoring="adjusted_rand_score", cv=folds, n_jobs=n).fit(X, species) for n in (1, 2)
    )
    assert list(shared.best_params_.values()) == [3]
    assert_array_equal(alone.cv_results_["mean_test_score"], shared.cv_results_["mean_test_score"])
