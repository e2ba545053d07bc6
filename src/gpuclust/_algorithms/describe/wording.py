"""Writing a feature's means in the user's own units."""

import math

import numpy as np

PLAIN_SIZES = (1e-4, 1e16)  # numbers beyond these are written with an exponent
SECONDS_IN_A_DAY = 86_400


def mean_text(mean: float, kind: str, gap: float) -> str:
    """Return a mean of this kind of feature as text, with enough digits to tell it from one that is `gap` away."""
    if math.isnan(mean):
        return ""
    if kind == "date":
        return str(
            np.datetime64(round(mean), "s").astype("datetime64[D]" if gap >= SECONDS_IN_A_DAY else "datetime64[s]")
        )
    if kind in ("flag", "category"):
        return f"{mean:.{min(_decimals(100 * gap, 1), 6)}%}"
    if PLAIN_SIZES[0] <= max(abs(mean), gap) < PLAIN_SIZES[1] and gap >= PLAIN_SIZES[0]:
        return f"{mean:z,.{_decimals(gap, 2)}f}"
    extra_digits = _decimals(gap / abs(mean), 1) if mean else 0
    return f"{mean:.{min(2 + extra_digits, 17)}g}"


def _decimals(gap: float, n_digits: int) -> int:
    """Return how many decimal places show this many significant digits of a gap."""
    return max(0, n_digits - 1 - math.floor(math.log10(gap))) if 0 < gap < math.inf else 0
