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
    mass = seeding_mass(path.put(X), path.put(weights) if weighted else None, path.put(X[:1]), 5)
    closest = squared_distances(X, X[:1])
    for _ in range(4):
        running = np.cumsum(weights * closest[:, 0])
        assert_allclose(float(mass.total), running[-1], rtol=1e-5)
        targets = rng.random(trials) * running[-1]
        drawn = path.get(mass.draw(path.put(targets)))
        assert (weights[drawn] * closest[drawn, 0] > 0).all()
        assert (running[drawn] >= targets * (1 - 1e-5)).all()
        assert (np.r_[0, running][drawn] <= targets * (1 + 1e-5)).all()
        after = np.minimum(closest, squared_distances(X, X[drawn]))
        assert_allclose(path.get(mass.totals_with(path.put(X[drawn]))), weights @ after, rtol=1e-5)
        mass.accept(path.put([trials - 1]))
        closest = after[:, -1:]
