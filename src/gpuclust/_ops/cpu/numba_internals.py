"""Every use of numba beyond its documented interface, gathered here because a new release may break any of them."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target

from gpuclust._runtime.progress import compiling

HAS_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]

# Kernels allocate nothing, so they need no reference counts, which threads would contend for.
KERNEL_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True}
STEP_OPTIONS = KERNEL_OPTIONS | {"no_cpython_wrapper": True}  # Python never calls a step

# Helpers for writing LLVM IR.
counted_loop = cgutils.for_range  # a context manager that emits a loop from 0 to a count
declare_function = cgutils.get_or_insert_function
mixed_tuple = cgutils.make_anonymous_struct  # a tuple of values of different types
uniform_tuple = cgutils.pack_array  # a tuple of values of one type
variable = cgutils.alloca_once_value  # a stack slot with a first value
array_struct = cgutils.create_struct_proxy  # access to an array's fields, such as its data pointer


class _ForgivingCache(FunctionCache):
    """numba's disk cache, changed so that a damaged file or a full disk causes a compile instead of an error."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            compiled = super().load_overload(signature, context)
        except Exception:
            with suppress(OSError):
                self.flush()  # a damaged index would otherwise stop every later save
            return None
        # After a failed or concurrent save, the index can point at the code for other types.
        return compiled if compiled is not None and compiled.signature.args == tuple(signature) else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def cache_on_disk(dispatcher: Any) -> None:
    """Make a jitted function keep its code on disk if a folder is writable, and announce a long compile."""
    dispatcher.compile = compiling()(dispatcher.compile)
    with suppress(RuntimeError):  # no folder is writable
        dispatcher._cache = _ForgivingCache(dispatcher.py_func)


def is_on_disk(value: Any) -> bool:
    """Return whether this is a kernel that has been cached for at least one set of argument types."""
    cache = getattr(value, "_cache", None)
    return isinstance(cache, _ForgivingCache) and Path(cache._cache_file._index_path).exists()
