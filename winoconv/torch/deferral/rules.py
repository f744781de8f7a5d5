"""Which of PyTorch's operations are put off. A rule gets an operation's arguments, with nodes for placeholders.

It returns a new node, its own argument where PyTorch would return that, or None to let PyTorch run the operation now.
Whatever PyTorch might refuse gets None, so that its error comes from the line that caused it.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from winoconv.api.arrays import torch_private as private
from winoconv.api.torch_fusion import padded
from winoconv.reference.activations import activation_of
from winoconv.torch.deferral.node import Node, Operand, pending
from winoconv.torch.deferral.patterns import LARGEST_SNAKE_GUARD, is_number, replication_of, varies_only_along
from winoconv.torch.deferral.strides import layout_of, meta_after, meta_image, meta_like
from winoconv.torch.fallback import FLOAT_TYPES

Rule: TypeAlias = Callable[..., Operand | None]

_OPERANDS = (Node, Tensor)
RULES: dict[Any, Rule] = {}  # by PyTorch's function
IN_PLACE: set[Any] = set()  # those among them that write to their first argument
RETYPED_BY_AUTOCAST: set[Any] = set()  # those whose result's type autocast may change


def functions(names: str) -> list[Any]:
    """Each name as a function of `torch` and of `torch.nn.functional`, and as a method, as far as those exist."""
    return [
        getattr(owner, name) for name in names.split() for owner in (torch, functional, Tensor) if hasattr(owner, name)
    ]


def _rule(names: str, in_place: str = "", *, retyped: bool = False) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions(f"{names} {in_place}"), rule))
        IN_PLACE.update(functions(in_place))
        RETYPED_BY_AUTOCAST.update(functions(f"{names} {in_place}") * retyped)
        return rule

    return register


def apply(function: Any, operands: list[Any], keywords: dict[str, Any]) -> Operand | None:
    try:
        if function in RETYPED_BY_AUTOCAST and private.is_any_autocast_enabled():
            x = operands[0]
            if function is functional.group_norm and x.device.type == "cuda" and torch.is_autocast_enabled("cuda"):
                operands = [x if x.dtype == torch.float64 else cast(x, torch.float32), *operands[1:]]
            elif not (function is functional.pad and keywords.get("mode") == "constant"):
                return None
        return RULES[function](*operands, **keywords)
    except (TypeError, ValueError, IndexError, RuntimeError):  # arguments that the rule does not know, or wrong ones
        return None


def _is_image(x: Any) -> bool:
    return isinstance(x, _OPERANDS) and 3 <= len(x.shape) <= 5


def _layout_after(x: Operand) -> str:
    """Of the operations that keep channels last only on the CPU."""
    return layout_of(x) if x.device.type == "cpu" else "NCHW"


def _is_vector(array: Any, size: int, dtype: torch.dtype) -> bool:
    return array is None or (array.shape == (size,) and array.dtype == dtype)


# Activations


_checked = lru_cache(maxsize=256)(activation_of)


def _activation(x: Any, spelling: Any, replay: Callable[[Tensor], Tensor]) -> Node | None:
    _checked(spelling)
    return Node("activation", (x,), replay, meta_like(x), spelling) if _is_image(x) else None


@_rule("relu", "relu_")
def _relu(input: Any, inplace: bool = False) -> Node | None:
    return _activation(input, "relu", torch.relu)


@_rule("silu")
def _silu(input: Any, inplace: bool = False) -> Node | None:
    return _activation(input, "silu", functional.silu)


@_rule("gelu")
def _gelu(input: Any, *, approximate: str = "none") -> Node | None:
    name = {"none": "gelu", "tanh": "gelu_tanh"}.get(approximate)
    return _activation(input, name, partial(functional.gelu, approximate=approximate)) if name else None


@_rule("leaky_relu", "leaky_relu_")
def _leaky_relu(input: Any, negative_slope: Any = 0.01, inplace: bool = False) -> Node | None:
    replay = partial(functional.leaky_relu, negative_slope=negative_slope)
    return _activation(input, ("leaky_relu", negative_slope), replay) if is_number(negative_slope) else None


@_rule("clamp clip", "clamp_ clip_")
def _clamp(input: Any, min: Any = None, max: Any = None) -> Node | None:
    if not (
        is_number(min) and is_number(max) and -torch.finfo(input.dtype).max <= min < max <= torch.finfo(input.dtype).max
    ):
        return None
    return _activation(input, ("clamp", min, max), partial(torch.clamp, min=min, max=max))


@_rule("hardtanh", "hardtanh_")
def _hardtanh(input: Any, min_val: Any = -1.0, max_val: Any = 1.0, inplace: bool = False) -> Operand | None:
    return _clamp(input, min_val, max_val)


@_rule("sigmoid")
def _sigmoid(input: Any) -> Node | None:
    return Node("sigmoid", (input,), torch.sigmoid, meta_like(input)) if _is_image(input) else None


# Norms, and the pieces from which models spell them


@_rule("group_norm", retyped=True)
def _group_norm(input: Any, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Node | None:
    if not (_is_image(input) and type(num_groups) is int and num_groups > 0 and is_number(eps) and eps >= 0):
        return None
    channels, dtype = input.shape[1], input.dtype
    fits = channels % num_groups == 0 and input.shape[1:].numel() > num_groups
    if not (fits and _is_vector(weight, channels, dtype) and _is_vector(bias, channels, dtype)):
        return None

    def replay(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        return functional.group_norm(x, num_groups, weight, bias, eps)

    meta = meta_image(input.shape, dtype, _layout_after(input))
    return Node("group_norm", (input, weight, bias), replay, meta, (num_groups, float(eps)))


@_rule("rms_norm", retyped=True)
def _rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Node | None:
    if not (_is_image(input) and tuple(normalized_shape) == input.shape[-1:] and is_number(eps) and eps >= 0):
        return None
    if not _is_vector(weight, input.shape[-1], input.dtype):
        return None

    def replay(x: Tensor, weight: Tensor | None) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], weight, eps)

    return Node("rms_norm", (input, weight), replay, meta_image(input.shape, input.dtype, "NCHW"), eps)


@_rule("normalize", retyped=True)
def _normalize(input: Any, p: Any = 2.0, dim: Any = 1, eps: Any = 1e-12, out: Any = None) -> Node | None:
    if not (_is_image(input) and out is None and is_number(p) and p == 2 and is_number(eps) and eps >= 0):
        return None
    replay, axis = partial(functional.normalize, dim=dim, eps=eps), _one_axis(input, dim)
    meta = meta_after(torch.add, input, input.dtype, input, eps)  # it is a quotient
    return None if axis is None else Node("normalize", (input,), replay, meta, (axis, eps))


@_rule("square", retyped=True)
def _square(input: Any) -> Node | None:
    return Node("square", (input,), torch.square, meta_like(input)) if _is_image(input) else None


@_rule("pow __pow__", retyped=True)
def _pow(input: Any, exponent: Any) -> Operand | None:
    return _square(input) if is_number(exponent) and exponent == 2 else None


@_rule("mean")
def _mean(input: Any, dim: Any = None, keepdim: Any = False) -> Node | None:
    axis = _one_axis(input, dim) if pending(input, "square") and keepdim is True else None
    if axis is None:
        return None
    meta = meta_image((*input.shape[:axis], 1, *input.shape[axis + 1 :]), input.dtype, "NCHW")
    return Node("mean", (input,), partial(torch.mean, dim=axis, keepdim=True), meta, axis)


def _after(op: str, *before: str) -> Rule:
    """For a function that is part of a pattern only after one of these."""
    return lambda input: Node(op, (input,), getattr(torch, op), meta_like(input)) if pending(input, *before) else None


_rule("sqrt")(_after("sqrt", "add"))
_rule("rsqrt", retyped=True)(_after("rsqrt", "add"))
_rule("sin")(_after("sin", "mul"))
_reciprocal = _rule("reciprocal", retyped=True)(_after("reciprocal", "add"))


@_rule("__rtruediv__ __rdiv__", retyped=True)
def _one_over(input: Any, other: Any) -> Operand | None:
    return _reciprocal(input) if is_number(other) and other == 1 else None


def _one_axis(x: Operand, dim: Any) -> int | None:
    dim, rank = dim[0] if isinstance(dim, Sequence) and len(dim) == 1 else dim, len(x.shape)
    return dim % rank if type(dim) is int and -rank <= dim < rank else None


# Arithmetic


_promoted = lru_cache(torch.promote_types)


def _arithmetic(op: str, a: Any, b: Any) -> Node | None:
    """One operand has the result's shape."""
    if is_number(a) or not (is_number(b) or isinstance(b, _OPERANDS)):
        return None
    if is_number(b) or (a.shape, a.dtype) == (b.shape, b.dtype):
        big, dtype = a, a.dtype
    else:
        big, small = (a, b) if (a.shape.numel(), len(a.shape)) >= (b.shape.numel(), len(b.shape)) else (b, a)
        sizes = zip(reversed(small.shape), reversed(big.shape), strict=False)
        if len(small.shape) > len(big.shape) or any(size not in (1, wanted) for size, wanted in sizes):
            return None
        dtype = _promoted(a.dtype, b.dtype) if small.shape else big.dtype
    return Node(op, (a, b), getattr(torch, op), meta_after(torch.add, big, dtype, a, b)) if _is_image(big) else None


def is_guard(function: Any, args: Sequence[Any]) -> bool:
    """Whether this adds a tiny number, as Snake does to its alpha before dividing by it."""
    return RULES.get(function) is _add and len(args) == 2 and is_number(args[1]) and 0 < args[1] <= LARGEST_SNAKE_GUARD


@_rule("add __add__ __radd__", "add_ __iadd__")
def _add(input: Any, other: Any) -> Node | None:
    is_promising = isinstance(input, Node) or isinstance(other, Node) or is_guard(torch.add, (input, other))
    return _arithmetic("add", input, other) if is_promising else None


@_rule("mul multiply __mul__ __rmul__", "mul_ __imul__")
def _mul(input: Any, other: Any) -> Node | None:
    if input is other and _is_image(input):
        return Node("square", (input,), lambda x: x * x, meta_like(input))
    node = _arithmetic("mul", input, other)
    if node is None or isinstance(input, Node) or isinstance(other, Node):
        return node
    may_be_snake = len(node.shape) == 3 and any(varies_only_along(each, node.shape, 1) for each in (input, other))
    return node if may_be_snake else None


@_rule("div true_divide __truediv__", "div_ __itruediv__ __idiv__")
def _div(input: Any, other: Any) -> Node | None:
    return _arithmetic("div", input, other) if isinstance(input, Node) or isinstance(other, Node) else None


# Operations that move values


@_rule("pad", retyped=True)
def _pad(input: Any, pad: Any, mode: Any = "constant", value: Any = None) -> Node | None:
    if not (_is_image(input) and all(type(each) is int and each >= 0 for each in pad) and len(pad) % 2 == 0):
        return None
    size, pad = input.shape[2:], tuple(pad)
    pairs = (*((0, 0),) * (len(size) - len(pad) // 2), *zip(pad[-2::-2], pad[::-2], strict=True))
    if len(pairs) > len(size) or not (value is None or (is_number(value) and value == 0)):
        return None
    if mode != "constant":
        spare = {"replicate": -(1 << 30), "reflect": 1, "circular": 0}.get(mode)  # of an axis, beyond its padding
        if (
            spare is None
            or len(pad) != 2 * len(size)
            or any(max(p) + spare > s for p, s in zip(pairs, size, strict=True))
        ):
            return None
    shape = (*input.shape[:2], *(each + sum(pair) for each, pair in zip(size, pairs, strict=True)))
    layout = {"constant": layout_of(input), "circular": "NCHW"}.get(mode, _layout_after(input))
    replay, detail = partial(functional.pad, pad=pad, mode=mode), (pairs, "zeros" if mode == "constant" else mode)
    return Node("pad", (input,), replay, meta_image(shape, input.dtype, layout), detail)


@_rule("interpolate", retyped=True)
def _interpolate(
    input: Any, size: Any = None, scale_factor: Any = None, mode: Any = "nearest", align_corners: Any = None,
    recompute_scale_factor: Any = None, antialias: Any = False,
) -> Node | None:  # fmt: skip
    is_nearest = mode in ("nearest", "nearest-exact") and align_corners is None and not antialias
    if not (
        _is_image(input) and is_nearest and not recompute_scale_factor and (size is None) != (scale_factor is None)
    ):
        return None
    old, given = input.shape[2:], scale_factor if size is None else size
    given = tuple(given) if isinstance(given, Sequence) else (given,) * len(old)
    if len(given) != len(old) or not all(type(each) is int or (size is None and is_number(each)) for each in given):
        return None
    factors = given if size is None else tuple(new / each for new, each in zip(given, old, strict=True))
    if any(factor not in (1, 2, 4, 8) for factor in factors):  # with others, PyTorch's positions are rounded
        return None
    factors = tuple(map(int, factors))
    shape = (*input.shape[:2], *(each * factor for each, factor in zip(old, factors, strict=True)))
    replay = partial(functional.interpolate, scale_factor=tuple(map(float, factors)), mode=mode)
    return Node("upsample", (input,), replay, meta_image(shape, input.dtype, layout_of(input)), factors)


@_rule("cat concat concatenate")
def _cat(tensors: Any, dim: Any = 0) -> Node | None:
    if not (tensors and all(map(_is_image, tensors))) or (axis := _one_axis(tensors[0], dim)) is None:
        return None
    if len({(each.shape[:axis], each.shape[axis + 1 :], len(each.shape), each.dtype) for each in tensors}) > 1:
        return None
    first = tensors[0]
    shape = (*first.shape[:axis], sum(each.shape[axis] for each in tensors), *first.shape[axis + 1 :])
    layout = "NHWC" if all(layout_of(each) == "NHWC" for each in tensors) else "NCHW"
    op, meta = "cat" if len(tensors) > 1 else "copy", meta_image(shape, first.dtype, layout)
    if op == "cat" and axis > 1 and (found := replication_of(tensors, axis)):
        x, pads = found
        pairs = tuple(pads if each == axis else (0, 0) for each in range(2, len(shape)))
        return Node("pad", (x,), lambda x: padded(x, axis, *pads, "replicate"), meta, (pairs, "replicate"))
    return Node(op, tuple(tensors), lambda *parts: torch.cat(parts, axis), meta, axis)


@_rule("repeat")
def _repeat(input: Any, *repeats: Any) -> Node | None:
    repeats = tuple(repeats[0]) if len(repeats) == 1 and isinstance(repeats[0], Sequence) else repeats
    if not (
        isinstance(input, Node) and len(repeats) == len(input.shape) and all(type(n) is int and n > 0 for n in repeats)
    ):
        return None
    shape = tuple(size * count for size, count in zip(input.shape, repeats, strict=True))
    return Node("repeat", (input,), lambda x: x.repeat(repeats), meta_image(shape, input.dtype, "NCHW"), repeats)


@_rule("clone")
def _clone(input: Any) -> Node | None:
    if not isinstance(input, Node):
        return None
    return Node("copy", (input,), torch.clone, meta_after(torch.clone, input, input.dtype, input))


@_rule("contiguous")
def _contiguous(input: Any, memory_format: Any = torch.contiguous_format) -> Operand | None:
    if not isinstance(input, Node) or memory_format != torch.contiguous_format:
        return None
    if input.meta.is_contiguous():
        return input
    return Node("copy", (input,), torch.clone, meta_image(input.shape, input.dtype, "NCHW"))


@_rule("dropout dropout1d dropout2d dropout3d")
def _dropout(input: Any, p: Any = 0.5, training: Any = True, inplace: bool = False) -> Operand | None:
    return input if isinstance(input, Node) and is_number(p) and 0 <= p <= 1 and (p == 0 or not training) else None


def cast(input: Operand, dtype: Any) -> Operand | None:
    if dtype not in FLOAT_TYPES or not _is_image(input):
        return None
    if dtype == input.dtype:
        return input
    return Node("cast", (input,), lambda x: x.to(dtype), meta_after(torch.clone, input, dtype, input))


_rule("type")(cast)
_rule("type_as")(lambda input, other: cast(input, other.dtype))
for _name, _dtype in (("float", torch.float32), ("half", torch.float16), ("bfloat16", torch.bfloat16)):
    RULES[getattr(Tensor, _name)] = partial(cast, dtype=_dtype)


@_rule("to")
def _to(input: Any, *args: Any, **kwargs: Any) -> Operand | None:
    if len(args) == 1 and not kwargs and isinstance(args[0], Node | Tensor):
        return cast(input, args[0].dtype)
    if len(args) > 2 or "copy" in kwargs:
        return None
    device, dtype, _, memory_format = private.parse_to(*args, **kwargs)
    return cast(input, dtype or input.dtype) if device in (None, input.device) and memory_format is None else None


# Views, which are put off only so that what they look at can stay pending


def _can_wait(input: Any) -> bool:
    """A view that is made later has no gradient mode, and autograd would refuse to record a write to it."""
    return isinstance(input, Node) and not torch.is_grad_enabled()


def _is_plain_index(index: Any) -> bool:
    if type(index) in (tuple, list):
        return all(map(_is_plain_index, index))
    if type(index) is slice:
        return {type(index.start), type(index.stop), type(index.step)} <= {int, type(None)}
    return type(index) is int or index is None or index is ...


def _view(function: Callable[..., Tensor], op: str, input: Any, *args: Any, **kwargs: Any) -> Node | None:
    if not (_can_wait(input) and _is_plain_index((*args, *kwargs.values()))):
        return None

    def replay(x: Tensor) -> Tensor:
        return function(x, *args, **kwargs)

    meta = replay(input.meta)
    order = tuple(size - 2 for size in replay(_numbered_axes(meta.ndim)).shape) if op == "permute" else None
    return Node(op, (input,), replay, meta, order) if meta.numel() else None


def _numbered_axes(rank: int) -> Tensor:
    """Its sizes are all different, and so show where each axis goes."""
    return meta_image(tuple(range(2, 2 + rank)), torch.float32, "NCHW")


@_rule("__getitem__")
def _index(input: Any, index: Any) -> Node | None:
    """A sequence of positions on one axis makes a copy."""
    is_copy = any(type(each) in (tuple, list) for each in (index if type(index) is tuple else (index,)))
    return None if is_copy else _view(Tensor.__getitem__, "view", input, index)


for _function in functions("squeeze unsqueeze narrow"):
    RULES[_function] = partial(_view, _function, "view")
for _function in functions("permute movedim moveaxis transpose"):
    RULES[_function] = partial(_view, _function, "permute")


def _reshaped(function: Callable[..., Tensor], input: Any, *args: Any) -> Node | None:
    """To the same shape, or between videos and their frames as a batch. Neither moves a channels-last value."""
    sizes = (each for arg in args for each in (arg if isinstance(arg, Sequence) else (arg,)))
    if not (_can_wait(input) and all(type(each) is int for each in sizes)):
        return None
    meta, old = function(input.meta, *args), input.shape
    if meta is input.meta or (meta.shape != old and ({meta.ndim, len(old)} != {4, 5} or meta.shape[-3:] != old[-3:])):
        return None
    op = "alias" if meta.shape == old else "view" if private.shares_memory(meta, input.meta) else "reshape"
    return Node(op, (input,), partial(torch.reshape, shape=meta.shape), meta)


for _function in functions("reshape view flatten unflatten"):
    RULES[_function] = partial(_reshaped, _function)
