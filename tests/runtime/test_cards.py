"""What CuPy does differently from NumPy: several cards, streams, flushed subnormals and uploads."""

import numpy as np
import pytest
import standin
from cards import CARDS, needs_counts, needs_two_cards
from every_call import CALLS, GROUPS, WEIGHTS, X, assert_agrees_with_numpy, dbscan, kmeans
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import DBSCAN, PCA, KMeans, backend
from gpuclust._runtime import cards, devices

pytestmark = pytest.mark.gpu


def on(device):
    return lambda x: backend.to_device(x, device)


def is_on(card):
    return lambda x: type(x).__module__ == "cupy" and x.device.id == card


@needs_two_cards
@pytest.mark.parametrize(("data", "device"), [(0, "cuda:1"), (1, "cuda:0"), (1, "cpu"), (1, None)])
@pytest.mark.parametrize("call", CALLS)
def test_inputs_on_one_card_and_work_anywhere(call, data, device):
    """All inputs need converting, which must happen on their own card."""
    import cupy

    rows = np.asfortranarray(X, np.float16)
    assert_agrees_with_numpy(call, on(f"cuda:{data}"), is_on(data), rows=rows, device=device)
    assert cupy.cuda.Device().id == 0


@needs_two_cards
def test_rows_weights_start_and_model_each_on_another_device():
    expected = KMeans(3, init=X[:3]).fit(X, sample_weight=WEIGHTS)
    start, weights = on("cuda:1")(np.repeat(X[:3], 2, axis=0))[::2], on("cuda:1")(WEIGHTS)
    model = KMeans(3, init=start).fit(on("cuda:0")(X), sample_weight=weights)
    labels = model.predict(on("cuda:1")(X))
    assert is_on(1)(labels)
    assert_array_equal([labels.get(), model.predict(X)], [expected.labels_] * 2)


@pytest.mark.parametrize("card", range(len(CARDS) or 1))
def test_every_card_on_a_stream_of_its_own(card):
    import cupy

    with cupy.cuda.Device(card), cupy.cuda.Stream(non_blocking=True):
        for call in (kmeans, dbscan):
            assert_agrees_with_numpy(call, on(f"cuda:{card}"), is_on(card), rows=np.asfortranarray(X))


@pytest.mark.parametrize("device", [None, "cpu", "cuda:0"])
@pytest.mark.parametrize("card", range(len(CARDS) or 1))
def test_cupy_chunks_on_dasks_own_scheduler(card, device):
    da = pytest.importorskip("dask.array")
    import cupy

    def lazy(x, chunks):
        return da.from_array(x, chunks).map_blocks(on(f"cuda:{card}"), meta=cupy.empty((0,) * x.ndim, x.dtype))

    rows, expected = X.astype(np.float16), KMeans(3, init=X[:3]).fit(X.astype(np.float16), sample_weight=WEIGHTS)
    model = KMeans(3, init=X[:3], device=device).fit(lazy(rows, (40, 2)), sample_weight=lazy(WEIGHTS, 25))
    assert is_on(card)(model.labels_.to_delayed()[0].compute())
    assert_array_equal(backend.to_device(model.labels_, "cpu"), expected.labels_)
    assert_allclose(backend.to_device(model.transform(lazy(rows, 40)), "cpu"), expected.transform(rows), rtol=1e-5)
    assert_allclose(PCA(device=device).fit(lazy(rows, 40)).singular_values_, PCA().fit(rows).singular_values_)


@pytest.mark.parametrize("kernels", ["tuned", "portable"])
@pytest.mark.parametrize("call", CALLS)
def test_subnormal_float32_gives_numpys_answer(call, kernels):
    rows, weights = (X * 1e-40).astype(np.float32), (WEIGHTS * (1 if call is dbscan else 1e-42)).astype(np.float32)
    with backend.config(kernels=kernels):
        assert_agrees_with_numpy(call, on("cuda:0"), is_on(0), rows=rows, weights=weights, unit=1e-40)


@pytest.mark.parametrize("offset", [0, 2e-38])
def test_subnormal_gaps_beside_ordinary_values(offset):
    rows = np.r_[offset + X * 1e-40, [[1, 1, 1]]].astype(np.float32)
    model, expected = (DBSCAN(2e-40).fit(x) for x in (on("cuda")(rows), rows))
    assert expected.labels_.max() == GROUPS.max()
    assert_array_equal(model.labels_.get(), expected.labels_)
    origin = np.zeros((1, 3), np.float32)
    assert_array_equal(
        *(on("cpu")(m.predict(x, n_neighbors=1)) for m, x in ((model, on("cuda")(origin)), (expected, origin)))
    )


LAYOUTS = {
    "c": lambda x: x,
    "fortran": np.asfortranarray,
    "strided": lambda x: x[::-2],
    "big-endian": lambda x: x.astype(">f8"),
    "flat": np.ravel,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_an_upload_in_chunks_is_whole(monkeypatch, layout):
    monkeypatch.setattr(cards, "UPLOAD_CHUNK_BYTES", 170)
    assert_array_equal(backend.to_device(layout(X), "cuda").get(), layout(X))


@needs_counts
def test_a_large_upload_pins_no_copy():
    rows = np.ones((70_000, 250), np.float32)
    with standin.record() as calls:
        backend.to_device(rows, "cuda")
    sizes = [copy.n_bytes for copy in calls.copies]
    assert not calls.pinned and sum(sizes) == rows.nbytes and max(sizes) <= cards.UPLOAD_CHUNK_BYTES


@pytest.fixture
def unchecked_cards(monkeypatch):
    monkeypatch.setattr(devices, "_usable_cards", set())


@needs_counts
def test_a_card_before_volta_is_named_and_auto_leaves_it(unchecked_cards, monkeypatch):
    on_card = on("cuda:0")(X)
    devices._usable_cards.clear()
    monkeypatch.setattr(devices, "LEAST_CAPABILITY", 100)
    assert backend.available_devices() == ["cpu"]
    assert type(backend.to_device(X, "auto")) is np.ndarray
    for rows, device in (X, "cuda"), (on_card, None):
        with pytest.raises(backend.DeviceUnavailableError, match=r"Card 0, .+, has compute capability 9.0.*needs 10.0"):
            KMeans(3, device=device).fit(rows)
    for rows in X, on_card:
        assert KMeans(3, init=X[:3], device="auto").fit(rows).inertia_ == KMeans(3, init=X[:3]).fit(X).inertia_


def test_auto_leaves_a_card_on_which_no_kernel_compiles(unchecked_cards, monkeypatch):
    import cupy

    def fail(*arguments):
        raise RuntimeError("libnvrtc could not be loaded")

    monkeypatch.setattr(cupy, "RawKernel", fail)
    assert type(backend.to_device(X, "auto")) is np.ndarray
    with pytest.raises(backend.DeviceUnavailableError, match="libnvrtc"):
        backend.to_device(X, "cuda")
