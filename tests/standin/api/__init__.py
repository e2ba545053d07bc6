"""The CUDA calls that CuPy makes. Importing a module enters its functions in `table`."""

from standin.api import cublas, devices, kernels, memory, streams

__all__ = ["cublas", "devices", "kernels", "memory", "streams"]
