"""The figures of `describe` against pandas and scikit-learn."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, peak_bytes
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import normalize

from gpuclust import KMeans, describe, silhouette_samples

X, GROUPS = blobs([[9, 1, 1, 5], [1, 9, 1, 5], [1, 1, 9, 5]], [30, 20, 10], 1.0)


def columns_of(description):
    return [int(name[1:]) for name in description.feature_names]


def assert_same(first, second):
    assert first.top_features == second.top_features
    for name in "sizes", "silhouette", "means", "overall_means", "differences":
        assert_allclose(getattr(first, name), getattr(second, name), rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_figures_are_those_of_a_groupby(path, metric):
    found = describe(path.put(X), path.put(GROUPS), metric=metric)
    by_group = pd.DataFrame(X).groupby(GROUPS).mean().to_numpy()
    assert found.clusters.tolist() == [0, 1, 2] and found.sizes.tolist() == [30, 20, 10]
    assert [names[0] for names in found.top_features.values()] == ["x0", "x1", "x2"]
    assert_allclose(found.means, by_group[:, columns_of(found)])
    assert_allclose(found.overall_means, X.mean(axis=0)[columns_of(found)])
    assert_allclose(found.differences, ((by_group - X.mean(axis=0)) / X.std(axis=0))[:, columns_of(found)])
    scores = sklearn.metrics.silhouette_samples(X, GROUPS, metric=metric)
    assert_allclose(found.silhouette, pd.Series(scores).groupby(GROUPS).mean())
    assert found.n_scored == len(X) and not found.standard_error.any()
    centroids = pd.DataFrame(normalize(X) if metric == "cosine" else X).groupby(GROUPS).mean()
    distances = sklearn.metrics.pairwise_distances(X, centroids, metric=metric)
    assert_array_equal(found.typical_rows, np.where(GROUPS[:, None] == range(3), distances, np.inf).argmin(axis=0))


@given(st.integers(0, 2**32), st.integers(2, 6), st.integers(1, 8), st.sampled_from([np.asarray, csr_array]))
def test_features_are_ranked_in_standard_deviations_whatever_their_units(seed, k, d, container):
    rng = np.random.default_rng(seed)
    labels = np.arange(40) % k
    standard = rng.normal(size=(40, d)) + rng.normal(size=(k, d))[labels]
    rows = np.c_[(standard + rng.choice([0, 1e6], d)) * 10.0 ** rng.integers(-20, 20, d), np.full(40, 0.1)]
    for label, names in describe(container(rows), labels).top_features.items():
        inside, outside = standard[labels == label], standard[labels != label]
        gaps = np.abs(inside.mean(axis=0) - outside.mean(axis=0)) / standard.std(axis=0)
        assert names == [f"x{column}" for column in np.argsort(-gaps)[:3] if gaps[column] > 0.1]


def test_weights_are_copies_and_a_row_or_a_cluster_of_no_weight_is_absent(path):
    counts = np.arange(len(X)) % 4 * (GROUPS != 1)
    rows = np.where(counts[:, None] > 0, X, np.nan)
    weighted = describe(path.put(rows), GROUPS, original=path.put(rows), sample_weight=counts)
    copies = describe(X.repeat(counts, axis=0), GROUPS.repeat(counts))
    assert_same(weighted, copies)
    assert_array_equal(weighted.typical_rows, np.arange(len(X)).repeat(counts)[copies.typical_rows])


def test_noise_comes_last_and_has_no_silhouette():
    found = describe(X, np.array(["-1", "b", "a"])[GROUPS])
    assert found.clusters.tolist() == ["a", "b", "-1"] and found.sizes.tolist() == [10, 20, 30]
    scores = silhouette_samples(X, GROUPS - 1)
    assert_allclose(found.silhouette, [scores[GROUPS == 2].mean(), scores[GROUPS == 1].mean(), np.nan])
    assert found.typical_rows[-1] == -1 and found.top_features["-1"][0] == "x0"
    assert f"2 clusters and noise, with a mean silhouette of {scores.mean():.3f}" in repr(found)


@pytest.mark.parametrize("label", [7, -1])
def test_nothing_sets_a_single_cluster_apart(label):
    found = describe(X, np.full(len(X), label))
    assert found.top_features == {label: []} and np.isnan(found.silhouette).all() and "100%" in repr(found)
    assert found.typical_rows.tolist() == [-1 if label < 0 else ((X - X.mean(axis=0)) ** 2).sum(axis=1).argmin()]


def test_typical_rows_are_k_means_representatives_even_among_repeats():
    rows = np.tile(X.round(), (3, 1)).astype(np.float32)
    model = KMeans(3, random_state=0).fit(rows)
    assert_array_equal(describe(rows, model.labels_).typical_rows, model.representatives(rows))


@pytest.mark.parametrize("weights", [None, 1 + np.arange(615) % 3])
def test_estimated_silhouettes_have_honest_errors_and_small_clusters_are_exact(weights):
    rows, groups = blobs([[0, 0], [3, 0], [0, 4]], [400, 200, 15], 1.0)
    exact = describe(rows, groups, sample_weight=weights, sample_size=None).silhouette
    found = [describe(rows, groups, sample_weight=weights, sample_size=115, random_state=seed) for seed in range(30)]
    misses = np.array([(one.silhouette - exact)[:2] / one.standard_error[:2] for one in found])
    assert abs(misses.mean()) < 0.5 and 0.7 < misses.std() < 1.4
    assert found[0].silhouette[2] == pytest.approx(exact[2]) and found[0].standard_error[2] == 0
    assert "estimated from 115 samples" in repr(found[0])


def test_large_data_is_sampled_in_the_same_way_each_time():
    rows, groups = blobs([[0], [9]], 20_000, 1.0)
    first, second = describe(rows, groups), describe(rows, groups)
    assert first.n_scored < len(rows) and first.standard_error.all() and repr(first) == repr(second)


TOPICS = [["goal", "match", "team"], ["bank", "loan", "rate"]]
TEXTS = [f"the {TOPICS[n % 2][n % 3]} and the {TOPICS[n % 2][(n + 1) % 3]} rare{n}" for n in range(24)]


@pytest.mark.parametrize("container", [csr_array, lambda matrix: matrix.toarray()])
@pytest.mark.parametrize("vectorizer", [TfidfVectorizer(), CountVectorizer(stop_words=["and"])])
def test_texts_are_described_by_their_words(vectorizer, container):
    weights, names = container(vectorizer.fit_transform(TEXTS)), vectorizer.get_feature_names_out()
    found = describe(weights, np.arange(24) % 2, feature_names=names, metric="cosine", n_top=3, words=True)
    assert [sorted(words) for words in found.top_features.values()] == TOPICS
    assert ", ".join(found.top_features[0]) in repr(found) and " vs " not in repr(found)


def test_words_are_told_from_tables():
    words = TfidfVectorizer(stop_words="english").fit_transform(TEXTS).toarray()
    one_hot = np.eye(12)[np.arange(24) % 12]
    kinds = [
        set(describe(rows, np.arange(24) % 2).feature_kinds)
        for rows in (words, csr_array(words), words - 0.1, one_hot, np.c_[one_hot, 20 + np.arange(24)])
    ]
    assert kinds == [{"word"}, {"word"}, {"number"}, {"number"}, {"number"}]


def test_an_empty_text_is_counted_but_is_never_typical():
    rows = np.r_[np.zeros((2, 4)), X]
    found, without = describe(rows, np.r_[0, 3, GROUPS], metric="cosine"), describe(X, GROUPS, metric="cosine")
    assert found.sizes.tolist() == [31, 20, 10, 1] and found.typical_rows.tolist() == [*without.typical_rows + 2, -1]
    assert_allclose(found.silhouette, [*without.silhouette, np.nan])


def test_wide_sparse_rows_stay_sparse():
    rng, labels = np.random.default_rng(0), np.arange(2000) % 5
    columns = np.c_[labels * 10_000, rng.integers(2**27, size=(2000, 5))].ravel()
    rows = csr_array((rng.random(12_000), (np.arange(12_000) // 6, columns)), (2000, 2**27))
    found = describe(rows, labels, metric="cosine", n_top=1)
    assert found.top_features == {label: [f"x{label * 10_000}"] for label in range(5)}
    assert peak_bytes(lambda: describe(rows, labels, metric="cosine")) < 30e6


def customers():
    """Return the columns of a mixed table as lists, in which None is missing."""
    is_blank = (np.arange(len(X)) % 7 == 0).tolist()
    columns = {
        "age": [None if group == 2 else 30.0 + 20 * group + n % 5 for n, group in enumerate(GROUPS.tolist())],
        "visits": (GROUPS * 3).tolist(),
        "zip": np.array(["02134", "10001", "94110"])[GROUPS].tolist(),
        "member": (GROUPS > 0).tolist(),
        "joined": (np.datetime64("2020-01-01T00:00:00") + np.timedelta64(100, "D") * GROUPS).tolist(),
        "wait": (np.timedelta64(36, "h") * GROUPS).tolist(),
        "name": [f"customer {n}" for n in range(len(X))],
    }
    for name in "visits", "member", "joined", "wait":
        columns[name] = [None if blank else value for blank, value in zip(is_blank, columns[name], strict=True)]
    return columns


@pytest.mark.parametrize(
    "make_frame",
    [
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).astype({"zip": "category"}),
        lambda columns: pd.DataFrame(columns).assign(joined=lambda frame: frame.joined.dt.date),
        pl.DataFrame,
        lambda columns: pl.DataFrame(columns, schema_overrides={"zip": pl.Categorical}),
    ],
)
def test_a_mixed_table_is_described_in_its_own_terms(make_frame):
    found = describe(X, GROUPS, original=make_frame(customers()), n_top=20)
    table = pd.DataFrame(customers())
    expected = pd.DataFrame(
        {
            "age": table.age,
            "age is missing": table.age.isna(),
            "visits": table.visits,
            "member": table.member.astype(float),
            "joined": (table.joined - pd.Timestamp(0)).dt.total_seconds(),
            "wait (days)": table.wait.dt.total_seconds() / 86_400,
            **{f"zip = {code}": table.zip == code for code in set(table.zip)},
        }
    )
    means = pd.DataFrame(found.means, columns=found.feature_names)
    assert_allclose(means[expected.columns], expected.groupby(GROUPS).mean())
    assert_allclose(pd.Series(found.overall_means, found.feature_names)[expected.columns], expected.mean())
    assert "age" not in found.top_features[2] and "zip = 02134" not in found.top_features[1]
    assert not any(name.startswith("name") for name in found.feature_names)
    for line in "↑ zip = 94110: 100% vs 17%", "↑ age is missing: 100% vs 17%", "↓ member: 0% vs", "2020-01-01 vs":
        assert line in repr(found)


def test_a_mixed_table_in_place_of_x_is_pointed_to_original():
    with pytest.raises(ValueError, match="original="):
        describe(pd.DataFrame(customers()), GROUPS)


def test_missing_categories_of_any_kind_are_one():
    column = np.array([None, np.nan, pd.NA, "a", "b"], object)[np.where(GROUPS == 0, np.arange(60) % 3, GROUPS + 2)]
    found = describe(X, GROUPS, original=pd.DataFrame({"kind": column}))
    assert found.top_features == {0: ["kind is missing"], 1: ["kind = a"], 2: ["kind = b"]}


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_gives_its_names(library):
    frame = library.DataFrame(dict(zip("abcd", X.T, strict=True)))
    assert_same(describe(frame, GROUPS), describe(X, GROUPS, feature_names=np.array(list("abcd"))))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature_names": ["a"]}, "feature_names must have 4 names"),
        ({"feature_names": "abcd"}, "sequence of 4 names"),
        ({"sample_names": ["a"]}, "sample_names must have 60 names"),
        ({"original": X[:9]}, "original must have 60 rows"),
        ({"original": pd.DataFrame({"tags": [["a"]] * 60})}, "Column 'tags' of original"),
        ({"original": -X, "words": True}, "negative means"),
        ({"original": csr_array(X * np.nan)}, "original holds NaN"),
        ({"words": "yes"}, "words must be"),
        ({"n_top": 0}, "n_top"),
        ({"sample_size": "all"}, "sample_size"),
        ({"metric": "l1"}, "metric must be"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        describe(X, GROUPS, **options)
