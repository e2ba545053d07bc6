"""Arrays of other libraries come in through DLPack, use the tuned kernels, and get results in their own kind."""

import pickle
from itertools import product

import array_api_compat
import numpy as np
import pytest
import standin
from cards import CARDS, ON_REAL_CARD, needs_counts, needs_real_card
from every_call import CALLS, WEIGHTS, X, assert_agrees_with_numpy
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import (
    PCA,
    GaussianMixture,
    GuidedFuzzyCMeans,
    KMeans,
    MiniBatchKMeans,
    NearestNeighbors,
    backend,
    kmeans_plusplus,
)
from gpuclust._data.opening import open_rows
from gpuclust._ops.paths import path_name


class Exporter:
    """The least array library on a card: DLPack, and a namespace that can import it."""

    def __init__(self, array):
        self._array, self.shape, self.device = array, array.shape, array.device.id

    def __getitem__(self, key):
        return Exporter(self._array[key])

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __array_namespace__(self, api_version=None):
        return Exporter

    @staticmethod
    def from_dlpack(x):
        import cupy

        return Exporter(cupy.from_dlpack(x))


def torch_on(device):
    torch = pytest.importorskip("torch")
    return lambda x: torch.asarray(x, device=device)


def jax_on(platform):
    jax = pytest.importorskip("jax")
    return lambda x: jax.device_put(x, jax.devices(platform)[0])


def exporter_on(card):
    return lambda x: Exporter(backend.to_device(x, CARDS[card]))


LIBRARIES = [
    pytest.param((torch_on, "cpu"), id="torch-cpu"),
    pytest.param((jax_on, "cpu"), id="jax-cpu"),
    pytest.param((exporter_on, -1), id="exporter-card", marks=pytest.mark.gpu),
    pytest.param((torch_on, "cuda"), id="torch-card", marks=[pytest.mark.gpu, needs_real_card]),
    pytest.param((jax_on, "cuda"), id="jax-card", marks=[pytest.mark.gpu, needs_real_card]),
]


@pytest.fixture(params=LIBRARIES)
def put(request, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the card
    library, device = request.param
    try:
        library(device)(X)
    except (AssertionError, RuntimeError) as error:
        if not ON_REAL_CARD:
            raise
        pytest.skip(f"this build can't use the card: {error}")
    return library(device)


def is_like(example):
    return lambda x: type(x) is type(example) and x.device == example.device


def assert_library_agrees(call, put):
    weights, rows = np.arange(1, 91, dtype=np.float32), X.astype(np.float32)
    assert_agrees_with_numpy(call, put, is_like(put(rows)), rows=rows, weights=weights)


@pytest.mark.parametrize("call", CALLS)
def test_results_are_numpys_in_the_inputs_own_kind(put, call):
    assert_library_agrees(call, put)


def test_the_tuned_kernels_read_the_input_in_place(put, request):
    given = put(X.astype(np.float32))
    with backend.config(kernels="tuned"), open_rows(given, device=None) as rows:
        on_card = "card" in request.node.name
        assert path_name("nearest", rows.X, 1) == ("cuda" if on_card else "cpu")
        assert rows.xp.shares_memory(rows.X, backend.to_device(given, "cuda" if on_card else "cpu"))


def test_a_model_pickles_as_numpy(put):
    model = KMeans(3, init=put(X[:3].astype(np.float32))).fit(put(X.astype(np.float32)))
    loaded = pickle.loads(pickle.dumps(model))
    assert type(loaded.cluster_centers_) is type(loaded.init) is np.ndarray and loaded.cluster_centers_.dtype == "f8"
    assert_array_equal(loaded.predict(X.astype(np.float32)), backend.to_device(model.labels_, "cpu"))


@pytest.mark.gpu
@needs_counts
def test_rows_on_a_card_are_never_copied():
    rows = exporter_on(0)(np.tile(X, (30, 1)))
    with standin.record() as calls:
        KMeans(3, init=X[:3]).fit(rows).predict(rows)
    assert max(copy.n_bytes for copy in calls.copies) < len(X) * 30


@pytest.mark.gpu
def test_an_exporter_with_no_namespace_gets_cupy():
    class Bare:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    labels = KMeans(3, init=X[:3]).fit_predict(Bare(backend.to_device(X, "cuda")))
    assert_array_equal(labels.get(), KMeans(3, init=X[:3]).fit_predict(X))


@pytest.mark.parametrize("call", CALLS)
def test_the_portable_path_computes_in_torch(call):
    with backend.config(kernels="portable"):
        assert_library_agrees(call, torch_on("cpu"))


@pytest.mark.parametrize("kernel", ["rbf", "diffusion"])
def test_feature_maps_in_torch(kernel):
    put = torch_on("cpu")
    with backend.config(kernels="portable"):
        model, expected = (
            GuidedFuzzyCMeans(3, weighted=True, kernel=kernel, random_state=0).fit(x) for x in (put(X), X)
        )
        assert_allclose(model.predict_proba(put(X + 0.1)).numpy(), expected.predict_proba(X + 0.1), atol=1e-6)


@pytest.mark.parametrize("kernels", ["auto", "portable"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int64", "bool"])
def test_every_torch_dtype(dtype, kernels):
    torch, rows = pytest.importorskip("torch"), np.random.default_rng(0).integers(2, size=(60, 5))
    with backend.config(kernels=kernels):
        model = KMeans(4, random_state=0).fit(torch.asarray(rows, dtype=getattr(torch, dtype)))
    assert model.cluster_centers_.dtype == torch.float64
    assert_array_equal(model.labels_.numpy(), KMeans(4, random_state=0).fit_predict(rows))


@pytest.mark.parametrize("kernels", ["auto", "portable"])
def test_tensors_that_track_gradients(kernels):
    with backend.config(kernels=kernels):
        centers, indices = kmeans_plusplus(torch_on("cpu")(X.copy()).requires_grad_(), 4, random_state=0)
    assert_array_equal(centers.numpy(), X[indices.numpy()])


def test_a_tensor_on_apples_gpu_is_computed_on_the_cpu(monkeypatch):
    torch = pytest.importorskip("torch")

    class OnApple(torch.Tensor):
        device = torch.device("mps")

        def __dlpack_device__(self):
            return 8, 0

    def asarray(x, device=None, real=torch.asarray, **options):
        if str(device) != "mps":
            return real(x, device=device, **options)
        if real(x).dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64")
        return real(x).as_subclass(OnApple)

    monkeypatch.setattr(torch, "asarray", asarray)
    monkeypatch.setattr(array_api_compat.array_namespace(torch.zeros(1)), "asarray", asarray)
    for kernels, call in product(["tuned", "portable"], CALLS):
        with backend.config(kernels=kernels):
            assert_agrees_with_numpy(
                call,
                lambda x: asarray(x, device="mps"),
                lambda answer: (type(answer) is OnApple) == (answer.dtype != torch.float64),
                rows=X.astype(np.float32),
            )


def torch_bfloat16(x):
    return pytest.importorskip("torch").asarray(x).bfloat16()


def jax_bfloat16(x):
    return pytest.importorskip("jax.numpy").asarray(x, "bfloat16")


def numpy_bfloat16(x):
    return x.astype(pytest.importorskip("ml_dtypes").bfloat16)


def cupy_bfloat16(x):
    return backend.to_device(numpy_bfloat16(x).view(np.uint16), "cuda").view(numpy_bfloat16(x).dtype)


@pytest.mark.parametrize(
    "put", [torch_bfloat16, jax_bfloat16, numpy_bfloat16, pytest.param(cupy_bfloat16, marks=pytest.mark.gpu)]
)
def test_bfloat16_as_rows_as_a_pickled_start_and_in_to_device(put):
    rows = np.round(X * 8).astype(np.float32)  # which bfloat16 holds exactly
    assert_array_equal(backend.to_device(put(rows), "cpu"), rows)
    model = KMeans(3, init=put(rows[:3])).fit(put(rows))
    expected = KMeans(3, init=rows[:3]).fit(rows)
    assert_array_equal(pickle.loads(pickle.dumps(model)).fit(rows).cluster_centers_, expected.cluster_centers_)
    assert_array_equal(backend.to_device(model.predict(put(rows)), "cpu"), expected.labels_)
    distances = backend.to_device(NearestNeighbors().fit(put(rows)).kneighbors(put(rows))[0], "cpu")
    assert_array_equal(distances, NearestNeighbors().fit(rows).kneighbors(rows)[0], strict=True)


def test_a_data_loader_is_a_stream_and_its_labels_are_not_taken_for_weights():
    torch = pytest.importorskip("torch")
    rows, weights = torch.asarray(X), torch.asarray(WEIGHTS)

    def centers_from(*tensors, convert=lambda loader: loader):
        loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*tensors), batch_size=16)
        return MiniBatchKMeans(3, init=X[:3]).fit_batches(convert(loader)).cluster_centers_

    assert_allclose(centers_from(rows), MiniBatchKMeans(3, init=X[:3]).fit_batches([X]).cluster_centers_)
    weighted = MiniBatchKMeans(3, init=X[:3]).fit_batches([(X, WEIGHTS)]).cluster_centers_
    assert_allclose(centers_from(rows, weights.double()), weighted)
    assert_allclose(centers_from(rows, weights, convert=lambda loader: map(tuple, loader)), weighted)
    with pytest.raises(ValueError, match="may be labels"):
        centers_from(rows, weights)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["to_sparse", "to_sparse_csr", "to_sparse_csc"])
def test_sparse_tensors_are_sparse_rows_and_otherwise_get_advice_that_works(layout):
    torch = pytest.importorskip("torch")
    rows = X * (X > 2)
    tensor = getattr(torch.asarray(rows), layout)()
    labels = KMeans(3, init=rows[:3]).fit_predict(tensor)
    assert type(labels) is torch.Tensor
    assert_array_equal(labels, KMeans(3, init=rows[:3]).fit_predict(rows))
    with pytest.raises(TypeError, match=r"X\.to_dense\(\).*PCA"):
        GaussianMixture(3).fit(tensor)
    assert_allclose(PCA(2).fit_transform(tensor), PCA(2).fit_transform(tensor.to_dense()), atol=1e-12)


def test_jaxs_sparse_arrays_get_advice_that_works():
    rows = pytest.importorskip("jax.experimental.sparse").BCOO.fromdense(X)
    with pytest.raises(TypeError, match=r"Pass X\.todense\(\)\.$"):
        KMeans(3).fit(rows)
    assert KMeans(3).fit(rows.todense()).n_features_in_ == 3
