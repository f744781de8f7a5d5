"""Plans the portable main loop, `product.hip`, and the fused Winograd kernel that is built from its parts."""

from collections.abc import Iterator
from typing import Any, ClassVar

from winoconv.backends.device import HALVES, Device
from winoconv.backends.plan import Launch
from winoconv.reference.dtypes import ITEM_BYTES
from winoconv.solvers.gpu.launch import kernel, launches
from winoconv.solvers.gpu.loops.loop import DEEPEST_16_BIT_SUM, Extent, Tiling
from winoconv.solvers.gpu.loops.portable_block import Block, Work, block_of, grid_seconds
from winoconv.solvers.gpu.views.formats import NATIVE, OperandFormat
from winoconv.solvers.gpu.views.matrix import offset_macro
from winoconv.solvers.gpu.views.product import Product, schedule

FLOAT_BLOCK = 256  # fp32 terms in a first-level sum

# Fitted to an H100, and assumed to hold elsewhere.
NARROWING_COST = 1.4  # the least, against the products alone


class PortableLoop:
    name: ClassVar[str] = "portable"
    file = "product.hip"
    shapes: tuple[tuple[int, int], ...] = ((128, 128), (128, 64), (64, 64), (128, 16))
    smallest = (64, 64)  # always fits
    step_bytes = 64
    teams = 1  # sets of waves that each compute a whole tile
    windows = 1, 1  # how many values of A and of B a thread fetches for each element

    def __init__(self, product: Product, device: Device) -> None:
        self.product, self.device = product, device
        self.step = self.step_bytes // ITEM_BYTES[product.dtype]
        # F(2,3)'s two outputs take the registers that a second level of sums would need.
        paired = self.teams == 1 and product.phases > 1
        has_one_level = paired or product.format is not NATIVE
        self.extent = Extent(product.rows, product.depth, self.step, DEEPEST_16_BIT_SUM if has_one_level else 1 << 31)
        self.offset = offset_macro(*product.simple, product.output.matrix)
        sum_sets = 2 if paired or self._block_steps(product.depth) else 1
        stored = product.output.outputs, product.out_form.vector
        operands = product.dtype, product.format, product.forms, self.windows
        work = Work(*operands, *stored, self.offset, self.step_bytes, self.teams, sum_sets)
        blocks = {shape: block_of(device, work, *shape) for shape in self.shapes if self._suits(shape)}
        self.blocks: dict[tuple[int, int], Block] = {
            shape: block for shape, block in blocks.items() if block.fits or shape == self.smallest
        }

    @staticmethod
    def takes(format: OperandFormat, dtype: str, device: Device) -> bool:
        return format is NATIVE

    @staticmethod
    def can_run(product: Product) -> bool:
        return True

    def resident(self, tiling: Tiling) -> int:
        return 2

    def tilings(self) -> Iterator[Tiling]:
        return (Tiling(self.name, *shape) for shape in self.blocks)

    def seconds(self, tiling: Tiling, blocks: int, steps: int) -> float:
        trips = (steps + 2) * self.product.phases // self.teams
        return grid_seconds(self.device, self.blocks[tiling.rows, tiling.columns], blocks, steps, trips)

    def launches(self, tiling: Tiling, product: Product, depth: int, seconds: float) -> list[Launch]:
        (a, b), shape = product.simple, (tiling.rows, tiling.columns)
        block = self.blocks[shape]
        waves = block.threads // self.device.wave_size // self.teams
        wave_columns = 1 if waves == 1 or tiling.columns == 16 else self._wave_columns(tiling, waves)
        code = kernel(
            self.file,
            product.dtype,
            f"{tiling.rows}x{tiling.columns}",
            block.threads,
            shared_bytes=block.lds_bytes if self.device.vendor == "nvidia" and self.teams == 1 else 0,
            BLOCK_ROWS=tiling.rows,
            BLOCK_COLUMNS=tiling.columns,
            WAVE_ROWS=waves // wave_columns,
            WAVE_COLUMNS=wave_columns,
            RESIDENT_BLOCKS=min(2, block.resident) if self.step_bytes > 64 else 1,
            STEP_BYTES=self.step_bytes,
            LDS_BYTES=block.lds_bytes,
            BLOCK_STEPS=self._block_steps(depth),
            OFFSET=self.offset if product is self.product else offset_macro(a, b, product.output.matrix),
            A_FORM=product.forms[0].macro,
            B_FORM=product.forms[1].macro,
            **product.output.defines(product.out_form),
            **product.format.defines,
            **self._defines(),
        )
        blocks, grid = schedule(product, product.rows, product.depth, shape, depth)
        arguments = {"a": a.argument(), "b": b.argument(), "output": product.output.argument(), "schedule": grid}
        # An early start would pair up blocks that could each have had a unit.
        needs_every_unit = self.device.compute_units // 2 < blocks <= self.device.compute_units
        return launches(code, blocks, seconds, arguments | self._arguments(), early=not needs_every_unit)

    def _suits(self, shape: tuple[int, int]) -> bool:
        """Not half empty, and not narrow where that only means more blocks."""
        columns = self.product.columns
        return shape == self.smallest or (shape[1] < 2 * max(columns, 9) and (shape[1] > 16 or columns <= 64))

    def _wave_columns(self, tiling: Tiling, waves: int) -> int:
        return 4 if tiling.columns > tiling.rows else 2

    def _defines(self) -> dict[str, Any]:
        return {}

    def _arguments(self) -> dict[str, Any]:
        return {"low_stride": self.product.low_stride}

    def _block_steps(self, depth: int) -> int:
        if self.product.dtype == "float32":
            return FLOAT_BLOCK // self.step
        is_deep = ITEM_BYTES[self.product.dtype] == 2 and depth > DEEPEST_16_BIT_SUM
        return DEEPEST_16_BIT_SUM // 8 // self.step if is_deep else 0


class LongStepLoop(PortableLoop):
    """Steps of whole cache lines, for 16-bit types in wide vectors and a single set of sums."""

    name = "portable-long"
    shapes = ((128, 256), (128, 128), (128, 64))
    smallest = (0, 0)
    step_bytes = 128

    @staticmethod
    def takes(format: OperandFormat, dtype: str, device: Device) -> bool:
        return format is NATIVE and dtype in HALVES

    @staticmethod
    def can_run(product: Product) -> bool:
        is_plain = product.phases == 1 and product.depth <= DEEPEST_16_BIT_SUM
        return is_plain and min(form.vector for form in product.forms) >= 4


class NarrowingLoop(PortableLoop):
    """For fp32 problems on fp16 matrix instructions."""

    @staticmethod
    def takes(format: OperandFormat, dtype: str, device: Device) -> bool:
        """Only where that can beat the chip's own fp32."""
        return format is not NATIVE and device.matrix_rate > NARROWING_COST * format.products * device.float32_rate

    def _wave_columns(self, tiling: Tiling, waves: int) -> int:
        """Few, since each column of waves narrows A for itself."""
        return waves // 4

    def _block_steps(self, depth: int) -> int:
        return 0
