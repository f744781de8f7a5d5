"""A plan's steps, loaded on a GPU. A run only writes its addresses into the kernels' arguments, and launches."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from threading import get_ident
from typing import Any, Protocol, TypeAlias, TypeVar

from winoconv.backends.compile.arguments import pack
from winoconv.backends.gpu.function import LoadedFunction
from winoconv.backends.gpu.launcher import ADDRESS_BYTES, Launcher, Queue
from winoconv.backends.gpu.tensor_map import MAP_BYTES, Encoder
from winoconv.backends.plan import ALIGNMENT, Clear, FunctionCall, Kernel, Launch, Step
from winoconv.backends.support.integers import round_up
from winoconv.reference.errors import DeviceError

MOST_BINDINGS = 128  # of one program
RUNS_TO_SETTLE = 4  # at the same addresses; making arguments costs as much as rewriting them several times

_SCRATCH_ALIGNMENT = 256

Value = TypeVar("Value")


class MisalignedError(DeviceError):
    """Nothing was launched. A misaligned access would have taken the process's whole GPU context with it."""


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
        bindings, recover = _Bindings(self._steps, names, scratch), self._launcher.recover
        settled = bindings.settled.get

        def launch(*place: int) -> None:
            for queue in settled(place) or bindings.queues_at(place):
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


_LoadedStep: TypeAlias = _LoadedLaunch | _LoadedClear | LoadedFunction


class _Bindings:
    """A model's calls keep meeting the same addresses, which then get arguments of their own that are never rewritten.

    A place is a stream, followed by a run's addresses.
    """

    def __init__(self, steps: Sequence[_LoadedStep], names: Sequence[str], scratch: Mapping[str, int]) -> None:
        self._names, self._new_binding = names, partial(_Binding, steps, names, scratch)
        self.settled: dict[tuple[int, ...], list[Queue]] = {}
        self._runs: dict[tuple[int, ...], int] = {}
        self._rewritten: dict[tuple[int, int], _Binding] = {}  # by stream and thread

    def queues_at(self, place: tuple[int, ...]) -> list[Queue]:
        stream, addresses = place[0], place[1:]
        if math.gcd(ALIGNMENT, *addresses) != ALIGNMENT:
            odd = next(name for name, at in zip(("scratch", *self._names), addresses, strict=True) if at % ALIGNMENT)
            raise MisalignedError(f"buffer {odd!r} does not start at a multiple of {ALIGNMENT} bytes")
        runs = self._runs.pop(place, 0) + 1
        if runs >= RUNS_TO_SETTLE:
            return _put(self.settled, place, self._new_binding(stream, addresses).queues_at(addresses))
        _put(self._runs, place, runs)
        key = stream, get_ident()
        binding = self._rewritten.get(key) or _put(self._rewritten, key, self._new_binding(stream, addresses))
        return binding.queues_at(addresses)


def _put(bounded: dict[Any, Value], key: Any, value: Value) -> Value:
    if len(bounded) >= MOST_BINDINGS:
        bounded.clear()
    bounded[key] = value
    return value


class _Binding:
    """The steps' arguments, for one stream. A runtime copies them at the launch, so they can be reused."""

    __slots__ = ("_queues", "_slots")

    def __init__(
        self,
        steps: Sequence[_LoadedStep],
        names: Sequence[str],
        scratch: Mapping[str, int],
        stream: int,
        addresses: Sequence[int],
    ) -> None:
        places, start = {name: (which, 0) for which, name in enumerate(names, 1)}, 0
        for name, size in scratch.items():
            places[name], start = (0, start), start + round_up(size, _SCRATCH_ALIGNMENT)
        by_name = {name: addresses[which] + start for name, (which, start) in places.items()}
        self._queues: list[Queue] = []
        # Where the addresses go: in which arguments and word, which of a run's addresses, and its offset.
        self._slots: list[tuple[memoryview, int, int, int]] = []
        for step in steps:
            arguments, queue = step.bind(stream, by_name)
            self._queues.append(queue)
            for at, name, offset in step.pointers:
                which, start = places[name]
                self._slots.append((memoryview(arguments).cast("Q"), at // ADDRESS_BYTES, which, start + offset))

    def queues_at(self, addresses: Sequence[int]) -> list[Queue]:
        for words, word, which, offset in self._slots:
            words[word] = addresses[which] + offset
        return self._queues
