"""The step `FunctionCall` on a GPU. Its addresses become CuPy arrays or tensors, and its stream their current one."""

import importlib
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np

from winoconv.backends.function import called, typed
from winoconv.backends.gpu.launcher import ADDRESS_BYTES, Queue
from winoconv.backends.plan import FunctionCall
from winoconv.reference.errors import DeviceError


class LoadedFunction:
    def __init__(self, step: FunctionCall, gpu: int, library_in_use: str) -> None:
        if step.library not in _LIBRARIES:
            raise DeviceError(f"a GPU cannot run {step}, which takes {step.library}'s arrays")
        if not sys.modules.get(step.library) and _is_for_rocm(library_in_use):
            raise DeviceError(
                f"{step} takes {step.library}'s arrays, and importing that would load a second HIP runtime"
            )
        self._step, self._xp = step, importlib.import_module(step.library)
        self._library = _LIBRARIES[step.library](self._xp, gpu)
        self.pointers = [(word * ADDRESS_BYTES, each.buffer, 0) for word, each in enumerate(step.arguments.values())]

    def bind(self, stream: int, addresses: Mapping[str, int]) -> tuple[bytearray, Queue]:
        step, library, starts = self._step, self._library, bytearray(len(self.pointers) * ADDRESS_BYTES)

        def queue() -> None:
            with library.on_stream(stream):
                arrays = {
                    name: typed(self._xp, library.bytes_at(start, each.bytes), each)
                    for (name, each), start in zip(step.arguments.items(), memoryview(starts).cast("Q"), strict=True)
                }
                out = arrays["out"]
                if (returned := called(step, arrays)) is not None:
                    out[...] = returned

        return starts, queue


def _is_for_rocm(library: str) -> bool:
    module = sys.modules[library]
    return bool(module.version.hip if library == "torch" else module.cuda.runtime.is_hip)


class _Cupy:
    def __init__(self, cupy: Any, gpu: int) -> None:
        self._cupy, self._cuda, self._gpu = cupy, cupy.cuda, gpu

    def on_stream(self, stream: int) -> AbstractContextManager[Any]:
        if self._cuda.get_current_stream().ptr == stream:
            return nullcontext()
        borrowed = SimpleNamespace(__cuda_stream__=lambda: (0, stream))  # the protocol's version, and the handle
        context: AbstractContextManager[Any] = self._cuda.Stream.from_external(borrowed)
        return context

    def bytes_at(self, address: int, size: int) -> Any:
        memory = self._cuda.UnownedMemory(address, size, None, self._gpu)
        return self._cupy.ndarray((size,), np.uint8, self._cuda.MemoryPointer(memory, 0))


class _Torch:
    def __init__(self, torch: Any, gpu: int) -> None:
        self._torch, self._cuda, self._gpu = torch, torch.cuda, gpu

    def on_stream(self, stream: int) -> AbstractContextManager[Any]:
        cuda, gpu = self._cuda, self._gpu
        if cuda.current_stream(gpu).cuda_stream == stream:
            return nullcontext()
        context: AbstractContextManager[Any] = cuda.stream(
            cuda.get_stream_from_external(stream, gpu) if stream else cuda.default_stream(gpu)
        )
        return context

    def bytes_at(self, address: int, size: int) -> Any:
        interface = {"version": 2, "shape": (size,), "typestr": "|u1", "data": (address, False)}
        device = self._torch.device("cuda", self._gpu)
        return self._torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=device)


_LIBRARIES: dict[str, type[_Cupy] | type[_Torch]] = {"cupy": _Cupy, "torch": _Torch}
