"""The examples run, and show what they claim."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from conftest import HAS_GPU
from PIL import Image

import gpuclust

ROOT = Path(__file__).parent.parent


def test_the_photo_example_saves_a_picture_in_64_colours(tmp_path, capsys):
    runpy.run_path(ROOT / "examples" / "photo.py")["main"](tmp_path / "china.png")
    ours, plain, theirs = map(float, re.findall(r"inertia ([\d.]+)", capsys.readouterr().out))
    assert ours <= plain < 1.02 * theirs
    with Image.open(tmp_path / "china.png") as picture:
        before, after = np.hsplit(np.asarray(picture).astype(int), 2)
    assert len(np.unique(after.reshape(-1, 3), axis=0)) == 64
    assert np.abs(before - after).mean() < 6


def test_the_tour(tmp_path, capsys):
    runpy.run_path(ROOT / "examples" / "tour.py")["main"](tmp_path / "tour.png")
    printed = capsys.readouterr().out
    assert "k=5," in printed and "2 clusters" in printed and (tmp_path / "tour.png").exists()


def test_representatives_beat_random_labels():
    found = runpy.run_path(ROOT / "examples" / "few_labels.py")["measure"](0)
    assert found["propagated to 80% of each cluster"][0] > found["50 random labels"][0] + 0.03


PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    """Without a card, NumPy stands in for CuPy. A page's examples build on each other."""
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for code in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S):
        exec(code if HAS_GPU else code.replace("import cupy", "import numpy"), names)
    assert "gpuclust" in names


def test_the_api_reference_covers_inherited_methods_and_has_no_gaps():
    reference = list(runpy.run_path(ROOT / "docs" / "api.py")["sections"]("gpuclust", gpuclust))
    titles = {section.split()[1] for section in reference}
    assert titles >= {
        "gpuclust.plot.voronoi",
        "gpuclust.backend.config",
        "KMeans.affinity",
        "KMeans.transform",
        "KChoice.runners_up",
    }
    assert not [section for section in reference if "None\n```" in section]
