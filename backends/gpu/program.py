"""A plan's steps, loaded on a GPU. A run on buffers that it has seen before does nothing but launch."""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Any, Protocol

from winoconv.backends.compile.arguments import pack
from winoconv.backends.gpu.function import LoadedFunction
from winoconv.backends.gpu.launcher import Launcher, Queue
from winoconv.backends.gpu.tensor_map import MAP_BYTES, Encoder
from winoconv.backends.plan import ALIGNMENT, Clear, FunctionCall, Kernel, Launch, Step
from winoconv.backends.support.integers import round_up
from winoconv.reference.errors import DeviceError

# A memory pool hands out the same few addresses again and again, but layers of one shape share a program.
REMEMBERED_BINDINGS = 128

_SCRATCH_ALIGNMENT = 256
_write_address = struct.Struct("<Q").pack_into


def scratch_bytes(scratch: Mapping[str, int]) -> int:
    """Of one allocation that holds buffers of these sizes."""
    *others, last = scratch.values() or [0]
    return sum(round_up(size, _SCRATCH_ALIGNMENT) for size in others) + last


class Gpu(Protocol):
    """What a program asks of the library whose arrays it runs on."""

    index: int
    library: str  # "cupy" or "torch"

    def is_selected(self) -> bool: ...

    def selected(self) -> AbstractContextManager[Any]:
        """Makes this GPU the library's current one."""

    def current_stream(self) -> int: ...

    def address_of(self, array: Any) -> int: ...


class GpuProgram:
    """It holds no array, so threads and streams can share it."""

    def __init__(
        self, steps: Sequence[Step], gpu: Gpu, launcher: Launcher, function_of: Callable[[Kernel], Any]
    ) -> None:
        self._gpu, self._launcher = gpu, launcher
        self._steps = [
            LoadedFunction(step, gpu.index, gpu.library)
            if isinstance(step, FunctionCall)
            else _load(step, launcher, function_of)
            for step in steps
        ]
        self._buffers = sorted({name for step in self._steps for name in step.buffers})
        self._launch = self.by_address(self._buffers, {})

    def by_address(self, names: Sequence[str], scratch: Mapping[str, int]) -> Callable[..., None]:
        """launch(stream, lent, *addresses), while its GPU is the current one.

        `lent` is the address of `scratch_bytes(scratch)` bytes, and the others are those of the named buffers.
        """
        queues_at = lru_cache(REMEMBERED_BINDINGS)(partial(_bind, self._steps, names, scratch))
        recover = self._launcher.recover

        def launch(*stream_and_addresses: int) -> None:
            for queue in queues_at(*stream_and_addresses):
                if status := queue():
                    recover(status, queue)

        return launch

    def __call__(self, buffers: Mapping[str, Any]) -> None:
        """Runs on the library's arrays and current stream, from any GPU."""
        gpu = self._gpu
        if not gpu.is_selected():
            with gpu.selected():
                return self(buffers)
        self._launch(gpu.current_stream(), 0, *[gpu.address_of(buffers[name]) for name in self._buffers])


class _LoadedLaunch:
    def __init__(self, launch: Launch, launcher: Launcher, function: Any) -> None:
        self._launch, self._launcher, self._function, packed = launch, launcher, function, pack(launch)
        self._maps = [(at, each.data.buffer, Encoder(each)) for at, each in packed.tensor_maps]
        self._data = bytearray(packed.data)
        # A tensor map begins with its address, and nothing else in it depends on that.
        pointers = (*packed.pointers, *((at, each.data) for at, each in packed.tensor_maps))
        self._pointers = [(at, pointer.buffer, pointer.offset) for at, pointer in pointers]
        self.buffers = [name for _, name, _ in self._pointers]

    def bind(self, stream: int, addresses: Mapping[str, int]) -> Queue:
        """A training step's small tensors move about, so most of its launches come here."""
        if self._maps:
            self._launcher.attach_thread()
            for at, name, encode in self._maps:
                self._data[at : at + MAP_BYTES] = encode(addresses[name])
            self._maps = []
        data = self._data.copy()
        for at, name, offset in self._pointers:
            _write_address(data, at, addresses[name] + offset)
        return self._launcher.bind(self._launch, self._function, data, stream)


class _LoadedClear:
    def __init__(self, clear: Clear, launcher: Launcher) -> None:
        self._clear, self._launcher = clear, launcher
        self.buffers = [clear.start.buffer]

    def bind(self, stream: int, addresses: Mapping[str, int]) -> Queue:
        start = self._clear.start
        return self._launcher.bind_clear(addresses[start.buffer] + start.offset, self._clear.size, stream)


def _load(step: Step, launcher: Launcher, function_of: Callable[[Kernel], Any]) -> _LoadedLaunch | _LoadedClear:
    if isinstance(step, Clear):
        return _LoadedClear(step, launcher)
    if not isinstance(step, Launch):
        raise DeviceError(f"a GPU cannot run {step}: the plan was made for the CPU")
    # CuPy would launch one block in place of none, and HIP counts a grid's threads in 32 bits.
    if not 0 < step.blocks * step.kernel.threads < 1 << 32:
        raise DeviceError(f"the grid of {step} is empty or too large")
    return _LoadedLaunch(step, launcher, function_of(step.kernel))


def _bind(
    steps: Sequence[_LoadedLaunch | _LoadedClear | LoadedFunction],
    names: Sequence[str],
    scratch: Mapping[str, int],
    stream: int,
    lent: int,
    *addresses: int,
) -> list[Queue]:
    by_name = dict(zip(names, addresses, strict=True))
    for name, size in scratch.items():
        by_name[name], lent = lent, lent + round_up(size, _SCRATCH_ALIGNMENT)
    # A misaligned access would not fail alone: it would take the process's whole GPU context with it.
    if math.gcd(ALIGNMENT, *by_name.values()) != ALIGNMENT:
        odd = next(name for name, address in by_name.items() if address % ALIGNMENT)
        raise DeviceError(f"buffer {odd!r} does not start at a multiple of {ALIGNMENT} bytes")
    return [step.bind(stream, by_name) for step in steps]
