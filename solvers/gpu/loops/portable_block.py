"""One block of a portable main loop: its threads, its LDS, whether it fits the registers, and how long it takes."""

from functools import lru_cache
from typing import NamedTuple

from winoconv.backends.device import HALVES, Device
from winoconv.backends.support.integers import ceil_div
from winoconv.reference.dtypes import ITEM_BYTES
from winoconv.solvers.gpu.launch import overlapped
from winoconv.solvers.gpu.views.formats import NATIVE, OperandFormat
from winoconv.solvers.gpu.views.matrix import Form

# For sums and panels, of a thread's 256; the rest is for fragments and addresses. RDNA's fragments are large.
REGISTERS = {"mma": 190, "mfma": 150}
FEWEST_REGISTERS, REGISTERS_OF_A_LONE_BLOCK = 130, 215
NARROWING_REGISTERS = {1: 35, 2: 45}  # by the number of halves
SUMS_PER_UNIT = 2 * 128 * 128

# Fitted to an H100, and assumed to hold elsewhere.
MATRIX_EFFICIENCY, FLOAT_EFFICIENCY = 0.63, 0.65
START_SECONDS = 4e-6
LATENCY_CLOCKS = 890.0  # one trip to memory
UNHIDDEN = 0.3  # of a lone block's work, what it cannot do while it waits
ACCESS_CLOCKS = 3.0  # for a wave's load, with its index arithmetic and its store to LDS
GATHERING_COST = 2.2  # of a load of patches whose neighbours lie apart
NARROW_LONG_COST = 1.5  # of a narrow tile's long step, when A runs along its rows
COPIED_BYTES_PER_CLOCK, WHOLE_LINE_GAIN = 69.0, 1.6
FILL_CLOCKS, STORE_CLOCKS = 6.5, 8.7
NARROWING_CLOCKS = {1: 2.0, 2: 3.5}  # for a row of a step
TRANSFORM_ACCESSES = 1.5  # what converting and combining a fetched 16-bit vector costs, in loads

# How much of that speed AMD's 16-bit loops can reach: about the medians of what benchmarks/amd_loop_audit.py bounds.
AMD_SHARE, AMD_SHARE_BY_THE_ELEMENT, AMD_SHARE_FUSED = 0.74, 0.55, 0.4


class Work(NamedTuple):
    """All that a block knows of its product. Few differ, so blocks are worked out once."""

    dtype: str
    format: OperandFormat
    forms: tuple[Form, Form]
    windows: tuple[int, int]
    outputs: int
    out_vector: int
    offset: str
    step_bytes: int
    teams: int
    sum_sets: int

    @property
    def step(self) -> int:
        return self.step_bytes // ITEM_BYTES[self.dtype]

    @property
    def panels(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """For A and B: the bytes of an element, and how many panels a stage has."""
        item = ITEM_BYTES[self.dtype]
        return (item if self.format is NATIVE else 4, 1), (item, self.format.parts)


class Block(NamedTuple):
    threads: int
    lds_bytes: int
    fits: bool
    resident: int  # on a compute unit at once
    step_clocks: float
    store_clocks: float


@lru_cache(maxsize=4096)
def block_of(device: Device, work: Work, rows: int, columns: int) -> Block:
    """It has four waves, or eight if four lack the registers."""
    item, area = ITEM_BYTES[work.dtype], rows * columns
    sums = area * work.teams * work.sum_sets * max(1, item // 4)
    has_matrix = item <= 2 and device.has_matrix_for(work.dtype)
    budget = REGISTERS.get(device.matrix or "", FEWEST_REGISTERS) if has_matrix else FEWEST_REGISTERS
    if device.matrix == "mma" and area >= SUMS_PER_UNIT:
        budget = REGISTERS_OF_A_LONE_BLOCK
    budget -= 0 if work.format is NATIVE else NARROWING_REGISTERS[work.format.parts]
    choices = (256,) if device.wave_size == 64 else (128, 256)
    enough = [count for count in choices if sums // count + _panel_registers(work, rows, columns, count) <= budget]
    lds_bytes = _lds_bytes(work, rows, columns)
    return Block(
        threads=min(enough, default=choices[-1]),
        lds_bytes=lds_bytes,
        fits=bool(enough) and lds_bytes <= device.shared_bytes,
        resident=max(1, min(4, device.unit_shared_bytes // lds_bytes, SUMS_PER_UNIT // sums)),
        step_clocks=_step_clocks(device, work, rows, columns) / _share_on_amd(device, work),
        store_clocks=storing_clocks(device, area * work.outputs, work.out_vector),
    )


def grid_seconds(device: Device, block: Block, blocks: int, steps: int, trips: int) -> float:
    """For blocks that each take this many steps, and wait for memory `trips` times."""
    rounds = ceil_div(blocks, device.compute_units)
    busy = rounds * (steps * block.step_clocks + block.store_clocks)
    waiting = trips * ceil_div(rounds, block.resident) * LATENCY_CLOCKS + busy / min(block.resident, rounds) * UNHIDDEN
    return START_SECONDS + overlapped(busy, waiting) / device.clock_hz


def copying_clocks(lines: float, line_bytes: int) -> float:
    return lines * line_bytes / (COPIED_BYTES_PER_CLOCK * (WHOLE_LINE_GAIN if line_bytes >= 128 else 1))


def storing_clocks(device: Device, sums: int, vector: int) -> float:
    return sums / device.wave_size * (FILL_CLOCKS + STORE_CLOCKS / vector)


def _panel_registers(work: Work, rows: int, columns: int, threads: int) -> int:
    total = 0
    for size, form, window, (item, count) in zip((rows, columns), work.forms, work.windows, work.panels, strict=True):
        vectors = ceil_div(size * work.step, form.vector * threads)
        site = form.bounds + (2 if work.offset == "int" else 3)
        total += vectors * (count * window * ceil_div(form.vector * item, 4) + site)
    return total


def _lds_bytes(work: Work, rows: int, columns: int) -> int:
    """Two stages of panels, or one for each team, or the slabs that take their place: see `block.h`."""
    stage = sum(
        count * (size * (work.step * item + 16) if form.along_columns else work.step * (size * item + 16))
        for size, form, (item, count) in zip((rows, columns), work.forms, work.panels, strict=True)
    )
    band = min(rows, 128 if columns == 16 else 64 if columns <= rows else 32)
    return max(max(2, work.teams) * stage, work.outputs * (band + 4) * (columns + 4) * max(4, ITEM_BYTES[work.dtype]))


def _share_on_amd(device: Device, work: Work) -> float:
    """There an operand that runs along its rows is read from LDS an element at a time."""
    is_audited = work.format is NATIVE and work.dtype in HALVES and device.has_matrix_for(work.dtype)
    if device.vendor != "amd" or not is_audited:
        return 1
    if work.teams > 1:
        return AMD_SHARE_FUSED
    return AMD_SHARE if all(form.along_columns for form in work.forms) else AMD_SHARE_BY_THE_ELEMENT


def _step_clocks(device: Device, work: Work, rows: int, columns: int) -> float:
    item, (a, b) = ITEM_BYTES[work.dtype], work.forms
    step, products = work.step_bytes // item, 4 if work.outputs > 1 else 1
    rate = device.flops(work.dtype) / device.compute_units / device.clock_hz
    multiplying = products * rows * columns * step * 2 / rate / (MATRIX_EFFICIENCY if item <= 2 else FLOAT_EFFICIENCY)
    cost = products if work.teams == 1 else 1 + TRANSFORM_ACCESSES / (1 if item == 2 else 3)
    a_lines, b_lines = cost * rows * work.windows[0], cost * columns * work.windows[1] * work.format.parts
    is_gathered = a.vector == 1 and a.along_columns and a.row_digits > 1
    a_loads = a_lines / a.vector * (GATHERING_COST if is_gathered else 1)
    loading = (a_loads + b_lines / b.vector) * step / device.wave_size * ACCESS_CLOCKS
    if work.format is not NATIVE:
        multiplying = work.format.products * multiplying + rows * NARROWING_CLOCKS[work.format.parts]
        a_lines *= 2
    clocks = multiplying + loading + copying_clocks(a_lines + b_lines, work.step_bytes)
    return clocks * (NARROW_LONG_COST if columns < rows and work.step_bytes > 64 and not a.along_columns else 1)
