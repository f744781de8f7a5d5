"""A stand-in for CuPy 14 with two GPUs, whose launches run in the simulator.

It raises where CuPy raises, and fails an assertion where CuPy would silently do the wrong thing. On ROCm that covers
each of its differences from CUDA: no opt-in to shared memory, graphs or asynchronous pools to count on, an ambiguous
compute capability, paired compute units, and options and name expressions that defeat the cache.
"""

import math
import os
import shutil
import threading
import weakref
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.backends.gpu.stand_in_arrays import Array, Pointer, lifted
from winoconv.backends import plan
from winoconv.backends.compile.arguments import PackedArguments
from winoconv.backends.sim.executor import SimulatorExecutor

CHIPS = {
    "gfx90a": {"gcnArchName": b"gfx90a:sramecc+:xnack-", "major": 9, "minor": 0, "warpSize": 64, "units": 110},
    "gfx1100": {"gcnArchName": b"gfx1100", "major": 11, "minor": 0, "warpSize": 32, "units": 42},
    "gfx1103": {"gcnArchName": b"gfx1103", "major": 11, "minor": 0, "warpSize": 32, "units": 6},
    "gfx1201": {"gcnArchName": b"gfx1201", "major": 12, "minor": 0, "warpSize": 32, "units": 28},
    "gfx1010": {"gcnArchName": b"gfx1010", "major": 10, "minor": 1, "warpSize": 32, "units": 20},
    "sm_80": {"major": 8, "minor": 0, "warpSize": 32, "units": 100, "sharedMemPerBlockOptin": 163 << 10},
    "sm_90": {"major": 9, "minor": 0, "warpSize": 32, "units": 132, "sharedMemPerBlockOptin": 227 << 10},
}
MEMORY_BYTES = 1 << 30
LAUNCH_MILLISECONDS = 2.0


class CompileException(Exception):
    pass


class StandIn(ModuleType):
    """What it does not define is NumPy's function of that name, on its own arrays."""

    __version__ = "14.2.0"

    def __init__(self, *archs):
        super().__init__("cupy")
        self.chips = [CHIPS[arch] for arch in archs]
        self.is_hip = "gcnArchName" in self.chips[0]
        self.compiled, self.launched, self.waits, self.milliseconds = [], [], 0, 0.0
        self.disk_cache, self.cache_is_read_only = {}, False
        self.state = _ThreadState()
        self.allocations = weakref.WeakValueDictionary()  # by (address, GPU)
        self.ndarray = type("ndarray", (Array,), {"cupy": self})
        self.random = SimpleNamespace(RandomState=self._random_state)
        strided = lifted(self, np.lib.stride_tricks.as_strided)
        self.lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=strided))
        runtime = SimpleNamespace(
            is_hip=self.is_hip,
            getDeviceCount=lambda: len(self.chips),
            getDevice=lambda: self.state.gpu,
            setDevice=lambda gpu: setattr(self.state, "gpu", gpu),
            getDeviceProperties=self._properties,
            cudaDevAttrMemoryPoolsSupported=115,
            deviceGetAttribute=lambda attribute, gpu: int(attribute == 115),
            memGetInfo=lambda: (MEMORY_BYTES, MEMORY_BYTES),
            memsetAsync=self._memset,
        )
        self.cuda = SimpleNamespace(
            runtime=runtime,
            compiler=SimpleNamespace(CompileException=CompileException),
            Device=lambda gpu: _Device(self, gpu),
            Stream=lambda non_blocking=False: _Stream(self),
            get_current_stream=self.current_stream,
            Event=lambda: _Event(self),
            get_elapsed_time=lambda start, end: end.milliseconds - start.milliseconds,
            alloc=self._alloc,
            malloc_async=self._malloc_async,
        )
        self._null_stream = _Stream(self, is_null=True)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        value = getattr(np, name)
        return lifted(self, value) if callable(value) and not isinstance(value, type) else value

    def empty(self, shape, dtype=float):
        return self.ndarray(shape, dtype)

    def asarray(self, values, dtype=None):
        return values if isinstance(values, Array) else self.ndarray.holding(np.array(values, dtype))

    def copyto(self, target, source):
        assert target.gpu == source.gpu == self.state.gpu
        self.queue(lambda: np.copyto(target.host, source.host))

    def get_default_memory_pool(self):
        return SimpleNamespace(free_bytes=lambda: 0, used_bytes=lambda: 0, free_all_blocks=lambda: None)

    def RawModule(self, *, code=None, path=None, options=(), name_expressions=None):
        assert not options, "each new tuple of options costs a dummy compilation"
        assert not name_expressions, "name expressions skip the disk cache"
        return SimpleNamespace(get_function=lambda name: _RawKernel(self, name, code, path))

    def current_stream(self):
        return self.state.streams[-1] if self.state.streams else self._null_stream

    def queue(self, work):
        graph = self.current_stream().graph
        graph.work.append(work) if graph else work()

    def allocate(self, size):
        if size > MEMORY_BYTES:
            raise MemoryError(f"Out of memory allocating {size:,} bytes (allocated so far: 0 bytes).")
        return np.full(size, 0xA5, np.uint8)

    def allocation_at(self, address):
        """The live allocation that holds the address, as bytes, and the offset in it."""
        for (start, gpu), memory in list(self.allocations.items()):
            if start <= address < start + memory.nbytes:
                assert gpu == self.state.gpu, "illegal address: the memory is another GPU's"
                return memory.ravel("K").view(np.uint8), address - start
        return None

    def _properties(self, gpu):
        chip = dict(self.chips[gpu])
        return chip | {"multiProcessorCount": chip.pop("units"), "sharedMemPerBlock": (64 if self.is_hip else 48) << 10}

    def _memset(self, address, value, size, stream):
        assert stream == self.current_stream().ptr

        def work():
            memory, offset = self.allocation_at(address)
            memory[offset : offset + size] = value

        self.queue(work)

    def _alloc(self, size):
        memory = self.allocate(size)
        self.allocations[memory.ctypes.data, self.state.gpu] = memory
        return Pointer(memory.ctypes.data, self.state.gpu, memory)

    def _malloc_async(self, size):
        if self.is_hip:
            raise RuntimeError("HIP does not support memory_async")
        pointer = self._alloc(size)
        if graph := self.current_stream().graph:
            graph.memory.append(pointer.memory)
        return pointer

    def _random_state(self, seed):
        generator = np.random.default_rng(seed)
        return SimpleNamespace(
            normal=lifted(self, lambda *arguments, dtype: generator.normal(*arguments).astype(dtype))
        )


class _ThreadState(threading.local):
    def __init__(self):
        self.gpu, self.streams = 0, []


class _Device:
    def __init__(self, cupy, gpu):
        self._state, self._gpu = cupy.state, gpu

    def __enter__(self):
        self._before, self._state.gpu = self._state.gpu, self._gpu

    def __exit__(self, *error):
        self._state.gpu = self._before


class _Stream:
    def __init__(self, cupy, is_null=False):
        self._cupy, self.ptr, self.graph = cupy, 0 if is_null else id(self), None

    def __enter__(self):
        self._cupy.state.streams.append(self)
        return self

    def __exit__(self, *error):
        self._cupy.state.streams.pop()

    def synchronize(self):
        if self.graph:
            raise RuntimeError("cudaErrorStreamCaptureUnsupported")
        self._cupy.waits += 1

    def is_capturing(self):
        return self.graph is not None

    def begin_capture(self):
        assert not self._cupy.is_hip, "CuPy does not test graphs on ROCm"
        assert self.ptr, "the default stream cannot be captured"
        self.graph = _Graph()

    def end_capture(self):
        graph, self.graph = self.graph, None
        return graph


class _Graph:
    """Like CUDA's, it keeps only the memory of `malloc_async` alive."""

    def __init__(self):
        self.work, self.memory = [], []

    def launch(self):
        for work in self.work:
            work()


class _Event:
    def __init__(self, cupy):
        self._cupy = cupy

    def record(self):
        self.milliseconds = self._cupy.milliseconds

    def synchronize(self):
        self._cupy.waits += 1


class _RawKernel:
    def __init__(self, cupy, name, code, path):
        self._cupy, self.kernel = cupy, _Function(cupy)
        if path is not None:
            binary = Path(path).read_bytes()
            assert binary.startswith(b"\x7fELF")
            assert name.encode() in binary
            return
        assert cupy.is_hip, "on CUDA, CuPy would add -ftz=true and its own -arch"
        if not shutil.which("hipcc"):
            raise FileNotFoundError(2, "No such file or directory", "hipcc")
        if "#error" in code or "#include" in code:
            faulty = [line for line in code.splitlines() if line.startswith(("#error", "#include"))]
            raise CompileException("\n".join([*faulty, "hiprtc: error: 1 error generated"]))
        chip = cupy.chips[cupy.state.gpu]
        key = (chip["major"], chip["minor"], code)
        if key not in cupy.disk_cache:
            cupy.compiled.append(name)
            if os.environ.get("CUPY_CACHE_IN_MEMORY") == "1":
                return
            if cupy.cache_is_read_only:
                raise PermissionError(13, "Permission denied")
        assert cupy.disk_cache.setdefault(key, chip) == chip, "hipErrorNoBinaryForGpu: cached for another chip"

    def __setattr__(self, name, value):
        if name == "max_dynamic_shared_size_bytes":
            if self._cupy.is_hip:
                raise RuntimeError("hipErrorInvalidValue")
            self.kernel.shared_limit = value
        super().__setattr__(name, value)


class _Function:
    """The fixture tells it which `kernel` and `device` its code came from, since the simulator starts from those."""

    def __init__(self, cupy):
        self._cupy, self._gpu = cupy, cupy.state.gpu
        self.shared_limit = (64 if cupy.is_hip else 48) << 10

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        [struct] = args
        assert struct.size == 1, "only a NumPy array of one element is passed by value"
        assert self._cupy.state.gpu == self._gpu, "the function belongs to another GPU"
        assert math.prod(grid) > 0, "a grid of 0 silently becomes 1"
        assert grid[0] * block[0] < 1 << 32
        assert (grid[1:], block) == ((1, 1), (self.kernel.threads, 1, 1))
        assert self.kernel.shared_bytes <= shared_mem <= self.shared_limit
        assert struct.__array_interface__["data"][0] == np.asarray(struct).ctypes.data
        data = struct.tobytes()
        self._cupy.launched.append((self.kernel.name, self._gpu, (stream or self._cupy.current_stream()).ptr))
        self._cupy.queue(lambda: self._simulate(grid[0], data))

    def _simulate(self, blocks, data):
        simulate(self.kernel, self.device, blocks, data, self._cupy.allocation_at)
        self._cupy.milliseconds += LAUNCH_MILLISECONDS


def simulate(kernel, device, blocks, data, allocation_at):
    """Gathers the allocations that the struct points into in one buffer. Any other address faults."""
    starts, pieces, pointers, size = {}, [], [], 0
    for index, word in enumerate(np.frombuffer(data, np.uint64, len(data) // 8).tolist()):
        if found := allocation_at(word):
            memory, offset = found
            if word - offset not in starts:
                starts[word - offset] = size
                pieces.append((size, memory))
                size += memory.size + -memory.size % 256
            pointers.append((8 * index, plan.Pointer("prepared", starts[word - offset] + offset)))
    whole = np.zeros(size, np.uint8)
    for start, memory in pieces:
        whole[start : start + memory.size] = memory
    before = whole.copy()
    launch = plan.Launch(kernel, blocks, PackedArguments(data, tuple(pointers), ()), 0.0)
    SimulatorExecutor(device).load([launch])({"prepared": whole})
    for start, memory in pieces:
        part = slice(start, start + memory.size)
        np.copyto(memory, whole[part], where=whole[part] != before[part])
