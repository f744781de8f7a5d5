"""An fp32 product on matrix instructions. For those of fp16, a pass narrows B and the main loop A."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from itertools import pairwise

from winoconv.backends.plan import Launch, Pointer
from winoconv.backends.support.integers import ceil_div, round_up
from winoconv.reference.arithmetic import Arithmetic
from winoconv.solvers.gpu.coefficients import identity
from winoconv.solvers.gpu.launch import SECTOR_BYTES, Arena, memory_seconds
from winoconv.solvers.gpu.loops.hopper_boxes import BOX
from winoconv.solvers.gpu.loops.hopper_tf32 import HopperTf32Loop
from winoconv.solvers.gpu.loops.loop import Tiling
from winoconv.solvers.gpu.loops.registry import loops_for
from winoconv.solvers.gpu.loops.split_k import SplitK
from winoconv.solvers.gpu.passes.copy import SCALAR_PENALTY
from winoconv.solvers.gpu.passes.transform import Scaling, scaling_seconds, transform
from winoconv.solvers.gpu.views.formats import FORMATS, NARROWED, OperandFormat
from winoconv.solvers.gpu.views.matrix import Digit, Matrix, continues
from winoconv.solvers.gpu.views.patches import has_planar_patches
from winoconv.solvers.gpu.views.product import Output, Product
from winoconv.solvers.solver import Task

VECTOR = 8  # fp16 values in 16 bytes
MOST_SPANS = 128
NARROWEST_TILE = 16  # columns; no tile has so few rows


@dataclass(frozen=True, slots=True)
class NarrowedTiling(Tiling):
    format: str = ""


def format_arithmetic(tiling: Tiling) -> Arithmetic:
    return Arithmetic(operand_type=tiling.format) if isinstance(tiling, NarrowedTiling) else Arithmetic()


def gemm_for(product: Product, task: Task) -> SplitK:
    """The product in every format that the task's accuracy admits and its device gains by."""
    if task.work.direction == "wrw" and product.rows < NARROWEST_TILE and product.forms[0].vector < VECTOR:
        product = product.with_fewer_columns()
    formats = [
        format
        for format in FORMATS
        if product.dtype == "float32"
        and task.options.accuracy in format.accuracies
        and loops_for(format, "float16", task.device)
    ]
    can_narrow = formats and product.depth and not product.output.repeat
    return _AnyFormat(product, task, formats) if can_narrow else SplitK(product, task.device)


class _AnyFormat(SplitK):
    """Its own tilings are the native ones, to which a piece falls back if it cannot take another's format."""

    def __init__(self, product: Product, task: Task, formats: list[OperandFormat]) -> None:
        super().__init__(product, task.device)
        self._narrowed: dict[str, _Narrowed | _AsTf32] = {each.name: _Narrowed(product, each, task) for each in formats}
        if NARROWED in formats and task.device.has("wgmma"):
            self._narrowed["tf32"] = _AsTf32(product, task)

    def tilings(self) -> Iterator[Tiling]:
        yield from super().tilings()
        for name, narrowed in self._narrowed.items():
            yield from (_in_format(tiling, name) for tiling in narrowed.gemm.tilings())

    def adapted(self, tiling: Tiling) -> Tiling:
        if isinstance(tiling, NarrowedTiling) and (gemm := self._narrowed[tiling.format].gemm).unsplit:
            return _in_format(gemm.adapted(_plain(tiling)), tiling.format)
        return super().adapted(tiling)

    def seconds(self, tiling: Tiling) -> float:
        if not isinstance(tiling, NarrowedTiling):
            return super().seconds(tiling)
        narrowed = self._narrowed[tiling.format]
        return narrowed.pass_seconds + narrowed.gemm.seconds(_plain(tiling))

    def workspace_bytes(self, tiling: Tiling) -> int:
        if not isinstance(tiling, NarrowedTiling):
            return super().workspace_bytes(tiling)
        narrowed = self._narrowed[tiling.format]
        return narrowed.end.offset + narrowed.gemm.workspace_bytes(_plain(tiling))

    def launches(self, tiling: Tiling, scratch: Pointer) -> list[Launch]:
        if not isinstance(tiling, NarrowedTiling):
            return super().launches(tiling, scratch)
        placed = self._narrowed[tiling.format].placed(scratch.offset)
        return placed.pass_launches() + placed.gemm.launches(_plain(tiling), placed.end)


class _AsTf32:
    """In `_Narrowed`'s terms, although it needs no pass and no room."""

    pass_seconds = 0.0

    def __init__(self, product: Product, task: Task, start: int = 0) -> None:
        self.placed, self.end = partial(_AsTf32, product, task), Arena(used=start).next
        self.gemm = SplitK(product, task.device, {"hopper": HopperTf32Loop(product, task.device)})

    def pass_launches(self) -> list[Launch]:
        return []


class _Narrowed:
    """One format, with B's copy and its scales from `start` on in the workspace."""

    def __init__(self, wide: Product, format: OperandFormat, task: Task, start: int = 0) -> None:
        self.placed = partial(_Narrowed, wide, format, task)
        self._device = device = task.device
        arena = Arena(used=start)
        wide = wide.with_fewer_columns()  # only B takes a pass
        if wide.patches_of and has_planar_patches(wide.patches_of):  # a step then has one tap, and so one bound
            a, b = (each._replace(columns=(each.columns[-1], *each.columns[:-1])) for each in (wide.a, wide.b))
            wide = replace(wide, a=a, b=b)
        self._source = wide.simple[1]
        copy = _copy_of_b(wide, arena.next)
        size = wide.groups * copy.batch[0]
        arena.take(2 * format.parts * size)
        self._scales = arena.take(4 * wide.groups * wide.columns)

        # A block takes a row, or 16 that lie side by side. A weight gradient's are few and long, so they are cut into
        # spans, whose scales a first launch finds.
        in_spans = task.work.direction == "wrw"
        blocks = wide.groups * ceil_div(wide.columns, 16 if copy.rows[0].stride == 1 else 1)
        spans = min(MOST_SPANS, ceil_div(8 * device.compute_units, blocks)) if in_spans else 1
        self._span = ceil_div(wide.depth, spans) if in_spans else 0
        self._span_scales = arena.take(4 * wide.groups * spans * wide.columns) if in_spans else None
        self.end = arena.next
        read = 4 * size * (_cost_of_gaps(self._source) if in_spans else 1)
        self.pass_seconds = memory_seconds(device, read, 2 * format.parts * size)
        self.pass_seconds += memory_seconds(device, read) if in_spans else 0
        self.pass_seconds += scaling_seconds(self._source, copy.simplified(), "float32", device, self._span)

        output = wide.output._replace(scales=self._scales, gain=format.gain)
        low_stride = size * (format.parts - 1)
        self._product = replace(wide, dtype="float16", b=copy, output=output, format=format, low_stride=low_stride)

    @cached_property
    def gemm(self) -> SplitK:
        return SplitK(self._product, self._device)

    def pass_launches(self) -> list[Launch]:
        product, unchanged = self._product, (identity(1), identity(1))
        same = "float32", Output(product.simple[1], "float16"), unchanged, product.groups, self._device
        scaling = Scaling(self._scales, self._span, self._span_scales)
        steps = transform("narrow", self._source, *same, scaling=scaling, low_stride=product.low_stride)
        if not self._span_scales:
            return steps
        scanning = Scaling(self._span_scales, self._span)
        return transform("scales", self._source, *same, scaling=scanning, writes=False) + steps


def _cost_of_gaps(image: Matrix) -> float:
    """A stride along the image's memory makes a pass fetch what lies between, and take one value at a time."""
    gap = min(abs(digit.stride) for digit in (image.rows[0], image.columns[0]))
    return SCALAR_PENALTY * min(gap, SECTOR_BYTES // 4) if gap > 1 else 1


def _copy_of_b(product: Product, data: Pointer) -> Matrix:
    """Packed, digit for digit. It runs as B does, and each line that the copy engine may fetch starts aligned."""
    b, rows = product.b, product.columns
    along_rows = product.simple[1].rows[0].stride == 1 and not product.forms[1].along_columns
    stride, columns, line = round_up(rows, VECTOR) if along_rows else 1, [], _digits_of_a_line(product)
    for count, digit in enumerate(b.columns, start=1):
        columns.append(Digit(digit.size, stride))
        stride = round_up(stride * digit.size, VECTOR if count == line else 1)
    if along_rows:
        return Matrix(data, (Digit(rows, 1),), tuple(columns), (stride, 0))
    pitch = round_up(stride, BOX if stride > BOX else VECTOR)
    return Matrix(data, (Digit(rows, pitch),), tuple(columns), (rows * pitch, 0))


def _digits_of_a_line(product: Product) -> int:
    """How many of the depth's first digits A's boxes treat as one; 0 if all of them."""
    work, depth = product.patches_of, product.a.columns
    if work and (work.x.channel == 1 or has_planar_patches(work)):
        return 1
    if not product.forms[0].along_columns:
        return 0
    longer = [index for index, digit in enumerate(depth) if digit.size > 1]
    return next((index for last, index in pairwise(longer) if not continues(depth[last], depth[index])), 0)


@lru_cache(maxsize=4096)
def _in_format(tiling: Tiling, format: str) -> NarrowedTiling:
    return NarrowedTiling(**{each.name: getattr(tiling, each.name) for each in fields(Tiling)}, format=format)


@lru_cache(maxsize=4096)
def _plain(tiling: Tiling) -> Tiling:
    return Tiling(**{each.name: getattr(tiling, each.name) for each in fields(Tiling)})
