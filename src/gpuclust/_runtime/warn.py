"""Warnings that point at the user's line."""

import sys
import warnings

LIBRARIES = ("gpuclust", "sklearn", "joblib", "contextlib")  # whose frames lie between a user's call and ours


def warn(message: str, category: type[Warning]) -> None:
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
