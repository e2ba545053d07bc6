"""The seeding step against float64 brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import KINDS, awkward_rows, squared_distances

from gpuclust._ops.seeding import seeding_mass

DTYPES = [np.float32, np.float64]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "trials", "weighted"), [(2, 3, True), (21, 19, False)])
def test_seeding_mass(path, kind, dtype, d, trials, weighted):
    rng, X = np.random.default_rng(0), awkward_rows(kind, 2500, d, dtype)
    weights = rng.choice([0, 0.5, 1.5], len(X)) if weighted else np.ones(len(X))
    mass = seeding_mass(path.put(X), path.put(weights) if weighted else None, 0, 5)
    closest = squared_distances(X, X[:1])
    for _ in range(4):
        running, fractions = np.cumsum(weights * closest[:, 0]), rng.random(trials)
        if running[-1] == 0:
            break
        drawn, targets = path.get(mass.draw(path.put(fractions))), fractions * running[-1]
        assert (weights[drawn] * closest[drawn, 0] > 0).all()
        assert (running[drawn] >= targets * (1 - 1e-5)).all()
        assert (np.r_[0, running][drawn] <= targets * (1 + 1e-5)).all()
        after = np.minimum(closest, squared_distances(X, X[drawn]))
        best = drawn.tolist().index(path.get(mass.add_best(path.put(drawn))).item())
        assert_allclose(weights @ after[:, best], (weights @ after).min(), rtol=1e-5)
        closest = after[:, best : best + 1]


@pytest.mark.parametrize("n", [40, 7000])
def test_no_seed_is_added_once_every_row_lies_on_one(path, n):
    mass = seeding_mass(path.put(np.arange(n)[:, None] % 2 * np.ones(3)), None, 0, 4)
    seeds = [path.get(mass.add_best(mass.draw(path.put([0.0, 0.5])))).item() for _ in range(3)]
    assert seeds == [1, -1, -1]
