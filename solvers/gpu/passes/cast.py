"""Plans `kernels/passes/cast.hip`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from winoconv.backends.device import Device
from winoconv.backends.plan import Launch, Pointer
from winoconv.backends.support.integers import ceil_div
from winoconv.reference.dtypes import ITEM_BYTES, SHORT_NAMES
from winoconv.solvers.gpu.launch import C_TYPES, kernel, launches, memory_seconds

THREADS, VECTOR = 256, 4


class Cast(NamedTuple):
    """Between two buffers."""

    source: str
    target: str
    elements: int


def cast_launches(casts: Sequence[Cast], source_type: str, target_type: str, device: Device) -> list[Launch]:
    """Of one or two."""
    parts = [{"from": Pointer(each.source), "to": Pointer(each.target), "count": each.elements} for each in casts]
    blocks = [ceil_div(each.elements, THREADS * VECTOR) for each in casts]
    code = kernel(
        "cast.hip", source_type, SHORT_NAMES[target_type], THREADS, OUT_TYPE=C_TYPES[target_type], VECTOR=VECTOR
    )
    traffic = sum(each.elements for each in casts) * (ITEM_BYTES[source_type] + ITEM_BYTES[target_type])
    grids = launches(code, sum(blocks), memory_seconds(device, traffic), {"parts": parts, "second_block": blocks[0]})
    return [replace(each, fills=tuple(cast.target for cast in casts)) for each in grids]
