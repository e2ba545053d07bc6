"""A frame in the form that the nearest-centre kernels take."""

from functools import cached_property

from gpuclust._ops.cuda.f16 import Packer
from gpuclust._ops.shared.rounding import Frame, float32_tolerance
from gpuclust._runtime.arrays import Array, placed_like


class CardFrame:
    """A frame on the card of `like`: the origin and scale for which `(x - origin) * scale` brings rows near 1."""

    def __init__(self, frame: Frame, like: Array) -> None:
        self.on_host = frame
        self.origin = placed_like(frame.origin, like)  # in the dtype in which the rows are filtered
        self.scale = frame.scale
        # The `origin, scale, tolerance` that every kernel of the float32 filter takes.
        self.arguments = self.origin, self.scale, float32_tolerance(len(frame.origin))

    @cached_property
    def packer(self) -> Packer:
        """The packer that rounds rows to f16 in this frame."""
        return Packer(self.on_host, self.origin)
