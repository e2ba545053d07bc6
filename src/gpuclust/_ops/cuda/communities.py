"""Passes over a graph's links. The portable path's array steps are already parallel, so a card runs those."""

from gpuclust._ops.portable.communities import best_labels as best_labels
from gpuclust._ops.portable.communities import contracted as contracted
