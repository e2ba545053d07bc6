"""The examples run, and show what they claim."""

import re
import runpy
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parent.parent


def test_the_photo_example_saves_a_picture_in_64_colours(tmp_path, capsys):
    runpy.run_path(ROOT / "examples" / "photo.py")["main"](tmp_path / "china.png")
    ours, theirs = map(float, re.findall(r"inertia ([\d.]+)", capsys.readouterr().out))
    assert ours < 1.02 * theirs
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


def test_the_readmes_first_example():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.S)[1], names)
    assert names["model"].labels_.shape == (len(names["X"]),)
