"""Check that the Docker image's packages hold the tools that the GPU tests need. None of this needs a card."""

import tempfile
from pathlib import Path

if __name__ == "__main__":
    import cupy  # noqa: F401
    import test_cuda_build

    test_cuda_build.test_kernels_compile_without_spills("sums", "float", 75)
    with tempfile.TemporaryDirectory() as folder:
        test_cuda_build.test_a_quarter_of_the_tensor_filters_main_loop_multiplies(Path(folder))
