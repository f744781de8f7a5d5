"""The blocks of the aligned main loop: which shapes a device has room for, and how long each takes."""

from functools import lru_cache
from typing import NamedTuple

from winoconv.backends.device import Device
from winoconv.solvers.gpu.loops.portable_block import Block, copying_clocks, storing_clocks

TILE, CELL = 16, 8
NARROW = 64  # columns
L1_BYTES_PER_CLOCK = 64
MOST_REGISTERS = 256  # of a thread
MOST_GFX908_REGISTERS = 192  # half of its registers can hold nothing but sums
SMALL_REGISTER_FILE = 65536  # words that a unit has on NVIDIA; CDNA's units, and RDNA's pairs, have twice that or more
OTHER_FRAGMENTS, OTHER_REGISTERS = 4, 12  # for LDS addresses, and for the gaps that aligned groups of registers leave
PASS_REGISTERS = 8  # that Winograd keeps from one pass to the next
SLOW_LOAD_CLOCKS = 800  # of a load that misses L2

# Fitted to an H200, where the hardware copies.
COPYING_MATRIX_COST, BARRIER_CLOCKS = 1.5, 80
LDS_BYTES_PER_CLOCK, EXPOSED_LDS_SHARE = 128, 0.45

# Through registers. These are the portable loop's, with the share of the peak that plain mma.sync loops reach.
MATRIX_EFFICIENCY = 0.75
ACCESS_CLOCKS = 1.5  # for a wave's load and its store to LDS
BF16_TERM_OPERATIONS, BF16_ROUNDING_OPERATIONS = 3, 5  # for a pair of values; fp16 takes one for each term
PASS_OPERATIONS = 250  # of a thread, to find its pixels and padding before each point; AMD's listings have 170 to 330


class Shape(NamedTuple):
    rows: int
    columns: int
    wave_rows: int
    wave_columns: int

    @property
    def waves(self) -> int:
        return self.wave_rows * self.wave_columns


# By the wave's size and the number of tiled axes, each of which doubles the sums. A lane holds at most 128.
# Of two with the same rows and columns, the later one is taken if it fits.
SHAPES = {
    (64, 0): (Shape(256, 256, 2, 4), Shape(128, 256, 2, 4), Shape(128, 128, 2, 2), Shape(128, 64, 2, 2)),
    (64, 1): (Shape(128, 256, 2, 4), Shape(128, 128, 2, 4), Shape(128, 128, 2, 2)),
    (32, 0): (Shape(128, 256, 2, 4), Shape(128, 128, 2, 4), Shape(128, 128, 2, 2), Shape(128, 64, 2, 2)),
    (32, 1): (Shape(64, 256, 1, 8), Shape(128, 128, 2, 4), Shape(64, 128, 1, 4)),
    (32, 2): (Shape(32, 256, 1, 8), Shape(64, 128, 2, 4)),
}
COPYING_SHAPES = {
    0: (
        *(Shape(256, 128, 4, 2), Shape(128, 192, 2, 4), Shape(64, 128, 2, 2)),
        *(Shape(128, columns, 2, 2) for columns in (128, 96, 64)),
    ),
    1: (Shape(128, 128, 2, 4), Shape(128, 64, 2, 2)),
}
FEWEST_STAGES, MOST_STAGES = 3, 4


class Work(NamedTuple):
    """All that a block knows of its product."""

    dtype: str
    step: int
    along_depth: tuple[bool, bool]  # A and B; one that runs along its rows is transposed in registers
    rank: int  # axes with Winograd tiles
    transforms: bool
    out_vector: int

    @property
    def outputs(self) -> int:
        return 1 << self.rank

    @property
    def terms(self) -> int:
        """Values that are loaded for each element of A."""
        return self.outputs if self.transforms else 1


class AlignedBlock(NamedTuple):
    shape: Shape
    costs: Block
    stages: int  # more than two where the hardware copies
    steps_ahead: int
    slab_columns: int


@lru_cache(maxsize=1024)
def blocks_for(device: Device, work: Work) -> dict[tuple[int, int], AlignedBlock]:
    if device.copies_to_shared_memory and all(work.along_depth) and not work.transforms:
        blocks = (_copying_block(device, work, shape) for shape in COPYING_SHAPES[work.rank])
    else:
        blocks = (_block(device, work, shape) for shape in SHAPES.get((device.wave_size, work.rank), ()))
    return {(block.shape.rows, block.shape.columns): block for block in blocks if block.costs.fits}


def _block(device: Device, work: Work, shape: Shape) -> AlignedBlock:
    threads = shape.waves * device.wave_size
    lds_bytes = 4 * (shape.rows + shape.columns) * work.step  # two stages of 16-bit values
    register_file = SMALL_REGISTER_FILE * (1 if device.vendor == "nvidia" else 2)
    most = min(MOST_GFX908_REGISTERS if device.arch == "gfx908" else MOST_REGISTERS, register_file // threads)

    wave_clocks = _peak_clocks(device, work, shape) * _simds(device) / shape.waves
    goes_further = wave_clocks < SLOW_LOAD_CLOCKS and _registers(device, work, shape, steps_ahead=2) <= most
    steps_ahead = 2 if goes_further and device.vendor == "amd" else 1  # NVRTC would spill
    registers = _registers(device, work, shape, steps_ahead)
    together = min(device.unit_shared_bytes // lds_bytes, register_file // (registers * threads))

    spills_in_nvrtc = device.vendor == "nvidia" and (work.step > 32 or work.rank > 1)
    has_room = registers <= most and lds_bytes <= device.shared_bytes and not spills_in_nvrtc
    costs = Block(
        threads=threads,
        lds_bytes=lds_bytes,
        fits=has_room and _shares_evenly(work, shape, threads) and _keeps_busy(device, work, shape, together),
        resident=max(1, together // (2 if device.pairs_units else 1)),
        step_clocks=_step_clocks(device, work, shape),
        store_clocks=_other_clocks(device, work, shape),
    )
    return AlignedBlock(shape, costs, 2, steps_ahead, _slab_columns(work, shape, lds_bytes))


def _copying_block(device: Device, work: Work, shape: Shape) -> AlignedBlock:
    """A second resident block is worth more than a fourth stage."""
    threads, stage_bytes = shape.waves * device.wave_size, _loaded_bytes(work, shape)
    resident = min(2, SMALL_REGISTER_FILE // MOST_REGISTERS // threads)
    resident = max(1, min(resident, device.shared_bytes // (FEWEST_STAGES * stage_bytes)))
    stages = min(MOST_STAGES, device.shared_bytes // resident // stage_bytes)
    read_bytes = (shape.rows * shape.wave_columns + shape.columns * shape.wave_rows) * 2 * work.step
    moving = (read_bytes + stage_bytes) / LDS_BYTES_PER_CLOCK * EXPOSED_LDS_SHARE + BARRIER_CLOCKS
    costs = Block(
        threads=threads,
        lds_bytes=stages * stage_bytes,
        fits=stages >= FEWEST_STAGES and _shares_evenly(work, shape, threads),
        resident=resident,
        step_clocks=work.outputs**2 * (_peak_clocks(device, work, shape) * COPYING_MATRIX_COST + moving),
        store_clocks=_other_clocks(device, work, shape),
    )
    return AlignedBlock(shape, costs, stages, stages - 1, _slab_columns(work, shape, FEWEST_STAGES * stage_bytes))


def _registers(device: Device, work: Work, shape: Shape, steps_ahead: int) -> int:
    """Of one thread. The constants keep clang 22 and hipRTC 6.3 from spilling."""
    threads = shape.waves * device.wave_size
    sums = shape.rows * shape.columns * work.outputs // threads
    fetched = _loaded_bytes(work, shape) // 4 // threads
    addresses = fetched // 2  # an offset and a mask for every 16 bytes
    sorting = 0 if all(work.along_depth) else CELL
    fragments = shape.columns // shape.wave_columns // TILE + 2 + OTHER_FRAGMENTS
    fragment = 8 if device.arch.startswith("gfx11") else 4
    other = OTHER_REGISTERS + (PASS_REGISTERS if work.rank else 0)
    return sums + steps_ahead * fetched + addresses + sorting + fragments * fragment + other


def _shares_evenly(work: Work, shape: Shape, threads: int) -> bool:
    """Whether every thread has the same number of pieces. Half cells pay only where A is transformed."""
    a, b = (CELL if along_depth else 2 * CELL for along_depth in work.along_depth)
    pieces = (shape.rows, CELL // 2 if work.transforms else a), (shape.columns, b)
    return all(size * work.step % (threads * piece) == 0 for size, piece in pieces)


def _keeps_busy(device: Device, work: Work, shape: Shape, together: int) -> bool:
    """On AMD a SIMD needs a second wave to multiply during the first one's barrier, and the L1 cache must keep up.

    A narrow block is excused from that, as it serves only products that have no more columns.
    """
    is_fed = _loaded_bytes(work, shape) / L1_BYTES_PER_CLOCK <= _peak_clocks(device, work, shape)
    return device.vendor == "nvidia" or (together * shape.waves >= 8 and (is_fed or shape.columns == NARROW))


def _loaded_bytes(work: Work, shape: Shape) -> int:
    """In one step of one point."""
    return (shape.rows * work.terms + shape.columns) * work.step * 2


def _simds(device: Device) -> int:
    return 2 if device.pairs_units else 4


def _slab_columns(work: Work, shape: Shape, lds_bytes: int) -> int:
    """The most for which fp32 slabs, padded either way, fit where the stages were."""
    columns, slabs = shape.columns, min(2, work.outputs)
    while slabs * 4 * (shape.wave_rows * TILE + 4) * (columns + 4) > lds_bytes:
        columns //= 2
    return columns


def _peak_clocks(device: Device, work: Work, shape: Shape) -> float:
    """Of one step of one point."""
    rate = device.flops(work.dtype) / device.compute_units / device.clock_hz
    return 2 * shape.rows * shape.columns * work.step / rate


def _step_clocks(device: Device, work: Work, shape: Shape) -> float:
    """For all points."""
    sizes = shape.rows * work.terms * work.step, shape.columns * work.step
    widest = min(CELL, shape.rows * work.step // (shape.waves * device.wave_size)), CELL
    loads = sum(
        size / (wide if along else 2) for size, wide, along in zip(sizes, widest, work.along_depth, strict=True)
    )
    operations = sum(size / 2 for size, along in zip(sizes, work.along_depth, strict=True) if not along)
    if work.transforms:
        in_fp32 = work.terms * BF16_TERM_OPERATIONS + BF16_ROUNDING_OPERATIONS
        operations += shape.rows * work.step / 2 * (work.terms if work.dtype == "float16" else in_fp32)
    return work.outputs**2 * (
        _peak_clocks(device, work, shape) / MATRIX_EFFICIENCY
        + loads / device.wave_size * ACCESS_CLOCKS
        + operations / (device.float32_rate / 2)
        + copying_clocks(shape.rows * work.terms + shape.columns, 2 * work.step)
    )


def _other_clocks(device: Device, work: Work, shape: Shape) -> float:
    """Outside the steps. With few channels, the starts of two-dimensional tiles' sixteen passes weigh much."""
    starting = work.outputs**2 * PASS_OPERATIONS * shape.waves * device.wave_size if work.transforms else 0
    storing = storing_clocks(device, shape.rows * shape.columns * work.outputs, work.out_vector)
    return starting / (device.float32_rate / 2) + storing
