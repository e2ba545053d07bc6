"""The fuzzy pass has no CUDA kernel."""

from gpuclust._ops.portable.fuzzy import FuzzySweep as FuzzySweep
