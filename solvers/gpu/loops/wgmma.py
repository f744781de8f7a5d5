"""Spells out Hopper's matrix instruction, which must name each of its registers."""

from typing import Any

_DEPTHS_AND_KINDS = {"float16": (16, "f16"), "bfloat16": (16, "bf16"), "float32": (8, "tf32")}


def wgmma_defines(dtype: str, columns: int, a_along_depth: bool = True, b_along_depth: bool = True) -> dict[str, Any]:
    count, (depth, kind) = columns // 2, _DEPTHS_AND_KINDS[dtype]
    turn_a, turn_b = ("" if kind == "tf32" else f", {int(not along)}" for along in (a_along_depth, b_along_depth))
    sums = ", ".join(f"%{index}" for index in range(count))
    head = f"wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.f32.{kind}.{kind} {{{sums}}}"
    instruction = f"{head}, %{count}, %{count + 1}, 1, 1, 1{turn_a}{turn_b};"
    fragment = ", ".join(f"%{count + index}" for index in range(4))
    from_registers = (
        f"{{ .reg .pred add; setp.ne.b32 add, %{count + 5}, 0; "
        f"{head}, {{{fragment}}}, %{count + 4}, add, 1, 1{turn_b}; }}"
    )
    operands = ", ".join(f'"+f"(d[{index}])' for index in range(count))
    return {
        "WGMMA_INSTRUCTION": f'"{instruction}"',
        "WGMMA_FROM_REGISTERS": f'"{from_registers}"',
        "WGMMA_SUMS(d)": operands,
    }
