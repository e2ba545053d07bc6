"""Ways to turn a squared Euclidean distance into a metric's distance."""

from enum import IntEnum


class Measure(IntEnum):
    CHORD = 0
    HALF_SQUARE = 1  # 1 - cos, between unit vectors
    ARC = 2  # the angle between unit vectors
