"""`thin`: the filters stay in LDS, and each patch of the image is read once, in place, for all their taps.

A matrix product reads the image again for every tap, which only many filters and channels can pay for.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from winoconv.backends.device import HALVES
from winoconv.backends.plan import Launch, Plan, Pointer
from winoconv.backends.support.integers import ceil_div, round_up
from winoconv.backends.workload import Workload
from winoconv.solvers.forward import as_forward
from winoconv.solvers.gpu.direct.common import partial_sums, total_seconds, with_total
from winoconv.solvers.gpu.epilogue import epilogue_argument, epilogue_defines
from winoconv.solvers.gpu.launch import LAUNCH_SECONDS, kernel, memory_seconds, most_in_time, overlapped
from winoconv.solvers.gpu.loops.loop import DEEPEST_16_BIT_SUM
from winoconv.solvers.gpu.passes.interleave import scattering_seconds
from winoconv.solvers.gpu.subnormals import minding_subnormals
from winoconv.solvers.gpu.thin.block import CELL, LINE_END_PIXELS, THREADS, TILE, Block, ThinConfig, unit_count
from winoconv.solvers.gpu.views.matrix import MOST_INDICES
from winoconv.solvers.solver import Solver, Task, any_epilogue_on_a_gpu, once_per_task

WIDEST_THIN_SIDE = 96
WIDEST_UNFOLDED = 64  # channels times the taps across the width and in depth
LIKELY_SHAPES = 2  # of a tile with a given number of pixels
MOST_PHASES = 16
MOST_GROUPS = 64
LONGEST_AXIS = 1 << 28  # positions are ints
TILE_PIXELS = (128, 256, 512, 1024)
WGMMA_ROWS = 64
MOST_SUMS = 16384  # of a block
FILTER_CELL_CLOCKS, START_SECONDS = 2.5, 1e-6  # fitted to an H100
LONGEST_EARLY_SECONDS = 30e-6  # a longer launch loses more to crowded units than its early start saves


class Thin:
    def objections(self, task: Task) -> Iterator[str]:
        work, reasons = task.work, []
        if work.dtype not in HALVES or not task.device.has_matrix_for(work.dtype):
            reasons.append(f"needs matrix instructions for fp16 or bf16, got {work.dtype} on {task.device}")
        if min(work.channels, work.filters) > WIDEST_THIN_SIDE:
            counts = f"{work.channels} and {work.filters}"
            reasons.append(f"needs at most {WIDEST_THIN_SIDE} input or output channels per group, got {counts}")
        if work.groups > MOST_GROUPS or (work.groups > 1 and work.channels * work.filters < CELL * CELL):
            reasons.append("leaves many groups, and narrow ones, to `direct`")
        if work.direction == "bwd" and math.prod(axis.stride for axis in work.axes) > MOST_PHASES:
            reasons.append(f"needs a data gradient's strides to make at most {MOST_PHASES} phases")
        elif not all(piece.taps for piece in _pieces(task)):
            reasons.append("needs a tap in every phase of a data gradient's stride")
        longest = max(max(a.input, a.output * a.stride + a.taps * a.dilation) for a in work.axes)
        weights = work.filters * work.channels * work.taps * work.groups
        pixels = work.batch * max(work.input_pixels, work.output_pixels)
        if longest > LONGEST_AXIS or max(pixels, weights) > MOST_INDICES:
            reasons.append(f"counts at most {MOST_INDICES} pixels and weights, and {LONGEST_AXIS} positions on an axis")
        if not reasons and not _estimates(task):
            reasons.append("needs its filters and a patch of the image to fit a block's LDS and registers")
        yield from reasons

    def configs(self, task: Task) -> Iterator[ThinConfig]:
        return iter(_estimates(task))

    def estimate(self, task: Task, config: ThinConfig) -> float:
        return _estimates(task)[config]

    @minding_subnormals
    def plan(self, task: Task, config: ThinConfig) -> Plan:
        grids = [_Grid(Block(piece, config, task.device)) for piece in _pieces(task)]
        if task.work.direction != "wrw":
            return Plan(tuple(launch for grid in grids for launch in grid.launches()))
        return with_total(task, grids[0].launches(partial_sums(task)), grids[0].shares)


class _Grid:
    """A worker is a set of blocks, one for each group and block of filters, that takes every few tiles."""

    def __init__(self, block: Block) -> None:
        self.block, (work, config, device) = block, (block.work, block.config, block.device)
        depth, height, width = (axis.output for axis in work.axes)
        self.counts = {"across": ceil_div(width, config.width), "down": ceil_div(height, config.lines), "deep": depth}
        self.tiles = work.batch * math.prod(self.counts.values())
        self.slices = work.groups * ceil_div(work.filters, config.columns)
        self.workers = min(self.tiles, max(1, device.compute_units * block.resident // self.slices))

        blocks = ceil_div(self.workers * self.slices, device.compute_units)  # on the fullest unit
        rounds = max(ceil_div(self.tiles, self.workers) * max(blocks, block.resident / 2), block.resident)
        clocks = rounds * block.tile_clocks() + blocks * block.filter_cells * FILTER_CELL_CLOCKS
        computing = LAUNCH_SECONDS + START_SECONDS + clocks / device.clock_hz
        self.seconds = overlapped(computing, memory_seconds(device, work.tensor_bytes))

        self.step, self.shares = most_in_time(self.tiles, self.seconds), 0
        if block.is_gradient:  # matrix cores truncate, so no sum may grow too deep
            deepest = DEEPEST_16_BIT_SUM * block.teams // (config.lines * config.width)
            self.step = min(self.step, self.workers * deepest)
            self.shares = ceil_div(self.tiles, self.step) * self.workers * block.teams
            self.seconds += total_seconds(work, device, self.shares)

    def launches(self, partial: Pointer | None = None) -> list[Launch]:
        block, work = self.block, self.block.work
        code = kernel(
            "thin_weights.hip" if partial else "thin.hip",
            work.dtype,
            f"{block.config.lines}x{block.config.width}x{block.config.columns}",
            THREADS,
            shared_bytes=block.lds_bytes if block.device.vendor == "nvidia" else 0,
            **block.defines(),
            **epilogue_defines(work.epilogue, work.dtype),
        )
        layer: dict[str, Any] = {"x": work.x, "y": work.y, "axes": work.axes, "filters": work.filters, **self.counts}
        layer |= {"filter_blocks": self.slices // work.groups, "groups": work.groups, "workers": self.workers}
        steps = []
        for index, first in enumerate(range(0, self.tiles, self.step)):
            end = min(first + self.step, self.tiles)
            arguments: dict[str, Any] = {"layer": layer | {"first_tile": first, "end_tile": end}}
            if partial:
                arguments |= {"partial": partial, "first_share": index * self.workers * block.teams}
            else:
                arguments |= {"w": work.w, "epilogue": epilogue_argument(work.epilogue)}
            seconds = self.seconds * (end - first) / self.tiles
            steps.append(Launch(code, self.workers * self.slices, arguments, seconds, seconds < LONGEST_EARLY_SECONDS))
        return steps


@once_per_task
def _pieces(task: Task) -> list[Workload]:
    return as_forward(task.work) if task.work.direction == "bwd" else [task.work]


@once_per_task
def _estimates(task: Task) -> dict[ThinConfig, float]:
    """The piece with the most taps stands for all."""
    pieces, found, scattering = _pieces(task), {}, scattering_seconds(task.work, task.device)
    heaviest = max(pieces, key=lambda piece: piece.taps)
    for config in _configs(heaviest, task.device.has("wgmma", heaviest.dtype), task.every_config):
        block = Block(heaviest, config, task.device)
        if block.fits and all(Block(each, config, task.device).fits for each in pieces if each is not heaviest):
            found[config] = len(pieces) * _Grid(block).seconds + scattering
    return found


def _configs(work: Workload, has_wgmma: bool, every_shape: bool) -> Iterator[ThinConfig]:
    block_counts = {ceil_div(work.filters, most) for most in (32, 64, 96)}
    columns = sorted({round_up(ceil_div(work.filters, count), CELL) for count in block_counts})
    image = work.axes[1].output * work.axes[2].output
    for pixels, filters, (units, unfolded) in itertools.product(TILE_PIXELS, columns, _chunks(work)):
        if pixels * round_up(filters, TILE) > MOST_SUMS or (pixels > TILE_PIXELS[0] and pixels >= 2 * image):
            continue
        # Only a forward tile of one chunk has a time when its sums hold no registers.
        may_wait = work.direction != "wrw" and units == unit_count(work, unfolded)
        shapes = _shapes(work, pixels)[: None if every_shape else LIKELY_SHAPES]
        for shape, prefetches in itertools.product(shapes, (True, False) if may_wait else (True,)):
            yield ThinConfig(*shape, filters, units, unfolded, prefetches)
            if has_wgmma and work.direction != "wrw" and shape[1] >= WGMMA_ROWS:
                yield ThinConfig(*shape, filters, units, unfolded, prefetches, on_wgmma=True)


def _chunks(work: Workload) -> list[tuple[int, bool]]:
    """Their units, and whether those are unfolded."""
    is_gradient, terms = work.direction == "wrw", work.channels * work.axes[0].taps * work.axes[2].taps
    unfolds = terms <= WIDEST_UNFOLDED and (is_gradient or work.channels % CELL != 0)
    units = unit_count(work, False)
    whole = [] if is_gradient else [(count, False) for count in range(min(8, units), 0, -1) if units % count == 0]
    return [(unit_count(work, True), True)] * unfolds + whole[:3]


def _shapes(work: Workload, pixels: int) -> list[tuple[int, int]]:
    """Those whose tiles read the fewest inputs in all come first."""
    _, height, width = work.axes

    def inputs(shape: tuple[int, int]) -> int:
        lines, across = shape
        patch_lines = lines * height.stride + (height.taps - 1) * height.dilation
        line = across * width.stride + (width.taps - 1) * width.dilation + LINE_END_PIXELS
        return patch_lines * line * ceil_div(height.output, lines) * ceil_div(width.output, across)

    widths = (pixels, 64, 32) if work.direction == "wrw" else (pixels, 64, 32, 16)
    return sorted(((pixels // each, each) for each in widths if pixels // each < 2 * height.output), key=inputs)


THIN = Solver(
    1011,
    "thin",
    "ImplicitGEMM",
    "few channels on one side or both: the filters stay in LDS, and the image is read once, in any layout",
    gpu=Thin(),
    fuses=any_epilogue_on_a_gpu,
)
