"""Host arrays that are read a block at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, peak_bytes, same_partition, squared_distances

from gpuclust import PCA, KMeans, MiniBatchKMeans, backend
from gpuclust._algorithms.kmeans.sample import uniform_sample
from gpuclust._data import opening, streamed
from gpuclust._data.opening import open_dataset

X, GROUPS = blobs(40 + 150 * np.eye(6)[:4], [1500, 1490, 5, 5], 8.0)


@pytest.fixture
def device(streaming_path, monkeypatch):
    """Streams every file, in seven blocks or so, to the path's device."""
    monkeypatch.setattr(opening, "SMALL_INPUT", 0)
    monkeypatch.setattr(opening, "SHARE_OF_DEVICE", -1)
    monkeypatch.setattr(streamed, "BLOCK_BYTES", 25_000)
    return "cpu" if streaming_path.xp is np else "cuda"


def mapped(rows, folder):
    np.save(folder / "rows.npy", rows)
    return np.load(folder / "rows.npy", mmap_mode="r")


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["u1", ">f2", "f4", "f8"])
def test_from_a_given_start_it_is_the_fit_in_memory(device, tmp_path, dtype, metric):
    file, weights = mapped(np.asfortranarray(X.astype(dtype)), tmp_path), np.r_[np.zeros(700), np.arange(2300) % 3]
    init, rows = np.r_[X[:5], [[-1e4] * 6]], file.tolist()
    model = KMeans(6, init=init, max_iter=8, metric=metric, device=device).fit(file, sample_weight=weights)
    expected = KMeans(6, init=init, max_iter=8, metric=metric).fit(rows, sample_weight=weights)
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.predict(file), expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-12)
    assert (model.inertia_, model.score(file)) == pytest.approx((expected.inertia_, expected.score(rows)))
    assert_array_equal(model.representatives(file, weights), expected.representatives(rows, weights))
    distances = model.transform(file)
    assert distances.dtype == ("f4" if dtype in (">f2", "f4") else "f8")
    assert_allclose(distances, expected.transform(rows), rtol=1e-5)


@pytest.mark.parametrize("model", [KMeans(4), KMeans(4, init="random", n_init=1), MiniBatchKMeans(4)])
def test_seeding_finds_rare_groups_and_skips_absent_rows(device, tmp_path, model):
    file, weights = mapped(np.r_[np.full((900, 6), 1e20), X], tmp_path), np.arange(3900) >= 900
    with open_dataset(file, device=device) as rows:
        assert isinstance(rows, streamed.StreamedRows) and len(rows.parts) > 5
    assert same_partition(
        model.set_params(device=device, random_state=0).fit(file, sample_weight=weights).labels_[900:], GROUPS
    )


def test_draws_follow_the_weights_across_blocks(host_path, monkeypatch):
    monkeypatch.setattr(opening, "SMALL_INPUT", 0)
    monkeypatch.setattr(opening, "SHARE_OF_DEVICE", -1)
    monkeypatch.setattr(streamed, "BLOCK_BYTES", 48)
    rng, weights = np.random.default_rng(0), np.array([1, 0, 0, 0, 6, 1, 2])
    with open_dataset(np.arange(7.0)[:, None], weights, device=None) as rows:
        samples = [uniform_sample(rows, 2, rng) for _ in range(500)]
    totals = sum(np.bincount(s.X[:, 0].astype(int), s.at_given_weights(s.weights), 7) for s in samples)
    assert_allclose(rows.at_given_weights(totals) / 500, weights, rtol=0.25)


@pytest.mark.parametrize("rows", [X, X[:, :2].T.copy()], ids=["tall", "wide"])
def test_pca(device, tmp_path, rows):
    file = mapped(rows.astype(np.uint8), tmp_path)
    model, expected = PCA(1, whiten=True, device=device).fit(file), PCA(1, whiten=True).fit(file.tolist())
    assert_allclose(model.components_, expected.components_, atol=1e-12)
    assert_allclose(coordinates := model.transform(file), expected.transform(file.tolist()), atol=1e-10)
    assert_allclose(model.inverse_transform(coordinates), expected.inverse_transform(coordinates.tolist()), atol=1e-9)


def test_bad_values_are_named_by_their_row_in_the_file(device, tmp_path):
    rows, weights = X.copy(), np.ones(len(X))
    rows[2500, 3], rows[2900], weights[2222] = np.nan, 0, -1
    with pytest.raises(ValueError, match="row 2500, column 3"):
        KMeans(2, device=device).fit(mapped(rows, tmp_path))
    with pytest.raises(ValueError, match="row 2222 has -1"):
        KMeans(2, device=device).fit(X, sample_weight=weights)
    rows = np.nan_to_num(rows)
    with_zero, without = (
        KMeans(2, init=X[:2], metric="cosine", device=device).fit(x) for x in (rows, np.delete(rows, 2900, axis=0))
    )
    assert with_zero.inertia_ == pytest.approx(without.inertia_)


@pytest.mark.parametrize("model", [KMeans(5, max_iter=2, refine=False), MiniBatchKMeans(5, refine=False), PCA(2)])
def test_a_file_far_larger_than_the_limit_stays_under_it(host_path, tmp_path, model):
    file = mapped(np.random.default_rng(0).integers(256, size=(150_000, 48), dtype=np.uint8), tmp_path)
    with backend.config(memory_limit="8MB"):
        model.fit(file)  # compile first
        assert peak_bytes(lambda: model.fit(file)) < 8e6 < 8 * file.size / 5


def test_labels_that_cannot_fit_are_refused_at_once():
    endless = np.broadcast_to(np.uint8(1), (10**12, 3))
    with backend.config(memory_limit="1GB"), pytest.raises(MemoryError, match="at least 8,000,000,000,000 bytes"):
        KMeans(2).fit(endless)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_callable_init_gets_checked_rows_of_positive_weight(device, tmp_path, metric):
    file, seen = mapped(X.astype(np.uint8), tmp_path), []

    def first_rows(rows, k, random_state):
        seen.append(rows)
        return rows[:k]

    weights = GROUPS != 0
    KMeans(3, init=first_rows, n_init=1, metric=metric, device=device).fit(file, sample_weight=weights)
    allowed = file[weights] / (np.linalg.norm(file[weights], axis=1, keepdims=True) if metric == "cosine" else 1)
    assert seen[0] is backend.to_device(seen[0], device)
    assert squared_distances(backend.to_device(seen[0], "cpu"), allowed).min(axis=1).max() < 1e-20
