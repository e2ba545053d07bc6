"""The products between the columns of centred rows, where a kernel can find them in one pass."""

from gpuclust._ops.paths import module_on, takes_cuda_kernels
from gpuclust._runtime.arrays import Array


def fused_products(X: Array, origin: Array, weights: Array | None) -> tuple[Array, Array] | None:
    """Return the weighted column sums of A = X - origin, and the weighted AᵀA, or None if no kernel suits X.

    Only cards have one. On a CPU, a centred tile stays in cache for BLAS, so fusing would save nothing.
    """
    if takes_cuda_kernels(X) and (kernels := module_on("cuda", "products")).can_multiply(X):
        return kernels.centered_products(X, origin, weights)
    return None
