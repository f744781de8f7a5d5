"""Plans Hopper's main loop, `kernels/hopper/hopper_product.hip`."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple

from winoconv.backends.device import Device
from winoconv.backends.plan import Launch
from winoconv.backends.support.integers import ceil_div, round_up
from winoconv.reference.dtypes import ITEM_BYTES
from winoconv.solvers.gpu.launch import kernel, most_in_time
from winoconv.solvers.gpu.loops.hopper_boxes import BOX, LINE_BYTES, Boxes, boxes_of
from winoconv.solvers.gpu.loops.loop import DEEPEST_16_BIT_SUM, Extent, Tiling
from winoconv.solvers.gpu.loops.wgmma import wgmma_defines
from winoconv.solvers.gpu.views.formats import NATIVE, OperandFormat
from winoconv.solvers.gpu.views.matrix import Matrix, offset_macro
from winoconv.solvers.gpu.views.product import Product, schedule

TILINGS = (
    *(Tiling("hopper", 128, columns) for columns in (256, 192, 128, 96, 64)),
    *(Tiling("hopper", 128, columns, share_a=2) for columns in (192, 128, 96, 64)),
    *(Tiling("hopper", 128, columns, share_b=2) for columns in (256, 192, 128, 96)),
    Tiling("hopper", 256, 128),
    Tiling("hopper", 128, 128, resident=2),
    Tiling("hopper", 256, 64),
    *(Tiling("hopper", 192, columns) for columns in (160, 128, 96, 64)),
    Tiling("hopper", 192, 128, share_b=2),
    Tiling("hopper", 128, 64, resident=2),
    Tiling("hopper", 64, 96, share_b=2),
    *(Tiling("hopper", 64, columns, resident=2) for columns in (64, 32, 16)),
    Tiling("hopper", 256, 32),
    Tiling("hopper", 128, 32, resident=2),
    Tiling("hopper", 128, 16, resident=2),
    # Diffusion models have multiples of 320 filters.
    *(Tiling("hopper", 128, columns) for columns in (160, 80)),
    *(Tiling("hopper", 128, columns, share_a=2) for columns in (160, 80)),
    *(Tiling("hopper", 128, columns, share_b=2) for columns in (160, 80)),
    Tiling("hopper", 256, 160),
    Tiling("hopper", 256, 80),
    Tiling("hopper", 64, 80, share_b=2),
    Tiling("hopper", 64, 160, share_b=2),
)
AMPLE_STAGES, MOST_STAGES = 5, 8
SMALLEST_SLAB_BYTES = 16 * (BOX * 4 + 16)  # 16 columns in fp32, for each output
OVERHEAD_BYTES = 1024 + 16 * MOST_STAGES  # alignment and barriers
SYSTEM_BYTES = 1024  # of shared memory, which CUDA takes for each resident block
PRODUCER_REGISTERS, RESIDUAL_REGISTERS = 40, 16

# Fitted to an H100. Rates are those of one multiprocessor.
START_SECONDS, CLUSTER_SECONDS = 2.8e-6, 0.2e-6
RECEIVED_BYTES_PER_CLOCK = 56.0
L2_BYTES_PER_CLOCK = 33.0  # when all are reading
B_MISSES = 0.46  # the share of reads of B that no neighbour has just made
STRADDLING = 1.3  # the cost of a box whose lines are not cache lines
SHORT_LINE_CLOCKS = 18.0
STORED_BYTES_PER_CLOCK = 32.0
TILE_CLOCKS, ACCESS_CLOCKS = 180.0, 11.5
THROTTLING = 0.1  # how much the power limit slows a chip whose matrix cores are all busy
RESIDENT_COST = 1.15


class HopperLoop:
    name: ClassVar[str] = "hopper"
    file = "hopper_product.hip"
    offered: tuple[Tiling, ...] = TILINGS
    spare_registers = 36  # that a consumer needs besides its sums

    def __init__(self, product: Product, device: Device) -> None:
        self.product, self.device = product, device
        self.boxes = self._boxes() if self.can_run(product) else None
        rows, depth = (self.boxes[0].padded_rows, self.boxes[0].padded_depth) if self.boxes else (0, 0)
        self.extent = Extent(rows, depth, BOX, DEEPEST_16_BIT_SUM)

    @staticmethod
    def takes(format: OperandFormat, dtype: str, device: Device) -> bool:
        return format is NATIVE and device.has("wgmma", dtype)

    @staticmethod
    def can_run(product: Product) -> bool:
        columns = product.output.matrix.columns
        return len(columns) == 1 and not any(columns[0].step)

    def resident(self, tiling: Tiling) -> int:
        return tiling.resident

    def tilings(self) -> Iterator[Tiling]:
        if not self.boxes:
            return
        product, shape = self.product, self._stage_shape()
        sum_sets = product.output.outputs * product.format.parts
        for tiling in _fitting(self.offered, shape, sum_sets, self.spare_registers):
            wasteful = tiling.columns >= 2 * max(product.columns, 9) or product.columns > tiling.columns < BOX
            if not wasteful and product.columns > tiling.columns * (tiling.share_a - 1):
                yield tiling

    def seconds(self, tiling: Tiling, blocks: int, steps: int) -> float:
        product, device, (a, b) = self.product, self.device, self._line_costs
        rows, columns = tiling.rows, tiling.columns
        rounds = ceil_div(blocks, device.compute_units)
        busy = blocks / rounds / device.compute_units
        multiplying = self._step_clocks(tiling) * (1 + THROTTLING * busy)
        receiving = (a * rows + b * columns) / RECEIVED_BYTES_PER_CLOCK + busy * self._short_line_clocks
        reading = busy * (a * rows / tiling.share_a + b * columns * B_MISSES / tiling.share_b) / L2_BYTES_PER_CLOCK
        loop = steps * product.phases * math.pow(multiplying**12 + receiving**12 + reading**12, 1 / 12)

        item, vector = (4, 4) if tiling.splits > 1 else (ITEM_BYTES[product.output.dtype], product.out_form.vector)
        storing = (
            rows * columns * product.output.outputs * (item / STORED_BYTES_PER_CLOCK + ACCESS_CLOCKS / 32 / vector)
        )
        storing += TILE_CLOCKS
        start, exposed = START_SECONDS, rounds * storing
        if tiling.resident > 1:
            loop, exposed = loop * RESIDENT_COST, storing * (1 + (rounds - 1) * storing / (storing + loop))
        if tiling.share_a * tiling.share_b > 1:
            start += CLUSTER_SECONDS
        return start + (rounds * loop + exposed) / device.clock_hz

    def launches(self, tiling: Tiling, product: Product, depth: int, seconds: float) -> list[Launch]:
        assert self.boxes
        (a, b), shape = self.boxes, self._stage_shape()
        whole_block = a.along_depth and (len(a.rows) == 1 or a.gather_rank)
        a_lines = tiling.rows // (1 if shape.halo else tiling.share_a) if whole_block else BOX
        b_lines = (tiling.columns if b.along_depth else BOX) // tiling.share_b
        form = product.out_form
        if not form.along_columns:  # a vector must not reach from one run of rows into the next
            form = form._replace(vector=math.gcd(form.vector, a.run))
        stages, chunk, slab_bytes = self._memory(tiling, product)
        code = kernel(
            self.file,
            product.dtype,
            f"{tiling.rows}x{tiling.columns}",
            128 * (1 + _consumers(tiling)),
            shared_bytes=stages * shape.stage_bytes(tiling) + _consumers(tiling) * slab_bytes + OVERHEAD_BYTES,
            A_BYTES=shape.a_bytes(tiling),
            CHUNK=chunk,
            SLAB_BYTES=slab_bytes,
            BLOCK_ROWS=tiling.rows,
            BLOCK_COLUMNS=tiling.columns,
            CONSUMERS=_consumers(tiling),
            SHARE_B=tiling.share_b,
            SHARE_A=tiling.share_a,
            STAGES=stages,
            A_PARTS=shape.a_parts,
            B_PARTS=shape.b_parts,
            A_LINE_BYTES=shape.a_line_bytes,
            A_SHIFTED=a.is_shifted,
            RESIDENT_BLOCKS=_register_shares(tiling),
            PRODUCER_REGISTERS=PRODUCER_REGISTERS,
            CONSUMER_REGISTERS=_consumer_registers(tiling),
            RESIDUAL_REGISTERS=RESIDUAL_REGISTERS,
            GATHER_RANK=a.gather_rank,
            A_ALONG_DEPTH=a.along_depth,
            B_ALONG_DEPTH=b.along_depth,
            A_BOX_ROWS=a_lines,
            A_ROW_DIGITS=len(a.rows),
            A_DEPTH_DIGITS=len(a.columns),
            B_DEPTH_DIGITS=len(b.columns),
            OFFSET=offset_macro(product.output.matrix),
            **product.output.defines(form),
            **product.format.defines,
            **self._defines(),
            **wgmma_defines(product.dtype, tiling.columns, a.along_depth, b.along_depth),
        )
        block, cluster = (
            (tiling.rows * tiling.share_b, tiling.columns * tiling.share_a),
            tiling.share_a * tiling.share_b,
        )
        tiles, grid = schedule(product, self.extent.rows, self.extent.depth, block, depth)
        clusters = max(1, self.device.compute_units * tiling.resident // cluster)
        if tiles <= clusters and tiling.share_a > 1:  # all run at once, and L2 then serves this order faster
            grid |= {"band": 1, "bands": grid["band"] * grid["bands"]}
        arguments = {
            "a": _with_box(a, shape.a_line_bytes, a_lines + shape.halo),
            "b": _with_box(b, LINE_BYTES, b_lines),
            "output": product.output.argument(),
            "schedule": grid,
            "padded_run": round_up(a.run, BOX),
            "run": a.run,
            "rows": product.rows,
            "patches": self._patches(),
        }
        step = most_in_time(tiles, seconds)
        ranges = ((first, min(first + step, tiles)) for first in range(0, tiles, step))
        return [
            Launch(
                code,
                min(clusters, end - first) * cluster,
                arguments | {"first_tile": first, "end_tile": end},
                seconds * (end - first) / tiles,
            )
            for first, end in ranges
        ]

    def _boxes(self) -> tuple[Boxes, Boxes] | None:
        return boxes_of(self.product)

    def _defines(self) -> dict[str, Any]:
        return {}

    def _patches(self) -> Matrix | None:
        return None

    def _stage_shape(self) -> "StageShape":
        assert self.boxes
        return StageShape(self.device.shared_bytes, self.boxes[1].along_depth)

    @cached_property
    def _line_costs(self) -> list[float]:
        """What a row of A and of B counts in bytes, for one product of one step."""
        assert self.boxes
        lines = BOX * ITEM_BYTES[self.product.a_dtype], LINE_BYTES * self.product.format.parts
        return [line * (STRADDLING if box.straddles else 1) for line, box in zip(lines, self.boxes, strict=True)]

    @cached_property
    def _short_line_clocks(self) -> float:
        """Of a step, if B is a 1x1 data gradient's filters, in lines that end within their box."""
        assert self.boxes
        product = self.product
        is_plain = not self.boxes[1].along_depth and len(product.simple[1].columns) == 1
        return SHORT_LINE_CLOCKS * BOX if is_plain and product.columns < BOX and product.rows > product.depth else 0

    def _step_clocks(self, tiling: Tiling) -> float:
        """Of the consumers, for one product of one step."""
        return tiling.rows * tiling.columns * BOX * 2 / self.device.matrix_rate

    def _memory(self, tiling: Tiling, product: Product) -> tuple[int, int, int]:
        """Stages; the columns that leave through a consumer's slab at once, and its size."""
        item, planes = ITEM_BYTES[product.output.dtype], product.output.outputs if product.output.is_interleaved else 1
        choices = []
        for chunk in (width for width in range(16, tiling.columns + 1, 16) if tiling.columns % width == 0):
            slab = planes * (BOX * (chunk + 8) * item if product.out_form.along_columns else chunk * (BOX * item + 16))
            choices.append((self._stage_shape().stages(tiling, slab), chunk, slab))
        # Deeper rings gain little, and so do lines longer than 256 bytes.
        return max(
            choices,
            key=lambda each: (min(each[0], AMPLE_STAGES), min(each[1] * item, 256), each[0]),
        )


class StageShape(NamedTuple):
    """How the ring of stages fills shared memory."""

    shared_bytes: int
    b_along_depth: bool
    a_parts: int = 1
    b_parts: int = 1
    a_line_bytes: int = LINE_BYTES
    halo: int = 0  # rows that a box of A has beyond the block's
    outputs: int = 2  # the most that a slab holds at once

    def a_bytes(self, tiling: Tiling) -> int:
        return round_up(tiling.rows + self.halo, 8) * self.a_line_bytes

    def stage_bytes(self, tiling: Tiling) -> int:
        columns = tiling.columns if self.b_along_depth else round_up(tiling.columns, BOX)
        return self.a_parts * self.a_bytes(tiling) + self.b_parts * columns * LINE_BYTES

    def stages(self, tiling: Tiling, slab_bytes: int) -> int:
        share = (self.shared_bytes + SYSTEM_BYTES) // tiling.resident - SYSTEM_BYTES
        return min(MOST_STAGES, (share - _consumers(tiling) * slab_bytes - OVERHEAD_BYTES) // self.stage_bytes(tiling))


@cache
def _fitting(offered: tuple[Tiling, ...], shape: StageShape, sum_sets: int, spare_registers: int) -> list[Tiling]:
    """Those for which registers and shared memory suffice."""

    def fits(tiling: Tiling) -> bool:
        row_tiles = tiling.rows // BOX // _consumers(tiling)
        sums = row_tiles * tiling.columns // 2 * sum_sets
        has_room = sums + spare_registers <= _consumer_registers(tiling)
        return has_room and shape.stages(tiling, shape.outputs * SMALLEST_SLAB_BYTES) >= 3

    return list(filter(fits, offered))


def _consumers(tiling: Tiling) -> int:
    """Two resident blocks have one each, so that one multiplies while the other stores."""
    return 1 if tiling.resident == 2 else {64: 1, 192: 3}.get(tiling.rows, 2)


def _register_shares(tiling: Tiling) -> int:
    """Into how many blocks' shares the registers are cut. A lone consumer cannot use more than half of them."""
    return 2 if _consumers(tiling) == 1 else 1


def _consumer_registers(tiling: Tiling) -> int:
    """Of a thread, once the producers have handed over what they can spare."""
    consumers = _consumers(tiling)
    at_launch = 512 // _register_shares(tiling) // (consumers + 1) // 8 * 8
    return (at_launch * (consumers + 1) - PRODUCER_REGISTERS) // consumers // 8 * 8


def _with_box(boxes: Boxes, line_bytes: int, lines: int) -> Boxes:
    box = line_bytes // boxes.map.element_bytes, lines, *boxes.map.box[2:]
    return boxes._replace(map=replace(boxes.map, box=box))
