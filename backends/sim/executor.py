"""Runs a GPU's plans on NumPy arrays, from the same source text and the same packed arguments."""

import ctypes
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from winoconv.backends.compile.arguments import pack
from winoconv.backends.compile.pool import side_by_side
from winoconv.backends.device import Device
from winoconv.backends.executor import HostMemory, Program
from winoconv.backends.plan import Clear, Launch, Pointer, Step
from winoconv.backends.sim import runtime
from winoconv.backends.sim.build import check_host
from winoconv.backends.sim.faults import KernelFault, describe
from winoconv.backends.sim.library import Library, load_kernel
from winoconv.backends.sim.memory import Buffer, Range
from winoconv.reference.errors import DeviceError


class SimulatorExecutor(HostMemory):
    """A program raises `KernelFault` at the first fault, and then leaves its buffers as they were."""

    def __init__(self, device: Device) -> None:
        if not device.is_gpu:
            raise DeviceError(f"the simulator runs GPU kernels: name an architecture such as gfx1201, not {device}")
        if device.has("wgmma"):
            raise DeviceError("Hopper's wgmma and TMA are not simulated; sim:sm_80 runs the portable NVIDIA kernels")
        check_host()
        self.device = device

    def load(self, steps: Sequence[Step]) -> Program:
        for step in steps:
            if not isinstance(step, Launch | Clear):
                raise DeviceError(f"the simulator cannot run {step}")
            if isinstance(step, Launch) and step.kernel.file.startswith("hopper"):
                raise DeviceError(f"{step.kernel.name} needs Hopper's wgmma and TMA, which are not simulated")
        runtime.load_runtime()
        kernels = list(dict.fromkeys(step.kernel for step in steps if isinstance(step, Launch)))
        libraries = dict(zip(kernels, side_by_side(lambda each: load_kernel(each, self.device), kernels), strict=True))
        loaded = [
            _Grid(step, self.device, libraries[step.kernel]) if isinstance(step, Launch) else step for step in steps
        ]
        filled = {name for step in steps if isinstance(step, Launch) for name in step.fills}

        def program(arrays: Mapping[str, Any]) -> None:
            buffers = {name: Buffer(name, array, name in filled) for name, array in arrays.items() if array is not None}
            job = runtime.Job(wave_size=self.device.wave_size, epoch=runtime.EPOCH)
            job.flushes_subnormals = self.device.vendor == "amd"  # CuPy asks hipRTC to
            for step in loaded:
                if isinstance(step, _Grid):
                    step.run(job, buffers)
                elif isinstance(step, Clear):
                    _clear(step, buffers)
            for buffer in buffers.values():
                buffer.copy_back()

        return program


class _Grid:
    """A launch that the device would accept."""

    def __init__(self, launch: Launch, device: Device, library: Library) -> None:
        self._launch, self._library, self._packed = launch, library, pack(launch)
        self._label = f"{launch} on {device.arch}"
        threads, lds_bytes = launch.kernel.threads, sum(array.size for array in library.lds)
        if not (1 <= threads <= runtime.MOST_THREADS and 1 <= launch.blocks < (1 << 32) / threads):
            raise KernelFault(f"{self._label}: no such grid can be launched")
        if lds_bytes > device.shared_bytes:
            raise KernelFault(f"{self._label}: {lds_bytes} bytes of LDS, over the limit of {device.shared_bytes}")

    def run(self, job: runtime.Job, buffers: Mapping[str, Buffer]) -> None:
        arguments = ctypes.create_string_buffer(self._packed.data)
        for offset, pointer in self._packed.pointers:
            struct.pack_into("<Q", arguments, offset, _buffer(pointer, buffers).start + pointer.offset)
        ranges = [  # searched in this order
            *(Range(*array, writable=True, is_lds=True) for array in self._library.lds),
            Range("the arguments", ctypes.addressof(arguments), len(self._packed.data)),
            *buffers.values(),
            *(Range(*table) for table in self._library.constants),
        ]
        job.kernel, job.arguments = self._library.entry, ctypes.addressof(arguments)
        job.regions = (runtime.Region * len(ranges))(*(each.region() for each in ranges))
        job.region_count, job.threads = len(ranges), self._launch.kernel.threads
        runtime.run(job, self._launch.blocks)
        if (fault := job.fault).kind:
            lines = ", from ".join(self._library.source_lines(fault.trace)) or "an unknown line"
            place = f"block {fault.block}, thread {fault.thread}, at {lines}"
            raise KernelFault(f"{self._label}: {describe(fault, ranges)}\n  in {place}")


def _buffer(pointer: Pointer, buffers: Mapping[str, Buffer]) -> Buffer:
    if pointer.buffer not in buffers:
        raise DeviceError(f'the plan needs a buffer "{pointer.buffer}", but got only {", ".join(buffers)}')
    return buffers[pointer.buffer]


def _clear(step: Clear, buffers: Mapping[str, Buffer]) -> None:
    buffer, part = _buffer(step.start, buffers), slice(step.start.offset, step.start.offset + step.size)
    if not buffer.writable:
        raise KernelFault(f"{step}: write to read-only memory")
    if not 0 <= part.start <= part.stop <= buffer.size:
        raise KernelFault(f"{step}: out-of-bounds access from byte {part.start} of {buffer.size}")
    buffer.bytes[part] = 0
    buffer.mark_written(part)
