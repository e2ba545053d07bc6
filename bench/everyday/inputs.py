"""Named inputs, shapes drawn from a seed, and a user's own files."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits, load_iris, load_sample_image

from bench.workloads import mixture

MOST_WORK = 2e9  # rows times features times k; keeps scikit-learn's fit to seconds


class Input(NamedTuple):
    name: str
    load: Callable[[], Any]
    k: int


def photograph():
    return load_sample_image("china.jpg").reshape(-1, 3)


def drawn(n, d, k, kind, spread, seed):
    X = mixture(n, d, max(2, k // 2), spread, seed)
    if kind == "uint8":
        return np.interp(X, (X.min(), X.max()), (0, 255)).astype(np.uint8)
    return pd.DataFrame(X.astype(float)).add_prefix("x") if kind == "frame" else X.astype(kind)


def of_shape(n, d, k, kind="float32", spread=1.0, seed=0):
    return Input(f"{n:,} x {d} {kind}", partial(drawn, n, d, k, kind, spread, seed), k)


NAMED = [
    Input("iris", lambda: load_iris().data, 3),
    Input("digits", lambda: load_digits().data, 10),
    of_shape(20_000, 10, 8),
    Input("photograph", photograph, 64),
    of_shape(1_000_000, 10, 8),
    of_shape(10_000, 384, 1000),
    of_shape(2000, 4000, 5),
    of_shape(20_000, 2, 4096),
    of_shape(10_000_000, 1, 2),
]


def fresh(seed, count):
    """Sizes are drawn evenly on a logarithmic scale."""
    rng, inputs = np.random.default_rng(seed), []
    while len(inputs) < count:
        n, d, k = (round(math.exp(rng.uniform(*np.log(ends)))) for ends in ((150, 1e7), (1, 4000), (2, 4096)))
        kind = str(rng.choice(["float32", "float64", "uint8", "frame"]))
        has_enough_values = kind != "uint8" or d > 2 or k < 50
        if 10 * k <= n and n * d <= 5e7 and n * (d + 8) * k <= MOST_WORK and has_enough_values:
            inputs.append(of_shape(n, d, k, kind, float(rng.choice([0.5, 1, 3])), seed))
    return inputs


def from_files(paths):
    """Each .npy file, or each one in a folder, with a small and a large k."""
    files = [file for path in map(Path, paths) for file in (sorted(path.glob("*.npy")) if path.is_dir() else [path])]
    return [Input(file.name, partial(np.load, file), k) for file in files for k in (8, 100)]
