"""The Davies-Bouldin and Calinski-Harabasz scores against exact arithmetic, and against scikit-learn."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import awkward_rows, blobs, peak_bytes, squared_distances
from scipy.sparse import csr_array, random_array

from gpuclust import backend, calinski_harabasz_score, davies_bouldin_score

X, GROUPS = blobs([[0, 0, 0], [4, 0, 1], [0, 5, 2], [3, 3, 9]], [30, 20, 9, 1], 1.0)
COUNTS = 1 + np.arange(len(X)) % 4


def ours(*arguments, **options):
    return calinski_harabasz_score(*arguments, **options), davies_bouldin_score(*arguments, **options)


def theirs(rows, labels):
    return sklearn.metrics.calinski_harabasz_score(rows, labels), sklearn.metrics.davies_bouldin_score(rows, labels)


def by_definition(rows, labels):
    """Both scores, with every mean and difference taken in fractions."""
    rows = np.array([[Fraction(value) for value in row] for row in rows.tolist()])
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    n, k = len(rows), len(sizes)
    means = np.array([rows[labels == label].sum(axis=0) / int(sizes[label]) for label in range(k)])
    squared = ((rows - means[labels]).astype(float) ** 2).sum(axis=1)
    between = sizes @ ((means - rows.sum(axis=0) / n).astype(float) ** 2).sum(axis=1)
    radii = np.bincount(labels, np.sqrt(squared)) / sizes
    gaps = np.sqrt(((means[:, None] - means).astype(float) ** 2).sum(axis=2))
    similarities = (radii[:, None] + radii) / np.where(gaps > 0, gaps, np.inf)
    return between / squared.sum() * (n - k) / (k - 1) if squared.any() else 1, similarities.max(axis=1).mean()


def test_the_scores_are_scikit_learns_and_weights_are_copies(path):
    assert_allclose(ours(path.put(X), path.put(GROUPS)), theirs(X, GROUPS), rtol=1e-7)
    weighted = ours(path.put(X), path.put(GROUPS), sample_weight=path.put(COUNTS))
    assert_allclose(weighted, theirs(X.repeat(COUNTS, axis=0), GROUPS.repeat(COUNTS)), rtol=1e-7)


@given(
    kind=st.sampled_from(["plain", "grid", "duplicates", "offset", "huge", "tiny", "mixed_scales"]),
    n=st.integers(6, 40),
    d=st.sampled_from([1, 2, 9, 17]),
    dtype=st.sampled_from([np.float32, np.float64]),
    k=st.integers(2, 5),
    is_weighted=st.booleans(),
    container=st.sampled_from([np.asarray, csr_array]),
    seed=st.integers(0, 2**32),
)
def test_awkward_rows_score_as_defined(host_path, kind, n, d, dtype, k, is_weighted, container, seed):
    rng = np.random.default_rng(seed)
    rows, labels = awkward_rows(kind, n, d, dtype, seed), rng.integers(-1, k, n)
    weights = rng.integers(4, size=n) if is_weighted else None
    copies = (labels >= 0) * (weights if is_weighted else 1)
    assume(1 < len(set(labels[copies > 0])) < copies.sum())
    expected = by_definition(rows.repeat(copies, axis=0), labels.repeat(copies))
    assert_allclose(ours(container(rows), labels, sample_weight=weights), expected, rtol=1e-9, atol=1e-25)


def test_a_large_offset_costs_no_digits(path):
    rows = X + np.array([1e14, 0, -1e9])
    assert_allclose(ours(path.put(rows), GROUPS), by_definition(rows, GROUPS), rtol=1e-9)


def test_sparse_rows_with_a_large_offset_and_a_cluster_of_one(host_path):
    rows = X + np.array([1e9, 2e9, -1e9])
    assert_allclose(ours(csr_array(rows), GROUPS), by_definition(rows, GROUPS), rtol=1e-9)


def test_long_integers_are_exact_or_refused():
    stamps = 1_790_000_000_000_000_000 + (40 * X).astype(np.int64)
    assert_allclose(ours(stamps, GROUPS), by_definition(stamps, GROUPS), rtol=1e-9)
    with pytest.raises(ValueError, match=r"integers past 2\*\*53"):
        davies_bouldin_score(np.where(GROUPS[:, None] == 0, stamps, -stamps), GROUPS)


@pytest.mark.parametrize("weight", [1 / len(X), 1e-200])
def test_equal_weights_under_one_change_nothing(weight):
    assert_allclose(ours(X, GROUPS, sample_weight=weight), ours(X, GROUPS), rtol=1e-12)


def test_a_row_or_a_cluster_of_no_weight_is_absent():
    is_kept = (GROUPS != 1) & (COUNTS > 1)
    found = ours(np.where(is_kept[:, None], X, np.nan), GROUPS, sample_weight=is_kept)
    assert_allclose(found, theirs(X[is_kept], GROUPS[is_kept]), rtol=1e-7)


def test_noise_is_left_out_unless_it_is_a_cluster():
    assert_allclose(ours(X, GROUPS - 1), theirs(X[GROUPS > 0], GROUPS[GROUPS > 0]), rtol=1e-7)
    assert_allclose(ours(X, GROUPS - 1, noise="cluster"), theirs(X, GROUPS), rtol=1e-7)
    assert ours(X, (GROUPS - 1).astype(np.dtypes.StringDType())) == ours(X, GROUPS - 1)


@pytest.mark.parametrize(
    "names", [list("dbca"), [3, 40, -7, 0], [0.0, 9.0, 2.0, 4.0], [2**62, 5, -(2**62), 0], np.int8([-128, 127, 0, 1])]
)
@pytest.mark.parametrize("container", [np.asarray, pd.Series, np.ndarray.tolist])
def test_any_labels_name_the_same_clusters(names, container):
    rows, groups = np.tile(X, (150, 1)), np.tile(GROUPS % 3, 150)
    groups[-1] = 3  # which a sample of the labels misses
    assert ours(pd.DataFrame(rows), container(np.asarray(names)[groups])) == pytest.approx(ours(rows, groups))


@pytest.mark.parametrize("offset", [0, 1e12])
def test_streamed_and_dask_rows_score_the_same(offset):
    da = pytest.importorskip("dask.array")
    rows, labels, weights = np.tile(X, (20, 1)) + offset, np.tile(GROUPS - 1, 20), np.tile(COUNTS, 20)
    expected = ours(rows, labels, sample_weight=weights)
    with backend.config(memory_limit=90_000):
        assert_allclose(ours(rows, labels, sample_weight=weights), expected, rtol=1e-9)
    lazy = ours(da.from_array(rows, (500, 2)), da.from_array(labels, 700), sample_weight=weights)
    assert_allclose(lazy, expected, rtol=1e-9)


def test_many_clusters_need_no_square_matrix():
    rows, labels = np.random.default_rng(0).random((8000, 2)), np.arange(8000) // 2
    with backend.config(kernels="tuned", n_threads=2):
        assert peak_bytes(lambda: ours(rows, labels)) < 8 * 4000**2 / 3
    means = (rows[::2] + rows[1::2])[:700] / 2
    radii = np.linalg.norm(rows[:1400:2] - means, axis=1)
    gaps = np.sqrt(squared_distances(means, means)) + np.diag(np.full(700, np.inf))
    expected = ((radii[:, None] + radii) / gaps).max(axis=1).mean()
    assert davies_bouldin_score(rows[:1400], labels[:1400]) == pytest.approx(expected, rel=1e-9)


def test_hashed_features_stay_sparse():
    narrow = random_array((len(X), 40), density=0.2, format="csr", rng=0)
    wide = csr_array((narrow.data, narrow.indices * 2**24, narrow.indptr), (len(X), 2**30))
    assert_allclose(ours(wide, GROUPS), by_definition(narrow.toarray(), GROUPS), rtol=1e-9)


def test_degenerate_clusters_score_as_in_scikit_learn():
    assert ours([[0.1], [0.1], [0.7], [0.7]], [0, 0, 1, 1]) == (1, 0)
    assert ours([[-1], [1], [-2], [2]], [0, 0, 1, 1]) == (0, 0)
    assert ours([[0.1], [0.7]], [0, 1], sample_weight=2) == (1, 0)


@pytest.mark.parametrize("score", [calinski_harabasz_score, davies_bouldin_score])
@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 0, 0], {}, "Number of labels is 1"),
        ([0, 1, 2], {}, "Number of labels is 3"),
        ([0, 1, 2], {"sample_weight": [0.1, 0.3, 1]}, "more samples than clusters"),
        ([0, 0, 1], {"sample_weight": [1, 1, 0]}, "Number of labels is 1"),
        ([-1, 1, 1], {}, "noise='cluster'"),
        ([-1, -1, -1], {}, "Number of labels is 0"),
        ([0, 1], {}, "one label for each row"),
        ([0, 0, 1], {"noise": "zero"}, "noise must be"),
    ],
)
def test_bad_input_is_named(score, labels, options, message):
    with pytest.raises(ValueError, match=message):
        score(np.eye(3), labels, **options)
