"""`Product`: a batched matrix product over views, which is what every tiled solver comes down to."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from winoconv.backends.plan import Pointer
from winoconv.backends.support.integers import ceil_div
from winoconv.backends.workload import NO_EPILOGUE, BoundEpilogue, Workload
from winoconv.reference.dtypes import ITEM_BYTES
from winoconv.reference.fusion import Epilogue
from winoconv.solvers.gpu.epilogue import epilogue_argument, epilogue_defines
from winoconv.solvers.gpu.views.formats import NATIVE, OperandFormat
from winoconv.solvers.gpu.views.matrix import Digit, Form, Matrix, continues, length

WIDEST_BAND = 8  # column blocks that run together; see kernels/common/schedule.h


class Output(NamedTuple):
    """Where sums go and what is done to them on the way: the Python half of `kernels/common/output.h`."""

    matrix: Matrix  # simplified
    dtype: str
    channels: int = 1  # per group
    epilogue: BoundEpilogue = NO_EPILOGUE
    scales: Pointer | None = None
    gain: float = 1.0
    repeat: int = 0  # how many neighbouring columns share a channel; 0 where columns are the channels
    split_stride: int = 0

    @property
    def outputs(self) -> int:
        """Across a window."""
        return self.matrix.window[0].size if self.matrix.window else 1

    @property
    def rank(self) -> int:
        """How many axes have Winograd tiles."""
        return sum(digit.size > 1 for digit in self.matrix.window)

    @property
    def is_interleaved(self) -> bool:
        return self._interleaved_windows() > 0

    def form(self) -> Form:
        form = self.matrix.form(self.dtype)
        return form._replace(vector=max(form.vector, self._interleaved_windows()))

    def _interleaved_windows(self) -> int:
        """How many neighbouring rows' windows make one aligned run that no bound cuts; 0 if not even one does."""
        matrix, count = self.matrix, self.outputs
        if count != 2 or matrix.window[0].stride != 1 or matrix.form(self.dtype).along_columns:
            return 0
        row, across = matrix.rows[0], matrix.window[0]
        extents = [extent for extent, step in zip(matrix.extent, across.step, strict=False) if step]
        whole = math.gcd(matrix.alignment(self.dtype, matrix.rows[1:] + matrix.columns + matrix.window[1:]), *extents)
        return math.gcd(whole, row.size * count if continues(across, row) else math.gcd(row.stride, count)) // count

    def defines(self, form: Form) -> dict[str, Any]:
        return {
            "OUT_FORM": form.macro,
            "OUTPUTS": self.outputs,
            "INTERLEAVED": self.is_interleaved,
            "HAS_SCALES": self.scales is not None,
            "REPEATS": self.repeat > 0,
            "GAIN": repr(self.gain),
            **epilogue_defines(self.epilogue, self.dtype),
        }

    def argument(self) -> dict[str, Any]:
        return {
            "matrix": self.matrix.argument(),
            "epilogue": epilogue_argument(self.epilogue),
            "scales": self.scales,
            "repeat": max(1, self.repeat),
            "channels": self.channels,
            "split_stride": self.split_stride,
        }


def output_of(work: Workload, matrix: Matrix, scales: Pointer | None = None, gain: float = 1.0) -> Output:
    """The result of a forward workload, as a matrix whose columns are its filters."""
    return Output(matrix.simplified(), work.result_dtype, work.filters, work.epilogue, scales, gain)


@dataclass(frozen=True)
class Product:
    """out[plane][group] = A B^T, with A of rows x depth and B of columns x depth.

    Where the output has a window, the operands have windows too, and Winograd's output transform joins their products.
    """

    dtype: str
    a: Matrix
    b: Matrix
    output: Output
    rows: int
    columns: int
    depth: int
    groups: int
    planes: int = 1
    patches_of: Workload | None = None  # the forward workload whose patches A is, digit for digit
    format: OperandFormat = NATIVE
    low_stride: int = 0  # from B's high halves to its low ones

    @property
    def a_dtype(self) -> str:
        return self.dtype if self.format is NATIVE else "float32"

    @cached_property
    def simple(self) -> tuple[Matrix, Matrix]:
        return self.a.simplified(), self.b.simplified()

    @cached_property
    def forms(self) -> tuple[Form, Form]:
        return self.simple[0].form(self.a_dtype), self.simple[1].form(self.dtype)

    @cached_property
    def out_form(self) -> Form:
        return self.output.form()

    @property
    def count(self) -> int:
        return self.groups * self.planes

    @property
    def phases(self) -> int:
        return 1 << 2 * self.output.rank  # four points on each axis

    @cached_property
    def output_bytes(self) -> int:
        return self.count * self.rows * self.columns * length(self.output.matrix.window) * ITEM_BYTES[self.output.dtype]

    @cached_property
    def traffic(self) -> tuple[int, int]:
        """Bytes of touching each operand and the result once: those of the caller's tensors, and of the workspace."""
        items, totals = (ITEM_BYTES[self.a_dtype], ITEM_BYTES[self.dtype] * self.format.parts), [0, 0]
        for matrix, size, item in zip(self.simple, (self.rows, self.columns), items, strict=True):
            elements = min(matrix.reach(), size * self.depth * self.phases)
            totals[matrix.data.buffer == "workspace"] += self.count * elements * item
        totals[self.output.matrix.data.buffer == "workspace"] += self.output_bytes
        return totals[0], totals[1]

    def with_fewer_columns(self) -> "Product":
        """The same result as the transpose of B A^T, if that has fewer. A 1x1 layer's weight gradient can turn so."""
        output, a = self.output, self.simple[0]
        is_plain = len(a.rows) == len(output.matrix.rows) == 1 and not a.extent and output.epilogue.steps == Epilogue()
        if not is_plain or self.columns <= self.rows:
            return self
        matrix = output.matrix._replace(rows=output.matrix.columns, columns=output.matrix.rows)
        turned = output._replace(matrix=matrix, channels=self.rows)
        return replace(self, a=self.b, b=self.a, output=turned, rows=self.columns, columns=self.rows, patches_of=None)


def dense(data: Pointer, rows: int, columns: int, pitch: int, along_columns: bool) -> Matrix:
    """A plain matrix whose lines are `pitch` apart."""
    row_stride, column_stride = (pitch, 1) if along_columns else (1, pitch)
    return Matrix(data, (Digit(rows, row_stride),), (Digit(columns, column_stride),))


def split_depth(depth: int, splits: int, step: int) -> int:
    """The depth of each of at most `splits` splits, in whole steps."""
    return max(1, ceil_div(ceil_div(depth, step), splits)) * step


def schedule(product: Product, rows: int, depth: int, block: tuple[int, int], each: int) -> tuple[int, dict[str, int]]:
    """The number of blocks and their `Schedule`, for rows and depth as the kernel counts them."""
    row_blocks, column_blocks = ceil_div(rows, block[0]), ceil_div(product.columns, block[1])
    band = next(width for width in range(WIDEST_BAND, 0, -1) if column_blocks % width == 0)
    splits = max(1, ceil_div(depth, each))
    return row_blocks * column_blocks * splits * product.count, {
        "rows": rows,
        "columns": product.columns,
        "depth": depth,
        "split_depth": each,
        "band": band,
        "row_blocks": row_blocks,
        "bands": column_blocks // band,
        "splits": splits,
        "groups": product.groups,
    }
