"""`gemm`: im2col into the workspace, a bounded piece at a time, then a plain matrix product."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from winoconv.backends.plan import Plan, Step
from winoconv.backends.support.integers import ceil_div, round_up
from winoconv.backends.workload import Workload
from winoconv.reference.dtypes import ITEM_BYTES
from winoconv.solvers.cpu import gemm as cpu_gemm
from winoconv.solvers.forward import as_forward, phase_count
from winoconv.solvers.gpu.implicit_gemm import ImplicitGemm
from winoconv.solvers.gpu.launch import Arena
from winoconv.solvers.gpu.loops.hopper_boxes import BOX
from winoconv.solvers.gpu.loops.loop import Tiling
from winoconv.solvers.gpu.loops.narrowing import format_arithmetic, gemm_for
from winoconv.solvers.gpu.loops.split_k import Series, SplitK
from winoconv.solvers.gpu.passes.copy import copy, copy_seconds
from winoconv.solvers.gpu.subnormals import minding_subnormals
from winoconv.solvers.gpu.views.matrix import Digit, Matrix, length, split_like
from winoconv.solvers.gpu.views.patches import patch_product
from winoconv.solvers.gpu.views.phases import joins_phases
from winoconv.solvers.gpu.views.pieces import depth_objections, is_countable, pieces
from winoconv.solvers.gpu.views.product import Product, dense, output_of
from winoconv.solvers.solver import Solver, Task, any_epilogue_on_a_gpu, once_per_task

LARGEST_PIECE_BYTES = 256 << 20  # fills any device; more would only take memory
FEWEST_PIXELS_FOR_TURNING = 1 << 16  # below this, the pass costs more than it saves


class Gemm:
    def objections(self, task: Task) -> Iterator[str]:
        yield from depth_objections(task)
        if _copies(task) and (needed := _first_piece(task)[0].workspace_bytes) > task.options.workspace_limit:
            yield f"needs {needed} bytes of workspace, over the limit of {task.options.workspace_limit}"

    def configs(self, task: Task) -> Iterator[Tiling]:
        if not _copies(task):
            return _in_place(task).configs(task)
        return _first_piece(task)[0].gemm.tilings()

    def estimate(self, task: Task, config: Tiling) -> float:
        if not _copies(task):
            return _in_place(task).estimate(task, config)
        piece, count = _first_piece(task)
        return count * (piece.copy_seconds + piece.gemm.seconds(config))

    @minding_subnormals
    def plan(self, task: Task, config: Tiling) -> Plan:
        if not _copies(task):
            return _in_place(task).plan(task, config)
        steps: list[Step] = []
        workspace_bytes = 0
        for piece in (piece for work in as_forward(task.work) for piece in _pieces(task, work)):
            workspace, tiling = Arena(used=piece.workspace_bytes), piece.gemm.adapted(config)
            for source, target in piece.copies:
                steps += copy(source, target, piece.work.groups, piece.work.dtype, task.device)
            steps += piece.gemm.launches(tiling, workspace.take(piece.gemm.workspace_bytes(tiling)))
            workspace_bytes = max(workspace_bytes, workspace.size)
        return Plan(tuple(steps), workspace_bytes, format_arithmetic(config))


class _Unfolded:
    """A forward workload with its patches, its filters or both copied out, as the product reads them best."""

    def __init__(self, task: Task, work: Workload) -> None:
        self.work, self.task, self.arena = work, task, Arena()
        self.copies: list[tuple[Matrix, Matrix]] = []
        self.copy_seconds = 0.0
        self.product = product = patch_product(work)
        if _turns_filters(task):
            b = self._copied(product.simple[1], product.depth, along_columns=True)
            self.product = replace(product, b=b._replace(columns=split_like(b.columns[0], product.a.columns)))
        elif product.depth:
            # Patches take the filters' order, which makes the filters a plain matrix as they are.
            order = sorted(zip(product.a.columns, product.b.columns, strict=True), key=lambda pair: abs(pair[1].stride))
            a_depth, b_depth = zip(*order, strict=True)
            a, b = product.a._replace(columns=a_depth).simplified(), product.b._replace(columns=b_depth).simplified()
            depth, vector = product.depth, 16 // ITEM_BYTES[work.dtype]
            filter_bytes = work.groups * work.filters * depth * ITEM_BYTES[work.dtype]
            if (len(b.columns) > 1 or b.form(work.dtype).vector < vector) and filter_bytes <= _room(task) // 4:
                depth = round_up(depth, vector)
                b = self._copied(b, depth)
            a = self._copied(a, depth)
            a = a._replace(columns=split_like(a.columns[0], b.columns))
            self.product = replace(product, a=a, b=b, depth=depth, patches_of=None)
        self.workspace_bytes = self.arena.size

    @cached_property
    def gemm(self) -> SplitK:
        return gemm_for(self.product, self.task)

    def _copied(self, source: Matrix, depth: int, along_columns: bool = False) -> Matrix:
        """It runs as the source does, unless it is to run `along_columns`."""
        work, form = self.work, source.form(self.work.dtype)
        vector, along_columns = 16 // ITEM_BYTES[work.dtype], along_columns or form.along_columns
        rows = length(source.rows) if along_columns else round_up(length(source.rows), vector)
        pitch = round_up(depth, vector) if along_columns else rows
        size = pitch * (rows if along_columns else depth)
        data = self.arena.take(work.groups * size * ITEM_BYTES[work.dtype])
        target = dense(data, rows, depth, pitch, along_columns)._replace(batch=(size, 0))
        self.copies.append((source, target))
        self.copy_seconds += copy_seconds(self.task.device, work.dtype, work.groups * size, form.vector > 1)
        return target


def _copies(task: Task) -> bool:
    work = task.work
    needs_im2col = work.taps > 1 and work.output_pixels > 1 and not joins_phases(work)
    return needs_im2col or _turns_filters(task)


def _turns_filters(task: Task) -> bool:
    """A 1x1 data gradient reads its filters across their lines, and Hopper's copy engine is slow over short ones."""
    work = task.work
    is_plain = work.direction == "bwd" and work.taps == work.groups == 1 and phase_count(work) == 1
    is_long = work.batch * work.input_pixels >= FEWEST_PIXELS_FOR_TURNING and work.output_pixels > 1
    has_room = 4 * BOX * round_up(work.filters, BOX) <= task.options.workspace_limit
    return is_plain and is_long and has_room and work.channels < BOX and task.device.has("wgmma", work.dtype)


def _room(task: Task) -> int:
    return min(task.options.workspace_limit, LARGEST_PIECE_BYTES)


@once_per_task
def _unfolded(task: Task, work: Workload) -> _Unfolded:
    return _Unfolded(task, work)


def _pieces(task: Task, work: Workload) -> Iterator[_Unfolded]:
    cut = pieces(work, lambda piece: _unfolded(task, piece).workspace_bytes, _room(task))
    return (_unfolded(task, piece) for piece in cut)


@once_per_task
def _first_piece(task: Task) -> tuple[_Unfolded, int]:
    """The largest piece, and about how many there are."""
    forwards = as_forward(task.work)
    first = next(_pieces(task, max(forwards, key=lambda work: work.flops)))
    total = sum(work.flops for work in forwards)
    return first, ceil_div(total, first.work.flops) if first.work.flops else len(forwards)


class _WholeImageGradient(ImplicitGemm):
    def series(self, task: Task) -> Series:
        return _whole_image_series(task)


def _in_place(task: Task) -> ImplicitGemm:
    work = task.work
    covers_input = all((axis.taps, axis.padding) == (axis.input, 0) and axis.dilation == 1 for axis in work.axes)
    if work.direction == "bwd" and work.output_pixels == 1 and covers_input and is_countable(work):
        return _WholeImageGradient()
    return ImplicitGemm()


@once_per_task
def _whole_image_series(task: Task) -> Series:
    return Series([SplitK(_whole_image_gradient(task.work), task.device)])


def _whole_image_gradient(work: Workload) -> Product:
    """The data gradient of a filter that is as large as the image: each column is one channel of one pixel."""
    taps = [
        (Digit(a.taps, w), Digit(a.taps, x)) for a, w, x in zip(work.axes, work.w.spatial, work.x.spatial, strict=True)
    ]
    channels, first = (Digit(work.channels, work.w.channel), Digit(work.channels, work.x.channel)), work.x.channel == 1
    in_w, in_x = zip(*([channels, *taps[::-1]] if first else [*taps[::-1], channels]), strict=True)
    a = Matrix(
        work.y.data, (Digit(work.batch, work.y.outer),), (Digit(work.filters, work.y.channel),), (work.y.group, 0)
    )
    b = Matrix(work.w.data, in_w, (Digit(work.filters, work.w.outer),), (work.w.group, 0))
    out = Matrix(work.x.data, (Digit(work.batch, work.x.outer),), in_x, (work.x.group, 0))
    output = output_of(work, out)._replace(channels=work.channels, repeat=1 if first else work.taps)
    return Product(work.dtype, a, b, output, work.batch, length(in_w), work.filters, work.groups)


GEMM = Solver(
    1001,
    "gemm",
    "GEMM",
    "im2col in bounded chunks, then a matrix product",
    (
        *("GemmFwd1x1_0_1", "GemmFwd1x1_0_1_int8", "GemmFwd1x1_0_2", "GemmFwdRest"),
        *("GemmBwd1x1_stride1", "GemmBwd1x1_stride2", "GemmBwdRest", "GemmWrw1x1_stride1", "GemmWrwUniversal"),
    ),
    cpu=cpu_gemm.Gemm(),
    gpu=Gemm(),
    fuses=any_epilogue_on_a_gpu,
)
