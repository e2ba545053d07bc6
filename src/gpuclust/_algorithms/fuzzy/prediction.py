"""The memberships that a fitted GF-FCM model gives to new rows.

Each function takes the model as `fitted`, the arrays that the fit kept; the name of its `kernel`, if any; and its
fuzziness `m`.
"""

from collections.abc import Callable

from gpuclust._algorithms.fuzzy import loop
from gpuclust._algorithms.fuzzy.denoising import NoiseModel, denoised
from gpuclust._algorithms.fuzzy.feature_maps import FeatureMap, features
from gpuclust._algorithms.fuzzy.filter import GuidedFilter
from gpuclust._algorithms.fuzzy.old_models import denoised_together
from gpuclust._algorithms.fuzzy.windows import Layout, layout_windows
from gpuclust._index.protocol import NeighborIndex
from gpuclust._ops.fuzzy import as_memberships
from gpuclust._ops.shared.points import Points
from gpuclust._runtime.arrays import Array, as_float64, namespace, to_host


def unfiltered_memberships(X: Array, fitted: FeatureMap, kernel: str | None, m: float) -> Array:
    """Return the memberships that the centres alone give to the rows, in the kernel's space if there is one."""
    mapped = X if kernel is None else features(kernel, fitted, X)
    return loop.memberships(mapped, fitted["centers"], m, fitted["center_weights"])


def memberships_near(
    X: Array, fitted: FeatureMap, kernel: str | None, m: float, index: NeighborIndex, known: Callable[[Array], Array]
) -> Array:
    """Return the memberships that the centres give, plus what the filter did to each row's nearest training row.

    `index` holds the distinct training rows, and `known` takes their numbers there to their filtered memberships.
    """
    xp = namespace(X)
    squared, nearest = index.k_nearest(1, Points(X))
    nearest_rows = namespace(index.points.X).take(index.points.X, nearest[:, 0], axis=0)
    unfiltered = as_float64(unfiltered_memberships(X, fitted, kernel, m))
    nearest_unfiltered = as_float64(unfiltered_memberships(nearest_rows, fitted, kernel, m))
    nearest_filtered = known(nearest[:, 0])
    corrected = as_memberships(nearest_filtered + (unfiltered - nearest_unfiltered))
    return xp.where(
        squared == 0, nearest_filtered, xp.astype(corrected, xp.result_type(nearest_filtered.dtype, X.dtype))
    )


def memberships_on_layout(
    X: Array, layout: Layout, fitted: FeatureMap, kernel: str | None, m: float, passes: int
) -> Array:
    """Return the memberships of rows on a grid or a graph, cleaned and filtered by the noise that the fit found.

    With an empty layout or no passes, the memberships come from the centres alone.
    """
    if passes == 0 or not layout:
        return unfiltered_memberships(X, fitted, kernel, m)
    windows = layout_windows(layout)
    origin = fitted["guide_origin"]
    strengths = None
    if "to_axes" in fitted:
        noise_model = NoiseModel(*(to_host(fitted[name]) for name in ("to_axes", "from_axes", "noise")))
        clean, flatness = denoised(windows, X, origin, noise_model)
        strengths = flatness if fitted["follows_flatness"][0] else None
    else:
        clean = denoised_together(windows, X, origin, to_host(fitted["noise"]).tolist())
    memberships = unfiltered_memberships(clean, fitted, kernel, m)
    guided_filter = GuidedFilter(windows, clean, origin, fitted["guide_weights"], fitted["ridges"], strengths)
    return guided_filter.filter_memberships(memberships, passes)
