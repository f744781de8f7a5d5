"""Encodes `TensorMap` values with the CUDA driver, for which CuPy has no binding."""

import ctypes
from collections.abc import Sequence
from typing import Any

from winoconv.backends.gpu.runtime import driver
from winoconv.backends.plan import TensorMap
from winoconv.reference.errors import DeviceError

MAP_BYTES, _MAP_ALIGNMENT = 128, 64
# From the driver's enumerations.
_UNSIGNED_TYPES, _TF32 = {2: 1, 4: 2}, 11  # the first by size
_NO_INTERLEAVE, _NO_SWIZZLE, _SWIZZLE_128, _PROMOTION_128, _ZERO_FILL = 0, 0, 3, 2, 0

# Drivers up to 13.1 leave this bit set for small tensors, where it lets a box that crosses the edge fault.
_LAST_FAULTY_DRIVER = 13010
_LARGE_TENSOR_BIT = 64 + 21
_LARGE_TENSOR_BYTES = 128 << 10


class Encoder:
    """One map, ready for any address of its buffer. The calling thread needs a current CUDA context."""

    def __init__(self, tensor_map: TensorMap) -> None:
        self._map = tensor_map
        shape = (_array(ctypes.c_uint64, tensor_map.sizes), _array(ctypes.c_uint64, tensor_map.strides))
        if tensor_map.corners:
            self._encode = driver().cuTensorMapEncodeIm2col
            box = (*(_array(ctypes.c_int, corner) for corner in tensor_map.corners), *tensor_map.box)
        else:
            self._encode = driver().cuTensorMapEncodeTiled
            box = (_array(ctypes.c_uint32, tensor_map.box),)
        item = tensor_map.element_bytes
        self._type = _TF32 if tensor_map.rounds_to_tf32 else _UNSIGNED_TYPES[item]
        modes = _NO_INTERLEAVE, _SWIZZLE_128 if tensor_map.box[0] * item == 128 else _NO_SWIZZLE, _PROMOTION_128
        self._geometry = (*shape, *box, _array(ctypes.c_uint32, tensor_map.steps), *modes, _ZERO_FILL)
        version = ctypes.c_int()
        driver().cuDriverGetVersion(ctypes.byref(version))
        self._needs_mending = version.value <= _LAST_FAULTY_DRIVER and tensor_map.span < _LARGE_TENSOR_BYTES

    def __call__(self, buffer_address: int) -> bytearray:
        room = ctypes.create_string_buffer(MAP_BYTES + _MAP_ALIGNMENT)
        start = -ctypes.addressof(room) % _MAP_ALIGNMENT
        data = ctypes.c_void_p(buffer_address + self._map.data.offset)
        rank, element_type = len(self._map.sizes), self._type
        if status := self._encode(ctypes.byref(room, start), element_type, rank, data, *self._geometry):
            raise DeviceError(f"the CUDA driver refuses {self._map} at {buffer_address:#x} (error {status})")
        encoded = bytearray(room.raw[start : start + MAP_BYTES])
        if self._needs_mending:
            encoded[_LARGE_TENSOR_BIT // 8] &= ~(1 << _LARGE_TENSOR_BIT % 8)
        return encoded


def _array(kind: Any, values: Sequence[int]) -> Any:
    return (kind * len(values))(*values)
