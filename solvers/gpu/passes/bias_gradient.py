"""Plans the gradient of a bias, with `kernels/passes/column_sums.hip`."""

from typing import Any

from winoconv.backends.device import Device
from winoconv.backends.plan import Launch, Plan, Pointer
from winoconv.backends.support.integers import ceil_div
from winoconv.reference.dtypes import ITEM_BYTES, sum_type
from winoconv.solvers.gpu.launch import C_TYPES, kernel, launches, memory_seconds
from winoconv.solvers.gpu.views.matrix import Digit, Matrix, length, offset_macro
from winoconv.solvers.gpu.views.product import dense

THREADS = 256
BLOCKS_PER_UNIT = 4
LONE_BLOCK_VECTORS = 32 * THREADS  # a block sums these in the time that a second launch would take


def bias_gradient_plan(
    batch: int, channels: int, pixels: int, layout: str, dtype: str, out_type: str, device: Device
) -> Plan:
    """From the packed image "a" to "out". An `out_type` that is wider than `dtype` gets the same values."""
    pixel, channel = (channels, 1) if layout == "NHWC" else (1, pixels)
    rows = Digit(pixels, pixel), Digit(batch, pixels * channels)
    image = Matrix(Pointer("a"), rows, (Digit(channels, channel),)).simplified()
    form = image.form(dtype)
    if batch * pixels <= LONE_BLOCK_VECTORS * (1 if form.along_columns else form.vector):
        return Plan((*_sums(image, dtype, Pointer("out"), (dtype, out_type), device)[0],))
    wide, scratch = sum_type(dtype), Pointer("workspace")
    first, chunks = _sums(image, dtype, scratch, (wide, wide), device, in_chunks=True)
    second, _ = _sums(
        dense(scratch, chunks, channels, channels, True).simplified(), wide, Pointer("out"), (dtype, out_type), device
    )
    return Plan((*first, *second), chunks * channels * ITEM_BYTES[wide])


def _sums(
    source: Matrix, dtype: str, sums: Pointer, types: tuple[str, str], device: Device, in_chunks: bool = False
) -> tuple[list[Launch], int]:
    """The launches, and the number of chunks. These read whole cache lines; without them, blocks must be narrow."""
    form, rows, columns = source.form(dtype), length(source.rows), length(source.columns)
    my_columns = form.vector if form.along_columns else 1
    lanes = min(8, 1 << (ceil_div(columns, my_columns) - 1).bit_length()) if form.along_columns and in_chunks else 1
    column_blocks = ceil_div(columns, lanes * my_columns)
    chunks = ceil_div(BLOCKS_PER_UNIT * device.compute_units, column_blocks) if in_chunks else 1
    defines: dict[str, Any] = {"SOURCE_FORM": form.macro, "OFFSET": offset_macro(source)}
    defines |= {"ROUNDED_TYPE": C_TYPES[types[0]], "OUT_TYPE": C_TYPES[types[1]]}
    code = kernel("column_sums.hip", dtype, "", THREADS, ROW_LANES=THREADS // lanes, **defines)
    arguments = {"source": source.argument(), "sums": sums, "rows": rows, "columns": columns}
    arguments |= {"chunks": chunks, "column_blocks": column_blocks}
    seconds = memory_seconds(device, rows * columns * ITEM_BYTES[dtype])
    return launches(code, chunks * column_blocks, seconds, arguments), chunks
