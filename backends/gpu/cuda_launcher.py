"""Kernels compiled by NVRTC, and loaded and launched by the CUDA driver, in the context that PyTorch uses."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_size_t, c_uint64, c_void_p
from functools import partial

from winoconv.backends.compile.source import kernel_source
from winoconv.backends.device import Device
from winoconv.backends.gpu.compiler import by_nvrtc, check_shared_memory
from winoconv.backends.gpu.launcher import EMPTY_KERNEL, Queue, as_parameters
from winoconv.backends.gpu.runtime import driver
from winoconv.backends.plan import Kernel, Launch
from winoconv.reference.errors import DeviceError

# From the driver's enumerations.
_PROGRAMMATIC_STREAM_SERIALIZATION = 6
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_INVALID_CONTEXT = 201


class _Attribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int64), ("value", ctypes.c_int * 16))


class _Config(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("attribute_count", ctypes.c_uint),
    )


_STARTS_EARLY = ctypes.pointer(_Attribute(_PROGRAMMATIC_STREAM_SERIALIZATION, (1,)))


class CudaLauncher:
    def __init__(self, device: Device, gpu: int) -> None:
        self._device, self._context, handle = device, c_void_p(), ctypes.c_int()
        _check(driver().cuDeviceGet(byref(handle), gpu), "opening the GPU")
        _check(driver().cuDevicePrimaryCtxRetain(byref(self._context), handle), "opening the GPU")

    @staticmethod
    def suits(device: Device) -> bool:
        return device.vendor == "nvidia"

    def check(self) -> None:
        self._module(EMPTY_KERNEL, "an empty kernel")

    def load(self, kernel: Kernel) -> c_void_p:
        check_shared_memory(kernel, self._device)
        module, function = self._module(kernel_source(kernel, self._device), kernel.name), c_void_p()
        _check(driver().cuModuleGetFunction(byref(function), module, kernel.name.encode()), f"finding {kernel.name}")
        if kernel.shared_bytes:
            status = driver().cuFuncSetAttribute(function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.shared_bytes)
            _check(status, f"granting {kernel.name} its shared memory")
        return function

    def bind(self, launch: Launch, function: c_void_p, arguments: bytearray, stream: int) -> Queue:
        early = launch.early and self._device.starts_kernels_early
        return bound_launch(launch, function, arguments, stream, early=early)

    def bind_clear(self, address: bytearray, size: int, stream: int) -> Queue:
        return partial(driver().cuMemsetD8Async, c_uint64.from_buffer(address), 0, c_size_t(size), c_void_p(stream))

    def recover(self, status: int, queue: Queue) -> None:
        retry_in_context(status, queue, self.attach_thread)

    def attach_thread(self) -> None:
        _check(driver().cuCtxSetCurrent(self._context), "entering the GPU's context")

    def _module(self, source: str, name: str) -> c_void_p:
        code, module = by_nvrtc(source, name, self._device.arch), c_void_p()
        self.attach_thread()
        _check(driver().cuModuleLoadData(byref(module), code), f"loading {name} on {self._device}")
        return module


def bound_launch(launch: Launch, function: c_void_p, arguments: bytearray, stream: int, *, early: bool) -> Queue:
    """`early` lets the kernel start before the stream's previous one has ended, which hides the gap between the two.

    The kernel itself waits before it touches memory: see `KERNEL` in `nvidia.h`.
    """
    grid, block = (launch.blocks, 1, 1), (launch.kernel.threads, 1, 1)
    config = _Config(grid, block, launch.kernel.shared_bytes, stream, _STARTS_EARLY, int(early))
    return partial(driver().cuLaunchKernelEx, byref(config), function, as_parameters(arguments), None)


def retry_in_context(status: int, queue: Queue, attach_thread: Callable[[], None]) -> None:
    if status == _INVALID_CONTEXT:  # this thread has not used the GPU yet
        attach_thread()
        status = queue() or 0
    _check(status, "a launch")


def _check(status: int, doing: str) -> None:
    if status:
        name = ctypes.c_char_p()
        driver().cuGetErrorName(status, byref(name))
        raise DeviceError(f"{doing} failed with {name.value.decode() if name.value else f'error {status}'}")
