"""Devices as data: any of them can be named, planned for and compiled for without being present."""

import os
import re
import warnings
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Literal, NamedTuple

from winoconv.reference.errors import ProblemError

KIB, MIB = 1 << 10, 1 << 20
HALVES = ("float16", "bfloat16")
_NARROW = (*HALVES, "int8")
_NAME = re.compile(
    r"(?:(?:amdgcn-amd-amdhsa--)?(?P<amd>gfx[0-9]{1,2}[0-9a-f]{2})(?::(?:sramecc|xnack)[+-])*|(?P<nvidia>sm_[0-9]{2,3}))"
    r"(?::(?P<units>[1-9][0-9]{0,4}))?"
)


class Instruction(NamedTuple):
    """A matrix instruction that our main loops use."""

    family: Literal["mfma", "wmma", "mma", "wgmma"]
    shape: tuple[int, int, int]  # rows, columns and depth
    operands: tuple[str, ...]  # the types that it takes
    rate: int  # operations per compute unit and clock; int8 is counted at the rate of fp16


@dataclass(frozen=True, kw_only=True)
class Device:
    """What planning needs to know. Rates are the makers' peak figures, and serve only to estimate times."""

    arch: str
    vendor: Literal["amd", "nvidia", "cpu"]
    instructions: tuple[Instruction, ...] = ()  # the first one's family is that of the portable tiles
    wave_size: int
    compute_units: int
    shared_bytes: int  # the most that one block may have
    clock_hz: float
    float32_rate: int  # operations per unit and clock, on whichever pipeline our tiles use
    float64_rate: int
    bandwidth: float  # bytes per second
    cache_bytes: int  # the last level
    dot_rate: int = 0  # of a packed fp16 dot product, which stands in for matrix instructions
    flushes_subnormals: bool = False  # its matrix instructions read subnormal 16-bit operands as zero

    @cached_property
    def matrix(self) -> str | None:
        return self.instructions[0].family if self.instructions else None

    @cached_property
    def matrix_rate(self) -> int:
        """Of 16-bit operands."""
        return max((each.rate for each in self.instructions if "float16" in each.operands), default=0)

    def has(self, family: str, operands: str = "float16") -> bool:
        return any(each.family == family and operands in each.operands for each in self.instructions)

    def has_matrix_for(self, dtype: str) -> bool:
        return any(dtype in each.operands for each in self.instructions)

    def without(self, family: str) -> "Device":
        return replace(self, instructions=tuple(each for each in self.instructions if each.family != family))

    @property
    def pairs_units(self) -> bool:
        """Whether two compute units share their LDS, and count as one in HIP. RDNA's do, and gfx1250's do not."""
        return self.arch.startswith(("gfx10", "gfx11", "gfx120"))

    @property
    def unit_shared_bytes(self) -> int:
        """What the blocks that run together have between them."""
        return self.shared_bytes * (2 if self.pairs_units else 1)

    @property
    def is_gpu(self) -> bool:
        return self.vendor != "cpu"

    @property
    def has_been_run(self) -> bool:
        """Whether the tests have passed on real hardware of this architecture."""
        return not self.is_gpu or self.arch == "sm_90"

    @property
    def starts_kernels_early(self) -> bool:
        """Whether a kernel can start while the one before it ends: NVIDIA's programmatic dependent launch."""
        return self._is_nvidia_from(90)

    @property
    def copies_to_shared_memory(self) -> bool:
        """Whether it can do so without registers, as NVIDIA's `cp.async` does."""
        return self._is_nvidia_from(80)

    def _is_nvidia_from(self, capability: int) -> bool:
        return self.vendor == "nvidia" and int(self.arch.removeprefix("sm_")) >= capability

    def flops(self, dtype: str) -> float:
        """Peak operations per second of a matrix product of this type."""
        plain = {"float64": self.float64_rate, "float16": self.dot_rate}.get(dtype) or self.float32_rate
        rate = max((each.rate for each in self.instructions if dtype in each.operands), default=plain)
        return rate * self.compute_units * self.clock_hz

    def __str__(self) -> str:
        return f"{self.arch}:{self.compute_units}" if self.is_gpu else self.arch


def _mfma(depth: int, rate: int) -> tuple[Instruction, ...]:
    return Instruction("mfma", (16, 16, depth), _NARROW, rate), Instruction("mfma", (16, 16, 4), ("float32",), 256)


def _wmma(rate: int) -> tuple[Instruction, ...]:
    return (Instruction("wmma", (16, 16, 16), _NARROW, rate),)


def _mma(rate: int) -> tuple[Instruction, ...]:
    return (Instruction("mma", (16, 8, 16), _NARROW, rate),)


_GFX908_MFMA = (
    Instruction("mfma", (16, 16, 16), ("float16", "int8"), 1024),
    Instruction("mfma", (16, 16, 8), ("bfloat16",), 512),
    Instruction("mfma", (16, 16, 4), ("float32",), 256),
)

# Each architecture stands for its best-known chip; `named` takes another count of compute units.
GPUS = {
    gpu.arch: gpu
    for gpu in (
        Device(arch="gfx908", vendor="amd", wave_size=64, compute_units=120, clock_hz=1.5e9,
               instructions=_GFX908_MFMA, float32_rate=256, float64_rate=64,
               shared_bytes=64 * KIB, cache_bytes=8 * MIB, bandwidth=1.2e12),
        Device(arch="gfx90a", vendor="amd", wave_size=64, compute_units=104, clock_hz=1.7e9,
               instructions=_mfma(16, 1024), flushes_subnormals=True, float32_rate=256, float64_rate=128,
               shared_bytes=64 * KIB, cache_bytes=8 * MIB, bandwidth=1.6e12),
        Device(arch="gfx942", vendor="amd", wave_size=64, compute_units=304, clock_hz=2.1e9,
               instructions=_mfma(16, 2048), float32_rate=256, float64_rate=128,
               shared_bytes=64 * KIB, cache_bytes=256 * MIB, bandwidth=5.3e12),
        Device(arch="gfx950", vendor="amd", wave_size=64, compute_units=256, clock_hz=2.4e9,
               instructions=_mfma(32, 4096), float32_rate=256, float64_rate=128,
               shared_bytes=160 * KIB, cache_bytes=256 * MIB, bandwidth=8.0e12),
        Device(arch="gfx1030", vendor="amd", wave_size=32, compute_units=80, clock_hz=2.3e9,
               dot_rate=256, float32_rate=128, float64_rate=8,
               shared_bytes=64 * KIB, cache_bytes=128 * MIB, bandwidth=0.51e12),
        Device(arch="gfx1031", vendor="amd", wave_size=32, compute_units=40, clock_hz=2.3e9,
               dot_rate=256, float32_rate=128, float64_rate=8,
               shared_bytes=64 * KIB, cache_bytes=96 * MIB, bandwidth=0.38e12),
        Device(arch="gfx1032", vendor="amd", wave_size=32, compute_units=32, clock_hz=2.3e9,
               dot_rate=256, float32_rate=128, float64_rate=8,
               shared_bytes=64 * KIB, cache_bytes=32 * MIB, bandwidth=0.25e12),
        Device(arch="gfx1100", vendor="amd", wave_size=32, compute_units=96, clock_hz=2.5e9,
               instructions=_wmma(512), float32_rate=128, float64_rate=4,
               shared_bytes=64 * KIB, cache_bytes=96 * MIB, bandwidth=0.96e12),
        Device(arch="gfx1101", vendor="amd", wave_size=32, compute_units=60, clock_hz=2.4e9,
               instructions=_wmma(512), float32_rate=128, float64_rate=4,
               shared_bytes=64 * KIB, cache_bytes=64 * MIB, bandwidth=0.62e12),
        Device(arch="gfx1102", vendor="amd", wave_size=32, compute_units=32, clock_hz=2.6e9,
               instructions=_wmma(512), float32_rate=128, float64_rate=4,
               shared_bytes=64 * KIB, cache_bytes=32 * MIB, bandwidth=0.29e12),
        Device(arch="gfx1103", vendor="amd", wave_size=32, compute_units=12, clock_hz=2.7e9,
               instructions=_wmma(512), float32_rate=128, float64_rate=4,
               shared_bytes=64 * KIB, cache_bytes=2 * MIB, bandwidth=0.09e12),
        Device(arch="gfx1150", vendor="amd", wave_size=32, compute_units=16, clock_hz=2.9e9,
               instructions=_wmma(512), float32_rate=128, float64_rate=4,
               shared_bytes=64 * KIB, cache_bytes=2 * MIB, bandwidth=0.1e12),
        Device(arch="gfx1151", vendor="amd", wave_size=32, compute_units=40, clock_hz=2.9e9,
               instructions=_wmma(512), float32_rate=128, float64_rate=4,
               shared_bytes=64 * KIB, cache_bytes=32 * MIB, bandwidth=0.256e12),
        Device(arch="gfx1152", vendor="amd", wave_size=32, compute_units=8, clock_hz=2.9e9,
               instructions=_wmma(512), float32_rate=128, float64_rate=4,
               shared_bytes=64 * KIB, cache_bytes=2 * MIB, bandwidth=0.1e12),
        Device(arch="gfx1153", vendor="amd", wave_size=32, compute_units=4, clock_hz=2.9e9,
               instructions=_wmma(512), float32_rate=128, float64_rate=4,
               shared_bytes=64 * KIB, cache_bytes=2 * MIB, bandwidth=0.1e12),
        Device(arch="gfx1200", vendor="amd", wave_size=32, compute_units=32, clock_hz=3.1e9,
               instructions=_wmma(1024), float32_rate=128, float64_rate=4,
               shared_bytes=64 * KIB, cache_bytes=32 * MIB, bandwidth=0.32e12),
        Device(arch="gfx1201", vendor="amd", wave_size=32, compute_units=64, clock_hz=2.9e9,
               instructions=_wmma(1024), float32_rate=128, float64_rate=4,
               shared_bytes=64 * KIB, cache_bytes=64 * MIB, bandwidth=0.64e12),
        Device(arch="sm_75", vendor="nvidia", wave_size=32, compute_units=40, clock_hz=1.6e9,
               instructions=(Instruction("mma", (16, 8, 8), ("float16",), 1024),), float32_rate=128, float64_rate=4,
               shared_bytes=64 * KIB, cache_bytes=4 * MIB, bandwidth=0.32e12),
        Device(arch="sm_80", vendor="nvidia", wave_size=32, compute_units=108, clock_hz=1.4e9,
               instructions=_mma(2048), float32_rate=128, float64_rate=64,
               shared_bytes=163 * KIB, cache_bytes=40 * MIB, bandwidth=1.55e12),
        Device(arch="sm_86", vendor="nvidia", wave_size=32, compute_units=82, clock_hz=1.7e9,
               instructions=_mma(512), float32_rate=256, float64_rate=4,
               shared_bytes=99 * KIB, cache_bytes=6 * MIB, bandwidth=0.93e12),
        Device(arch="sm_87", vendor="nvidia", wave_size=32, compute_units=16, clock_hz=1.3e9,
               instructions=_mma(2048), float32_rate=256, float64_rate=4,
               shared_bytes=163 * KIB, cache_bytes=4 * MIB, bandwidth=0.2e12),
        Device(arch="sm_89", vendor="nvidia", wave_size=32, compute_units=128, clock_hz=2.5e9,
               instructions=_mma(512), float32_rate=256, float64_rate=4,
               shared_bytes=99 * KIB, cache_bytes=72 * MIB, bandwidth=1.0e12),
        Device(arch="sm_90", vendor="nvidia", wave_size=32, compute_units=132, clock_hz=1.75e9,
               instructions=(*_mma(4096), Instruction("wgmma", (64, 256, 16), HALVES, 4096)),
               float32_rate=256, float64_rate=128,
               shared_bytes=227 * KIB, cache_bytes=50 * MIB, bandwidth=3.35e12),
        Device(arch="sm_100", vendor="nvidia", wave_size=32, compute_units=148, clock_hz=1.8e9,
               instructions=_mma(2048), float32_rate=256, float64_rate=128,
               shared_bytes=227 * KIB, cache_bytes=126 * MIB, bandwidth=7.7e12),
        Device(arch="sm_103", vendor="nvidia", wave_size=32, compute_units=148, clock_hz=1.9e9,
               instructions=_mma(2048), float32_rate=256, float64_rate=4,
               shared_bytes=227 * KIB, cache_bytes=126 * MIB, bandwidth=7.7e12),
        Device(arch="sm_110", vendor="nvidia", wave_size=32, compute_units=20, clock_hz=1.5e9,
               instructions=_mma(2048), float32_rate=256, float64_rate=4,
               shared_bytes=227 * KIB, cache_bytes=32 * MIB, bandwidth=0.27e12),
        Device(arch="sm_120", vendor="nvidia", wave_size=32, compute_units=170, clock_hz=2.4e9,
               instructions=_mma(512), float32_rate=256, float64_rate=4,
               shared_bytes=99 * KIB, cache_bytes=96 * MIB, bandwidth=1.8e12),
        Device(arch="sm_121", vendor="nvidia", wave_size=32, compute_units=48, clock_hz=2.5e9,
               instructions=_mma(512), float32_rate=256, float64_rate=4,
               shared_bytes=99 * KIB, cache_bytes=24 * MIB, bandwidth=0.27e12),
    )
}  # fmt: skip


@cache
def cpu() -> Device:
    """This machine's processor, with the cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Device(
        arch="cpu", vendor="cpu", wave_size=1, compute_units=cores, clock_hz=3e9, float32_rate=32, float64_rate=16,
        shared_bytes=512 * KIB, cache_bytes=16 * MIB, bandwidth=2e10,
    )  # fmt: skip


def named(name: str) -> Device:
    """The device called "cpu", "ARCH" or "ARCH:COMPUTE_UNITS", as in "gfx1201:56".

    ARCH may be as ROCm prints it, as in "gfx942:sramecc+:xnack-". Our kernels suit either setting of those features.
    """
    if name == "cpu":
        return cpu()
    match = _NAME.fullmatch(name)
    if not match:
        raise ProblemError(f"unknown device {name!r}; name cpu or ARCH[:COMPUTE_UNITS], such as {', '.join(GPUS)}")
    arch, units = match["amd"] or match["nvidia"], match["units"]
    device = GPUS.get(arch) or _unlisted(arch)
    return replace(device, compute_units=int(units)) if units else device


@cache
def _unlisted(arch: str) -> Device:
    """Cautious data for a chip that is not in the table. Cached, so that it warns once."""
    modest = Device(
        arch=arch, vendor="amd", wave_size=32, compute_units=16, clock_hz=1.5e9, float32_rate=128, float64_rate=4,
        shared_bytes=48 * KIB, cache_bytes=2 * MIB, bandwidth=0.1e12,
    )  # fmt: skip
    if arch.startswith("sm_") and int(arch[3:]) >= 80:
        warnings.warn(f"winoconv does not know {arch}: choosing solvers as for a small, slow chip", stacklevel=3)
        return replace(modest, vendor="nvidia", instructions=_mma(512))
    warnings.warn(f"winoconv does not know {arch}: using portable tiles without matrix instructions", stacklevel=3)
    if arch.startswith("sm_"):
        return replace(modest, vendor="nvidia")
    return replace(modest, wave_size=64 if len(arch) == len("gfx906") else 32)
