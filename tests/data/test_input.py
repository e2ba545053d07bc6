"""Ordinary input works, and bad input is named."""

import datetime
import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, same_partition
from sklearn.exceptions import NotFittedError

from gpuclust import (
    DBSCAN,
    PCA,
    FuzzyCMeans,
    GaussianMixture,
    GuidedFuzzyCMeans,
    KMeans,
    MiniBatchKMeans,
    choose_k,
    kmeans_plusplus,
    silhouette_score,
    suggest_eps,
)

GROUPS = np.arange(300) % 3
CLEAN = 200.0 * np.eye(3)[GROUPS] + np.random.default_rng(0).integers(0, 6, (300, 3))


def polars_frame(data):
    import polars

    return polars.DataFrame(data)


def memory_mapped(X, folder):
    np.save(folder / "rows.npy", X)
    return np.load(folder / "rows.npy", mmap_mode="r")


def misaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


CONTAINERS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "misaligned": misaligned,
    "big_endian": lambda X: X.astype(">f8"),
    "big_endian_float32": lambda X: X.astype(">f4"),
    "uint8": lambda X: X.astype(np.uint8),
    "int64": lambda X: X.astype(np.int64),
    "float16": lambda X: X.astype(np.float16),
    "long_double": lambda X: X.astype(np.longdouble),
    "object": lambda X: X.astype(object),
    "nothing_masked": np.ma.masked_invalid,
    "nested_list": np.ndarray.tolist,
    "list_of_rows": list,
    "pandas": pd.DataFrame,
    "pandas_float32": lambda X: pd.DataFrame(X, dtype="float32"),
    "pandas_nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "pandas_mixed": lambda X: pd.DataFrame(X).astype({0: "uint8", 1: "Float64", 2: object}),
    "polars": polars_frame,
}


@pytest.mark.parametrize("kind", [*CONTAINERS, "memory_mapped"])
def test_containers_give_what_a_clean_array_gives(host_path, kind, tmp_path):
    X = memory_mapped(CLEAN, tmp_path) if kind == "memory_mapped" else CONTAINERS[kind](CLEAN)
    clean, model = (KMeans(3, random_state=0).fit(data) for data in (host_path.put(CLEAN), X))
    assert same_partition(host_path.get(model.labels_), GROUPS)
    assert_array_equal(host_path.get(model.cluster_centers_, np.float64), clean.cluster_centers_)
    assert_array_equal(model.predict(X), clean.labels_)
    by_density = DBSCAN(10).fit(X)
    assert_array_equal([by_density.labels_, by_density.predict(X)], [GROUPS, GROUPS])
    for fuzzy in (FuzzyCMeans(3, n_init=1, random_state=0), GuidedFuzzyCMeans(3, n_init=1, random_state=0)):
        assert same_partition(fuzzy.fit(X).predict(X), GROUPS)
    assert silhouette_score(X, GROUPS) == pytest.approx(0.98605, abs=5e-6)
    assert_allclose(PCA(2).fit(X).explained_variance_, [13_418.76, 13_393.81], atol=0.005)
    is_narrow = kind.endswith(("float16", "float32"))
    assert_allclose(host_path.get(model.transform(X), "f4" if is_narrow else "f8"), clean.transform(CLEAN), rtol=1e-6)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_other_dtypes_on_every_device(path, dtype):
    model = KMeans(3, random_state=0).fit(path.put((CLEAN > 100).astype(dtype)))
    assert same_partition(path.get(model.labels_), GROUPS) and model.inertia_ == 0
    assert silhouette_score(path.put((CLEAN > 100).astype(dtype)), GROUPS) == 1
    assert_array_equal(path.get(DBSCAN(0.5).fit(path.put((CLEAN > 100).astype(dtype))).labels_), GROUPS)


@pytest.mark.parametrize("make", [list, pd.Series, lambda w: pd.Series(w).astype("Int64"), lambda w: w.astype(">f4")])
def test_containers_of_weights(make):
    weights = np.arange(300) % 4
    model, clean = (KMeans(3, init=CLEAN[:3]).fit(CLEAN, sample_weight=w) for w in (make(weights), weights * 1.0))
    assert_array_equal(model.cluster_centers_, clean.cluster_centers_)


def test_one_weight_stands_for_all_rows(path):
    plain, doubled = (KMeans(3, init=CLEAN[:3]).fit(path.put(CLEAN), sample_weight=w) for w in (None, 2))
    assert doubled.inertia_ == pytest.approx(2 * plain.inertia_)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")])
def test_the_first_bad_row_is_named(path, value, word, dtype):
    X = blobs([[0, 0], [8, 0], [0, 8]], 100, 1.0)[0].astype(dtype)
    model = KMeans(3, random_state=0).fit(path.put(X))
    X[7, 1] = X[200, 0] = value
    methods = model.fit, model.predict, model.transform, model.score, model.affinity, model.representatives
    for method in (
        *methods,
        lambda X: kmeans_plusplus(X, 3),
        DBSCAN().fit,
        suggest_eps,
        PCA().fit,
        lambda X: silhouette_score(X, GROUPS),
        lambda X: choose_k(X, [2]),
        FuzzyCMeans().fit,
        GuidedFuzzyCMeans().fit,
        GaussianMixture().fit,
    ):
        with pytest.raises(ValueError, match=f"{word}.* row 7, column 1"):
            method(path.put(X))


def test_a_bad_row_far_into_the_data_is_named():
    X = np.zeros((2_000_000, 2), np.float32)
    X[1_765_432, 0] = np.nan
    with pytest.raises(ValueError, match="row 1765432, column 0"):
        KMeans(2).fit(X)


ROWS_WITH_A_GAP = [[1, 2], [3, 4], [5, None], [7, 8]]
MASKED = np.ma.masked_equal([[1, 2], [3, 4], [5, -9999], [7, 8]], -9999)


@pytest.mark.parametrize(
    "make",
    [
        lambda: MASKED,
        lambda: list(MASKED),
        lambda: ROWS_WITH_A_GAP,
        lambda: pd.DataFrame(ROWS_WITH_A_GAP).astype("Int64"),
        lambda: pd.DataFrame(ROWS_WITH_A_GAP).astype("Int64").astype(object),
        lambda: pd.DataFrame(ROWS_WITH_A_GAP).astype("Int64").to_numpy(),
        lambda: pd.DataFrame({"a": [1, 2, 3, 4], "b": pd.array([True, False, None, True])}),
        lambda: polars_frame({"a": [1, 2, 3, 4], "b": [2, 4, None, 8]}),
        lambda: polars_frame({"a": [True] * 4, "b": [True, False, None, True]}),
    ],
)
def test_missing_values_are_named(make):
    with pytest.raises(ValueError, match=r"missing or masked.* row 2, column (1|'b')"):
        KMeans(2).fit(make())


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros((0, 3)), "0 sample"),
        (np.zeros((3, 0)), "0 feature"),
        (np.zeros(5), "1D array"),
        (np.zeros((5, 2, 2)), "3D array"),
        (np.zeros((1, 2)), "n_clusters=2 is more than the number of rows"),
        (np.zeros((3, 2), complex), "Complex"),
        (np.array([[0, 1], [2, 1e200]]), "row 1, column 1.*Rescale"),
        (np.array([[0, 1e-200], [2e-200, 0]]), "squares vanish"),
    ],
)
def test_bad_arrays(path, X, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(path.put(X))


@pytest.mark.parametrize(
    "make",
    [
        lambda: [["a", "b"], ["c", "d"]],
        lambda: np.array([["2020-01-01"], ["NaT"]], "M8[s]"),
        lambda: pd.DataFrame({"x": [1.0, 2.0], "city": ["Oslo", "Lima"]}),
        lambda: pd.DataFrame({"x": [1.0, 2.0], "when": pd.to_datetime(["2020-01-01", None])}),
        lambda: pd.DataFrame({"when": pd.to_datetime(["2020-01-01", None])}),
        lambda: polars_frame({"x": [1.0, 2.0], "city": ["Oslo", "Lima"]}),
    ],
)
def test_text_and_dates_are_refused(make):
    with pytest.raises(ValueError, match="X must hold numbers"):
        KMeans(2).fit(make())


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.coo_array])
def test_sparse_input_is_told_what_to_do(kind):
    with pytest.raises(TypeError, match="toarray"):
        GaussianMixture(2).fit(kind(CLEAN))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1, -2, 1], "negative, but row 2"),
        ([1, np.nan, 1, 1], "sample_weight holds NaN.* row 1"),
        ([1, 1, 1], r"shape \(4,\)"),
        ([0, 0, 0, 0], "zero for every row"),
        ([0, 0, 1, 0], "rows of positive weight"),
    ],
)
def test_bad_weights(path, weights, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(path.put(CLEAN[:4]), sample_weight=path.put(weights))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("n_clusters", value) for value in (0, 2.5, "3", True)),
        *(("init", value) for value in ("kmeans", np.zeros((8, 2)), np.full((8, 3), np.nan), None)),
        ("init", lambda X, k, random_state: X[:2]),
        *(("n_init", value) for value in (0, "many")),
        *(("tol", value) for value in (-1, np.nan, "small")),
        *(("random_state", value) for value in (-1, "seed")),
        ("max_iter", 0),
        ("refine", "yes"),
        ("metric", "haversine"),
        ("device", "gpu"),
    ],
)
def test_a_parameter_out_of_range_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        KMeans(**{name: value}).fit(CLEAN)


def test_errors_from_a_fitted_model(path):
    with pytest.raises(NotFittedError):
        KMeans().predict(path.put(CLEAN))
    model = KMeans(3, random_state=0).fit(path.put(CLEAN))
    with pytest.raises(ValueError, match=r"2 features.*expecting 3"):
        model.predict(path.put(CLEAN[:, :2]))
    with pytest.raises(ValueError, match="gamma"):
        model.affinity(path.put(CLEAN), gamma=0)


def test_reordered_columns_are_refused():
    frame = pd.DataFrame(CLEAN, columns=["a", "b", "c"])
    model = KMeans(3, random_state=0).fit(frame)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["c", "b", "a"]])
    assert not hasattr(model.fit(CLEAN), "feature_names_in_")


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_a_failed_fit_leaves_the_earlier_one_whole(path, error):
    model = KMeans(3, random_state=0).fit(path.put(CLEAN))
    starts = iter([CLEAN[:3, :2]])

    def fail_second_time(X, k, random_state):
        for start in starts:
            return start
        raise error

    before = dict(vars(model.set_params(init=fail_second_time)))
    with pytest.raises(error):
        model.fit(path.put(CLEAN[:50, :2]))
    assert vars(model).keys() == before.keys() and all(vars(model)[name] is before[name] for name in before)


def test_the_model_shares_no_memory_with_its_input(host_path):
    X, init = CLEAN[:3].copy(), CLEAN[:3].copy()
    model = KMeans(3, init=init).fit(X)
    assert_array_equal(X, CLEAN[:3])
    X[:] = init[:] = 0
    assert_array_equal(model.cluster_centers_, CLEAN[:3])


def test_nullable_arrays():
    holes = pd.array([0, 1, None] * 100, "Int64")
    with pytest.raises(ValueError, match=r"sample_weight holds NaN.* row 2"):
        KMeans(2).fit(CLEAN, sample_weight=holes)
    with pytest.raises(ValueError, match="missing value at row 2"):
        silhouette_score(CLEAN, holes)
    assert silhouette_score(CLEAN, holes.fillna(2), sample_weight=holes.fillna(1)) > 0.9


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("kind", ["date", "category", "nan", "infinity", "huge", "lists"])
def test_a_frames_bad_column_is_named(library, kind):
    module = pytest.importorskip(library)
    values = {
        "date": [datetime.date(2020, 1, day) for day in (1, 2, 3)],
        "category": module.Series(list("abc"), dtype="category" if library == "pandas" else module.Categorical),
        "nan": [1.0, np.nan, 3],
        "infinity": [1.0, np.inf, 3],
        "huge": [1.0, 1e200, 3],
        "lists": [[1], [2, 3], [4]],
    }[kind]
    with pytest.raises(ValueError, match="'joined'"):
        KMeans(2).fit(module.DataFrame({"a": [1.0, 2, 3], "joined": values}))


@pytest.mark.parametrize("is_ordered", [False, True])
def test_a_category_is_not_read_as_numbers(is_ordered):
    frame = pd.DataFrame(
        {"spend": np.arange(30.0), "postcode": pd.Categorical([10001, 94103] * 15, ordered=is_ordered)}
    )
    with pytest.raises(ValueError, match="'postcode' of X is categorical"):
        KMeans(3).fit(frame)
    assert KMeans(3).fit(frame.astype(float)).n_features_in_ == 2


def test_polars_categories_of_digits_are_not_read_as_numbers():
    polars = pytest.importorskip("polars")
    for dtype in polars.Categorical, polars.Enum(["10", "20"]):
        frame = polars.DataFrame({"a": [0.0, 1.0], "code": polars.Series(["10", "20"], dtype=dtype)})
        with pytest.raises(ValueError, match="'code' of X is categorical"):
            KMeans(1).fit(frame)


@pytest.mark.parametrize(
    ("make", "n_rows"),
    [(lambda: polars_frame(CLEAN).lazy(), 300), (lambda: CLEAN.reshape(20, 15, 3), 300), (lambda: [1, 2, 9], 3)],
)
def test_the_advice_in_an_error_works(make, n_rows):
    with pytest.raises((TypeError, ValueError)) as caught:
        KMeans(2).fit(make())
    advice = re.search(r"X\.collect\(\)|X\.reshape\(.*?\)|numpy\.reshape\(.*?\)\)", str(caught.value))[0]
    assert len(KMeans(2).fit_predict(eval(advice, {"X": make(), "numpy": np}))) == n_rows


def test_cosine_takes_a_zero_row_of_weight_zero(path):
    rows, weights, labels = path.put(np.r_[CLEAN, [[0, 0, 0]]]), np.r_[np.ones(300), 0], np.r_[GROUPS, 0]
    model = KMeans(3, init=CLEAN[:3], metric="cosine")
    expected = model.fit(CLEAN).inertia_
    assert path.get(model.fit_transform(rows, sample_weight=weights)).shape == (301, 3)
    assert model.inertia_ == pytest.approx(expected) == -model.score(rows, sample_weight=weights)
    assert path.get(DBSCAN(0.6, metric="cosine").fit(rows, sample_weight=weights).labels_).tolist() == [*GROUPS, -1]
    score = silhouette_score(rows, labels, metric="cosine", sample_weight=weights)
    assert score == pytest.approx(silhouette_score(CLEAN, GROUPS, metric="cosine"))


def test_a_count_is_not_taken_for_weights():
    with pytest.raises(ValueError, match="a weight for each row, got 5"):
        KMeans(3).fit(CLEAN).representatives(CLEAN, 5)


def test_a_haversine_distance_past_pi_mentions_radians():
    places = np.random.default_rng(0).random((50, 2))
    with pytest.raises(ValueError, match=r"eps=30 .*radians"):
        DBSCAN(30, metric="haversine").fit(places)
    with pytest.raises(ValueError, match=r"max_distance=30 .*radians"):
        DBSCAN(np.pi, metric="haversine").fit(places).predict(places, n_neighbors=1, max_distance=30)


@pytest.mark.parametrize("hold", [np.array, np.float32, list, pd.DataFrame])
@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans, FuzzyCMeans])
def test_centres_set_by_hand(path, estimator, hold):
    model, rows = estimator(2), path.put([[1.0, 0], [3, 9]])
    model.cluster_centers_ = hold([[0, 0], [3, 4]])
    assert path.get(model.predict(rows)).tolist() == [0, 1]
    if estimator is FuzzyCMeans:
        assert_allclose(path.get(model.predict_proba(rows))[0], [20 / 21, 1 / 21])
    else:
        assert_allclose(path.get(model.transform(rows)).diagonal(), [1, 5])
        assert model.score(rows) == -26
    with pytest.raises(ValueError, match="3 features, but cluster_centers_ has 2"):
        model.predict(CLEAN)


def test_cosine_centres_set_by_hand_need_no_unit_length():
    model = KMeans(2, metric="cosine")
    model.cluster_centers_ = [[100, 0], [0, 0.1]]
    assert model.predict([[1, 0.9], [0.9, 1]]).tolist() == [0, 1]
