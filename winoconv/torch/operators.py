"""The operators `torch.ops.winoconv.forward`, `backward_data` and `backward_weights`, at any rank.

Each one's gradients are the other two, so they can be differentiated to any order.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from winoconv.api import autograd
from winoconv.api.arrays import torch_private as private
from winoconv.api.binding import pytorch_layout
from winoconv.api.call import ROLES, Call
from winoconv.api.gradient_rule import GradientRule
from winoconv.api.plan_cache import UnknownProblemError, compute
from winoconv.reference.problem import Problem

_OPERANDS = {
    "fwd": "forward(Tensor input, Tensor weight, Tensor? bias",
    "bwd": "backward_data(Tensor grad_output, Tensor weight, SymInt[] input_shape",
    "wrw": "backward_weights(Tensor input, Tensor grad_output, SymInt[] weight_shape",
}
# `padding` holds a (before, after) pair for each axis. `channels_last` is the memory format of the result.
_SETTINGS = (
    "bool channels_last, bool transposed, SymInt[] stride, SymInt[] padding, SymInt[] output_padding, "
    "SymInt[] dilation, SymInt groups, str accuracy"
)
_AUTOCAST_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}
VECTOR = 8  # channels that kernels read at once

untyped_torch: Any = torch
_library = untyped_torch.library.Library("winoconv", "DEF")
OPERATORS: dict[str, Any] = {}  # by direction


def call_of(direction: str, extra: Any, channels_last: bool, *settings: Any) -> Call:
    """From an operator's arguments after its operands. `extra` is the bias, or the shape of a gradient."""
    transposed, stride, padding, output_padding, dilation, groups, accuracy = settings
    return Call(
        stride=tuple(stride),
        padding=tuple(zip(padding[::2], padding[1::2], strict=True)),
        dilation=tuple(dilation),
        groups=groups,
        accuracy=accuracy,
        result_layout="NHWC" if channels_last else "NCHW",
        transposed=transposed,
        output_padding=tuple(output_padding),
        direction=direction,
        result_shape=None if direction == "fwd" else tuple(extra),
    )


def through_operator(call: Call, arrays: dict[str, Tensor]) -> Tensor:
    """Runs a call where PyTorch sees it. `torch.compile` traces this."""
    a, b, rank = arrays["a"], arrays["b"], arrays["a"].ndim - 2
    stride, output_padding, dilation = (
        _per_axis(value, rank) for value in (call.stride, call.output_padding, call.dilation)
    )
    if not isinstance(call.padding, str):
        pads = [size for entry in _per_axis(call.padding, rank) for size in _per_axis(entry, 2)]
    elif call.padding == "valid" and not call.transposed:
        pads = [0] * (2 * rank)
    elif call.padding == "same" and not call.transposed and all(step == 1 for step in stride):
        taps = (call.result_shape if call.direction == "wrw" else b.shape)[2:]
        pads = [(dilation[axis] * (taps[axis] - 1) + end) // 2 for axis in range(rank) for end in range(2)]
    else:
        raise UnknownProblemError(f"padding={call.padding} does not apply")
    layout = call.result_layout
    if layout == "pytorch":
        layout = pytorch_layout((a.shape, a.stride()), (b.shape, b.stride()))
    settings = (layout == "NHWC", call.transposed, stride, pads, output_padding, dilation, call.groups, call.accuracy)
    extra = arrays.get("bias") if call.direction == "fwd" else call.result_shape
    result: Tensor = OPERATORS[call.direction](a, b, extra, *settings)
    return result


def through_operator_channels_last(call: Call, arrays: dict[str, Tensor]) -> Tensor:
    """For a compiled graph, since Inductor's layout pass knows only PyTorch's own convolution.

    The copies to channels last and back cost little or nothing, as Inductor merges them into their neighbours.
    """
    x, w = arrays["a"], arrays["b"]
    suits = x.ndim > 3 and call.groups == 1 and w.shape[0] % VECTOR == w.shape[1] % VECTOR == 0
    has_taps = math.prod(w.shape[2:]) > 1  # a 1x1 filter reads either layout in place
    if not (suits and has_taps) or pytorch_layout((x.shape, x.stride()), (w.shape, w.stride())) == "NHWC":
        return through_operator(call, arrays)
    last = x.contiguous(memory_format=memory_format(x.ndim - 2, "NHWC"))
    return through_operator(call._replace(result_layout="NHWC"), {**arrays, "a": last}).contiguous()


def operands(a: Tensor, b: Tensor, bias: Tensor | None) -> dict[str, Tensor]:
    return {"a": a, "b": b} if bias is None else {"a": a, "b": b, "bias": bias}


def autocast(x: Tensor, w: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """The operands as `torch.autocast` would hand them to PyTorch's convolution."""
    if (wanted := _autocast_target("cuda" if x.is_cuda else x.device.type)) is None:
        return x, w, bias
    return _cast(x, wanted), _cast(w, wanted), None if bias is None else _cast(bias, wanted)


def _cast(tensor: Tensor, wanted: torch.dtype) -> Tensor:
    return tensor.to(dtype=wanted) if tensor.dtype != wanted and _is_autocast(tensor.dtype) else tensor


def autocast_type(operand: Any) -> torch.dtype:
    """The one that it would have after that."""
    dtype: torch.dtype = operand.dtype
    return (_is_autocast(dtype) and _autocast_target(operand.device.type)) or dtype


def _autocast_target(device: str) -> torch.dtype | None:
    return torch.get_autocast_dtype(device) if device in _AUTOCAST_KEYS and torch.is_autocast_enabled(device) else None


def _is_autocast(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype != torch.float64


def padded_by_pytorch(problem: Problem, x: Tensor) -> tuple[Tensor, list[int]]:
    """An input and a padding for PyTorch's convolution, which pads both ends of an axis alike."""
    if all(before == after for before, after in problem.padding):
        return x, [before for before, _ in problem.padding]
    return torch.nn.functional.pad(x, [pad for pads in problem.padding[::-1] for pad in pads]), [0] * problem.rank


def memory_format(rank: int, layout: str | None) -> torch.memory_format:
    if layout != "NHWC":
        return torch.contiguous_format
    return torch.channels_last if rank == 2 else torch.channels_last_3d


def _per_axis(value: Any, count: int) -> list[Any]:
    values = list(value) if isinstance(value, Sequence) else [value]
    if len(values) not in (1, count):
        raise UnknownProblemError(f"expected 1 or {count} numbers, got {len(values)}")
    return values * (count // len(values))


def _kernel(direction: str, a: Tensor, b: Tensor, extra: Any, *settings: Any) -> Any:
    return compute(call_of(direction, extra, *settings), operands(a, b, extra if direction == "fwd" else None))


def _fake(direction: str, a: Tensor, b: Tensor, extra: Any, *settings: Any) -> Tensor:
    call = call_of(direction, extra, *settings)
    shape = _output_shape(a.shape, b.shape, call) if direction == "fwd" else extra
    return torch.empty(
        shape, dtype=a.dtype, device=a.device, memory_format=memory_format(a.ndim - 2, call.result_layout)
    )


def _output_shape(x: Sequence[int], w: Sequence[int], call: Call) -> list[int]:
    """`Problem.output_shape` for sizes that may be symbols."""
    transposed, groups = call.transposed, call.groups
    channels, filters = (w[0], w[1] * groups) if transposed else (w[1] * groups, w[0])
    private.check(x[1] == channels, lambda: f"the input {x} needs {channels} channels for the weight {w}")
    shape = [x[0], filters]
    axes = zip(x[2:], w[2:], call.stride, call.padding, call.output_padding, call.dilation, strict=True)
    for size, taps, stride, (before, after), extra, step in axes:
        overhang = step * (taps - 1) - before - after
        shape.append((size - 1) * stride + overhang + extra + 1 if transposed else (size - overhang - 1) // stride + 1)
        private.check(shape[-1] > 0, lambda: f"the input {x} is too small for the weight {w}")
    return shape


def _save(direction: str, ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    a, b, *rest = inputs
    layouts = [pytorch_layout((each.shape, each.stride())) for each in (a, b)]
    ctx.rule = GradientRule(call_of(direction, *rest), (a.shape, b.shape), layouts)
    autograd.save(ctx, a, b)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (a, b), needs = ctx.saved_tensors, ctx.needs_input_grad
    runner = through_operator if autograd.is_watched(gradient, a, b) else compute
    return *ctx.rule((a, b, gradient), needs, runner), *[None] * (len(needs) - 3)


def _cast_and_run(key: str, x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    cast = autocast(x, w, bias)
    with private.without_dispatch_key(key):
        return OPERATORS["fwd"](*cast, *settings)


def _operations(
    direction: str, a: Any, b: Any, extra: Any, channels_last: bool, transposed: bool, *_: Any, **shapes: Any
) -> int:
    """Those of the direct sum, which is what PyTorch counts for its own convolution."""
    sizes = dict(zip(ROLES[direction], (a, b, shapes["out_shape"]), strict=True))
    batch, _channels, *size = sizes["x" if transposed else "y"]
    return int(2 * batch * math.prod(size) * math.prod(sizes["w"]))


def _register(direction: str) -> None:
    name = _library.define(f"{_OPERANDS[direction]}, {_SETTINGS}) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
    operator = OPERATORS[direction] = getattr(torch.ops.winoconv, name).default
    for key in ("CPU", "CUDA"):
        _library.impl(name, private.without_dynamo(partial(_kernel, direction)), key)
    torch.library.register_fake(operator, partial(_fake, direction), lib=_library)
    torch.library.register_autograd(operator, _backward, setup_context=partial(_save, direction), lib=_library)
    register_flop_formula(operator.overloadpacket)(partial(_operations, direction))


for _direction in _OPERANDS:
    _register(_direction)
for _key in _AUTOCAST_KEYS.values():
    _library.impl("forward", partial(_cast_and_run, _key), _key)
