"""One block of `kernels/thin`: what it holds, whether that fits, and how long a tile takes it."""

import operator
from dataclasses import dataclass
from typing import Any

from winoconv.backends.device import Device
from winoconv.backends.support.integers import ceil_div, round_up
from winoconv.backends.workload import Tensor, Workload
from winoconv.solvers.gpu.direct.common import run_length
from winoconv.solvers.gpu.launch import overlapped
from winoconv.solvers.gpu.loops.wgmma import wgmma_defines
from winoconv.solvers.gpu.views import matrix

THREADS = 256
TILE, CELL, CELL_BYTES = 16, 8, 16
REGISTERS = 256  # of a thread, when its block is alone on a unit
OTHER_REGISTERS = {"mma": 40, "mfma": 70, "wmma": 80}  # besides sums, fragments of the filters and what is fetched
ITEM_REGISTERS = 2  # for where an item of the patch lies
MOST_HELD_TAPS = 7
LINE_END_PIXELS = 16  # what the partly used sectors at a line's ends cost

# Fitted to an H100, and assumed to hold elsewhere. Clocks are those of a compute unit.
MATRIX_EFFICIENCY = 0.62
FRAGMENT_CLOCKS, WGMMA_FRAGMENT_CLOCKS = 3.7, 2.35
ACCESS_CLOCKS = 3.1  # for a wave's access to memory, with its index arithmetic
CELLS_CLOCKS = 3.6  # for a wave's cells on their way into LDS
SUM_CLOCKS = 1.4  # for a wave's sums on their way into the slab
RECEIVED_BYTES_PER_CLOCK = 14.3
LATENCY_CLOCKS, CHUNK_CLOCKS = 1500.0, 220.0


@dataclass(frozen=True, slots=True)
class ThinConfig:
    lines: int  # of output pixels in a tile
    width: int
    columns: int  # filters of a block
    chunk_units: int  # of eight terms each, that are in LDS at once
    unfolded: bool = False
    prefetches: bool = True
    on_wgmma: bool = False

    def __str__(self) -> str:
        flags = " unfolded" * self.unfolded + " prefetching" * self.prefetches + " wgmma" * self.on_wgmma
        return f"{self.lines}x{self.width} pixels, {self.columns} filters, chunks of {self.chunk_units}{flags}"


def unit_count(work: Workload, unfolded: bool) -> int:
    depth, _, width = (axis.taps for axis in work.axes)
    return ceil_div(work.channels * width * depth, CELL) if unfolded else ceil_div(work.channels, CELL) * depth


class Block:
    """It mirrors the constants of `thin.h`, whose kernels assert that they get enough LDS."""

    def __init__(self, work: Workload, config: ThinConfig, device: Device) -> None:
        self.work, self.config, self.device = work, config, device
        _, height, width = work.axes
        self.is_gradient, waves = work.direction == "wrw", THREADS // device.wave_size
        self.chunks = ceil_div(unit_count(work, config.unfolded), config.chunk_units)
        self.column_tiles, pixels = ceil_div(config.columns, TILE), config.lines * config.width

        self.x_run = _x_run(work, config.unfolded)
        run = 1 if self.x_run == CELL else self.x_run
        taps, stride = (1, 1) if config.unfolded else (width.taps, width.stride)
        self.lead = -width.padding % run
        runs = ceil_div(self.lead + (config.width - 1) * stride + (taps - 1) * width.dilation + 1, run)
        lines = (config.lines - 1) * height.stride + (height.taps - 1) * height.dilation + 1
        cells = config.chunk_units * (round_up(lines * round_up(runs * run, stride), 8) + 4)
        items = config.chunk_units * lines * runs
        self.fetched_cells = self.chunks * items * run  # for a tile
        padded = config.chunk_units * round_up(lines * runs, THREADS) if config.unfolded else items
        item_registers = (4 if self.x_run == CELL else CELL) + ITEM_REGISTERS * (not config.unfolded)
        fetched = ceil_div(padded, THREADS) * item_registers
        is_unbroken = self.x_run == CELL or config.width >= width.output  # whole lines follow each other in memory
        self.line_share = 1 if is_unbroken else 1 + LINE_END_PIXELS / (runs * run)

        self.y_channels_last = work.y.channel == 1 and work.filters > 1
        along = (work.filters,) if self.y_channels_last else (width.output,)
        is_dense = self.y_channels_last or work.y.spatial[2] == 1
        self.y_run = run_length(work.y, work.dtype, CELL, *along) if is_dense else 1
        slab_cells = (pixels * (config.columns | 8) if self.y_channels_last else config.columns * (pixels | 8)) // CELL

        step_slots = max(TILE, device.instructions[0].shape[2]) // CELL  # a tile takes two of the shallowest
        if self.is_gradient:
            row_tiles = ceil_div(config.chunk_units * height.taps, 2)
            self.row_waves = min(waves, 1 << max(0, ceil_div(row_tiles * self.column_tiles, 8) - 1).bit_length())
            self.teams, self.held_taps = waves // self.row_waves, 1
            my_tiles = ceil_div(row_tiles, self.row_waves)
            fetched += ceil_div(pixels * config.columns, self.y_run * THREADS) * ceil_div(self.y_run, 2)
            self.lds_bytes, self.filter_cells = (cells + slab_cells) * CELL_BYTES, 0
            self.products = pixels / TILE * row_tiles * self.column_tiles
            self.fragments = pixels / TILE * (row_tiles + self.row_waves * self.column_tiles)
        else:
            my_tiles = pixels // TILE // waves
            my_lines = min(config.lines, my_tiles)
            holds = self.column_tiles == 1 and not config.on_wgmma and my_lines > 1 and height.taps <= MOST_HELD_TAPS
            self.held_taps = height.taps if holds and height.dilation < my_lines else 1
            slots = round_up(config.chunk_units * taps * height.taps // self.held_taps, step_slots)
            self.filter_cells = self.chunks * slots * self.held_taps * (config.columns + 1)
            self.lds_bytes = (self.filter_cells + max(cells, slab_cells)) * CELL_BYTES + 4 * slots
            steps, held = self.chunks * slots / 2 * waves, self.held_taps
            read = min(my_lines * held, (my_lines - 1) * height.stride + (held - 1) * height.dilation + 1)
            column_tiles = config.columns / TILE if device.matrix == "mma" else self.column_tiles  # mma.sync has halves
            self.products = steps * my_tiles * held * column_tiles
            self.fragments = steps * (read * my_tiles / my_lines + held * self.column_tiles)
            if config.on_wgmma:  # four waves share the filters' fragments
                self.fragments = steps * my_tiles * (1 + column_tiles / 4)

        sums = my_tiles * self.column_tiles * TILE * TILE // device.wave_size
        registers = sums + fetched if config.prefetches else max(sums, fetched)
        registers += OTHER_REGISTERS[device.matrix or ""]
        registers += (not config.on_wgmma) * self.held_taps * self.column_tiles * (8 if device.matrix == "wmma" else 4)
        self.fits = my_tiles > 0 and registers <= REGISTERS - 24 and self.lds_bytes <= device.shared_bytes
        self.resident = max(1, min(3, REGISTERS // registers, device.unit_shared_bytes // (self.lds_bytes + 1024)))

    def tile_clocks(self) -> float:
        """Of a unit that has `resident` blocks, for one tile."""
        config, device, wave = self.config, self.device, self.device.wave_size
        outputs, cells = config.lines * config.width * config.columns / wave, self.fetched_cells / wave
        efficiency, fragment = (1, WGMMA_FRAGMENT_CLOCKS) if config.on_wgmma else (MATRIX_EFFICIENCY, FRAGMENT_CLOCKS)
        multiplying = self.products * 2 * TILE**3 / device.matrix_rate / efficiency
        moving = self.fragments * fragment + cells * (CELL / self.x_run * ACCESS_CLOCKS + CELLS_CLOCKS)
        moving += outputs * (ACCESS_CLOCKS / self.y_run + SUM_CLOCKS * (not self.is_gradient))
        received = 0 if config.unfolded else cells * wave * CELL_BYTES * self.line_share  # unfolding mostly hits L1
        receiving, waiting = received / RECEIVED_BYTES_PER_CLOCK, self.chunks * LATENCY_CLOCKS
        alone = max(multiplying + moving, waiting) if config.prefetches else multiplying + moving + waiting
        shared = overlapped(multiplying, moving, receiving) + self.chunks * CHUNK_CLOCKS
        return overlapped(shared, alone / self.resident)

    def defines(self) -> dict[str, Any]:
        work, config = self.work, self.config
        geometry = {
            f"{name}_{letter}": value
            for letter, axis in zip("ZYX", work.axes, strict=True)
            for name, value in (("TAPS", axis.taps), ("STRIDE", axis.stride), ("DILATION", axis.dilation))
        }
        reach = max(_reach(work.x, work.channels, "input", work), _reach(work.y, work.filters, "output", work))
        return geometry | {
            "CHANNELS": work.channels,
            "LINES": config.lines,
            "WIDTH": config.width,
            "COLUMNS": config.columns,
            "CHUNK_UNITS": config.chunk_units,
            "UNFOLDED": config.unfolded,
            "PREFETCHES": config.prefetches,
            "X_RUN": self.x_run,
            "W_RUN": CELL if not config.unfolded and _has_whole_cells(work.w, work) else 1,
            "W_FILTERS_LAST": work.w.outer == 1,
            "LEAD": self.lead,
            "Y_RUN": self.y_run,
            "Y_CHANNELS_LAST": self.y_channels_last,
            "OFFSET": "i64" if reach > matrix.LONGEST_32_BIT_REACH else "int",
            "LDS_BYTES": self.lds_bytes,
            "RESIDENT_BLOCKS": self.resident,
            "SHALLOW_TILES": True,
            "ON_WGMMA": config.on_wgmma,
            **(wgmma_defines(work.dtype, config.columns) if config.on_wgmma else {}),
            **({"ROW_WAVES": self.row_waves} if self.is_gradient else {"HELD_TAPS": self.held_taps}),
        }


def _has_whole_cells(tensor: Tensor, work: Workload) -> bool:
    return tensor.channel == 1 and run_length(tensor, work.dtype, CELL, work.channels) == CELL


def _x_run(work: Workload, unfolded: bool) -> int:
    x = work.x
    if unfolded:
        return 1
    if _has_whole_cells(x, work):
        return CELL
    return run_length(x, work.dtype, 2, work.axes[2].input) if x.spatial[2] == 1 else 1


def _reach(image: Tensor, channels: int, size: str, work: Workload) -> int:
    """Of offsets within one image, with room for the padding and for tiles that overhang it."""
    extents = (getattr(axis, size) + abs(axis.padding) + axis.taps * axis.dilation for axis in work.axes)
    return image.channel * channels + sum(map(operator.mul, extents, image.spatial))
