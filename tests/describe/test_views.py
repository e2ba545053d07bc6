"""How a `Description` prints, plots and turns into a frame."""

import pickle
from itertools import pairwise
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from reference import blobs

from gpuclust import describe, plot

X, GROUPS = blobs(9 * np.eye(3), [30, 20, 10], 1.0)
HOSTILE = ["<script>&amp;", r"$\frac{$ \(x\)", "from $5 to $9_^"]


def hostile_description():
    frame = pd.DataFrame(X, columns=HOSTILE, index=[f"<i>${row}$" for row in range(len(X))])
    return describe(frame, np.array(HOSTILE)[GROUPS])


def test_users_text_stays_text_in_a_notebook():
    found = hostile_description()
    page = ElementTree.fromstring(found._repr_html_().replace("<br>", "<br/>"))
    assert page.find(".//script") is None and page.find(".//i") is None
    cells = [["".join(cell.itertext()) for cell in row] for row in page.find("table/tbody")]
    assert [row[0] for row in cells] == sorted(HOSTILE)
    assert [row[5] for row in cells] == [f"<i>${row}$" for row in found.typical_rows]
    assert all(name in row[6] for row in cells for name in HOSTILE)
    assert all(len(text) == 1 for text in page.itertext() if "$" in text or "\\" in text)


def test_long_and_broken_text_keeps_to_its_line():
    names = ["a" * 90 + "first", "a" * 90 + "second", "two\nlines\x1b[31m"]
    text = repr(describe(X, GROUPS, feature_names=names, sample_names=["word\n" * 99] * 60, n_top=1))
    assert len(text.splitlines()) == 5 and max(map(len, text.splitlines())) < 150
    assert "first" in text and "second" in text and "two lines" in text and "\x1b" not in text


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (10, 50_000, "10 vs 25,005"),
        (1e9, 1e9 + 0.5, "1,000,000,000.00 vs 1,000,000,000.25"),
        (1e-20, 3e-20, "1e-20 vs 2e-20"),
        (1, 1 + 2e-7, "1 vs 1.0000001"),
        (-4e20, 0, "-4e+20 vs -2e+20"),
    ],
)
def test_means_have_enough_digits_to_differ(low, high, expected):
    assert f"↓ x0: {expected}\n" in repr(describe([[low], [low], [high], [high]], [0, 0, 1, 1]))


def test_hundreds_of_clusters_print_and_plot_their_largest():
    sizes = np.r_[np.full(270, 2), np.arange(3, 33)]
    rows, groups = blobs(np.random.default_rng(0).normal(size=(300, 60)), sizes, 0.1)
    found = describe(rows, groups, n_top=3)
    printed = [int(line.split()[0]) for line in repr(found).splitlines() if line[:3].isdigit()]
    assert printed == [300, *range(270, 300)] and "30 largest" in repr(found) and len(found.to_frame()) == 300
    ax = plot.description(found, ax=Figure(figsize=(8, 9)).subplots())
    assert [label.get_text() for label in ax.get_xticklabels()] == [*map(str, range(280, 300)), "all"]
    assert "20 largest" in ax.get_title() and len(ax.get_yticklabels()) <= 40 and not ax.texts


def test_frames_hold_the_whole_table():
    found = pickle.loads(pickle.dumps(describe(X, GROUPS - 1, sample_names=np.arange(60) + 100, n_top=4)))
    frame = found.to_frame()
    assert frame.index.tolist() == [0, 1, -1] and frame.feature_1.tolist() == ["x1", "x2", "x0"]
    assert_allclose(frame.mean_1, [X[group == GROUPS, group].mean() for group in (1, 2, 0)])
    assert_allclose(frame.overall_mean_1, X.mean(axis=0)[[1, 2, 0]])
    assert_allclose(frame.share, [2 / 6, 1 / 6, 3 / 6])
    assert frame.feature_4.isna().all()
    assert pl.DataFrame(found.to_dict())["typical_name"].to_list() == [*(found.typical_rows[:2] + 100), None]


def test_the_map_shows_the_differences_and_the_means_of_the_chosen_clusters():
    ax = plot.description(describe(X, GROUPS, n_top=1), clusters=[2, 0], ax=Figure().subplots())
    means = np.array([X[group == GROUPS][:, [2, 0]].mean(axis=0) for group in (2, 0)] + [X.mean(axis=0)[[2, 0]]]).T
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x2", "x0"]
    assert_allclose(ax.images[0].get_array(), (means[:, :2] - means[:, 2:]) / X.std(axis=0)[[2, 0], None])
    assert_allclose([float(text.get_text()) for text in ax.texts], means.ravel(), atol=0.05)


def test_users_text_stays_text_in_the_plot_and_names_do_not_overlap():
    plt.switch_backend("agg")
    ax = plot.description(hostile_description())
    plt.close(ax.figure)
    assert {label.get_text() for label in ax.get_yticklabels()} == set(HOSTILE)
    assert [label.get_text() for label in ax.get_xticklabels()] == [*sorted(HOSTILE), "all"]
    assert not any(label.get_parse_math() for label in ax.get_xticklabels() + ax.get_yticklabels())
    assert not any(one.overlaps(other) for one, other in pairwise(text.get_window_extent() for text in ax.texts))


@pytest.mark.parametrize(
    ("labels", "clusters", "message"), [(GROUPS, [0, 9], "holds 9"), (0 * GROUPS, None, "nothing to draw")]
)
def test_what_cannot_be_drawn_is_named(labels, clusters, message):
    with pytest.raises(ValueError, match=message):
        plot.description(describe(X, labels), clusters=clusters)
