"""Every use of numba beyond its documented interface."""

from numba.core import cgutils
from numba.core.registry import cpu_target

HAS_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]

# Kernels allocate nothing, so they need no reference counts, which threads would contend for.
KERNEL_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True}
STEP_OPTIONS = KERNEL_OPTIONS | {"no_cpython_wrapper": True}

counted_loop = cgutils.for_range
declare_function = cgutils.get_or_insert_function
mixed_tuple = cgutils.make_anonymous_struct
uniform_tuple = cgutils.pack_array
variable = cgutils.alloca_once_value
array_struct = cgutils.create_struct_proxy
