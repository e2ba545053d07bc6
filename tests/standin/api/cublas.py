"""cuBLAS's matrix products, computed by NumPy."""

from typing import NamedTuple

import numpy as np

from standin import recording
from standin.api.memory import as_array, check_reachable
from standin.api.table import ignore, implements, write_pointer
from standin.errors import Unsupported

DTYPES = {0: np.dtype("float32"), 1: np.dtype("float64"), 2: np.dtype("float16")}  # by cudaDataType

ignore("cublasDestroy", "cublasSetStream", "cublasSetMathMode")


class Matrices(NamedTuple):
    """A batch of column-major matrices, as cuBLAS describes them. Strides are in elements."""

    address: int
    data_type: int
    column_stride: int
    batch_stride: int = 0

    def view(self, shape, is_transposed=False):
        if self.data_type not in DTYPES:
            raise Unsupported(f"the stand-in has no gemm for cudaDataType {self.data_type}")
        dtype = DTYPES[self.data_type]
        steps = (self.column_stride, 1) if is_transposed else (1, self.column_stride)
        return as_array(self.address, shape, dtype, [step * dtype.itemsize for step in (self.batch_stride, *steps)])


@implements("cublasCreate", signature="p")
def create(out):
    write_pointer(out, 1)


@implements("cublasGemmEx", signature="piiiii" + "p" + "pii" * 2 + "p" + "pii")
def gemm(_handle, transpose_a, transpose_b, m, n, k, alpha, *rest):
    a = Matrices(*rest[0:3]).view((1, m, k), transpose_a)
    b = Matrices(*rest[3:6]).view((1, k, n), transpose_b)
    beta = rest[6]
    c = Matrices(*rest[7:10]).view((1, m, n))
    _multiply(alpha, a, b, beta, c)


@implements("cublasGemmStridedBatchedEx", signature="piiiii" + "p" + "piip" * 2 + "p" + "piip" + "i")
def batched_gemm(_handle, transpose_a, transpose_b, m, n, k, alpha, *rest):
    batch = rest[13]
    a = Matrices(*rest[0:4]).view((batch, m, k), transpose_a)
    b = Matrices(*rest[4:8]).view((batch, k, n), transpose_b)
    beta = rest[8]
    c = Matrices(*rest[9:13]).view((batch, m, n))
    _multiply(alpha, a, b, beta, c)


def _multiply(alpha_address, a, b, beta_address, c):
    """Set c to alpha a b + beta c. If beta is 0, c is not read."""
    check_reachable([matrix.ctypes.data for matrix in (a, b, c)], "gemm")
    compute_dtype = np.promote_types(c.dtype, np.float32)
    alpha = as_array(alpha_address, (), compute_dtype)
    beta = as_array(beta_address, (), compute_dtype)
    with np.errstate(all="ignore"):
        product = alpha * (a @ b)
        c[...] = product + beta * c if beta else product
    recording.count("gemms")
    unit = {2: "tensor", 4: "float32", 8: "float64"}[c.itemsize]
    products = a.size * c.shape[2] // (64 if unit == "tensor" else 1)
    recording.append("library_work", recording.Work(a.nbytes + b.nbytes + c.nbytes, **{unit: products}))
