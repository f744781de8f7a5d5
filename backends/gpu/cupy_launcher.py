"""Kernels loaded by CuPy's RawModule, on ROCm and on CUDA."""

import ctypes
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from winoconv.backends.device import Device
from winoconv.backends.gpu.compiler import load_function
from winoconv.backends.gpu.cuda_launcher import bound_launch, retry_in_context
from winoconv.backends.gpu.launcher import Queue
from winoconv.backends.gpu.runtime import load_cupy
from winoconv.backends.plan import Kernel, Launch
from winoconv.reference.errors import DeviceError


class _Struct(np.ndarray[Any, Any]):
    """One element, which CuPy passes by value. It asks for the interface at each launch, and NumPy builds it slowly."""

    @cached_property
    def __array_interface__(self) -> dict[str, Any]:
        return super().__array_interface__


class CupyLauncher:
    def __init__(self, device: Device, gpu: int) -> None:
        self._device, self._gpu, self._cuda = device, gpu, load_cupy().cuda

    @staticmethod
    def suits(device: Device) -> bool:
        return True

    def load(self, kernel: Kernel) -> Any:
        return load_function(kernel, self._device)

    def bind(self, launch: Launch, function: Any, arguments: bytearray, stream: int) -> Queue:
        kernel, struct = launch.kernel, _Struct(1, np.dtype((np.void, len(arguments))), arguments)
        shape = (launch.blocks, 1, 1), (kernel.threads, 1, 1)
        # CuPy reads only the address, and a `Stream` of its own would destroy a borrowed stream when it ends.
        return partial(function, *shape, (struct,), kernel.shared_bytes, SimpleNamespace(ptr=stream))

    def bind_clear(self, address: bytearray, size: int, stream: int) -> Queue:
        memset, start = self._cuda.runtime.memsetAsync, ctypes.c_uint64.from_buffer(address)
        return lambda: memset(start.value, 0, size, stream)

    def recover(self, status: int, queue: Queue) -> None:
        raise DeviceError(f"a launch failed with status {status}")

    def attach_thread(self) -> None:
        self._cuda.runtime.setDevice(self._gpu)


class EarlyStartLauncher(CupyLauncher):
    """Launches through the CUDA driver, because CuPy cannot let a kernel start before the previous one has ended."""

    @staticmethod
    def suits(device: Device) -> bool:
        return device.starts_kernels_early

    def bind(self, launch: Launch, function: Any, arguments: bytearray, stream: int) -> Queue:
        return bound_launch(launch, ctypes.c_void_p(function.ptr), arguments, stream, early=launch.early)

    def recover(self, status: int, queue: Queue) -> None:
        retry_in_context(status, queue, self.attach_thread)
