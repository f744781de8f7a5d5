"""Plans as values: steps over named buffers, with no array in them, and no callable but a plugin's function.

The buffers are "a" and "b" (the operands), those of `Problem.fused_shapes`, "out", "workspace", "staged" (a prologue's
result) and "prepared". Each is packed, and starts at a multiple of `ALIGNMENT` bytes on a GPU. Those that are written
overlap no other, and hold garbage at first.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from winoconv.reference.arithmetic import Arithmetic
from winoconv.reference.dtypes import numpy_dtype
from winoconv.reference.problem import Problem, Shape

ALIGNMENT = 16


@dataclass(frozen=True, slots=True)
class Pointer:
    buffer: str
    offset: int = 0  # bytes
    # For kernels that suit any size of this image, planners must not count on:
    ragged: bool = False  # its axes merging, or a position staying within them
    unaligned: bool = False  # any alignment

    def __add__(self, offset: int) -> "Pointer":
        return Pointer(self.buffer, self.offset + offset, self.ragged, self.unaligned)


@dataclass(frozen=True, slots=True)
class TensorMap:
    """What Hopper's copy engine needs to fetch boxes, with zeros outside. Lines of 128 bytes are swizzled.

    Tuples start at the innermost axis. With `corners` it is an im2col map, whose box is (channels, pixels).
    """

    data: Pointer
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, for all axes but the innermost
    box: tuple[int, ...]
    steps: tuple[int, ...]  # the traversal stride on each axis
    corners: tuple[tuple[int, ...], tuple[int, ...]] | None = None  # lower and upper, on the spatial axes
    element_bytes: int = 2
    rounds_to_tf32: bool = False

    @property
    def span(self) -> int:
        """The bytes from its first element to its last. Axes may overlap, so it is not a size times a stride."""
        axes = zip(self.sizes, (self.element_bytes, *self.strides), strict=True)
        return sum((size - 1) * stride for size, stride in axes) + self.element_bytes


@dataclass(frozen=True, slots=True)
class Kernel:
    """A file of HIP source and the macros that specialise it."""

    file: str  # the name of one in `backends/kernels`, or the absolute path of a plugin's own
    name: str  # of the entry point; it spells out the main choices, so that a profile explains itself
    defines: tuple[tuple[str, str | int], ...]
    threads: int
    shared_bytes: int = 0  # dynamic shared memory, which only NVIDIA's kernels use


@dataclass(frozen=True, slots=True)
class Launch:
    """A one-dimensional grid. `arguments` fills the kernel's `struct Args` by name: see `compile.arguments`."""

    kernel: Kernel
    blocks: int
    arguments: Mapping[str, Any]
    seconds: float  # estimated
    early: bool = True  # may start before its predecessor ends, at the risk of crowding the units that are free first
    fills: tuple[str, ...] = ()  # buffers that it writes, although a plan could only read them

    def __str__(self) -> str:
        return f"{self.kernel.name}<<<{self.blocks}, {self.kernel.threads}>>>"


@dataclass(frozen=True, slots=True)
class HostCall:
    """A routine of the CPU executor."""

    routine: str
    arguments: Mapping[str, Any]

    def __str__(self) -> str:
        return f"host routine {self.routine}"


@dataclass(frozen=True, slots=True)
class Clear:
    """Sets bytes to zero."""

    start: Pointer
    size: int

    def __str__(self) -> str:
        return f"clear {self.size} bytes of {self.start.buffer}"


class Argument(NamedTuple):
    """A buffer, seen as a packed array."""

    buffer: str
    shape: Shape
    dtype: str

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * numpy_dtype(self.dtype).itemsize


@dataclass(frozen=True, slots=True)
class FunctionCall:
    """A plugin's `function(problem, a, b, out, **fused)`, on the CPU or on a GPU."""

    name: str
    function: Callable[..., Any]  # plans travel to other processes, so it must survive pickling
    problem: Problem
    arguments: Mapping[str, Argument]
    library: str  # whose arrays it takes: "numpy", "cupy" or "torch"

    def __str__(self) -> str:
        return f"function {self.name}"


Step: TypeAlias = Launch | HostCall | Clear | FunctionCall


@dataclass(frozen=True, slots=True)
class Plan:
    """What to run. `preparation` runs once for a kept filter: it reads "b" and writes "prepared", and nothing else."""

    steps: tuple[Step, ...]
    workspace_bytes: int = 0
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    preparation: tuple[Step, ...] = ()
    prepared_bytes: int = 0
    solver: str = ""  # this and the next two are filled in by whoever chose the plan
    config: Any = None
    seconds: float = 0.0  # estimated
    staged_bytes: int = 0
    refusal: str = ""  # why it must not run: a plugin failed to make it

    @property
    def calls_function(self) -> bool:
        return any(isinstance(step, FunctionCall) for step in self.steps)

    @property
    def scratch(self) -> dict[str, int]:
        """The bytes that a run borrows, by buffer."""
        sizes = {"workspace": self.workspace_bytes, "staged": self.staged_bytes}
        return {name: size for name, size in sizes.items() if size}

    def launches(self) -> Iterator[Launch]:
        return (step for step in self.preparation + self.steps if isinstance(step, Launch))

    def __str__(self) -> str:
        lines = [
            f"{self.solver} {self.config}: about {self.seconds * 1e6:.0f} us, workspace {self.workspace_bytes} bytes"
        ]
        lines += [f"  once: {step}" for step in self.preparation]
        return "\n".join(lines + [f"  {step}" for step in self.steps])
