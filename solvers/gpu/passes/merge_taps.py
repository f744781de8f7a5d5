"""Plans `kernels/passes/merge_taps.hip`."""

import math

from winoconv.backends.device import Device
from winoconv.backends.plan import Launch, Pointer
from winoconv.backends.support.integers import ceil_div
from winoconv.reference.dtypes import ITEM_BYTES
from winoconv.reference.problem import Shape
from winoconv.solvers.gpu.launch import kernel, launches, memory_seconds

THREADS = 256


def merged_shape(shape: Shape, factors: Shape) -> Shape:
    """That of a transposed convolution's filter, whose channels come first."""
    filters, channels, *taps = shape
    return channels, filters, *(count + factor - 1 for count, factor in zip(taps, factors, strict=True))


def merging_launches(shape: Shape, strides: Shape, factors: Shape, dtype: str, device: Device) -> list[Launch]:
    """From the filter "b", whose strides count elements, to "out"."""
    axes = [
        {"taps": count, "factor": factor, "stride": stride}
        for count, factor, stride in zip(shape[2:], factors, strides[2:], strict=True)
    ]
    arguments = {
        "w": Pointer("b"),
        "out": Pointer("out"),
        "axes": [{"taps": 1, "factor": 1, "stride": 0}] * (3 - len(axes)) + axes,
        "filter_stride": strides[0],
        "channel_stride": strides[1],
        "filters": shape[0],
        "pairs": (pairs := shape[0] * shape[1]),
    }
    seconds = memory_seconds(device, (math.prod(shape) + math.prod(merged_shape(shape, factors))) * ITEM_BYTES[dtype])
    return launches(kernel("merge_taps.hip", dtype, "", THREADS), ceil_div(pairs, THREADS), seconds, arguments)
