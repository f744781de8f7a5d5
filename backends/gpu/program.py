"""A plan's steps, loaded on a GPU. A run only writes its addresses into the kernels' arguments, and launches."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from threading import get_ident
from typing import Any, Protocol

from winoconv.backends.compile.arguments import pack
from winoconv.backends.gpu.function import LoadedFunction
from winoconv.backends.gpu.launcher import ADDRESS_BYTES, Launcher, Queue
from winoconv.backends.gpu.tensor_map import MAP_BYTES, Encoder
from winoconv.backends.plan import ALIGNMENT, Clear, FunctionCall, Kernel, Launch, Step
from winoconv.backends.support.integers import round_up
from winoconv.reference.errors import DeviceError

MOST_BINDINGS = 64  # of one program

_SCRATCH_ALIGNMENT = 256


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
        self._buffers = sorted({name for step in self._steps for _, name, _ in step.pointers})
        self._launch = self.by_address(self._buffers, {})

    def by_address(self, names: Sequence[str], scratch: Mapping[str, int]) -> Callable[..., None]:
        """launch(stream, lent, *addresses), while its GPU is the current one.

        `lent` is the address of `scratch_bytes(scratch)` bytes, and the others are those of the named buffers.
        """
        bindings: dict[tuple[int, int], _Binding] = {}
        steps, recover = self._steps, self._launcher.recover

        def launch(stream: int, *addresses: int) -> None:
            binding = bindings.get(key := (stream, get_ident()))
            if binding is None or addresses != binding.addresses:
                # A misaligned access would not fail alone: it would take the process's whole GPU context with it.
                if math.gcd(ALIGNMENT, *addresses) != ALIGNMENT:
                    odd = next(name for name, at in zip(("scratch", *names), addresses, strict=True) if at % ALIGNMENT)
                    raise DeviceError(f"buffer {odd!r} does not start at a multiple of {ALIGNMENT} bytes")
                if binding is None:
                    if len(bindings) >= MOST_BINDINGS:
                        bindings.clear()
                    binding = bindings[key] = _Binding(steps, names, scratch, stream, addresses)
                binding.addresses = ()  # in case of Ctrl-C
                for words, word, which, offset in binding.slots:
                    words[word] = addresses[which] + offset
                binding.addresses = addresses
            for queue in binding.queues:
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
        self.pointers = [(at, pointer.buffer, pointer.offset) for at, pointer in pointers]

    def bind(self, stream: int, addresses: Mapping[str, int]) -> tuple[bytearray, Queue]:
        if self._maps:
            self._launcher.attach_thread()
            for at, name, encode in self._maps:
                self._data[at : at + MAP_BYTES] = encode(addresses[name])
            self._maps = []
        data = self._data.copy()
        return data, self._launcher.bind(self._launch, self._function, data, stream)


class _LoadedClear:
    def __init__(self, clear: Clear, launcher: Launcher) -> None:
        self._size, self._launcher = clear.size, launcher
        self.pointers = [(0, clear.start.buffer, clear.start.offset)]

    def bind(self, stream: int, addresses: Mapping[str, int]) -> tuple[bytearray, Queue]:
        start = bytearray(ADDRESS_BYTES)
        return start, self._launcher.bind_clear(start, self._size, stream)


def _load(step: Step, launcher: Launcher, function_of: Callable[[Kernel], Any]) -> _LoadedLaunch | _LoadedClear:
    if isinstance(step, Clear):
        return _LoadedClear(step, launcher)
    if not isinstance(step, Launch):
        raise DeviceError(f"a GPU cannot run {step}: the plan was made for the CPU")
    # CuPy would launch one block in place of none, and HIP counts a grid's threads in 32 bits.
    if not 0 < step.blocks * step.kernel.threads < 1 << 32:
        raise DeviceError(f"the grid of {step} is empty or too large")
    return _LoadedLaunch(step, launcher, function_of(step.kernel))


class _Binding:
    """The steps' arguments, for one stream and one thread. A runtime copies them at the launch, so they are reused.

    Attributes:
        slots: where the addresses go: in which arguments and word, which of a run's addresses, and its offset.
        addresses: that they now hold.
    """

    __slots__ = ("addresses", "queues", "slots")

    def __init__(
        self,
        steps: Sequence[_LoadedLaunch | _LoadedClear | LoadedFunction],
        names: Sequence[str],
        scratch: Mapping[str, int],
        stream: int,
        addresses: Sequence[int],
    ) -> None:
        places, start = {name: (which, 0) for which, name in enumerate(names, 1)}, 0
        for name, size in scratch.items():
            places[name], start = (0, start), start + round_up(size, _SCRATCH_ALIGNMENT)
        by_name = {name: addresses[which] + start for name, (which, start) in places.items()}
        self.addresses: Sequence[int] = ()
        self.queues: list[Queue] = []
        self.slots: list[tuple[memoryview, int, int, int]] = []
        for step in steps:
            arguments, queue = step.bind(stream, by_name)
            self.queues.append(queue)
            for at, name, offset in step.pointers:
                which, start = places[name]
                self.slots.append((memoryview(arguments).cast("Q"), at // ADDRESS_BYTES, which, start + offset))
