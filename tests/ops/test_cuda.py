"""What is particular to the CUDA path: its stages, its waits, its check of a new card, and running out of memory."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import standin
from cards import needs_counts, needs_real_card
from kernel_sources import KERNEL_FILES, parameter_types
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, nearest, squared_distances

from gpuclust import (
    DBSCAN,
    HDBSCAN,
    GuidedFuzzyCMeans,
    KMeans,
    NearestNeighbors,
    kmeans_plusplus,
    silhouette_samples,
)
from gpuclust._ops.cuda import f16, runtime
from gpuclust._ops.cuda import neighbors as walks
from gpuclust._ops.nearest import center_search, nearest_center
from gpuclust._ops.neighbors import NeighborIndex
from gpuclust._runtime.tiles import fill_by_tiles

X = blobs(np.random.default_rng(0).normal(0, 3, (6, 40)), 100, 1.0)[0].astype(np.float32)


def test_each_stage_passes_on_only_what_it_cannot_settle(cuda_path, monkeypatch):
    monkeypatch.setattr("gpuclust._ops.cuda.nearest.SHORT_LIST", 0)

    def left_by_each_stage(search, rows, centers):
        assert_array_equal(cuda_path.get(search.nearest(cuda_path.put(centers))), nearest(rows, centers))
        return cuda_path.get(search.lengths)[:3].tolist()

    centers = KMeans(6, random_state=0, device="cpu").fit(X).cluster_centers_
    search = center_search(cuda_path.put(X), 6, cache_bytes_per_row=99)
    for moved in (centers, centers + 0.01):  # f16 settles all, and then the bounds do
        assert left_by_each_stage(search, X, moved) == [0, 0, 0]
    assert left_by_each_stage(search, X, centers[::-1]) == [600, 0, 0]

    rows = np.r_[np.zeros((1, 40)), np.eye(40)[:3]]
    for gap, expected in ((3e-3, [0, 1, 0]), (0.0, [0, 1, 1])):
        three = np.eye(40)[:3] * (1 + gap * np.array([[0.2], [0], [0.1]]))
        assert left_by_each_stage(center_search(cuda_path.put(rows), 3, 0), rows, three) == expected


@pytest.mark.parametrize("d", [16, 33, 1000])
def test_the_f16_bounds_hold_where_every_rounding_goes_the_same_way(cuda_path, d):
    just_under, just_over = 1 + 2.0**-11 * 0.999, 1 + 2.0**-11 * 1.001
    rows = np.array([just_under, just_over, -just_under, 2.0**-25 * 0.99, 0, 200, 1e9])[:, None] * np.ones(d)
    packer = f16.Packer(f16.Frame(np.zeros(d), 1.0), cuda_path.put(rows))
    words, lows, slacks = packer.pack_all(cuda_path.put(rows))
    products = cuda_path.put(np.zeros((256, 64), np.float32))
    runtime.launch("f16.plain_products", 1, products, words, words, np.int32(words.shape[1]), np.int32(64))
    lows, slacks = cuda_path.get(lows)[:7].astype(float), cuda_path.get(slacks)[:7].astype(float)
    lower, exact = (lows[:, None] + lows - 2 * cuda_path.get(products)[:7, :7])[:6], squared_distances(rows[:6], rows)
    assert (lower <= exact).all() and (exact <= lower + slacks[:6, None] + slacks).all()


@pytest.mark.parametrize("fault", ["sums[r / 2][column / 2][r % 2 * 2 + 1 - column % 2]", "does not compile"])
def test_a_card_that_fails_the_check_warns_once_and_uses_the_plain_kernels(cuda_path, monkeypatch, fault):
    source, right = runtime.source, "sums[r / 2][column / 2][r % 2 * 2 + column % 2]"
    assert right in source("f16", "float")
    monkeypatch.setattr(runtime, "source", lambda *which: source(*which).replace(right, fault))
    monkeypatch.setattr(f16, "_is_trusted", {})
    with pytest.warns(RuntimeWarning, match="failed their check.*plain kernels") as caught:
        results = [cuda_path.get(model.fit_predict(cuda_path.put(X))) for model in (KMeans(6, init=X[:6]), DBSCAN(8.0))]
    assert len(caught) == 1 and "\n" not in str(caught[0].message)
    assert_array_equal(results, [KMeans(6, init=X[:6]).fit_predict(X), DBSCAN(8.0).fit_predict(X)])


def device_calls(work):
    work()  # the first call also checks the card
    with standin.record() as calls:
        work()
    return calls


@needs_counts
@pytest.mark.parametrize("weight", [None, 1.5])
@pytest.mark.parametrize(("d", "k", "most_calls"), [(3, 5, 6), (7, 50, 6), (8, 5, 12), (40, 5, 12)])
def test_a_lloyd_iteration_is_a_few_calls_one_wait_and_a_small_copy(cuda_path, d, k, most_calls, weight):
    rows = np.random.default_rng(0).random((1000, d))
    on_card, models = cuda_path.put(rows), [KMeans(k, init=rows[:k], max_iter=n, tol=0) for n in (2, 6)]
    short, long = (device_calls(lambda model=model: model.fit(on_card, sample_weight=weight)) for model in models)
    assert models[1].n_iter_ == 6 and long.waits - short.waits == 4
    assert long.device_calls - short.device_calls <= 4 * most_calls
    assert sum(copy.n_bytes for copy in long.copies) - sum(copy.n_bytes for copy in short.copies) == 4 * 32 * k


@needs_counts
def test_a_seeding_step_is_four_calls_and_no_wait(cuda_path):
    on_card = cuda_path.put(X)
    few, many = (device_calls(lambda k=k: kmeans_plusplus(on_card, k, random_state=0)) for k in (10, 20))
    assert few.waits == many.waits and 0 < many.device_calls - few.device_calls <= 4 * 10


@pytest.mark.gpu
@needs_counts
@pytest.mark.parametrize(("shape", "most"), [((600, 40), 30), ((12_000, 3), 40)], ids=["whole", "sampled"])
def test_a_first_fit_compiles_few_modules(shape, most):
    code = f"""if True:
        import cards, numpy as np, standin
        cards.require_cupy()
        import cupy, gpuclust
        X = cupy.asarray(np.random.default_rng(0).random({shape}, dtype=np.float32))
        with standin.record() as calls:
            gpuclust.KMeans(3, max_iter=3, random_state=0).fit(X)
        print(calls.modules)
    """
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert 0 < int(done.stdout) <= most, done.stderr


def limit_allocations(monkeypatch, most_bytes):
    """Only the f16 rows are of this dtype, and they are a tile or a cache. Returns the sizes refused."""
    empty, refused = runtime.empty, []

    def scarce(shape, dtype):
        if dtype == np.uint32 and 4 * np.prod(shape) > most_bytes:
            refused.append(shape)
            raise MemoryError(f"Out of memory allocating {4 * np.prod(shape):,} bytes.")
        return empty(shape, dtype)

    monkeypatch.setattr(runtime, "empty", scarce)
    return refused


def test_out_of_memory_retries_with_smaller_tiles(cuda_path, monkeypatch):
    assert f16.uses_tensor_cores(cuda_path.put(X))
    refused = limit_allocations(monkeypatch, 256 * 320)
    wide = np.tile(X, 4)
    for model in (KMeans(6, init=wide[:6]), DBSCAN(16.0)):
        assert_array_equal(cuda_path.get(model.fit_predict(cuda_path.put(wide))), model.fit_predict(wide))
    assert refused


def test_out_of_memory_at_last_names_the_size(path):
    def impossible(rows):
        raise MemoryError

    with pytest.raises(MemoryError, match="even one row at a time, which needs 12,345 bytes"):
        fill_by_tiles(impossible, path.put(X), 12_345, path.xp.float32)


@pytest.mark.parametrize(("n", "d", "k"), [(40, 4096, 3), (30, 1, 100_000), (20, 16, 20_000)])
def test_the_widest_rows_and_the_most_centers(cuda_path, n, d, k):
    rows, centers = np.random.default_rng(0).random((n, d), dtype=np.float32), np.random.default_rng(1).random((k, d))
    assert_array_equal(
        cuda_path.get(nearest_center(cuda_path.put(rows), cuda_path.put(centers))), nearest(rows, centers)
    )


@pytest.mark.parametrize("d", [2, 40])
def test_a_walk_in_several_launches(cuda_path, monkeypatch, d):
    monkeypatch.setattr(walks, "LEAST_VALUES_PER_LAUNCH", 1)
    monkeypatch.setattr(walks, "MOST_WORK_PER_LAUNCH", 1)
    rows, squared = cuda_path.put(X[:, :d]), squared_distances(X[:, :d], X[:, :d])
    assert_array_equal(cuda_path.get(NeighborIndex(rows).k_nearest(3)[1]), np.argsort(squared, kind="stable")[:, :3])
    radius = float(np.quantile(squared, 0.01))
    index = NeighborIndex(rows).within(radius)
    assert_array_equal(cuda_path.get(index.by_row(index.weigh(None, 5) >= 5)), (squared <= radius).sum(axis=1) >= 5)


@pytest.mark.skipif(not shutil.which("gcc"), reason="reading the kernels' signatures needs gcc")
def test_every_kernel_runs_with_the_argument_types_that_it_declares(cuda_path, monkeypatch):
    launched, load_kernel = set(), runtime.load_kernel

    def checked_kernel(code, name):
        def launch(grid, block, arguments):
            for argument, declared in zip(arguments, parameter_types(code)[name], strict=True):
                is_null = isinstance(argument, np.uintp) and declared.endswith("*")
                assert is_null or argument.dtype.name + "*" * (not isinstance(argument, np.generic)) == declared, name
            launched.add(name)
            load_kernel(code, name)(grid, block, arguments)

        return launch

    monkeypatch.setattr(runtime, "load_kernel", checked_kernel)
    monkeypatch.setattr(f16, "_is_trusted", {})
    for rows in (np.tile(X[:300], 4), X[:300], X[:300, :2]):
        there = cuda_path.put(rows)
        model = KMeans(4, random_state=0).fit(there)
        KMeans(260, init=rows[:260], max_iter=1).fit(there)
        GuidedFuzzyCMeans(2, n_init=1, tol=1, random_state=0).fit(there)
        DBSCAN(8.0).fit(there).predict(there, n_neighbors=2)
        HDBSCAN().fit(there)
        NearestNeighbors().fit(there).radius_neighbors()
        assert_allclose(
            cuda_path.get(silhouette_samples(there, model.labels_)),
            silhouette_samples(rows, cuda_path.get(model.labels_)),
            atol=1e-5,
        )
    assert launched == {name for file in KERNEL_FILES for name in parameter_types(runtime.source(file, "float"))}


@pytest.mark.gpu
@pytest.mark.large
@needs_real_card
def test_more_than_two_to_the_31_elements():
    import cupy

    if cupy.cuda.Device().mem_info[0] < 16e9:
        pytest.skip("needs 16 GB on the card")
    rows = cupy.zeros((4_200_000, 512), cupy.float32)
    rows[-5:] = 3
    model = KMeans(2, init=np.repeat([[0.5], [2.0]], 512, axis=1)).fit(rows)
    assert_array_equal(model.cluster_centers_.get()[:, -1], [0, 3])
    assert int(model.labels_.sum()) == 5 and model.inertia_ == 0
