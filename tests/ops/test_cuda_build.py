"""The CUDA kernels compile for real cards."""

import re
import subprocess

import pytest
from kernel_sources import KERNEL, KERNEL_FILES

from gpuclust._ops.cuda import runtime

# Tensor-core kernels need sm_80.
BUILDS = [(file, card) for file in KERNEL_FILES for card in (75, 80, 90, 120) if card >= 80 or "f16" not in file]


def compiled(file, element, architecture):
    """The compiler's log, and the machine code."""
    from cuda.bindings import nvrtc

    # CuPy adds the second and third of these itself.
    flags = f"--std=c++17 -ftz=true --device-as-default-execution-space -arch=sm_{architecture} --ptxas-options=-v"
    _, program = nvrtc.nvrtcCreateProgram(runtime.source(file, element).encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags.split()), flags.encode().split())
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0, log.decode()
    cubin = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, cubin)
    nvrtc.nvrtcDestroyProgram(program)
    return log.decode(), cubin


@pytest.mark.gpu
@pytest.mark.parametrize("element", ["float", "double"])
@pytest.mark.parametrize(("file", "architecture"), BUILDS)
def test_kernels_compile_without_spills(file, element, architecture):
    log, _ = compiled(file, element, architecture)
    spills = dict(re.findall(r"Function properties for (\w+).*?(\d+) bytes spill stores", log, re.S))
    assert spills.keys() >= {name for name, _ in KERNEL.findall(runtime.source(file, element))}
    assert not {name: size for name, size in spills.items() if size != "0"}


@pytest.mark.gpu
def test_a_quarter_of_the_tensor_filters_main_loop_multiplies(tmp_path):
    from cuda.pathfinder import find_nvidia_binary_utility

    (file := tmp_path / "filter.cubin").write_bytes(compiled("nearest_f16", "float", 90)[1])
    listing = subprocess.check_output([find_nvidia_binary_utility("nvdisasm"), "-c", file], text=True)
    loops = [
        body for _, body in re.findall(r"^(\.L_x_\d+):(?=(.*?BRA `\(\1\)))", listing, re.S | re.M) if len(body) < 10**5
    ]
    # At 128 features, a warp's tile is 128 products.
    n_instructions = min(body.count(";") for body in loops if body.count("HMMA") == 128)
    assert n_instructions <= 4 * 128
