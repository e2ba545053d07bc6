"""Sparse input gives what its dense form gives, and is never made dense."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import awkward_matrices, nearest, peak_bytes, same_partition, squared_distances
from scipy.sparse import csr_array
from sklearn.metrics import adjusted_rand_score

from gpuclust import (
    DBSCAN,
    HDBSCAN,
    PCA,
    GuidedFuzzyCMeans,
    KMeans,
    MiniBatchKMeans,
    NearestNeighbors,
    backend,
    kmeans_plusplus,
    silhouette_samples,
    silhouette_score,
)

each_metric = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


@pytest.fixture(autouse=True, params=["portable", "tuned"])
def _kernels(request):
    with backend.config(kernels=request.param):
        yield


def documents(n=240, d=90, k=4, words=12, seed=0):
    """Each topic has words of its own, and a third of a document's words are from anywhere."""
    rng, topics = np.random.default_rng(seed), np.arange(n) % k
    own = rng.integers(min(d // k, 2 * words), size=(n, words)) + topics[:, None] * (d // k)
    columns = np.where(rng.random((n, words)) < 1 / 3, rng.integers(d, size=(n, words)), own)
    return csr_array((rng.random(n * words) + 0.5, (np.repeat(np.arange(n), words), columns.ravel())), (n, d)), topics


def thinned(X):
    return X * (np.random.default_rng(0).random(X.shape) < 0.6)


X, TOPICS = documents()
DENSE, WEIGHTS = X.toarray(), np.random.default_rng(0).integers(4, size=240)


@given(rows=awkward_matrices(most_rows=90).map(thinned), k=st.sampled_from([1, 3, 17]))
def test_the_nearest_center_is_the_references(rows, k):
    model = KMeans()
    model.cluster_centers_ = centers = np.r_[rows[:k], rows[:2] / 2].astype(float)
    model.n_features_in_ = rows.shape[1]
    squared = squared_distances(rows, centers)
    assert_array_equal(model.predict(csr_array(rows)), nearest(rows, centers))
    assert_allclose(model.transform(csr_array(rows.astype(float))), np.sqrt(squared), rtol=1e-8)
    assert model.score(csr_array(rows)) == pytest.approx(-squared.min(axis=1).sum(), rel=1e-8, abs=0)


@given(rows=awkward_matrices(most_rows=90).map(thinned), k=st.integers(1, 6))
def test_searches_are_the_references(rows, k):
    squared, k = squared_distances(rows, rows), min(k, len(rows))
    index = NearestNeighbors().fit(csr_array(rows))
    assert_array_equal(index.kneighbors(rows, k)[1], np.argsort(squared, axis=1, kind="stable")[:, :k])
    radius = float(np.sqrt(np.median(squared)))
    assert_array_equal(index.radius_neighbors_graph(csr_array(rows), radius).toarray(), squared <= radius * radius)


@each_metric
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("make", [KMeans, MiniBatchKMeans])
def test_k_means(make, weights, metric):
    found, expected = (make(4, metric=metric, random_state=0).fit(x, sample_weight=weights) for x in (X, DENSE))
    assert_array_equal(found.labels_, expected.labels_)
    assert_allclose(found.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    assert found.inertia_ == pytest.approx(expected.inertia_)
    for method in ("predict", "transform", "affinity", "representatives", "score"):
        assert_allclose(getattr(found, method)(X), getattr(expected, method)(DENSE), rtol=1e-8)
    for rows in (X, DENSE, X):
        found = pickle.loads(pickle.dumps(found))
        found = found.partial_fit(rows) if make is MiniBatchKMeans else found
    assert adjusted_rand_score(expected.labels_, found.predict(X)) > 0.95


def test_seeding():
    for found, expected in zip(*(kmeans_plusplus(x, 9, random_state=0) for x in (X, DENSE)), strict=True):
        assert_array_equal(found, expected)


def test_a_stream_of_sparse_batches():
    rows, topics = documents(9000, 600)
    batches = [rows[start : start + 500] for start in range(0, 9000, 500)]
    online = MiniBatchKMeans(4, random_state=0)
    for batch in batches:
        online.partial_fit(batch)
    for model in online, MiniBatchKMeans(4, random_state=0).fit_batches(batches):
        assert adjusted_rand_score(topics, model.predict(rows)) > 0.97
        assert model.inertia_ == pytest.approx(-model.score(rows), rel=0.02)


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array", "coo_array", "lil_matrix", "dok_array", "bsr_array"])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "?"])
def test_any_format_and_dtype(kind, dtype):
    rows = (DENSE * 3).astype(dtype)
    model = KMeans(4, init=rows[:4]).fit(getattr(scipy.sparse, kind)(rows))
    assert_array_equal(model.labels_, KMeans(4, init=rows[:4]).fit(rows).labels_)
    assert model.transform(getattr(scipy.sparse, kind)(rows)).dtype == model.transform(rows).dtype


def test_wide_indices_duplicates_and_disorder_are_taken_and_left_as_they_are():
    values, columns, starts = np.array([1.0, 2, 3, 0, 9]), np.array([2, 0, 2, 1, 1]), np.array([0, 3, 4, 4, 5])
    rows = csr_array((values.copy(), columns.copy(), starts.copy()), (4, 3))
    assert_allclose(PCA(2).fit_transform(rows), PCA(2).fit_transform(rows.toarray()), atol=1e-12)
    assert rows.indices.dtype == np.int64
    assert_array_equal([rows.data, rows.indices], [values, columns])


def test_a_column_far_from_zero_costs_no_accuracy():
    rows = csr_array(np.c_[DENSE, 1.79e9 + TOPICS])
    found, expected = (KMeans(4, init=rows[:4].toarray()).fit(x) for x in (rows, rows.toarray()))
    assert_array_equal(found.labels_, expected.labels_)
    assert found.inertia_ == pytest.approx(expected.inertia_, rel=1e-9)
    assert_allclose(*(PCA(5).fit_transform(x) for x in (rows, rows.toarray())), atol=1e-9)
    assert_allclose(*(silhouette_samples(x, TOPICS) for x in (rows, rows.toarray())), atol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("n", "d", "count"), [(240, 90, 3), (240, 90, None), (40, 90, None), (40, 400, 0.5), (500, 400, 6), (400, 900, 6)]
)
def test_pca(n, d, count, weighted):
    rows, weights = documents(n, d)[0], np.arange(n) % 5 if weighted else None
    found, expected = (PCA(count).fit(x, sample_weight=weights) for x in (rows, rows.toarray()))
    for name in ("explained_variance_", "explained_variance_ratio_", "mean_", "noise_variance_"):
        assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-10)
    assert_allclose(found.transform(rows)[:, :6], expected.transform(rows.toarray())[:, :6], atol=1e-7)
    assert found.score(rows) == pytest.approx(found.score(rows.toarray()))


def test_pca_finds_repeated_variances():
    categories = np.r_[np.repeat(np.arange(8), 40), np.repeat(np.arange(8, 400), 1 + np.arange(392) % 9)]
    rows = csr_array(np.eye(400)[categories])
    assert_allclose(PCA(9).fit(rows).explained_variance_, PCA(9).fit(rows.toarray()).explained_variance_)


@each_metric
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_density_models_and_the_silhouette(metric, weights):
    new = documents(seed=1)[0]
    for model in (
        DBSCAN(0.5 if metric == "cosine" else 3.7, metric=metric),
        HDBSCAN(metric=metric, store_centers="both"),
    ):
        expected = pickle.loads(pickle.dumps(model.fit(DENSE, sample_weight=weights)))
        found = pickle.loads(pickle.dumps(model.fit(X, sample_weight=weights)))
        assert expected.labels_.max() > 0
        assert_array_equal(found.labels_, expected.labels_)
        for labels in (found.predict(new), found.predict(new.toarray()), expected.predict(new)):
            assert_array_equal(labels, expected.predict(new.toarray()))
    assert_allclose([found.centroids_, found.medoids_], [expected.centroids_, expected.medoids_], atol=1e-12)
    scores = (silhouette_samples(x, found.labels_, metric=metric, sample_weight=weights) for x in (X, DENSE))
    assert_allclose(*scores, atol=1e-9)


@pytest.mark.parametrize("form", [csr_array, np.asarray])
def test_empty_rows_under_cosine_are_absent(form):
    rows, labels = form(np.r_[np.zeros((9, 90)), DENSE]), np.r_[np.zeros(9, int), TOPICS]
    for model in DBSCAN(0.5, metric="cosine"), HDBSCAN(metric="cosine"):
        assert_array_equal(model.fit_predict(rows), np.r_[[-1] * 9, model.fit_predict(X)])
        assert_array_equal(model.predict(rows[:9]), -1)
    found, expected = (KMeans(4, init=DENSE[:4], metric="cosine").fit(x) for x in (rows, X))
    assert_allclose(found.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    assert_array_equal(found.predict(rows), found.labels_)
    assert_array_equal(found.transform(rows)[:9], 2)
    assert_array_equal(silhouette_samples(rows, labels, metric="cosine")[:9], 0)
    assert silhouette_score(rows, labels, metric="cosine") == pytest.approx(
        silhouette_score(X, TOPICS, metric="cosine")
    )
    assert NearestNeighbors(metric="cosine").fit(rows).kneighbors()[1][9:].min() >= 9


@pytest.mark.parametrize(
    "call",
    [
        KMeans(4, random_state=0).fit_transform,
        MiniBatchKMeans(4, metric="cosine", random_state=0).fit,
        PCA(3).fit_transform,
        DBSCAN(0.4, metric="cosine").fit,
        HDBSCAN().fit,
        lambda rows: NearestNeighbors().fit(rows).kneighbors(),
        lambda rows: silhouette_score(rows, np.arange(3000) % 4),
        lambda rows: silhouette_score(rows, np.arange(3000) % 4, metric="cosine"),
    ],
)
def test_it_is_never_made_dense(call):
    rows = documents(3000, 50_000)[0]  # 1.2 GB if dense
    with backend.config(n_threads=2):
        call(rows)
        assert peak_bytes(lambda: call(rows)) < 80e6


def test_the_same_bits_at_any_thread_count():
    rows, topics = documents(20_000, 2000, k=20)
    results = set()
    for n_threads in (1, 2, 5):
        with backend.config(n_threads=n_threads):
            model = KMeans(20, random_state=0).fit(rows)
        results.add(model.cluster_centers_.tobytes())
    assert len(results) == 1 and adjusted_rand_score(topics, model.labels_) > 0.95


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN.*row 2, column 1"), (np.inf, "infinity at row 2"), (2**53 + 1, r"2\*\*53")]
)
def test_a_bad_value_is_named(value, message):
    with pytest.raises(ValueError, match=message):
        KMeans(1).fit(csr_array(np.array([[1, 0], [0, 0], [0, value]])))


def test_a_matrix_with_nothing_stored():
    assert_array_equal(DBSCAN().fit_predict(csr_array((6, 3))), 0)
    assert KMeans(1).fit(csr_array((6, 3))).inertia_ == 0
    assert_array_equal(PCA(2).fit_transform(csr_array((400, 400))), 0)


def test_cupys_sparse_matrices_get_results_on_their_card(cuda_path):
    from cupyx.scipy.sparse import csr_matrix

    rows = csr_matrix(scipy.sparse.csr_matrix(X))
    model = KMeans(4, random_state=0).fit(rows)
    assert same_partition(cuda_path.get(model.labels_), KMeans(4, random_state=0).fit_predict(X))
    assert_array_equal(cuda_path.get(model.predict(rows)), cuda_path.get(model.predict(cuda_path.put(DENSE))))
    assert_allclose(cuda_path.get(PCA(2).fit(rows).transform(rows)), PCA(2).fit_transform(X))
    assert_allclose(cuda_path.get(silhouette_samples(rows, cuda_path.put(TOPICS))), silhouette_samples(X, TOPICS))
    for model in DBSCAN(3.7), HDBSCAN():
        assert_array_equal(cuda_path.get(model.fit(rows).predict(cuda_path.put(DENSE))), model.fit_predict(X))
    assert_array_equal(*(NearestNeighbors().fit(x).kneighbors(X)[1] for x in (rows, cuda_path.put(DENSE))))


def hashed(rows, n_columns=2**21):
    """The same rows, with their columns scattered among many empty ones."""
    places = np.sort(np.random.default_rng(0).choice(n_columns, rows.shape[1], replace=False))
    return csr_array((rows.data, places[rows.indices], rows.indptr), (rows.shape[0], n_columns)), places


def as_a_stream(rows):
    model = MiniBatchKMeans(4, tol=0, random_state=0)
    for start in range(0, rows.shape[0], 8):
        model.partial_fit(rows[start : start + 8])
    return model


@pytest.mark.parametrize(
    ("fit", "name"),
    [
        (lambda rows: KMeans(4, tol=0, refine=False, random_state=0).fit(rows), "cluster_centers_"),
        (lambda rows: KMeans(4, init=rows[:4].toarray(), tol=0, metric="cosine").fit(rows), "cluster_centers_"),
        (lambda rows: MiniBatchKMeans(4, refine=False, random_state=0).fit(rows), "cluster_centers_"),
        (
            lambda rows: MiniBatchKMeans(4, refine=False, random_state=0).fit_batches([rows[:3], rows[3:]]),
            "cluster_centers_",
        ),
        (lambda rows: PCA(4).fit(rows), "components_"),
        (lambda rows: HDBSCAN(store_centers="centroid").fit(rows), "centroids_"),
    ],
)
def test_empty_columns_change_no_result_and_take_no_working_memory(fit, name):
    rows, places = hashed(X)
    expected = getattr(fit(X), name)
    models = []
    assert peak_bytes(lambda: models.append(fit(rows))) < 5 * 8 * len(expected) * rows.shape[1]
    found = getattr(models[0], name)
    assert_allclose(found[:, places], expected, atol=1e-9)
    assert np.count_nonzero(found) == np.count_nonzero(found[:, places])


def test_a_stream_of_hashed_batches_takes_in_new_columns():
    rows, places = hashed(X, 2**14)
    model = as_a_stream(rows)
    assert adjusted_rand_score(TOPICS, model.predict(rows)) > 0.9
    assert model.inertia_ == pytest.approx(-model.score(rows), rel=0.02)
    assert not np.delete(model.cluster_centers_, places, axis=1).any()
    labels = model.predict(rows)
    assert np.mean(pickle.loads(pickle.dumps(model)).partial_fit(rows[:9].toarray()).predict(rows) == labels) > 0.98


def test_centres_and_new_rows_may_use_columns_that_the_other_lacks():
    rows, new = hashed(X[:40], 3000)[0], csr_array(np.roll(hashed(X[40:70], 3000)[0].toarray(), 1, axis=1) * 0.3)
    new = new + hashed(X[70:100], 3000)[0]
    found, expected = (KMeans(4, init=new[:4].toarray(), max_iter=1).fit(x) for x in (rows, rows.toarray()))
    assert_allclose(found.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    squared = squared_distances(new.toarray(), found.cluster_centers_)
    assert_array_equal(found.predict(new), squared.argmin(axis=1))
    assert_allclose(found.transform(new), np.sqrt(squared))
    for metric in "euclidean", "manhattan":
        searches = (
            NearestNeighbors(metric=metric).fit(form(rows)).kneighbors(form(new))
            for form in (csr_array, csr_array.toarray)
        )
        assert_allclose(*searches)
    found, expected = (PCA(3).fit(x) for x in (rows, rows.toarray()))
    assert_allclose(found.score_samples(new), expected.score_samples(new.toarray()))


def test_searches_take_more_columns_than_memory_could_list():
    rows = hashed(X, 2**40)[0]
    for model in DBSCAN(3.7), HDBSCAN(metric="cosine"), DBSCAN(12, metric="manhattan"):
        assert_array_equal(model.fit_predict(rows), model.fit_predict(X))
    assert silhouette_score(rows, TOPICS, metric="cosine") == pytest.approx(
        silhouette_score(X, TOPICS, metric="cosine")
    )


@pytest.mark.parametrize("index", [-1, 3, 2**30])
@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr"])
def test_an_index_out_of_range_is_named(kind, index):
    rows = csr_array(np.eye(3)).asformat(kind)
    (rows.col if kind == "coo" else rows.indices)[1] = index
    for call in KMeans(1).fit, DBSCAN(metric="precomputed").fit:
        with pytest.raises(ValueError, match="X is not a well-formed matrix"):
            call(rows)
    with pytest.raises(ValueError, match="connectivity is not a well-formed matrix"):
        GuidedFuzzyCMeans(2, connectivity=rows).fit(np.eye(3))


@pytest.mark.parametrize("has_duplicates", [False, True])
def test_predict_takes_columns_in_any_order_and_leaves_them_so(host_path, has_duplicates):
    rng = np.random.default_rng(0)
    n, d, stored = 400, 30, 6
    columns = rng.integers(d, size=(n, stored)) if has_duplicates else rng.random((n, d)).argsort()[:, :stored]
    values = rng.choice(np.float32([0.1, 0.7, 3e7, -3e7]), n * stored)
    X = csr_array((values, columns.ravel().astype(np.int32), np.arange(n + 1, dtype=np.int32) * stored), (n, d))
    clean = X.copy()
    clean.sum_duplicates()
    model = KMeans(8)
    model.cluster_centers_ = np.repeat(rng.integers(2, size=(4, d)), 2, axis=0) * 0.7  # with ties for the reference
    model.cluster_centers_[1, 0] += 1e-9
    assert_array_equal(model.predict(X), nearest(clean.toarray(), model.cluster_centers_))
    assert_array_equal(X.indices, columns.ravel())
