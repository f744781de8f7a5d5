"""Plans the aligned main loop, `kernels/portable/aligned.hip`."""

from collections.abc import Iterator
from typing import Any, ClassVar

from winoconv.backends.device import HALVES, Device
from winoconv.backends.plan import Launch
from winoconv.solvers.gpu.coefficients import macro, paired
from winoconv.solvers.gpu.launch import kernel, launches
from winoconv.solvers.gpu.loops.aligned_block import NARROW, Work, blocks_for
from winoconv.solvers.gpu.loops.loop import DEEPEST_16_BIT_SUM, Extent, Tiling
from winoconv.solvers.gpu.loops.portable_block import grid_seconds
from winoconv.solvers.gpu.views.formats import NATIVE, OperandFormat
from winoconv.solvers.gpu.views.matrix import STILL, Form, Matrix, length, offset_macro
from winoconv.solvers.gpu.views.product import Product, schedule

MOST_TAPS = 32  # a lane keeps a bit for each, and the offset of one


class AlignedLoop:
    name: ClassVar[str] = "aligned"
    step: ClassVar[int] = 32

    def __init__(self, product: Product, device: Device, transforms: bool = False) -> None:
        """If it `transforms`, A's windows are the image's own pixels, which must have their channels last."""
        self.product, self.device, self.transforms = product, device, transforms
        self.extent = Extent(product.rows, product.depth, 2 * self.step, DEEPEST_16_BIT_SUM)  # steps come in pairs
        a, b = product.forms
        operands = product.dtype, self.step, (a.along_columns, b.along_columns)
        work = Work(*operands, product.output.rank, transforms, product.out_form.vector)
        # A step that is one instruction deep is mostly its barrier.
        is_outdone = device.instructions[0].shape[2] == self.step and AlignedLongLoop.can_run(product)
        self.blocks = {
            (rows, columns): block
            for (rows, columns), block in blocks_for(device, work).items()
            if _suits(product, rows, columns) and not is_outdone
        }

    @staticmethod
    def takes(format: OperandFormat, dtype: str, device: Device) -> bool:
        """Not beside Hopper's loop, whose chip's records and picker come from timing the others."""
        return format is NATIVE and dtype in HALVES and device.has_matrix_for(dtype) and not device.has("wgmma")

    @classmethod
    def can_run(cls, product: Product) -> bool:
        operands = zip(product.simple, product.forms, strict=True)
        is_plain = product.depth > 0 and not product.b.extent
        return is_plain and all(_is_aligned(matrix, form, cls.step) for matrix, form in operands)

    def resident(self, tiling: Tiling) -> int:
        return self.blocks[tiling.rows, tiling.columns].costs.resident

    def tilings(self) -> Iterator[Tiling]:
        return (Tiling(self.name, *shape) for shape in self.blocks)

    def seconds(self, tiling: Tiling, blocks: int, steps: int) -> float:
        block = self.blocks[tiling.rows, tiling.columns]
        trips = (2 * steps // block.steps_ahead + 2) * self.product.phases
        return grid_seconds(self.device, block.costs, blocks, 2 * steps, trips)

    def launches(self, tiling: Tiling, product: Product, depth: int, seconds: float) -> list[Launch]:
        (a, b), shape, rank = product.simple, (tiling.rows, tiling.columns), product.output.rank
        block = self.blocks[shape]
        code = kernel(
            "aligned.hip",
            product.dtype,
            f"{tiling.rows}x{tiling.columns}x{self.step}" + f"_winograd{rank}d" * self.transforms,
            block.costs.threads,
            shared_bytes=block.costs.lds_bytes if self.device.vendor == "nvidia" else 0,
            BLOCK_ROWS=tiling.rows,
            BLOCK_COLUMNS=tiling.columns,
            WAVE_ROWS=block.shape.wave_rows,
            WAVE_COLUMNS=block.shape.wave_columns,
            RESIDENT_BLOCKS=block.costs.resident,
            STEP_BYTES=2 * self.step,
            STAGES=block.stages,
            STEPS_AHEAD=block.steps_ahead,
            SLAB_COLUMNS=block.slab_columns,
            RANK=rank,
            TRANSFORMS=self.transforms,
            OFFSET=offset_macro(product.output.matrix),
            A_FORM=product.forms[0].macro,
            B_FORM=product.forms[1].macro,
            **product.output.defines(product.out_form),
            **product.format.defines,
            **(_transform_defines() if self.transforms else {}),
        )
        blocks, grid = schedule(product, product.rows, product.depth, shape, depth)
        arguments = {"a": a.argument(), "b": b.argument(), "output": product.output.argument(), "schedule": grid}
        return launches(code, blocks, seconds, arguments, early=block.stages > 2 and block.costs.resident == 1)


class AlignedLongLoop(AlignedLoop):
    """Steps of whole cache lines."""

    name = "aligned-long"
    step = 64


def _suits(product: Product, rows: int, columns: int) -> bool:
    """Not half empty, and not narrow where that only means more blocks: LDS cannot keep up with a narrow one."""
    return (
        rows < 2 * max(product.rows, 65)
        and columns < 2 * product.columns
        and (columns > NARROW or product.columns <= NARROW)
    )


def _is_aligned(matrix: Matrix, form: Form, step: int) -> bool:
    """What `aligned_panel.h` assumes."""
    channels, *taps = matrix.columns
    return (
        form.vector >= (8 if form.along_columns else 2)
        and channels.size % step == 0
        and channels.step == STILL
        and length(tuple(taps)) <= MOST_TAPS
        and all(digit.stride >= 0 for digit in (channels, *matrix.rows, *matrix.window))
        and offset_macro(matrix) == "int"
    )


def _transform_defines() -> dict[str, Any]:
    """BT without its zeros."""
    rows = paired().BT
    pixels = tuple(tuple(pixel for pixel, weight in enumerate(row) if weight) for row in rows)
    return {"BT_PIXELS": macro(pixels), "BT_WEIGHTS": macro(tuple(tuple(filter(None, row)) for row in rows))}
