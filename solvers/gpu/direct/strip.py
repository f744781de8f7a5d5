"""`direct` on any geometry and layout: each thread computes a strip of one row for a few filters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from winoconv.backends.device import Device
from winoconv.backends.plan import Launch, Plan
from winoconv.backends.support.integers import ceil_div
from winoconv.backends.workload import Axis, Workload
from winoconv.reference.dtypes import ITEM_BYTES
from winoconv.solvers.forward import as_forward, phase_count
from winoconv.solvers.gpu.direct import common as common
from winoconv.solvers.gpu.epilogue import epilogue_argument, epilogue_defines
from winoconv.solvers.gpu.launch import LAUNCH_SECONDS, SECTOR_BYTES, kernel, launches, memory_seconds, overlapped
from winoconv.solvers.gpu.passes.interleave import scattering_seconds
from winoconv.solvers.solver import Task

THREADS = 128
LONGEST_RUN = 4  # each shorter power of two is one more variant of the kernel
WINDOW_REGISTERS = 64
SHORTEST_REALIGNED_ROW = 2048  # a wave that meets the end of a row reads its windows both ways
SUM_REGISTERS = 32
UNROLLED_WEIGHTS = 25
DEEP_SUM = 1024  # from here on sums are blocked
STRIPS_PER_THREAD = 32  # in a weight gradient, where there are enough of them
BLOCKS_PER_UNIT = 4
MOST_JOINED_PHASES, MOST_JOINED_TAPS = 4, 15  # taps of a phase

# Fitted to an H100 and an H200.
SCATTERED_COST = 2.0  # of strips whose stores skip values
SECTOR_CLOCKS = 2.2  # of a compute unit
DENSE_ROW_COST = 0.6  # of a cache line that neighbouring strips share, against one of their own


class _Shape(NamedTuple):
    """How one thread works."""

    pixels: int
    filters: int
    taps: int
    window: int  # elements of x for these pixels and taps
    x_run: int
    y_run: int
    channels_last: bool
    realigns: bool
    phases: int  # outputs of a pixel
    shifts_strips: bool

    def loads(self, dtype: str) -> float:
        """For a window."""
        return self.window * ITEM_BYTES[dtype] / 16 + 1 if self.realigns else self.window / self.x_run


@dataclass(frozen=True, slots=True)
class StripConfig:
    pixels: int  # of a strip

    def estimate(self, task: Task) -> float:
        work, device = task.work, task.device
        if work.direction == "wrw":
            shape = _shape(work, self.pixels)
            shares = _shares(task, shape)
            return _weights_seconds(work, device, shape, shares) + common.total_seconds(work, device, shares)
        if _joins_phases(work):
            pieces = _joined_pieces(work)
            return sum(_forward_seconds(each, device, _shape(each, self.pixels, work.axes[2])) for each in pieces)
        typical = _typical_phase(work) if work.direction == "bwd" else work
        seconds = phase_count(work) * _forward_seconds(typical, device, _shape(typical, self.pixels))
        scattering = scattering_seconds(work, device)
        return SCATTERED_COST * (seconds + scattering) if scattering else seconds

    def plan(self, task: Task) -> Plan:
        if task.work.direction == "wrw":
            return _weights_plan(task, _shape(task.work, self.pixels))
        joined = task.work.axes[2] if _joins_phases(task.work) else None
        pieces = _joined_pieces(task.work) if joined else as_forward(task.work)
        return Plan(tuple(step for work in pieces for step in _forward(work, task.device, self.pixels, joined)))


def strip_configs(task: Task) -> Iterator[StripConfig]:
    work = task.work
    if work.dtype == "float64":
        yield StripConfig(4)
        return
    yield StripConfig(8)
    if _joins_phases(work):
        yield StripConfig(4)
    if work.direction != "wrw" and work.channels == work.filters == 1 and work.axes[2].stride == 1:
        yield StripConfig(16)


def _typical_phase(work: Workload) -> Workload:
    """Stands in for each phase of a data gradient, of which there may be too many to estimate one by one."""
    axes = tuple(
        Axis(a.output, ceil_div(a.input, a.stride), ceil_div(a.taps, a.stride), 1, a.dilation) for a in work.axes
    )
    dx = work.x._replace(spatial=tuple(step * a.stride for step, a in zip(work.x.spatial, work.axes, strict=True)))
    return Workload("fwd", work.dtype, work.batch, work.groups, work.filters, work.channels, axes, work.y, work.w, dx)


def _joins_phases(work: Workload) -> bool:
    """Whether a thread takes all of a data gradient's phases across the width, and so stores whole runs."""
    width = work.axes[2]
    is_few = 1 < width.stride <= MOST_JOINED_PHASES and phase_count(work) <= MOST_JOINED_PHASES**2
    is_short = width.taps <= MOST_JOINED_TAPS * width.stride and width.dilation == 1
    return work.direction == "bwd" and work.x.spatial[2] == 1 and is_few and is_short


def _joined_pieces(work: Workload) -> list[Workload]:
    """One for each phase of the other axes. Its window across the width covers those of all phases there."""
    *others, width = work.axes
    before, after = (width.taps - 1 - width.padding) // width.stride, (width.padding - 1) // width.stride + 1
    across = Axis(width.output, ceil_div(width.input, width.stride), before + after + 1, padding=before)
    return [
        replace(
            piece, axes=(*piece.axes[:2], across), w=piece.w._replace(spatial=(*piece.w.spatial[:2], work.w.spatial[2]))
        )
        for piece in as_forward(replace(work, axes=(*others, Axis())))
    ]


def _shape(work: Workload, pixels: int, joined: Axis | None = None) -> _Shape:
    """`joined` is the width of the data gradient that `work` is a joined piece of."""
    width, words = work.axes[2], common.sum_bytes(work.dtype) // 4
    phases, outputs = (joined.stride, joined.input) if joined else (1, width.output)

    def span(taps: int) -> int:
        return (pixels - 1) * width.stride + (taps - 1) * width.dilation + 1

    choices = (taps for taps in (max(width.taps, 1), 16, 8, 4) if taps <= min(width.taps or 1, SUM_REGISTERS // words))
    taps = next((taps for taps in choices if min(span(taps), pixels * taps) * words <= WINDOW_REGISTERS), 4)
    room = SUM_REGISTERS // words // (max(taps, 4) if work.direction == "wrw" else pixels * phases)
    room = min(room, max(1, 64 // taps // phases))  # bounds the code, and the weights in flight
    filters = next(count for count in range(room, 0, -1) if work.filters % count == 0)

    x_run = y_run = 1
    if work.x.spatial[2] == 1 and span(taps) <= pixels * taps:
        x_run = common.run_length(work.x, work.dtype, LONGEST_RUN, width.input)
    if work.y.spatial[2] == 1:
        together = phases & -phases  # a pixel's outputs that can share a store
        y_run = common.run_length(work.y, work.result_dtype, LONGEST_RUN * together, outputs)
        if work.x.spatial[2] == 1:
            x_run, y_run = min(x_run, y_run), min(x_run * together, y_run)
    channels_last = work.groups * work.channels >= 8 and abs(work.x.spatial[2]) > abs(work.x.channel)
    is_long = work.x.spatial[2] == 1 and width.input >= SHORTEST_REALIGNED_ROW and span(taps) <= pixels * taps
    realigns = is_long and x_run < LONGEST_RUN and ITEM_BYTES[work.dtype] in (2, 4) and work.direction != "wrw"
    x_run = 1 if realigns else x_run
    starts_in_phase = common.run_length(work.y, work.result_dtype, phases) == phases
    shifts = realigns and filters == work.y.spatial[2] == 1 and starts_in_phase
    y_run = 16 // ITEM_BYTES[work.result_dtype] if shifts else y_run
    window = min(span(taps), pixels * taps)
    return _Shape(pixels, filters, taps, window, x_run, y_run, channels_last, realigns, phases, shifts)


def _defines(work: Workload, shape: _Shape, count: int) -> dict[str, str | int]:
    width = work.axes[2]
    return {
        "PIXELS": shape.pixels,
        "FILTERS": shape.filters,
        "TAPS": shape.taps,
        "STRIDE": width.stride,
        "DILATION": width.dilation,
        "X_STEP": work.x.spatial[2],
        "Y_STEP": work.y.spatial[2],
        "X_RUN": shape.x_run,
        "Y_RUN": shape.y_run,
        "REALIGNS": shape.realigns,
        "SKEW": -width.padding % shape.x_run,
        "INDEX": "int" if count <= common.MOST_ITEMS else "i64",
        **epilogue_defines(work.epilogue, work.result_dtype),
    }


def _label(shape: _Shape) -> str:
    return f"p{shape.pixels}_k{shape.filters}_s{shape.taps}_run{shape.x_run}"


def _strips(work: Workload, shape: _Shape) -> int:
    return work.batch * work.axes[0].output * work.axes[1].output * _row_strips(work, shape)


def _row_strips(work: Workload, shape: _Shape) -> int:
    return ceil_div(work.axes[2].output + shape.shifts_strips * (shape.y_run // shape.phases - 1), shape.pixels)


def _digits(work: Workload, shape: _Shape) -> dict[str, object]:
    depth, height, _ = work.axes
    return {
        "x": work.x,
        "y": work.y,
        "axes": work.axes,
        "strips": _row_strips(work, shape),
        "rows": height.output,
        "planes": depth.output,
        "tiles": work.filters // shape.filters,
        "groups": work.groups,
    }


def _row_pieces(work: Workload, shape: _Shape) -> int:
    """Into how many pieces of `shape.taps` taps a filter falls."""
    depth, height, width = work.axes
    return depth.taps * height.taps * ceil_div(width.taps, shape.taps)


def _lines(work: Workload, gap: float) -> float:
    """How many cache lines one access touches per thread, if neighbours are `gap` elements apart."""
    return min(1.0, max(1 / 32, gap * ITEM_BYTES[work.dtype] / 128))


def _unit_seconds(work: Workload, device: Device, shape: _Shape, others: float, lines: float) -> float:
    """A compute unit's time for one thread's pass over one window; it looks up a cache line per clock."""
    loads = ceil_div(shape.window, shape.x_run) + (shape.x_run > 1)
    others += 15 + shape.window + loads * (3 if shape.x_run > 1 or shape.realigns else 6)
    issue = common.issue_seconds(device, work.dtype, shape.pixels * shape.taps * shape.filters * shape.phases, others)
    return overlapped(issue, lines / device.clock_hz)


def _forward_seconds(work: Workload, device: Device, shape: _Shape) -> float:
    tiles = work.filters // shape.filters
    threads = _strips(work, shape) * work.groups * tiles
    passes, weights, outputs = (
        work.channels * _row_pieces(work, shape),
        shape.taps * shape.filters * shape.phases,
        shape.pixels * shape.filters * shape.phases,
    )
    if shape.channels_last and work.groups > 1:
        x_gap, w_gap, y_gap = work.x.group / tiles, work.w.group / tiles, work.y.channel * shape.filters
    else:
        x_gap, w_gap = work.x.spatial[2] * shape.pixels * work.axes[2].stride, 0
        y_gap = work.y.spatial[2] * shape.pixels * shape.phases
    x_lines = shape.loads(work.dtype) * _lines(work, x_gap) * (1 if shape.channels_last else DENSE_ROW_COST)
    each_pass = _unit_seconds(work, device, shape, 2 * weights + 10, x_lines + weights * _lines(work, w_gap))
    ends = common.issue_seconds(device, work.dtype, 0, 120 + 4 * outputs)
    sectors = min(1.0, y_gap * ITEM_BYTES[work.result_dtype] / SECTOR_BYTES)  # that a store fills only in part
    store_clocks = sectors * SECTOR_CLOCKS if shape.phases > 1 and not shape.shifts_strips else _lines(work, y_gap)
    ends += outputs / shape.y_run * store_clocks / device.clock_hz
    blocks_per_unit = ceil_div(threads, THREADS * device.compute_units)
    busy = blocks_per_unit * THREADS * (passes * each_pass + ends)
    waiting = ceil_div(blocks_per_unit, 8) * (passes / 4 + 1) * common.LOAD_SECONDS
    return overlapped(LAUNCH_SECONDS + busy, waiting, memory_seconds(device, work.tensor_bytes))


def _forward(work: Workload, device: Device, pixels: int, joined: Axis | None) -> list[Launch]:
    shape, width = _shape(work, pixels, joined), work.axes[2]
    count = _strips(work, shape) * work.groups * (work.filters // shape.filters)
    is_small = work.channels == 1 and work.taps * shape.filters <= UNROLLED_WEIGHTS and shape.y_run == shape.x_run > 1
    defines = _defines(work, shape, count) | {
        "TAP_STEP": work.w.spatial[2],
        "FILTER_STEP": work.w.outer,
        "CHANNELS": work.channels,
        "FILTER_COLUMNS": width.taps,
        "PHASES": shape.phases,
        "FIRST_TAP": joined.stride * width.padding + joined.padding if joined else 0,
        "FILTER_TAPS": joined.taps if joined else 0,
        "SHIFTS_STRIPS": shape.shifts_strips,
        "FILTER_ROWS": work.axes[1].taps if is_small else 0,
        "BLOCKED": work.channels * work.taps >= DEEP_SUM,
        "CHANNELS_LAST": shape.channels_last and work.groups > 1,
    }
    code = kernel("direct_strip.hip", work.dtype, _label(shape), THREADS, shared_bytes=0, **defines)
    arguments = _digits(work, shape) | {
        "w": work.w,
        "epilogue": epilogue_argument(work.epilogue),
        "outputs": joined.input if joined else width.output,
        "zero": 0,
        "count": count,
    }
    return launches(code, ceil_div(count, THREADS), _forward_seconds(work, device, shape), arguments)


def _lanes(shape: _Shape) -> int:
    return 32 if shape.channels_last else 1


def _pieces(work: Workload, shape: _Shape) -> int:
    return work.groups * (work.filters // shape.filters) * work.channels * _row_pieces(work, shape)


def _shares(task: Task, shape: _Shape) -> int:
    """Enough shares to fill the device and keep threads short, as far as strips and workspace allow."""
    work, lanes = task.work, _lanes(shape)
    rounds = ceil_div(_strips(work, shape), THREADS // lanes)
    to_fill = ceil_div(BLOCKS_PER_UNIT * task.device.compute_units, ceil_div(_pieces(work, shape), lanes))
    free = task.options.workspace_limit - common.partial_sums(task).offset
    room = min(free, max(work.tensor_bytes // 4, 1 << 20)) // common.share_bytes(work)
    return max(1, min(max(to_fill, rounds // STRIPS_PER_THREAD), rounds, room))


def _weights_seconds(work: Workload, device: Device, shape: _Shape, shares: int) -> float:
    lanes, gradients = _lanes(shape), shape.pixels * shape.filters
    x_gap = work.x.channel if lanes > 1 else work.x.spatial[2] * shape.pixels * work.axes[2].stride
    y_gap = work.y.channel * shape.filters / work.channels if lanes > 1 else work.y.spatial[2] * shape.pixels
    lines = shape.loads(work.dtype) * _lines(work, x_gap) + gradients / shape.y_run * _lines(work, y_gap)
    each_strip = _unit_seconds(work, device, shape, 60 + gradients + 4 * gradients / shape.y_run, lines)
    rounds = ceil_div(_strips(work, shape), shares * (THREADS // lanes)) + 2
    blocks_per_unit = ceil_div(ceil_div(_pieces(work, shape), lanes) * shares, device.compute_units)
    busy = blocks_per_unit * THREADS * rounds * each_strip
    waiting = ceil_div(blocks_per_unit, 6) * rounds * common.LOAD_SECONDS
    return overlapped(LAUNCH_SECONDS + busy, waiting, memory_seconds(device, work.tensor_bytes))


def _weights_plan(task: Task, shape: _Shape) -> Plan:
    work, device = task.work, task.device
    count, shares, pieces, lanes = _strips(work, shape), _shares(task, shape), _pieces(work, shape), _lanes(shape)
    defines = _defines(work, shape, count) | {"LANES": lanes}
    code = kernel("direct_strip_weights.hip", work.dtype, _label(shape), THREADS, shared_bytes=0, **defines)
    arguments = _digits(work, shape) | {
        "channels": work.channels,
        "partial": common.partial_sums(task),
        "row_pieces": ceil_div(work.axes[2].taps, shape.taps),
        "filter_rows": work.axes[1].taps,
        "blocks_per_share": ceil_div(pieces, lanes),
        "pieces": pieces,
        "count": count,
        "strips_per_share": ceil_div(count, shares),
        "weights": common.weight_count(work),
    }
    steps = launches(code, ceil_div(pieces, lanes) * shares, _weights_seconds(work, device, shape, shares), arguments)
    return common.with_total(task, steps, shares)
