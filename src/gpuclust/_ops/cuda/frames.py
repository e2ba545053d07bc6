"""A frame as the nearest-centre kernels take it."""

from functools import cached_property

from gpuclust._ops.cuda.f16 import Packer
from gpuclust._ops.shared.rounding import Frame, float32_tolerance
from gpuclust._runtime.arrays import Array, placed_like


class CardFrame:
    def __init__(self, frame: Frame, like: Array) -> None:
        self.on_host = frame
        self.origin = placed_like(frame.origin, like)  # in the dtype in which the rows are filtered
        self.arguments = self.origin, frame.scale, float32_tolerance(len(frame.origin))

    @cached_property
    def packer(self) -> Packer:
        return Packer(self.on_host, self.origin)
