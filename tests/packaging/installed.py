"""Check an installed gpuclust that has no extras. The argument is the README."""

import re
import sys
from importlib.resources import files
from pathlib import Path

import gpuclust
from gpuclust.__main__ import main


def error_from(call):
    try:
        call()
    except (ImportError, RuntimeError) as error:
        return str(error)


if __name__ == "__main__":
    assert "site-packages" in gpuclust.__file__
    assert (files("gpuclust") / "py.typed").is_file()
    assert all((files("gpuclust") / "_ops/cuda/kernels" / name).is_file() for name in ("nearest.cu", "ptx.cuh"))

    exec(re.search(r"```python\n(.*?)```", Path(sys.argv[1]).read_text("utf-8"), re.S)[1], {})
    assert "gpuclust._ops.cpu" in sys.modules, "the first example did not take the tuned path"
    assert ".[plot]" in error_from(lambda: gpuclust.plot.k_distance([[0.0]] * 5))
    assert ".[cuda12]" in error_from(lambda: gpuclust.KMeans(1, device="cuda").fit([[0.0]]))
    sys.exit(main([]))
