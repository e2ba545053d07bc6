"""MiniBatchKMeans, on the inputs that defeat sampling and running means."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from reference import awkward_matrices, blobs, nearest, same_partition, squared_distances

from gpuclust import KMeans, MiniBatchKMeans
from gpuclust._algorithms.kmeans.stream import Stream
from gpuclust._runtime.arrays import joined


def by_fit(model, batches):
    return model.fit(joined(batches))


def by_partial_fit(model, batches):
    for batch in batches:
        model.partial_fit(batch)
    return model


def by_fit_batches(model, batches):
    return model.fit_batches(iter(batches))


each_way = pytest.mark.parametrize("feed", [by_fit, by_partial_fit, by_fit_batches])


def check(path, feed, X, groups, k, batch_rows, best):
    batches = [path.put(X[start : start + batch_rows]) for start in range(0, len(X), batch_rows)]
    model = feed(MiniBatchKMeans(k, random_state=0), batches)
    assert same_partition(path.get(model.predict(path.put(X))), groups)
    assert -model.score(path.put(X)) == pytest.approx(best, abs=0.06)
    assert model.inertia_ == pytest.approx(best, abs=0.06)


@each_way
def test_rare_distant_groups_survive(host_path, feed):
    X, groups = blobs([[0, 0], [30, 0], [0, 30], [500, 500], [-500, 500]], [33_000] * 3 + [50, 50], 1.0)
    check(host_path, feed, X, groups, 5, 5000, 198_803.6)


@each_way
def test_a_stream_sorted_by_group(host_path, feed):
    groups = np.repeat(np.arange(5), 10_000)
    X = 30 * np.eye(5)[groups] + np.random.default_rng(0).standard_normal((50_000, 5))
    check(host_path, feed, X, groups, 5, 1000, 250_445.0)


@each_way
def test_map_coordinates_in_float32(path, feed):
    grid = 100.0 * np.array([(i, j) for i in range(3) for j in range(2)])
    X, groups = blobs(grid + np.array([450_000, 5_400_000]), 500, 5.0)
    check(path, feed, X.astype(np.float32), groups, 6, 1000, 150_400.4)


@each_way
def test_close_to_full_k_means_where_groups_overlap(feed):
    X = blobs(np.random.default_rng(0).normal(0, 2, (10, 8)), 3000, 1.0)[0]
    model = feed(MiniBatchKMeans(20, random_state=0), np.split(X, 10))
    assert -model.score(X) < 1.02 * KMeans(20, random_state=0).fit(X).inertia_
    assert model.inertia_ >= -model.score(X) * (1 - 1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(X=awkward_matrices(most_rows=300))
def test_labels_are_the_nearest_centers_on_awkward_data(path, X):
    model = MiniBatchKMeans(min(3, len(X)), refine=False, random_state=0).fit(path.put(X))
    assert_array_equal(path.get(model.labels_), nearest(X, path.get(model.cluster_centers_)))


def test_fit_ends_with_exact_labels_and_inertia(path):
    X, weights = np.random.default_rng(0).random((900, 3)), np.arange(900) % 3
    model = MiniBatchKMeans(4, random_state=0).fit(path.put(X), sample_weight=weights)
    squared = squared_distances(X, path.get(model.cluster_centers_, np.float64))
    assert_array_equal(path.get(model.labels_, np.int32), squared.argmin(axis=1))
    assert model.inertia_ == pytest.approx(weights @ squared.min(axis=1))


def test_weights_keep_their_scale_across_batches(path):
    batches = [([[0.0], [1.0]], [1, 3]), (np.empty((0, 1)), None), ([[1e20]] * 3000, 0), ([[2.0]], [1000])]
    model = MiniBatchKMeans(1).fit_batches((path.put(X), weights) for X, weights in batches)
    assert_allclose(path.get(model.cluster_centers_), [[2003 / 1004]])
    assert not hasattr(model, "labels_")


def test_a_stream_goes_on_after_a_pickle_and_keeps_its_cluster_numbers(path):
    X, _ = blobs(10 * np.eye(3), 100, 1.0)
    model = MiniBatchKMeans(3, random_state=0).fit(path.put(X[:200]))
    before, loaded = path.get(model.cluster_centers_), pickle.loads(pickle.dumps(model))
    after = path.get(model.partial_fit(path.put(X[200:])).cluster_centers_)
    assert_allclose(loaded.partial_fit(X[200:]).cluster_centers_, after, atol=1e-12)
    assert_array_equal(nearest(after, before), [0, 1, 2])
    assert_array_equal(path.get(model.labels_), nearest(X[200:], after))


def test_the_summary_stays_small():
    model, rng = MiniBatchKMeans(3, random_state=0), np.random.default_rng(0)
    assert len(pickle.dumps(model.fit_batches(rng.random((700, 2)) for _ in range(200)))) < 60_000


def test_a_bad_batch_is_named_and_loses_nothing():
    good = pd.DataFrame(np.eye(3), columns=["a", "b", "c"])
    model = MiniBatchKMeans(2, random_state=0).fit_batches([good])
    before = dict(vars(model))
    for bad, message in ((good.replace(1, np.nan), "row 0"), (good[["c", "b", "a"]], "same order")):
        with pytest.raises(ValueError, match=f"(?s)In batch 1.*{message}"):
            model.fit_batches([good, bad])
        with pytest.raises(ValueError, match=message):
            model.partial_fit(bad)
    with pytest.raises(ValueError, match="more than the number of rows"):
        model.fit_batches([good[:1]])
    assert all(vars(model)[name] is value for name, value in before.items())
    with pytest.raises(ValueError, match="can't change within a stream"):
        model.set_params(n_clusters=3).partial_fit(good)


@pytest.mark.parametrize(
    ("setting", "message"), [({"device": "cuda:99"}, "CuPy|card"), ({"init": np.eye(2)}, "init must have shape")]
)
def test_bad_settings_fail_before_the_stream_is_spent(setting, message):
    stream = iter([np.eye(3)] * 5)
    with pytest.raises((ValueError, RuntimeError), match=message):
        MiniBatchKMeans(2, **setting).fit_batches(stream)
    assert len(list(stream)) >= 4


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("shape", "batch_rows"), [((6, 5), 32), ((8, 8), 64)])
def test_a_stream_of_small_batches_finds_every_group(shape, batch_rows, seed):
    X, groups = blobs(10 * np.indices(shape).reshape(2, -1).T, 100, 0.5, seed)
    model = MiniBatchKMeans(np.prod(shape), random_state=seed)
    for start in range(0, len(X), batch_rows):
        model.partial_fit(X[start : start + batch_rows])
    assert same_partition(model.predict(X), groups)


def test_the_work_of_a_batch_does_not_grow_with_the_batches_before_it(monkeypatch):
    held, condensed = [], Stream.condensed
    monkeypatch.setattr(
        Stream, "condensed", lambda stream, *more: held.append(len(stream.parts)) or condensed(stream, *more)
    )
    rows = np.random.default_rng(0).normal(size=(600, 1, 2))
    assert_allclose(MiniBatchKMeans(1).fit_batches(rows).cluster_centers_, rows.mean(axis=0))
    assert max(held) <= 64
