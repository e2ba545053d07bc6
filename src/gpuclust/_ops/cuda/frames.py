"""A frame as the nearest-centre kernels take it."""

from typing import NamedTuple

from gpuclust._ops.cuda.f16 import Packer
from gpuclust._ops.rounding import Frame, float32_tolerance
from gpuclust._runtime.arrays import Array, placed_like


class CardFrame(NamedTuple):
    on_host: Frame
    origin: Array  # in the dtype in which the rows are filtered
    packer: Packer

    @property
    def arguments(self) -> tuple[Array, float, float]:
        """The origin, the scale and the float32 filter's tolerance."""
        return self.origin, self.on_host.scale, float32_tolerance(self.origin.shape[0])


def card_frame(frame: Frame, like: Array) -> CardFrame:
    return CardFrame(frame, placed_like(frame.origin, like), Packer(frame, like))
