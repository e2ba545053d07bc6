"""ClusterLabelPropagation against its rule."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_array_equal
from reference import nearest, squared_distances
from sklearn import clone
from sklearn.datasets import load_digits
from sklearn.frozen import FrozenEstimator

from gpuclust import ClusterLabelPropagation, KMeans
from gpuclust._algorithms.propagation import estimator

X = np.array([[0.0], [1], [2], [20], [21], [29], [70], [71]])
THREE_CLUSTERS = KMeans(3, init=[[0], [20], [70]])


@pytest.mark.parametrize("keep", ["0", "0.07", "0.8", "1"])
def test_the_rule(path, keep):
    rng = np.random.default_rng(0)
    rows, new = rng.uniform(0, 12, (400, 2)), rng.uniform(-3, 15, (50, 2))
    y = np.where(rng.random(400) < 0.06, rng.choice([-7, 0, 40], 400), -1)
    model = ClusterLabelPropagation(15, float(keep), random_state=0).fit(path.put(rows), path.put(y))
    centers, cluster_labels, is_clear = path.get(model.cluster_centers_), np.full(15, -1), np.zeros(15, bool)
    squared, is_inner = squared_distances(rows, centers), np.zeros(400, bool)
    for cluster in range(15):
        members = [row for row in np.argsort(squared[:, cluster]) if squared[row].argmin() == cluster]
        given = [y[row] for row in members if y[row] != -1]
        cluster_labels[cluster], is_clear[cluster] = max(given, key=given.count, default=-1), len(set(given)) == 1
        is_inner[members[: math.ceil(Fraction(keep) * len(members))]] = bool(given)

    def by_prototypes(points):
        return np.r_[cluster_labels[is_clear], y[y != -1]][nearest(points, np.r_[centers[is_clear], rows[y != -1]])]

    homes = squared.argmin(axis=1)
    passed = np.where(is_clear[homes], cluster_labels[homes], by_prototypes(rows))
    assert (cluster_labels == -1).any() and (~is_clear & (cluster_labels != -1)).any()
    assert model.classes_.tolist() == [-7, 0, 40]
    assert_array_equal(path.get(model.transduction_, y.dtype), np.where(is_inner & (y == -1), passed, y))
    assert_array_equal(path.get(model.cluster_labels_), cluster_labels)
    assert_array_equal(path.get(model.predict(path.put(new))), by_prototypes(new))


@pytest.mark.parametrize("n_clusters", ["auto", 8])
@pytest.mark.parametrize("n_labelled", [40, 200, 1200])
def test_random_labels_keep_every_class_and_match_the_nearest_neighbour(n_labelled, n_clusters):
    rows, digits = load_digits(return_X_y=True)
    known = np.random.default_rng(0).choice(len(rows), n_labelled, replace=False)
    y = np.where(np.isin(np.arange(len(rows)), known), digits, -1)
    found = ClusterLabelPropagation(n_clusters, random_state=0).fit(rows, y).predict(rows)
    assert set(found) == set(digits[known])
    by_neighbor = np.mean(digits[known][nearest(rows, rows[known])] == digits)
    assert np.mean(found == digits) >= by_neighbor - (0.003 if n_clusters == "auto" else 0.01)


@pytest.mark.parametrize("n_clusters", ["auto", 2])
@pytest.mark.parametrize("wrong", [0, 5, 10])
def test_one_wrong_label_does_not_outvote_ten_right_ones(path, n_clusters, wrong):
    rows, y = np.r_[np.linspace(-1, 1, 11), np.linspace(49, 51, 11)][:, None], np.repeat([0, 1], 11)
    y[wrong] = 1
    model = ClusterLabelPropagation(n_clusters, random_state=0).fit(path.put(rows), y)
    assert not path.get(model.predict(path.put(np.linspace(-2, 2, 41)[:, None]))).any()
    assert_array_equal(path.get(model.transduction_), y)


def test_a_class_with_one_label_stays_predictable():
    rows, y = np.linspace(-1, 1, 21)[:, None], np.where(np.arange(21) == 10, 7, 0)
    assert ClusterLabelPropagation(1).fit(rows, y).predict([[0.01], [0.5]]).tolist() == [7, 0]


def test_many_prototypes_are_searched_through_an_index(path, monkeypatch):
    rows = np.random.default_rng(0).random((200, 2))
    model = ClusterLabelPropagation(5, random_state=0).fit(rows, np.arange(200) % 7 - 1)
    expected = model.predict(rows + 0.01)
    monkeypatch.setattr(estimator, "MOST_COMPARED", 1)
    assert_array_equal(path.get(model.predict(path.put(rows + 0.01))), expected)


@pytest.mark.parametrize("kind", ["Int64", "float64", "array", "polars"])
def test_missing_integers_are_unlabelled(kind):
    labels = [None, 3, None, 5, None, None, None, None]
    make = {"array": pd.array, "polars": lambda y: pytest.importorskip("polars").Series(y)}
    y = make[kind](labels) if kind in make else pd.Series(labels, dtype=kind)
    model = ClusterLabelPropagation(THREE_CLUSTERS, keep=1).fit(X, y)
    assert model.transduction_.tolist() == [3, 3, 3, 5, 5, 5, -1, -1] and model.classes_.dtype.kind == "i"


def test_weights_count_as_copies(path):
    y, counts = np.array([3, 4, -1, 5, -1, 6, 7, -1]), np.array([1, 3, 2, 1, 2, 0, 0, 1])
    weighted = ClusterLabelPropagation(THREE_CLUSTERS).fit(path.put(X), y, sample_weight=counts)
    copies = ClusterLabelPropagation(THREE_CLUSTERS).fit(np.repeat(X, counts, axis=0), np.repeat(y, counts))
    assert path.get(weighted.cluster_labels_).tolist() == copies.cluster_labels_.tolist() == [4, 5, -1]
    assert_array_equal(np.repeat(path.get(weighted.transduction_), counts), copies.transduction_)
    assert_array_equal(weighted.predict(X + 0.2), copies.predict(X + 0.2))


def test_a_share_is_not_rounded_past_a_whole_number():
    y = np.r_[np.full(99, -1), 1]
    assert (ClusterLabelPropagation(1, keep=0.07).fit(np.arange(100)[:, None], y).transduction_ == 1).sum() == 7 + 1


NAMES = [None, "low", "odd", "high", None, None, None, None]


@pytest.mark.parametrize(
    "y",
    [
        NAMES,
        np.array(NAMES, object),
        pd.Series(NAMES),
        pd.Series(NAMES, dtype="string"),
        pd.Categorical(NAMES),
        [name or -1 for name in NAMES],
        np.ma.masked_equal([name or "?" for name in NAMES], "?"),
    ],
)
def test_strings(path, y):
    model = ClusterLabelPropagation(THREE_CLUSTERS, keep=0.6).fit(path.put(X), y)
    assert model.transduction_.tolist() == ["low", "low", "odd", "high", "high", None, None, None]
    assert model.predict(path.put([[99.0], [3.0], [0.0]])).tolist() == ["high", "odd", "low"]
    assert model.score(path.put(X), y, sample_weight=[1, 2, 1, 1, 1, 1, 1, 1]) == 1
    assert model.score(path.put(X), ["low"] * 3 + [None] * 5, sample_weight=[1, 2, 1, 1, 1, 1, 1, 1]) == 0.75


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: clone(FrozenEstimator(model))])
def test_a_fitted_model_keeps_its_clusters_for_its_representatives(path, wrap):
    kmeans, y = clone(THREE_CLUSTERS).fit(X[[0, 3, 7]]), np.full(8, -1)
    y[kmeans.representatives(X)] = [5, 6, 7]
    model = ClusterLabelPropagation(wrap(kmeans), keep=1).fit(path.put(X), y)
    assert path.get(model.cluster_centers_).tolist() == [[0], [20], [71]]
    assert path.get(model.transduction_).tolist() == [5, 5, 5, 6, 6, 6, 7, 7]


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (ClusterLabelPropagation(2), [-1] * 8, "no labelled row"),
        (ClusterLabelPropagation(2), [0, 1], r"shape \(8,\)"),
        (ClusterLabelPropagation(2), [0, 1, np.nan] + [0] * 5, "row 2 is nan. Use -1"),
        (ClusterLabelPropagation(2, keep=80), [0] * 8, "keep"),
        (ClusterLabelPropagation(sklearn.cluster.KMeans()), [0] * 8, "gpuclust KMeans"),
    ],
)
def test_bad_input_is_named(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
