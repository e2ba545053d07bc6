"""The fit of GF-FCM: fuzzy c-means whose memberships go through a guided filter.

`fit_gf_fcm` has the method's steps. What depends on where the windows come from is in the two kinds of `Guide`.
"""

from dataclasses import replace

import numpy as np

from gpuclust._algorithms.fuzzy import loop
from gpuclust._algorithms.fuzzy.filter import FilteredSweep, choose_passes
from gpuclust._algorithms.fuzzy.guides import Guide, LayoutGuide, NeighborGuide
from gpuclust._algorithms.fuzzy.unfiltered import Fit, Settings
from gpuclust._algorithms.fuzzy.windows import Layout
from gpuclust._data.in_memory import Rows


def fit_gf_fcm(rows: Rows, layout: Layout, k: int, settings: Settings, rng: np.random.Generator) -> Fit:
    """Find k fuzzy clusters, with windows from the layout, or from mutual nearest neighbours if it is empty."""
    # 1. Prepare the rows that guide the filter: denoise them on a layout, and otherwise merge their copies.
    guide: Guide = LayoutGuide(rows, layout, settings) if layout else NeighborGuide(rows, k, settings)

    # 2. Run fuzzy c-means without the filter. Among nearest neighbours, the rows are first averaged with those.
    fit = guide.cluster(k, rng)
    settings = guide.settings
    if settings.passes == 0:
        return guide.finish(fit)

    # 3. Build the filter, and choose how many passes it makes.
    guided_filter = guide.build_filter(fit)
    passes = settings.passes or choose_passes(guided_filter, fit.memberships, guide.weights)

    # 4. Move the centres further, filtering the memberships in each iteration.
    if settings.max_filter_iter is not None:
        sweep = FilteredSweep(guide.space(fit), k, guided_filter, passes)
        fit = _iterate(fit, sweep, settings.max_filter_iter, settings.tol)
        fit = replace(fit, memberships=guide.unfiltered_memberships(fit, sweep))

    # 5. Filter the memberships that the final centres give.
    fit = replace(fit, memberships=guided_filter.filter_memberships(fit.memberships, passes), passes=passes)
    return guide.finish(fit)


def _iterate(fit: Fit, sweep: FilteredSweep, max_iter: int, tol: float) -> Fit:
    """Return the fit with its centres moved by up to `max_iter` filtered iterations. Its memberships are unchanged."""
    solution = loop.alternate(sweep, fit.solution.state, fit.m, max_iter, tol, is_accelerated=True)
    loop.warn_if_unfinished(solution, "max_filter_iter")
    return replace(fit, solution=solution, n_iter=fit.n_iter + solution.n_iter)
