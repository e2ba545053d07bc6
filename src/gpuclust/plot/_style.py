"""The colours, text settings and default axes that all plots share."""

from typing import Any

import numpy as np

# Okabe and Ito's palette, which stays distinct under colour blindness. Its black is kept for centres.
COLORS = (
    np.array(
        [(0, 114, 178), (230, 159, 0), (0, 158, 115), (204, 121, 167), (86, 180, 233), (213, 94, 0), (240, 228, 66)]
    )
    / 255
)
BLUE = COLORS[0]
ORANGE = COLORS[5]
GREY = "0.4"

PLAIN_TEXT = {"parse_math": False, "usetex": False}  # for users' text, in which $ is not markup


def axes(ax: Any) -> Any:
    """Return `ax`, or the axes of a new pyplot figure if it is None."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError('Plots need matplotlib. In a clone of gpuclust, run pip install ".[plot]".') from error
    return pyplot.subplots(layout="constrained")[1]
