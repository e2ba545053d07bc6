"""The estimators in scikit-learn's machinery."""

import inspect

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, cluster, decomposition, metrics, mixture, neighbors
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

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
    NearestNeighbors,
)


def weights_differ(reason):
    return {f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")}


def expected_failures(estimator):
    random_seeding = weights_differ("seeding is random; it is tested from a given start")
    if isinstance(estimator, ClusterLabelPropagation):
        return {"check_classifiers_classes": "-1 marks an unlabelled row, so it is no class"} | random_seeding
    if isinstance(estimator, PCA) and estimator.n_components is None:
        return weights_differ("copies of rows add components of no variance")
    as_classifier = "it takes whatever has predict_proba for a classifier of four classes"
    sparse_checks = {f"check_estimator_sparse_{form}": as_classifier for form in ("array", "matrix")}
    if isinstance(estimator, FuzzyCMeans | GuidedFuzzyCMeans):
        return random_seeding | sparse_checks
    if isinstance(estimator, AgglomerativeClustering):
        return weights_differ("it shuffles the rows, which number the clusters")
    if isinstance(estimator, HDBSCAN):
        return weights_differ("it shuffles the rows, which number the clusters") | sparse_checks
    return {} if isinstance(estimator, DBSCAN | PCA) or getattr(estimator, "n_components", 0) == 1 else random_seeding


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        KMeans(3, n_init=2),
        DBSCAN(),
        HDBSCAN(),
        Leiden(),
        AgglomerativeClustering(),
        NearestNeighbors(),
        MiniBatchKMeans(3),
        PCA(),
        PCA(1, whiten=True),
        ClusterLabelPropagation(),
        FuzzyCMeans(3),
        GaussianMixture(),
        GaussianMixture(2, covariance_type="diag"),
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


@pytest.mark.parametrize("make", [KMeans, MiniBatchKMeans, DBSCAN, HDBSCAN, NearestNeighbors, PCA, GaussianMixture])
def test_all_of_scikit_learns_parameters_are_taken(make):
    theirs = next(
        vars(home)[make.__name__]
        for home in (cluster, neighbors, decomposition, mixture)
        if make.__name__ in vars(home)
    )
    assert theirs().get_params().keys() <= make().get_params().keys()
    assert make(**theirs().get_params()).fit(load_iris().data).n_features_in_ == 4


@pytest.mark.parametrize(
    ("make", "name"),
    [
        *((KMeans, name) for name in ("algorithm", "copy_x", "verbose")),
        *((MiniBatchKMeans, name) for name in ("init_size", "max_no_improvement", "reassignment_ratio")),
        *((DBSCAN, name) for name in ("algorithm", "leaf_size", "n_jobs", "metric_params")),
        *((PCA, name) for name in ("svd_solver", "tol", "iterated_power", "n_oversamples", "random_state", "copy")),
    ],
)
def test_a_parameter_that_changes_nothing_is_still_checked(make, name):
    with pytest.raises(ValueError, match=name):
        make(**{name: "quick"}).fit(load_iris().data)


def test_verbose_prints_each_iterations_inertia(capsys):
    X = load_iris().data
    KMeans(3, init=X[:3]).fit(X)
    assert not capsys.readouterr().out
    model = KMeans(3, init=X[:3], tol=0, verbose=1).fit(X)
    inertias = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(inertias) == model.n_iter_ and inertias[-1] == pytest.approx(model.inertia_)


def test_mini_batch_counts_its_steps_and_can_leave_labels_out():
    X, model = load_iris().data, MiniBatchKMeans(3, batch_size=50, max_iter=1, compute_labels=False)
    assert [model.fit(X).n_steps_, model.partial_fit(X).n_steps_, model.fit_batches([X, X]).n_steps_] == [3, 4, 2]
    assert not hasattr(model.fit(X), "labels_") and not hasattr(model.partial_fit(X), "labels_")
    assert_array_equal(model.fit_predict(X), model.predict(X))


THEIRS = vars(cluster) | vars(neighbors) | vars(decomposition) | vars(metrics) | vars(mixture)
OTHER_DEFAULTS = {
    ("MiniBatchKMeans", "max_iter"): "it counts full iterations, after the summary has been clustered",
    ("MiniBatchKMeans", "tol"): "it is KMeans', as there are no random batches to wait out",
    ("GaussianMixture", "reg_covar"): "an absolute amount swamps data in small units",
    ("HDBSCAN", "copy"): "X is never modified, so there is nothing to warn of",
}


@pytest.mark.parametrize("name", sorted(THEIRS.keys() & gpuclust.__all__))
def test_every_default_is_scikit_learns(name):
    ours = getattr(gpuclust, name)
    theirs = THEIRS[name]
    methods = [
        method for method, _ in inspect.getmembers(theirs, inspect.isfunction) if not method.startswith(("_", "set_"))
    ]
    pairs = [
        (ours, theirs),
        *((getattr(ours, method), getattr(theirs, method)) for method in methods if hasattr(ours, method)),
    ]
    different = set()
    for mine, other in pairs:
        mine, other = (inspect.signature(call).parameters for call in (mine, other))
        different |= {(name, key) for key in mine.keys() & other.keys() if mine[key].default != other[key].default}
    assert different == {key for key in OTHER_DEFAULTS if key[0] == name}
