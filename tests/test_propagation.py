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
from sklearn.frozen import FrozenEstimator

from gpuclust import ClusterLabelPropagation, KMeans

X = np.array([[0.0], [1], [2], [20], [21], [29], [70], [71]])
THREE_CLUSTERS = KMeans(3, init=[[0], [20], [70]])


@pytest.mark.parametrize("keep", ["0", "0.07", "0.8", "1"])
def test_the_rule(path, keep):
    rng = np.random.default_rng(0)
    rows, new = rng.integers(12, size=(400, 2)), rng.uniform(-3, 15, (50, 2))
    y = np.where(rng.random(400) < 0.06, rng.choice([-7, 0, 40], 400), -1)
    model = ClusterLabelPropagation(15, float(keep), random_state=0).fit(path.put(rows), path.put(y))
    centers, expected, cluster_labels = path.get(model.cluster_centers_), y.copy(), np.full(15, -1)
    squared = squared_distances(rows, centers)
    for cluster in range(15):
        members = [row for row in np.argsort(squared[:, cluster], kind="stable") if squared[row].argmin() == cluster]
        cluster_labels[cluster] = next((y[row] for row in members if y[row] != -1), -1)
        for row in members[: math.ceil(Fraction(keep) * len(members))]:
            expected[row] = cluster_labels[cluster] if y[row] == -1 else y[row]
    labelled = cluster_labels != -1
    assert not labelled.all() and model.classes_.tolist() == [-7, 0, 40]
    assert_array_equal(path.get(model.transduction_, y.dtype), expected)
    assert_array_equal(path.get(model.cluster_labels_), cluster_labels)
    assert_array_equal(
        path.get(model.predict(path.put(new))), cluster_labels[labelled][nearest(new, centers[labelled])]
    )
    assert model.score(path.put(rows), path.put(y)) == pytest.approx(
        np.mean(cluster_labels[squared.argmin(axis=1)][y != -1] == y[y != -1])
    )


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
    assert model.predict(path.put([[99.0], [3.0]])).tolist() == ["high", "low"]
    assert model.score(path.put(X), y, sample_weight=[1, 2, 1, 1, 1, 1, 1, 1]) == 0.75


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
