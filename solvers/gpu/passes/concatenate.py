"""Plans `kernels/passes/concatenate.hip`."""

from collections.abc import Sequence
from itertools import accumulate

from winoconv.backends.device import Device
from winoconv.backends.plan import ALIGNMENT, Launch, Pointer
from winoconv.backends.support.integers import ceil_div
from winoconv.solvers.gpu.launch import kernel, launches, memory_seconds

THREADS, VECTORS_PER_THREAD = 256, 4
MOST_PARTS = 8


def can_concatenate(rows: int, row_bytes: Sequence[int]) -> bool:
    has_whole_vectors = all(size % ALIGNMENT == 0 for size in row_bytes)
    return has_whole_vectors and len(row_bytes) <= MOST_PARTS and rows * sum(row_bytes) // ALIGNMENT < 1 << 30


def concatenation_launches(names: Sequence[str], rows: int, row_bytes: Sequence[int], device: Device) -> list[Launch]:
    """Each row of "out" gets that row of each named buffer."""
    widths = [size // ALIGNMENT for size in row_bytes]
    starts, vectors = [0, *accumulate(widths)], rows * sum(widths)
    parts = [
        {"data": Pointer(name), "start": start, "width": width}
        for name, start, width in zip(names, starts, widths, strict=False)
    ]
    arguments = {"parts": parts, "out": Pointer("out"), "width": starts[-1], "count": len(parts), "vectors": vectors}
    code = kernel("concatenate.hip", "int8", "", THREADS, VECTORS_PER_THREAD=VECTORS_PER_THREAD)
    seconds = memory_seconds(device, 2 * vectors * ALIGNMENT)
    return launches(code, ceil_div(vectors, THREADS * VECTORS_PER_THREAD), seconds, arguments)
