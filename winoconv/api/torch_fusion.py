"""A prologue and an epilogue as PyTorch's own operations, for calls that record gradients."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from winoconv.reference.activations import Activation
from winoconv.reference.fusion import Norm
from winoconv.reference.problem import Problem


def _snake(x: Tensor, alpha: Tensor) -> Tensor:
    wide, alpha = _widened(x), _widened(alpha)
    safe = torch.where(alpha == 0, 1, alpha)
    return (wide + torch.where(alpha == 0, alpha * wide * wide, torch.sin(safe * wide) ** 2 / safe)).to(x.dtype)


# Those that `torch.nn.functional` does not have under their own name and parameters.
_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "clamp": lambda x, low, high: _widened(x).clamp(low, high).to(x.dtype),
    "snake": _snake,
}


def prologue(problem: Problem, layout: str, arrays: Mapping[str, Tensor]) -> Tensor:
    """Its result in the user's `layout`, and in memory as x is."""
    if not (steps := problem.prologue):
        return arrays["a"]
    x = _moved(arrays["a"], layout, "NCHW")
    with torch.autocast(x.device.type, enabled=False):
        if steps.norm:
            x = _normalised(steps.norm, x, arrays.get("norm_weight"), arrays.get("norm_bias"))
        x = _activated(steps.activation, x, arrays.get("pre_alpha"))
        for axis, (factor, pads) in enumerate(zip(steps.upsample, steps.padding, strict=True), start=2):
            x = x.repeat_interleave(factor, axis) if factor > 1 else x
            x = padded(x, axis, *pads, steps.padding_mode) if any(pads) else x
    return _moved(_moved(x, "NCHW", problem.layout).contiguous(), problem.layout, layout)


def epilogue(problem: Problem, layout: str, y: Tensor, arrays: Mapping[str, Tensor]) -> Tensor:
    """From the convolution's result, which has any bias for each channel."""
    steps, y = problem.epilogue, _moved(y, layout, "NCHW")
    with torch.autocast(y.device.type, enabled=False):
        if steps.bias_per_image:
            y = y + arrays["bias"][(..., *(None,) * problem.rank)]
        y = _activated(steps.activation, y, arrays.get("alpha"))
    y = _moved(y * steps.scale if steps.scale != 1 else y, "NCHW", layout)
    return y + arrays["residual"] if steps.residual else y


def _normalised(norm: Norm, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    wide = _widened(x)  # PyTorch would round a 16-bit mean
    if norm.kind == "group":  # with channels last, its CPU gradient crashes unless x needs one too
        wide = torch.group_norm(wide.contiguous(), norm.groups, None, None, norm.eps)
    else:
        wide = wide * torch.rsqrt(wide.square().mean(1, keepdim=True) + norm.eps)
    wide = wide if weight is None else wide * _per_channel(weight, x)
    return (wide if bias is None else wide + _per_channel(bias, x)).to(x.dtype)


def _activated(activation: Activation | None, x: Tensor, alpha: Tensor | None) -> Tensor:
    if activation is None:
        return x
    function = _ACTIVATIONS.get(activation.name) or getattr(functional, activation.name)
    return function(x, *(activation.numbers if alpha is None else [_per_channel(alpha, x)]))


def padded(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    """From slices, whose gradients repeat bit for bit. Those of `functional.pad` need not."""
    size = x.shape[axis]
    if mode == "replicate":
        edges = [x.narrow(axis, at, 1).repeat_interleave(count, axis) for at, count in ((0, before), (size - 1, after))]
    elif mode == "reflect":
        edges = [x.narrow(axis, 1, before).flip(axis), x.narrow(axis, size - 1 - after, after).flip(axis)]
    else:
        edges = [x.narrow(axis, size - before, before), x.narrow(axis, 0, after)]
    return torch.cat([edges[0], x, edges[1]], axis)


def _moved(x: Tensor, layout: str, wanted: str) -> Tensor:
    return x if layout == wanted else x.movedim(*((-1, 1) if wanted == "NCHW" else (1, -1)))


def _per_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *(1,) * (like.ndim - 2))


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
