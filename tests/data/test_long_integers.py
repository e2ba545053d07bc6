"""Integers past 2**53: exact where only differences matter, and named where centres can't resolve them."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
from numpy.testing import assert_allclose, assert_array_equal
from reference import same_partition

from gpuclust import (
    DBSCAN,
    PCA,
    ClusterLabelPropagation,
    FuzzyCMeans,
    GuidedFuzzyCMeans,
    KMeans,
    MiniBatchKMeans,
    choose_k,
    kmeans_plusplus,
    silhouette_samples,
    suggest_eps,
)
from gpuclust._data import opening, streamed

NOW, YEAR = 1_790_000_000_000_000_000, 31_536_000 * 10**9
BURSTS = np.repeat(np.arange(8), 5)
OFFSETS = (100 * BURSTS + 3 * np.tile(np.arange(5), 8))[:, None]


def frame(library, times):
    return pytest.importorskip(library).DataFrame({"load": np.full(len(times), 0.5), "when": times[:, 0]})


HOLDERS = {
    "negative": lambda times: -times,
    "unsigned": lambda times: times.astype(np.uint64) + np.uint64(2**63),
    "list": lambda times: [[0.5, time] for time in times[:, 0].tolist()],
    "pandas": lambda times: frame("pandas", times),
    "nullable": lambda times: frame("pandas", times).convert_dtypes(),
    "polars": lambda times: frame("polars", times),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_every_container_gives_the_exact_values_answer(hold):
    assert_array_equal(DBSCAN(10, min_samples=3).fit_predict(hold(NOW + OFFSETS)), BURSTS)
    assert_allclose(
        silhouette_samples(hold(NOW + OFFSETS), BURSTS), sklearn.metrics.silhouette_samples(OFFSETS, BURSTS)
    )
    assert PCA(1).fit(hold(NOW + OFFSETS)).explained_variance_ == pytest.approx(OFFSETS.var(ddof=1))


@pytest.mark.parametrize("span", [0, 30 * YEAR])
def test_dbscan_is_exact_over_any_span_and_for_new_rows(path, span):
    times = NOW + OFFSETS + span * (BURSTS[:, None] % 2)
    model = DBSCAN(3, min_samples=2).fit(path.put(times))
    assert_array_equal(path.get(model.labels_), BURSTS)
    loaded, new = pickle.loads(pickle.dumps(model)), np.r_[times[::5] - 3, times[::5] - 4]
    assert loaded.predict(new).tolist() == [*range(8), *[-1] * 8]
    assert path.get(model.predict(path.put(new), n_neighbors=1, max_distance=4)).tolist() == [*range(8)] * 2


def test_suggest_eps_sees_the_exact_gaps(path):
    assert suggest_eps(path.put(NOW + OFFSETS), 3) == suggest_eps(OFFSETS, 3)


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("n", [200, 2])
def test_pca_keeps_durations_of_nanoseconds(monkeypatch, is_streamed, n):
    monkeypatch.setattr(opening, "SMALL_INPUT", 0)
    monkeypatch.setattr(opening, "SHARE_OF_DEVICE", -1 if is_streamed else 1)
    monkeypatch.setattr(streamed, "BLOCK_BYTES", 40 * n)
    rng = np.random.default_rng(0)
    offsets = rng.integers(10**7, size=(n, 1)) + rng.integers(50, size=(n, 3))
    model, expected = PCA(whiten=True).fit(NOW + offsets), PCA(whiten=True).fit(offsets)
    assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-8)
    assert_allclose(model.transform(NOW + offsets), expected.transform(offsets), atol=1e-7)


NEED_CENTERS = [
    lambda X: KMeans(8, random_state=0).fit(X).labels_,
    lambda X: MiniBatchKMeans(8, random_state=0).fit(X).labels_,
    lambda X: MiniBatchKMeans(8, random_state=0).partial_fit(X).labels_,
    lambda X: FuzzyCMeans(8, random_state=0).fit(X).labels_,
    lambda X: GuidedFuzzyCMeans(8, n_neighbors=3, random_state=0).fit(X).labels_,
    lambda X: choose_k(X, [8], random_state=0).best_model.labels_,
    lambda X: ClusterLabelPropagation(8, random_state=0).fit(X, BURSTS).predict(X),
    lambda X: KMeans(8, init=kmeans_plusplus(X, 8, random_state=0)[0]).fit(X).labels_,
]


@pytest.mark.parametrize("labels_of", NEED_CENTERS)
def test_centres_name_the_column_that_they_cannot_resolve(labels_of):
    with pytest.raises(ValueError, match=r"Column 'when'.*Subtract"):
        labels_of(frame("pandas", NOW + OFFSETS))


@pytest.mark.parametrize("unit", [10**3 + 1, 10**15 + 1])
@pytest.mark.parametrize("labels_of", NEED_CENTERS)
def test_ordinary_timestamps_are_not_refused(labels_of, unit):
    assert same_partition(labels_of(frame("pandas", NOW + unit * OFFSETS)), BURSTS)


def test_repeated_timestamps_beside_small_features_are_not_refused():
    table = pd.DataFrame({"when": NOW + 1 + 10**9 * (BURSTS % 2), "size": BURSTS // 2 * 1.0})
    assert same_partition(KMeans(8, random_state=0).fit_predict(table), BURSTS)


def test_a_streamed_column_is_named_too(monkeypatch):
    monkeypatch.setattr(opening, "SMALL_INPUT", 0)
    monkeypatch.setattr(opening, "SHARE_OF_DEVICE", -1)
    with pytest.raises(ValueError, match="Column 0 of X holds integers"):
        KMeans(8).fit(NOW + OFFSETS)


def test_the_silhouette_names_what_it_cannot_resolve():
    with pytest.raises(ValueError, match="Column 0 of X holds integers"):
        silhouette_samples(NOW + OFFSETS + 30 * YEAR * (BURSTS[:, None] % 2), BURSTS)
