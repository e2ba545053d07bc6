"""The estimators in scikit-learn's machinery."""

import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import DBSCAN, PCA, ClusterLabelPropagation, FuzzyCMeans, GuidedFuzzyCMeans, KMeans, MiniBatchKMeans


def expected_failures(estimator):
    if isinstance(estimator, ClusterLabelPropagation):
        return {"check_classifiers_classes": "-1 marks an unlabelled row, so it is no class"}
    if isinstance(estimator, DBSCAN | PCA):
        return {}
    return {"check_sample_weight_equivalence_on_dense_data": "seeding is random; it is tested from a given start"}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        KMeans(3, n_init=2),
        DBSCAN(),
        MiniBatchKMeans(3),
        PCA(),
        PCA(1, whiten=True),
        ClusterLabelPropagation(5),
        FuzzyCMeans(3),
        GuidedFuzzyCMeans(3),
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
