"""The examples run, and show what they claim."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from cards import ON_REAL_CARD
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from reference import nearest
from sklearn.datasets import load_sample_image

import gpuclust

ROOT = Path(__file__).parent.parent


def test_the_photo_example_saves_a_picture_in_64_colours(tmp_path, capsys):
    runpy.run_path(ROOT / "examples" / "photo.py")["main"](tmp_path / "china.png", device="cpu")
    ours, theirs = map(float, re.findall(r"inertia ([\d.]+)", capsys.readouterr().out))
    assert ours < 1.005 * theirs
    with Image.open(tmp_path / "china.png") as picture:
        before, after = np.hsplit(np.asarray(picture).astype(int), 2)
    assert len(np.unique(after.reshape(-1, 3), axis=0)) == 64
    assert np.abs(before - after).mean() < 6


def test_the_segmentation_example_gains_from_the_grid(tmp_path, capsys):
    runpy.run_path(ROOT / "examples" / "segment.py")["main"](tmp_path / "segments.png")
    plain, guided = map(float, re.findall(r"CMeans +([\d.]+)", capsys.readouterr().out))
    assert guided > plain + 0.2 and (tmp_path / "segments.png").exists()


def test_the_text_example_finds_topics_and_near_duplicates(tmp_path, capsys):
    runpy.run_path(ROOT / "examples" / "texts.py")["main"](tmp_path / "texts.png")
    printed = capsys.readouterr().out
    assert len(re.findall(r"(?m)^ +\d+  \w+, \w+, \w+", printed)) == 7 and "file" in printed
    assert int(re.search(r"(\d+) pairs", printed)[1]) > 0 and (tmp_path / "texts.png").exists()


def test_the_photograph_on_cupy_agrees_with_numpy(cuda_path):
    photo = load_sample_image("china.jpg")
    pixels = (photo if ON_REAL_CARD else photo[180:220, 250:300]).reshape(-1, 3).astype(np.float32) / 255
    on_card = cuda_path.put(pixels)
    model, on_host = (gpuclust.KMeans(64, random_state=0).fit(rows) for rows in (on_card, pixels))
    assert_array_equal(cuda_path.get(model.labels_), nearest(pixels, cuda_path.get(model.cluster_centers_)))
    assert model.inertia_ == pytest.approx(on_host.inertia_, rel=0.02)

    start = gpuclust.kmeans_plusplus(pixels, 64, random_state=0)[0] + np.random.default_rng(0).normal(0, 1e-4, (64, 3))
    model, on_host = (gpuclust.KMeans(64, init=start).fit(rows) for rows in (on_card, pixels))
    assert_array_equal(cuda_path.get(model.labels_), on_host.labels_)
    assert_allclose(cuda_path.get(model.cluster_centers_), on_host.cluster_centers_, rtol=1e-12)


def test_the_tour(tmp_path, capsys):
    runpy.run_path(ROOT / "examples" / "tour.py")["main"](tmp_path / "tour.png")
    printed = capsys.readouterr().out
    assert "k=5," in printed and "2 clusters" in printed and (tmp_path / "tour.png").exists()
    assert "[200 200 200 200 200 200]" in printed and "proline" in printed


def test_representatives_beat_random_labels():
    found = runpy.run_path(ROOT / "examples" / "few_labels.py")["measure"](0)
    assert found["propagated to 80% of each cluster"][0] > found["50 random labels"][0] + 0.03


def run_examples(page):
    """A page's examples build on each other. Returns the names that they define."""
    names = {"__name__": "__main__"}
    for code in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S):
        exec(code, names)
    return names


DOCS = ROOT / "docs"
PAGES = [page for page in sorted(DOCS.rglob("*.md")) if "```python" in page.read_text("utf-8")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_run_and_draw_their_pictures(page, tmp_path, monkeypatch):
    if page.stem == "torch":
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    try:
        assert "gpuclust" in run_examples(page)
        assert bool(plt.get_fignums()) == (f"pictures/{page.stem}.png" in page.read_text("utf-8"))
    finally:
        plt.close("all")


@pytest.mark.gpu
def test_the_readmes_examples_run_and_cupy_agrees_with_numpy():
    names = run_examples(ROOT / "README.md")
    rows, model = names["on_card"].get(), names["model"]
    assert_array_equal(model.labels_.get(), nearest(rows, model.cluster_centers_.get()))
    assert model.inertia_ == pytest.approx(gpuclust.KMeans(16, random_state=0).fit(rows).inertia_, rel=0.01)
    assert_array_equal(names["dense"].labels_.get(), gpuclust.DBSCAN(names["dense"].eps).fit_predict(rows))


def test_the_api_reference_lists_every_public_name():
    listed = set(re.findall(r"(?m)^   ([\w.]+)$", (DOCS / "api.md").read_text("utf-8")))
    in_modules = {f"{module}.{name}" for module in ("backend", "plot") for name in getattr(gpuclust, module).__all__}
    assert listed == set(gpuclust.__all__) - {"backend", "plot"} | in_modules
