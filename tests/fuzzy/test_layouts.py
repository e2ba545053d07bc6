"""GF-FCM on grids and graphs."""

import pickle
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from literal_gf_fcm import literal_filter
from numpy.testing import assert_allclose, assert_array_equal
from reference import peak_bytes
from scipy.ndimage import convolve, median_filter
from sklearn.datasets import load_sample_image
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.metrics import adjusted_rand_score

from gpuclust import FuzzyCMeans, GuidedFuzzyCMeans, backend
from gpuclust._algorithms.fuzzy.denoising import denoised, fit_noise_model
from gpuclust._algorithms.fuzzy.filter import GuidedFilter
from gpuclust._algorithms.fuzzy.noise import noise_variances
from gpuclust._algorithms.fuzzy.windows import layout_of, layout_windows
from gpuclust._data.in_memory import Rows
from gpuclust._ops.fuzzy import Windows, box_sums


def within(shape, radius, order=np.inf):
    places = np.array(list(product(*map(range, shape))))
    return np.linalg.norm(places[:, None] - places, order, axis=2) <= radius


def stripes(shape=(24, 30), noise=0.5, seed=0):
    bands = np.broadcast_to(np.arange(shape[-1]) * 3 // shape[-1], shape).ravel()
    return np.eye(3)[bands] + np.random.default_rng(seed).normal(0, noise, (len(bands), 3)), bands


def fitted(path, X, sample_weight=None, **parameters):
    return GuidedFuzzyCMeans(3, n_init=2, random_state=0, **parameters).fit(path.put(X), sample_weight=sample_weight)


@pytest.mark.parametrize("as_graph", [False, True])
@pytest.mark.parametrize(("shape", "radius"), [((7, 9), 1), ((7, 9), 2), ((3, 4, 5), 1), ((20,), 3), ((1, 6), 9)])
def test_the_filter_follows_the_literal_equations(path, shape, radius, as_graph):
    rng, n = np.random.default_rng(0), np.prod(shape)
    X, values, weights = rng.normal(1e3, 1, (n, 3)), rng.dirichlet(np.ones(4), n), rng.dirichlet(np.ones(3))
    graph = scipy.sparse.coo_array(np.triu(within(shape, 1)) * 0.3)
    rows, ridges = Rows(path.put(X)), np.array([0.01, 0.1, 1])
    with rows:
        layout = layout_of(None, graph, radius, rows) if as_graph else layout_of(shape, None, radius, rows)
        guided = GuidedFilter(layout_windows(layout), rows.X, rows.origin, path.put(weights), path.put(ridges))
        found = guided.apply(path.put(values))
    windows = [np.flatnonzero(row) for row in within(shape, radius)]
    assert_allclose(path.get(found), literal_filter(X - 1e3, windows, values, weights, ridges), atol=1e-10)


@pytest.mark.parametrize(("dtype", "atol"), [("f4", 1e-6), ("f8", 1e-10)])
@pytest.mark.parametrize("has_hub", [False, True])
def test_a_masked_graph_follows_the_literal_equations_by_blocks_or_by_means(path, has_hub, dtype, atol):
    rng, links = np.random.default_rng(0), within((8, 10), 1, order=1)
    links[7, :] = links[:, 7] = np.arange(80) == 7  # a row with no neighbours
    if has_hub:
        links[33, :] = links[:, 33] = True
    is_present = np.arange(80) % 6 > 0
    X = np.where(is_present[:, None], rng.normal(size=(80, 3)), 1e20).astype(dtype)
    values, weights, ridges = rng.dirichlet(np.ones(4), 80).astype(dtype), rng.dirichlet(np.ones(3)), np.full(3, 0.01)
    with Rows(path.put(X), path.put(is_present * 1.0)) as rows:
        windows = layout_windows(layout_of(None, scipy.sparse.csr_array(links), 1, rows))
        guided = GuidedFilter(windows, rows.X, rows.origin, path.put(weights), path.put(ridges))
        found = path.get(guided.apply(path.put(values)), dtype)
    assert isinstance(guided.windows, Windows) != has_hub
    members = [np.flatnonzero(row) for row in links[is_present][:, is_present]]
    expected = literal_filter(X[is_present].astype(float), members, values[is_present].astype(float), weights, ridges)
    assert_allclose(found[is_present], expected, atol=atol, rtol=0)
    assert_array_equal(found[~is_present], values[~is_present])


def test_a_hub_does_not_make_memory_grow_with_its_window():
    X, graph = stripes((60, 60))[0], scipy.sparse.lil_array(grid_to_graph(60, 60))
    graph[0, :100] = 1
    model = GuidedFuzzyCMeans(3, connectivity=graph.tocsr(), n_init=1, random_state=0).fit(X)
    assert peak_bytes(lambda: model.fit(X)) < 2000 * len(X)


def test_a_graph_keeps_the_window_means_where_blocks_would_pass_the_memory_limit():
    X = stripes()[0]
    model = GuidedFuzzyCMeans(3, connectivity=grid_to_graph(24, 30), n_init=1, random_state=0)
    expected = model.fit(X).memberships_
    with backend.config(memory_limit=600_000):
        assert_allclose(model.fit(X).memberships_, expected, atol=1e-8)


@pytest.mark.parametrize("radius", [1, 3])
def test_the_noise_is_estimated_for_each_feature(radius):
    rows = Rows(np.random.default_rng(0).normal(0, [1, 5, 0], (40_000, 3)))
    size = (2 * radius + 1) ** 2
    found = noise_variances(layout_windows(layout_of((200, 200), None, radius, rows)), rows.X, rows.origin)
    assert_allclose(found, np.array([1, 25, 0]) * (size - 1) / size, rtol=0.05)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "layout",
    [{"grid": (24, 30)}, {"grid": (2, 12, 30), "passes": "auto"}, {"connectivity": grid_to_graph(24, 30), "radius": 2}],
    ids=["image", "volume", "graph"],
)
def test_noisy_stripes_are_found_and_predicted(path, layout, dtype):
    X, bands = stripes()
    X, model = X.astype(dtype), fitted(path, X.astype(dtype), **layout)
    assert adjusted_rand_score(bands, FuzzyCMeans(3, random_state=0).fit_predict(X)) < 0.7
    assert adjusted_rand_score(bands, path.get(model.labels_)) > 0.9
    assert_array_equal(path.get(model.predict_proba(path.put(X))), path.get(model.memberships_, dtype))
    assert_allclose(path.get(model.memberships_).sum(axis=1), 1, rtol=1e-6)
    loaded = pickle.loads(pickle.dumps(model))
    assert np.mean(loaded.predict(stripes(seed=1)[0]) == loaded.labels_) > 0.93
    assert_array_equal(loaded.predict(np.eye(3), grid=()), loaded.labels_[[5, 15, 25]])


@pytest.mark.parametrize("variant", [{}, {"weighted": True, "kernel": "rbf"}, {"metric": "cosine"}], ids=str)
def test_rows_of_weight_zero_are_in_no_window(path, variant):
    (X, _), is_present = stripes((12, 15)), np.arange(180) < 150
    masked = fitted(path, np.where(is_present[:, None], X, 1e20), is_present, grid=(12, 15), **variant)
    cropped = fitted(path, X[:150], np.ones(150), grid=(10, 15), **variant)
    assert_allclose(path.get(masked.memberships_)[:150], path.get(cropped.memberships_), atol=1e-8)


def test_equal_rows_in_different_places_stay_apart(path):
    X, _ = stripes()
    X[[12 * 30 + 5, 12 * 30 + 25]] = [0.5, 0, 0.5]
    labels = path.get(fitted(path, X, grid=(24, 30)).labels_).reshape(24, 30)
    assert labels[12, 5] == labels[0, 0] != labels[0, -1] == labels[12, 25]


def test_a_clean_picture_keeps_a_thin_line(path):
    regions = np.zeros((20, 20), int)
    regions[:, 5], regions[12:, 12:] = 1, 2
    labels = path.get(fitted(path, regions.reshape(-1, 1) * 1.0, grid=(20, 20)).labels_)
    assert adjusted_rand_score(regions.ravel(), labels) == 1


def test_no_passes_is_plain_fuzzy_c_means(path):
    X, _ = stripes()
    plain = FuzzyCMeans(3, n_init=2, random_state=0).fit(X)
    assert_allclose(path.get(fitted(path, X, grid=(24, 30), passes=0).memberships_), plain.memberships_, atol=1e-8)


@pytest.mark.parametrize("noise", [15, 50])
def test_a_noisy_photograph_beats_a_median(noise):
    photo = load_sample_image("china.jpg")[::2, ::2].astype(np.float32)
    noisy = photo + np.random.default_rng(0).normal(0, noise, photo.shape).astype(np.float32)
    clean, median = (
        FuzzyCMeans(4, n_init=1, random_state=0).fit_predict(image.reshape(-1, 3))
        for image in (photo, median_filter(noisy, (3, 3, 1)))
    )
    model = GuidedFuzzyCMeans(4, grid=photo.shape[:2], n_init=1, random_state=0).fit(noisy.reshape(-1, 3))
    assert adjusted_rand_score(clean, model.labels_) > adjusted_rand_score(clean, median) + 0.05


@pytest.mark.parametrize(("shape", "n_columns"), [((9, 700), 1), ((5, 4, 6), 3), ((33,), 20), ((1, 1), 2)])
@pytest.mark.parametrize("radius", [1, 4])
def test_box_sums(path, shape, n_columns, radius):
    values = np.random.default_rng(0).random((*shape, n_columns))
    expected = convolve(values, np.ones([2 * radius + 1] * len(shape) + [1]), mode="constant")
    found = box_sums(path.put(values.reshape(-1, n_columns)), list(shape), radius)
    assert_allclose(path.get(found), expected.reshape(-1, n_columns))


@pytest.mark.parametrize("is_shared", [False, True])
def test_denoising_keeps_edges_and_knows_noise_that_the_channels_share(path, is_shared):
    clean = np.repeat(stripes((40, 60), noise=0)[1][:, None] * 1.0, 3, axis=1)
    X = clean + np.random.default_rng(0).normal(0, 0.2, (len(clean), 1 if is_shared else 3))
    with Rows(path.put(X)) as rows:
        windows = layout_windows(layout_of((40, 60), None, None, rows))
        model = fit_noise_model(windows, rows.X, rows.origin, noise_variances(windows, rows.X, rows.origin))
        found, flatness = map(path.get, denoised(windows, rows.X, rows.origin, model))
    assert len(model.variances) == (1 if is_shared else 3) and np.std(found - clean) < 0.2 / 3
    assert flatness.reshape(40, 60)[:, 19:21].max() < 0.2 and flatness.reshape(40, 60)[:, 5:15].mean() > 0.7


def test_a_grid_model_of_format_3_still_predicts_its_own_memberships(path):
    model = pickle.loads((Path(__file__).parents[1] / "pickles/grid-format3.pickle").read_bytes())
    X = stripes((8, 9))[0]
    assert_allclose(path.get(model.predict_proba(path.put(X))), model.memberships_, atol=1e-9)


def test_memory_does_not_grow_with_the_radius():
    X = stripes((300, 300))[0].astype(np.float32)
    model = GuidedFuzzyCMeans(3, grid=(300, 300), radius=40, n_init=1, random_state=0).fit(X)
    assert peak_bytes(lambda: model.fit(X)) < 450 * len(X)


def test_a_grid_and_a_graph_exclude_each_other():
    with pytest.raises(ValueError, match="not both"):
        GuidedFuzzyCMeans(2, grid=(2, 2), connectivity=np.eye(4)).fit(np.eye(4))


@pytest.mark.parametrize("background", [-5.0, 0.0, -9999.0])
@pytest.mark.parametrize("n_blank_lines", [10, 25, 200])
def test_the_noise_is_judged_without_blank_regions(background, n_blank_lines):
    noisy = np.random.default_rng(0).normal(3, 0.5, (60, 80))
    rows = Rows(np.r_[np.full((n_blank_lines, 80), background), noisy].reshape(-1, 1))
    windows = layout_windows(layout_of((n_blank_lines + 60, 80), None, 2, rows))
    assert noise_variances(windows, rows.X, rows.origin) == pytest.approx([0.25 * 24 / 25], rel=0.1)


def test_a_drawing_with_fine_detail_has_no_noise():
    page = np.ones((60, 80))
    page[10:40, 10:70] = np.random.default_rng(0).random((30, 60)) > 0.2
    rows = Rows(page.reshape(-1, 1))
    assert noise_variances(layout_windows(layout_of(page.shape, None, 2, rows)), rows.X, rows.origin) == [0]


def test_an_image_of_another_shape_is_filtered_on_its_own_grid(path):
    model = fitted(path, stripes()[0], grid=(24, 30))
    X, bands = stripes((20, 45), seed=1)
    assert adjusted_rand_score(bands, path.get(model.predict(path.put(X), grid=(20, 45)))) > 0.9
    assert adjusted_rand_score(bands, path.get(model.predict(path.put(X), grid=()))) < 0.7
    graph = scipy.sparse.coo_array(within((20, 45), 1))
    assert_allclose(
        *(
            path.get(model.predict_proba(path.put(X), **places))
            for places in ({"grid": (20, 45)}, {"connectivity": graph})
        ),
        atol=1e-8,
    )
    for call in model.predict, model.predict_proba, model.score:
        with pytest.raises(ValueError, match="Pass their grid="):
            call(path.put(X))


def test_a_masked_image_may_hold_nan(path):
    X, is_present = stripes()[0], np.arange(720) % 30 > 3
    masked = path.put(np.where(is_present[:, None], X, np.nan))
    model = GuidedFuzzyCMeans(3, grid=(24, 30), n_init=1, random_state=0).fit(masked, sample_weight=is_present)
    labels = path.get(model.labels_)
    assert_array_equal(labels < 0, ~is_present)
    assert_array_equal(path.get(model.predict(masked)), labels)
    assert_array_equal(path.get(model.predict(masked, grid=(24, 30), sample_weight=is_present)), labels)


@pytest.mark.parametrize("variant", [{}, {"kernel": "rbf"}], ids=str)
def test_max_filter_iter_moves_the_centres_with_the_filter_on(path, variant):
    X, bands = stripes()
    once, model = (fitted(path, X, grid=(24, 30), max_filter_iter=count, **variant) for count in ("auto", 50))
    assert once.n_iter_ < model.n_iter_ < once.n_iter_ + 50
    assert adjusted_rand_score(bands, path.get(model.labels_)) > 0.9
    assert_array_equal(path.get(model.predict_proba(path.put(X))), path.get(model.memberships_))
    with pytest.warns(ConvergenceWarning, match="Raise max_filter_iter"):
        fitted(path, X, grid=(24, 30), max_filter_iter=1, **variant)


@pytest.mark.parametrize("contrast", [0, 1e-30])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_fit_on_a_blank_image_gives_memberships_to_any_other(path, contrast):
    blank = contrast * np.random.default_rng(0).random((120, 2))
    model = GuidedFuzzyCMeans(2, grid=(12, 10), random_state=0).fit(path.put(blank))
    assert_allclose(path.get(model.predict_proba(path.put(blank + 0.1))), 0.5, atol=1e-6)
