"""What is particular to the CUDA path: its stages, its waits, its check of a new card, and running out of memory."""

import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import ml_dtypes
import numpy as np
import pytest
import standin
from cards import needs_counts, needs_real_card
from hypothesis import given
from hypothesis import strategies as st
from kernel_sources import KERNEL_FILES, parameter_types
from numpy.testing import assert_allclose, assert_array_equal
from reference import awkward_matrices, awkward_rows, blobs, nearest, some_centers, squared_distances

from bench.workloads import mixture
from gpuclust import (
    DBSCAN,
    HDBSCAN,
    PCA,
    GaussianMixture,
    GuidedFuzzyCMeans,
    KMeans,
    NearestNeighbors,
    kmeans_plusplus,
    silhouette_samples,
)
from gpuclust._index.tree import TreeIndex
from gpuclust._ops import cuda
from gpuclust._ops.cuda import distance_sums as cuda_distance_sums
from gpuclust._ops.cuda import f16, narrow, runtime, staged
from gpuclust._ops.cuda import products as cuda_products
from gpuclust._ops.cuda.frames import CardFrame
from gpuclust._ops.distances import Measure, distance_sums
from gpuclust._ops.nearest import AssignmentOnBestPath, nearest_center
from gpuclust._ops.products import fused_products
from gpuclust._ops.shared.rounding import frame_of
from gpuclust._ops.sums import binning_of, label_sums
from gpuclust._runtime.tiles import fill_by_tiles

X = blobs(np.random.default_rng(0).normal(0, 3, (6, 40)), 100, 1.0)[0].astype(np.float32)


def staged_search(rows, k, keeps_bounds):
    return staged.StagedSearch(rows, k, CardFrame(frame_of(rows), rows), keeps_bounds)


def left_by_each_stage(path, search, rows, centers):
    """Return how many rows were left by the bounds, by f16 and by float32, and how many were contested."""
    assert_array_equal(path.get(search.nearest(path.put(centers))), nearest(rows, centers))
    return path.get(search.lengths)[:4].tolist()


def test_each_stage_passes_on_only_what_it_cannot_settle(tensor_path):
    centers = KMeans(6, random_state=0, device="cpu").fit(X).cluster_centers_
    search = staged_search(tensor_path.put(X), 6, keeps_bounds=True)
    for moved in (centers, centers + 0.01):  # f16 settles all, and then the bounds do
        assert left_by_each_stage(tensor_path, search, X, moved) == [0, 0, 0, 0]
    assert left_by_each_stage(tensor_path, search, X, centers[::-1]) == [600, 0, 0, 0]

    rows = np.r_[np.zeros((1, 40)), np.eye(40)[:3]]
    for gap, expected in ((3e-3, [0, 1, 0, 0]), (0.0, [0, 1, 1, 0])):
        three = np.eye(40)[:3] * (1 + gap * np.array([[0.2], [0], [0.1]]))
        search = staged_search(tensor_path.put(rows), 3, keeps_bounds=False)
        assert left_by_each_stage(tensor_path, search, rows, three) == expected


def test_rows_between_a_few_centers_are_never_searched_again(tensor_path):
    """Each group has four centres, whose numbers give them to four different threads."""
    rng = np.random.default_rng(0)
    means = KMeans(6, random_state=0, device="cpu").fit(X).cluster_centers_
    centers = np.repeat(means, 8, axis=0) + 100 * (np.arange(48) % 2)[:, None]
    search = staged_search(tensor_path.put(X), 48, keeps_bounds=True)
    for _ in range(4):
        left = left_by_each_stage(tensor_path, search, X, centers + 0.05 * rng.standard_normal(centers.shape))
    assert left[:3] == [0, 0, 0] and left[3] > 500


@pytest.mark.parametrize(("n", "d", "k"), [(1300, 20, 130), (700, 130, 300), (300, 700, 3), (130, 800, 3)])
def test_a_few_blocks_take_many_rows_and_centers_in_turn(cuda_path, monkeypatch, n, d, k):
    monkeypatch.setattr(staged, "multiprocessors", lambda _: 2)
    rows = awkward_rows("two_far_groups" if d == 20 else "plain", n, d, np.float32)
    centers = some_centers(rows, k, np.random.default_rng(0))
    left_by_each_stage(cuda_path, staged_search(cuda_path.put(rows), k, keeps_bounds=False), rows, centers)


@given(X=awkward_matrices(most_rows=4000), k=st.sampled_from([4, 9, 70, 256]), weighted=st.booleans())
def test_the_grid_gives_the_references_labels_and_exact_sums(cuda_path, monkeypatch, X, k, weighted):
    monkeypatch.setattr(narrow, "LEAST_GRID_ROWS", 1)
    monkeypatch.setattr(narrow, "MOST_CELLS", {1: 200, 2: 300, 3: 400})
    monkeypatch.setattr(narrow, "multiprocessors", lambda _: 1)
    X, rng = X[:, :3].copy(), np.random.default_rng(k)
    weights = rng.choice([0, 1e-12, 0.3, 1.7], len(X)) if weighted else None
    centers, binning = some_centers(X, k, rng), binning_of(X, weights)
    search = AssignmentOnBestPath(cuda_path.put(X), cuda_path.put(weights), k, binning, 0)
    for step in (0, 1e-7, 0.1):
        centers = centers + step * (some_centers(X, k, rng) - centers)
        labels = nearest(X, centers).astype(np.int32)
        assert_array_equal(cuda_path.get(search.nearest(cuda_path.put(centers))), labels)
    assert_array_equal(cuda_path.get(search.sums()), label_sums(X, weights, k, binning).update(labels))
    assert_array_equal(cuda_path.get(nearest_center(cuda_path.put(X), cuda_path.put(centers))), labels)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("d", "k"), [(3, 5), (9, 5), (40, 6), (37, 140)])
def test_16_bit_rows_give_what_their_values_give_in_float32(tensor_path, dtype, d, k):
    short = (X[:, :d] * 10.0 ** np.linspace(-7, 1, d)).astype(getattr(ml_dtypes, dtype, dtype))
    rows, on_card = short.astype(np.float32), tensor_path.put(short)
    model, expected = (KMeans(k, max_iter=3, random_state=0).fit(x) for x in (on_card, rows))
    assert_array_equal(tensor_path.get(model.cluster_centers_, np.float64), expected.cluster_centers_)
    assert_array_equal(tensor_path.get(model.predict(on_card), np.int32), expected.labels_)
    assert_allclose(tensor_path.get(model.transform(on_card), np.float32), expected.transform(rows), rtol=1e-4)
    assert model.inertia_ == expected.inertia_ == -model.score(on_card)


@pytest.mark.parametrize(("bad", "name"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e141, "overflow")])
@pytest.mark.parametrize(("d", "k"), [(2, 5), (5, 5), (2, 300), (9, 5), (40, 5)])
def test_the_search_itself_finds_bad_values(tensor_path, monkeypatch, bad, name, d, k):
    monkeypatch.setattr(narrow, "LEAST_GRID_ROWS", 1)
    monkeypatch.setattr(narrow, "MOST_CELLS", {2: 300})
    model = KMeans(k, init=X[:k, :d], max_iter=1, device="cpu").fit(X[:, :d]).set_params(device=None)
    rows = X[:, :d].astype(np.float64 if name == "overflow" else np.float32)
    rows[[431, 555], -1] = bad
    with pytest.raises(ValueError, match=f"(?=.*{name}).*row 431, column {d - 1}"):
        model.predict(tensor_path.put(rows))


def test_a_card_whose_group_products_are_wrong_uses_the_other_tensor_kernels(cuda_path, monkeypatch):
    if runtime.compute_capability(cuda_path.put(X)) != staged.HOPPER_CAPABILITY:
        pytest.skip("needs sm_90")
    source = runtime.source
    monkeypatch.setattr(runtime, "source", lambda *which: source(*which).replace("(chunk ^ row % 8)", "chunk"))
    monkeypatch.setattr(f16, "_is_trusted", {})
    with pytest.warns(RuntimeWarning, match="Hopper's kernels failed their check.*other tensor-core kernels"):
        labels = KMeans(6, init=X[:6]).fit_predict(cuda_path.put(X))
    assert_array_equal(cuda_path.get(labels), KMeans(6, init=X[:6]).fit_predict(X))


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
@pytest.mark.parametrize(("d", "k", "most_calls"), [(3, 5, 5), (7, 50, 5), (8, 5, 9), (40, 5, 11)])
def test_a_lloyd_iteration_is_a_few_calls_and_a_small_copy_and_seldom_waits(cuda_path, d, k, most_calls, weight):
    rows = np.random.default_rng(0).random((1500, d))
    on_card, models = cuda_path.put(rows), [KMeans(k, init=rows[:k], max_iter=n, tol=0) for n in (2, 9)]
    short, long = (device_calls(lambda model=model: model.fit(on_card, sample_weight=weight)) for model in models)
    assert models[1].n_iter_ == 9 and long.waits - short.waits <= 2
    assert long.device_calls - short.device_calls <= 7 * most_calls
    assert sum(copy.n_bytes for copy in long.copies) - sum(copy.n_bytes for copy in short.copies) == 7 * 16 * k


def bytes_moved(work):
    return sum(launch.work.n_bytes for launch in device_calls(work).launches)


@needs_counts
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_predict_reads_wide_rows_once(tensor_path, dtype):
    rows = blobs(np.random.default_rng(0).normal(0, 3, (8, 128)), 1000, 1.0)[0].astype(dtype)
    model, on_card = KMeans(8, random_state=0).fit(rows), tensor_path.put(rows)
    assert rows.nbytes < bytes_moved(lambda: model.predict(on_card)) < 1.3 * rows.nbytes


@needs_counts
@pytest.mark.parametrize(("n", "d", "most"), [(4000, 128, 1), (40_000, 3, 2)])
def test_a_late_iteration_moves_few_bytes(cuda_path, monkeypatch, n, d, most):
    monkeypatch.setattr(narrow, "LEAST_GRID_ROWS", 1)
    monkeypatch.setattr(narrow, "MOST_CELLS", {3: 4096})
    rows = mixture(n, d, 8)
    start, on_card = KMeans(16, init=rows[:16], max_iter=8).fit(rows).cluster_centers_, cuda_path.put(rows)
    models = [KMeans(16, init=start, max_iter=n_iter, tol=0) for n_iter in (2, 3)]
    short, long = (bytes_moved(lambda model=model: model.fit(on_card)) for model in models)
    assert models[1].n_iter_ == 3 and 0 < long - short < most * rows.nbytes


@needs_counts
def test_a_short_fit_of_many_clusters_makes_few_calls(cuda_path):
    on_card = cuda_path.put(mixture(1000, 16, 100))
    calls = device_calls(lambda: KMeans(200, refine=False, max_iter=2, random_state=0).fit(on_card))
    assert calls.device_calls < 400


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

    for found in iter_modules(cuda.__path__):  # one that was first imported during the test would keep `scarce`
        import_module(f"{cuda.__name__}.{found.name}")
    monkeypatch.setattr(runtime, "empty", scarce)
    return refused


def test_out_of_memory_retries_with_smaller_tiles(cuda_path, monkeypatch):
    monkeypatch.setattr(staged, "MOST_HOPPER_FEATURES", 0)  # which needs no tiles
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
    monkeypatch.setattr(runtime, "MOST_FLOAT32_WORK", 1)
    monkeypatch.setattr(runtime, "multiprocessors", lambda _: 2)
    rows, squared = cuda_path.put(X[:, :d]), squared_distances(X[:, :d], X[:, :d])
    assert_array_equal(cuda_path.get(TreeIndex(rows).k_nearest(3)[1]), np.argsort(squared, kind="stable")[:, :3])
    radius = float(np.quantile(squared, 0.01))
    index = TreeIndex(rows).within(radius)
    assert_array_equal(cuda_path.get(index.by_row(index.weigh(None, 5) >= 5)), (squared <= radius).sum(axis=1) >= 5)


@pytest.mark.skipif(not shutil.which("gcc"), reason="reading the kernels' signatures needs gcc")
def test_every_kernel_runs_with_the_argument_types_that_it_declares(cuda_path, monkeypatch):
    launched, load_kernel = set(), runtime.load_kernel

    def checked_kernel(code, name):
        def launch(grid, block, arguments, **options):
            for argument, declared in zip(arguments, parameter_types(code)[name], strict=True):
                is_null = isinstance(argument, np.uintp) and declared.endswith("*")
                assert is_null or argument.dtype.name + "*" * (not isinstance(argument, np.generic)) == declared, name
            launched.add(name)
            load_kernel(code, name)(grid, block, arguments, **options)

        return launch

    monkeypatch.setattr(runtime, "load_kernel", checked_kernel)
    monkeypatch.setattr(f16, "_is_trusted", {})
    monkeypatch.setattr(narrow, "LEAST_GRID_ROWS", 300)
    monkeypatch.setattr(narrow, "MOST_CELLS", {2: 300})
    NearestNeighbors().fit(cuda_path.put(np.tile(X, 2))).kneighbors(cuda_path.put(np.tile(X[:5], 2)))
    for rows in (np.tile(X[:300], 4), X[:300], X[:300, :2]):
        there = cuda_path.put(rows)
        with monkeypatch.context() as without_hopper:
            without_hopper.setattr(staged, "MOST_HOPPER_FEATURES", 0)
            KMeans(4, init=rows[:4], max_iter=1).fit(there[:299])
        model = KMeans(4, random_state=0).fit(there)
        KMeans(260, init=rows[:260], max_iter=1).fit(there)
        GuidedFuzzyCMeans(2, n_init=1, tol=1, random_state=0).fit(there)
        GaussianMixture(2, covariance_type="diag", means_init=rows[:2], tol=9).fit_predict(there)
        DBSCAN(8.0).fit(there).predict(there, n_neighbors=2)
        HDBSCAN().fit(there).predict(there)
        PCA(2).fit(there)
        NearestNeighbors().fit(there).radius_neighbors()
        assert_allclose(
            cuda_path.get(silhouette_samples(there, model.labels_)),
            silhouette_samples(rows, cuda_path.get(model.labels_)),
            atol=1e-5,
        )
    is_hopper = runtime.compute_capability(there) == staged.HOPPER_CAPABILITY
    files = [file for file in KERNEL_FILES if is_hopper or "hopper" not in file]
    files = [file for file in files if runtime.compute_capability(there) >= 90 or "f64" not in file]
    assert launched == {name for file in files for name in parameter_types(runtime.source(file, "float"))}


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


@pytest.mark.parametrize("kind", ["plain", "two_far_groups", "duplicates"])
def test_mirrored_distance_sums_are_those_of_all_pairs(tensor_path, monkeypatch, kind):
    monkeypatch.setattr(cuda_distance_sums, "LEAST_MIRRORED_ROWS", 1)
    monkeypatch.setattr(cuda_distance_sums, "QUERY_BATCH", 512)
    rows = awkward_rows(kind, 1300, 20, np.float32)
    groups = np.repeat(np.arange(4, dtype=np.int32), [700, 1, 299, 300])
    sums = distance_sums(tensor_path.put(rows), None, tensor_path.put(groups), 4, Measure.CHORD, n_queries=1300)
    assert sums.mirrors
    expected = np.sqrt(squared_distances(rows, rows)) @ (groups[:, None] == np.arange(4))
    assert_allclose(tensor_path.get(sums.from_rows(tensor_path.put(np.arange(1300)))), expected, rtol=1e-4)


@pytest.mark.parametrize(("n", "d", "dtype"), [(700, 32, np.float32), (45, 129, np.float64), (300, 260, np.float32)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_fused_products_have_float64s_accuracy(cuda_path, monkeypatch, n, d, dtype, is_weighted):
    monkeypatch.setattr(cuda_products, "FULL_GRID", 2)
    monkeypatch.setattr(cuda_products, "MOST_STRIPE_ROWS", 200)
    rng = np.random.default_rng(0)
    rows = (1e4 + rng.normal(size=(n, d))).astype(dtype)
    weights = rng.choice([0, 0.3, 7], n) if is_weighted else np.ones(n)
    origin = rows[0].astype(float)
    found = fused_products(*map(cuda_path.put, (rows, origin, weights if is_weighted else None)))
    if runtime.compute_capability(cuda_path.put(rows)) < 90:
        assert found is None
        return
    offsets = rows - origin
    assert_allclose(cuda_path.get(found[0]), weights @ offsets, atol=1e-10)
    assert_allclose(cuda_path.get(found[1]), offsets.T * weights @ offsets, atol=1e-10)


@pytest.mark.parametrize("shape", [(400, 256), (260, 300)])
@pytest.mark.parametrize("count", [3, None])
def test_pca_solved_on_the_card_is_that_of_the_host(cuda_path, shape, count):
    rows = mixture(*shape, 5)
    model, expected = PCA(count).fit(cuda_path.put(rows)), PCA(count).fit(rows)
    assert_allclose(cuda_path.get(model.explained_variance_), expected.explained_variance_, rtol=1e-9, atol=1e-12)
    assert_allclose(cuda_path.get(model.components_)[:3], expected.components_[:3], atol=1e-9)
