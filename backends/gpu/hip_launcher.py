"""Kernels compiled by PyTorch's hipRTC, and loaded and launched by the HIP runtime that PyTorch has loaded."""

import ctypes
from ctypes import byref, c_size_t, c_void_p
from functools import partial

from winoconv.backends.compile import wheels
from winoconv.backends.compile.source import kernel_source
from winoconv.backends.device import Device
from winoconv.backends.gpu.compiler import by_hiprtc, check_shared_memory
from winoconv.backends.gpu.launcher import EMPTY_KERNEL, Queue, as_parameters
from winoconv.backends.gpu.runtime import hip_runtime_file
from winoconv.backends.plan import Kernel, Launch
from winoconv.reference.errors import DeviceError


class HipLauncher:
    def __init__(self, device: Device, gpu: int) -> None:
        runtime = hip_runtime_file()
        compiler = wheels.library_in(runtime.parent, wheels.HIPRTC)
        if compiler is None:
            raise DeviceError(f"hipRTC, the compiler, is not beside {runtime}; reinstall PyTorch or its ROCm")
        self._device, self._compiler, self._hip = device, compiler, ctypes.CDLL(str(runtime))
        self._loaded_code: list[bytes] = []  # HIP keeps pointers into it

    @staticmethod
    def suits(device: Device) -> bool:
        return device.vendor == "amd"

    def check(self) -> None:
        self._module(EMPTY_KERNEL, "an empty kernel")

    def load(self, kernel: Kernel) -> c_void_p:
        check_shared_memory(kernel, self._device)
        module, function = self._module(kernel_source(kernel, self._device), kernel.name), c_void_p()
        status = self._hip.hipModuleGetFunction(byref(function), module, kernel.name.encode())
        self._check(status, f"finding {kernel.name}")
        return function

    def bind(self, launch: Launch, function: c_void_p, arguments: bytearray, stream: int) -> Queue:
        sizes = (launch.blocks, 1, 1, launch.kernel.threads, 1, 1, launch.kernel.shared_bytes)
        parameters = as_parameters(arguments)
        return partial(self._hip.hipModuleLaunchKernel, function, *sizes, c_void_p(stream), parameters, None)

    def bind_clear(self, address: bytearray, size: int, stream: int) -> Queue:
        return partial(self._hip.hipMemsetAsync, c_void_p.from_buffer(address), 0, c_size_t(size), c_void_p(stream))

    def recover(self, status: int, queue: Queue) -> None:
        self._check(status, "a launch")

    def attach_thread(self) -> None:
        """HIP has no contexts to enter."""

    def _module(self, source: str, name: str) -> c_void_p:
        code, module = by_hiprtc(self._compiler, source, name, self._device.arch), c_void_p()
        self._loaded_code.append(code)
        self._check(self._hip.hipModuleLoadData(byref(module), code), f"loading {name} on {self._device}")
        return module

    def _check(self, status: int, doing: str) -> None:
        if status:
            self._hip.hipGetLastError()  # clears it: from ROCm 7 on, PyTorch's next launch would report it as its own
            self._hip.hipGetErrorName.restype = ctypes.c_char_p
            raise DeviceError(f"{doing} failed with {self._hip.hipGetErrorName(status).decode()}")
