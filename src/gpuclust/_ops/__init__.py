"""The primitives: the few numerical operations on which every algorithm is built.

Each primitive has a file here that states its contract, as a `Kernels` protocol. A *path* is a package that implements
the contracts, in files of the same names: `portable` on the array API, `cpu` on numba and `cuda` on CUDA kernels.
`portable` is complete, and the other two must agree with it. `sparse` serves sparse rows, `shared` holds what the paths
have in common, and `paths.py` chooses which one runs.

Throughout, X is a finite, C-contiguous float32 or float64 matrix of n rows and d features, with n under 2³¹. There are
k centres. Centres and weights are float64, on the device of X, and weights of None are all 1.

The *reference* is the arithmetic that defines every decision: a squared distance is the sum of float64 squared
differences, added in feature order with no fused multiply-add.
"""
