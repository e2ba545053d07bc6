"""Streams and events. All work is done by the time its call returns, so a wait is only counted."""

import itertools

from standin import recording
from standin.api.table import ignore, implements, write_int, write_pointer

_handles = itertools.count(16)  # CUDA gives the lowest handles to default streams

ignore("cudaStreamQuery", "cudaStreamWaitEvent", "cudaStreamDestroy")
ignore("cudaEventRecord", "cudaEventQuery", "cudaEventDestroy")


@implements("cudaStreamCreate", "cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority", signature="p")
@implements("cudaEventCreate", "cudaEventCreateWithFlags", signature="p")
def create(out):
    write_pointer(out, next(_handles))


@implements("cudaDeviceSynchronize", "cudaStreamSynchronize", "cudaEventSynchronize")
def wait():
    recording.count("waits")


@implements("cudaStreamIsCapturing", signature="pp")
def is_capturing(_stream, out):
    write_int(out, False)
