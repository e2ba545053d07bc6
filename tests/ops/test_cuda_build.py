"""The CUDA kernels compile for real cards."""

import re

import pytest
from kernel_sources import KERNEL, KERNEL_FILES

from gpuclust._ops.cuda import runtime

# Tensor-core kernels need sm_80.
BUILDS = [(file, card) for file in KERNEL_FILES for card in (75, 80, 90, 120) if card >= 80 or "f16" not in file]


@pytest.mark.gpu
@pytest.mark.parametrize("element", ["float", "double"])
@pytest.mark.parametrize(("file", "architecture"), BUILDS)
def test_kernels_compile_without_spills(file, element, architecture):
    from cuda.bindings import nvrtc

    code = runtime.source(file, element)
    # CuPy adds the second and third of these itself.
    flags = f"--std=c++17 -ftz=true --device-as-default-execution-space -arch=sm_{architecture} --ptxas-options=-v"
    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags.split()), flags.encode().split())
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == 0, log.decode()
    spills = dict(re.findall(r"Function properties for (\w+).*?(\d+) bytes spill stores", log.decode(), re.S))
    assert spills.keys() >= {name for name, _ in KERNEL.findall(code)} and set(spills.values()) == {"0"}, log.decode()
