"""Loads modules of PTX and launches their kernels."""

import ctypes
import itertools
import math
import threading
from dataclasses import dataclass, field

from standin import build, recording
from standin.api import devices, memory, status
from standin.api.table import ignore, implements, write_int, write_pointer
from standin.errors import Fault, Unsupported
from standin.ptx.translate import KernelFacts

# Values of CUfunction_attribute.
MAX_THREADS_PER_BLOCK = 0
SHARED_SIZE_BYTES = 1
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


@dataclass
class Module:
    ptx: str
    card: int
    kernel_handles: dict[str, int] = field(default_factory=dict)


@dataclass
class Kernel:
    name: str
    card: int
    function: object
    facts: KernelFacts
    max_dynamic_shared: int


_handles = itertools.count(1)
_launch_numbers = itertools.count(1)
_modules = {}
_kernels = {}
_machine_lock = threading.Lock()  # the machine runs one kernel at a time

ignore("cuModuleUnload")


@implements("cuModuleLoadData", signature="pp")
def load_module(out, image):
    ptx = ctypes.string_at(image)
    if ptx.startswith(b"\x7fELF"):
        raise Unsupported("the stand-in loads only PTX, not a cubin")
    handle = next(_handles)
    _modules[handle] = Module(ptx.decode(), devices.current_card())
    recording.count("modules")
    write_pointer(out, handle)


@implements("cuModuleGetFunction", signature="ppp")
def get_kernel(out, module_handle, name_address):
    module = _modules[module_handle]
    name = ctypes.string_at(name_address).decode()
    if f".entry {name}(" not in module.ptx:
        return status.NOT_FOUND
    if name not in module.kernel_handles:
        function, facts = build.load_kernel(module.ptx, name)
        handle = next(_handles)
        _kernels[handle] = Kernel(name, module.card, function, facts, devices.DEFAULT_SHARED - facts.static_shared)
        module.kernel_handles.setdefault(name, handle)
    write_pointer(out, module.kernel_handles[name])


@implements("cuFuncGetAttribute", signature="pip")
def get_attribute(out, attribute, handle):
    kernel = _kernels[handle]
    known = {
        MAX_THREADS_PER_BLOCK: kernel.facts.max_threads,
        SHARED_SIZE_BYTES: kernel.facts.static_shared,
        MAX_DYNAMIC_SHARED_SIZE_BYTES: kernel.max_dynamic_shared,
    }
    write_int(out, known.get(attribute, 0))


@implements("cuFuncSetAttribute", signature="pii")
def set_attribute(handle, attribute, value):
    kernel = _kernels[handle]
    if attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES:
        if kernel.facts.static_shared + value > devices.MAX_SHARED:
            raise Fault(f"{value} bytes of dynamic shared memory are more than the card has (kernel {kernel.name})")
        kernel.max_dynamic_shared = value


@implements("cuLaunchKernel", signature="piiiiiiipp")
def launch(handle, grid_x, grid_y, grid_z, block_x, block_y, block_z, dynamic_shared, _stream, arguments):
    kernel = _kernels[handle]
    grid = (grid_x, grid_y, grid_z)
    block = (block_x, block_y, block_z)
    if problem := _launch_problem(kernel, grid, block, dynamic_shared):
        raise Fault(f"{problem} (kernel {kernel.name})")
    memory.check_reachable(_possible_pointers(kernel, arguments), f"kernel {kernel.name}")

    shape = (ctypes.c_uint * 6)(*grid, *block)
    shared = kernel.facts.static_shared + dynamic_shared
    run = build.load_machine()
    with _machine_lock:
        work, launch_number = build.work_counters()
        work[:], launch_number.value = [0] * len(work), next(_launch_numbers) * recording.is_open()
        fault = run(kernel.function, kernel.facts.needs_fibers, shared, shape, arguments)
        recording.append(
            "launches", recording.Launch(kernel.name, math.prod(grid), math.prod(block), recording.Work(*work))
        )
    if fault:
        raise Fault(f"{fault.decode()} (kernel {kernel.name})")


def _launch_problem(kernel, grid, block, dynamic_shared):
    if not all(1 <= length <= limit for length, limit in zip(grid, devices.MAX_GRID, strict=True)):
        return f"invalid grid {grid}"
    if min(block) < 1 or math.prod(block) > kernel.facts.max_threads:
        return f"invalid block {block}, where the limit is {kernel.facts.max_threads} threads"
    if kernel.facts.static_shared > devices.DEFAULT_SHARED:
        return f"{kernel.facts.static_shared} bytes of static shared memory, over {devices.DEFAULT_SHARED}"
    if not 0 <= dynamic_shared <= kernel.max_dynamic_shared:
        return f"{dynamic_shared} bytes of dynamic shared memory, over {kernel.max_dynamic_shared}"
    if kernel.card != devices.current_card():
        return f"loaded on card {kernel.card} but launched on card {devices.current_card()}"
    return None


def _possible_pointers(kernel, arguments):
    """The first 8 bytes of each argument, which is also where CuPy's array structs keep their pointer."""
    sizes = kernel.facts.parameter_sizes
    addresses = (ctypes.c_size_t * len(sizes)).from_address(arguments)
    return [ctypes.c_size_t.from_address(addresses[i]).value for i, size in enumerate(sizes) if size >= 8]
