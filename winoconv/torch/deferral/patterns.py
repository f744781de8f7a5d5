"""Norms, activations and padding, however a model spells them. Patterns match operations, never classes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from winoconv.reference.activations import Spelling
from winoconv.reference.fusion import Norm
from winoconv.torch.deferral.node import Node, Operand, pending

# Added to a divisor against a zero, these change no result that is not itself about as small.
LARGEST_NORM_FLOOR, LARGEST_SNAKE_GUARD = 1e-12, 1e-8


class Activated(NamedTuple):
    input: Operand
    spelling: Spelling
    alpha: Operand | None
    inner: tuple[Node, ...]  # the nodes between the input and the result


class Normalised(NamedTuple):
    input: Operand
    norm: Norm  # without its arrays
    axis: int  # of the channels
    gain: float = 1.0
    weight: Operand | None = None
    bias: Operand | None = None


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def varies_only_along(small: Any, shape: tuple[int, ...], *axes: int) -> bool:
    """Whether it is a tensor that is broadcast along all other axes of this shape."""
    if is_number(small):
        return False
    sizes = (1,) * (len(shape) - len(small.shape)) + tuple(small.shape)
    return all(size == 1 or axis in axes for axis, size in enumerate(sizes))


def either_way(node: Node) -> tuple[tuple[Any, Any], ...]:
    first, second = node.inputs
    return (first, second), (second, first)


def activation_of(node: Node, channel_axis: int) -> Activated | None:
    if node.op == "activation":
        return Activated(node.inputs[0], node.detail, None, ())
    if node.op == "mul":
        for x, gate in either_way(node):
            if (sigmoid := pending(gate, "sigmoid")) and sigmoid.inputs[0] is x:
                return Activated(x, "silu", None, (sigmoid,))
    if node.op == "add":
        for x, wave in either_way(node):
            if (term := pending(wave, "mul", "div")) and (snake := _snake(x, term, channel_axis)):
                return snake
    return None


def _snake(x: Any, term: Node, channel_axis: int) -> Activated | None:
    """x + sin(alpha * x) ** 2 / (alpha + guard), or times the reciprocal."""
    for squared, divisor in either_way(term) if term.op == "mul" else [term.inputs]:
        if term.op == "mul":
            divisor = (reciprocal := pending(divisor, "reciprocal")) and reciprocal.inputs[0]
        square = pending(squared, "square")
        sine = square and pending(square.inputs[0], "sin")
        angle = sine and pending(sine.inputs[0], "mul")
        if not (square and sine and angle):
            continue
        if (guarded := pending(divisor, "add")) and is_number(guard := guarded.inputs[1]):
            is_negligible = abs(guard) <= LARGEST_SNAKE_GUARD and term.dtype != torch.float64
            divisor = guarded.inputs[0] if is_negligible else None
        for first, alpha in either_way(angle):
            is_snake = first is x and alpha is divisor and varies_only_along(alpha, term.shape, channel_axis)
            if is_snake and alpha.dtype == x.dtype:
                return Activated(x, "snake", alpha, (term, square, sine, angle))
    return None


def norm_of(node: Node) -> Normalised | None:
    rank = len(node.shape)
    if node.op == "group_norm":
        x, weight, bias = node.inputs
        groups, eps = node.detail
        return Normalised(x, Norm("group", groups, eps, False, False), 1, 1.0, weight, bias)
    if node.op == "rms_norm":
        x, weight = node.inputs
        return Normalised(x, _rms(node.detail), rank - 1, 1.0, weight)
    if node.op == "normalize":  # x / max(|x|, floor)
        axis, floor = node.detail
        channels = node.shape[axis]
        found = Normalised(node.inputs[0], _rms(floor * floor / channels), axis, 1 / math.sqrt(channels))
        return found if floor <= LARGEST_NORM_FLOOR else None
    if node.op == "mul":
        return next(filter(None, (_spelt_rms(x, pending(root, "rsqrt")) for x, root in either_way(node))), None)
    if node.op == "div":
        return _spelt_rms(node.inputs[0], pending(node.inputs[1], "sqrt"))
    return None


def _spelt_rms(x: Any, root: Node | None) -> Normalised | None:
    """From x and the root of mean(x ** 2) + eps."""
    guarded = root and pending(root.inputs[0], "add")
    if not (guarded and is_number(eps := guarded.inputs[1]) and eps >= 0):
        return None
    mean = pending(guarded.inputs[0], "mean")
    square = mean and pending(mean.inputs[0], "square")
    if not (mean and square and _before_widening(square.inputs[0]) is _before_widening(x)):
        return None
    return Normalised(x, _rms(eps), mean.detail)


def _rms(eps: float) -> Norm:
    return Norm("rms", 1, float(eps), False, False)


def replication_of(parts: Sequence[Operand], axis: int) -> tuple[Node, tuple[int, int]] | None:
    """If a concatenation sets a value between copies of its first and last slices: that value, and their numbers."""
    for index, x in enumerate(parts):
        if type(x) is Node:
            before = [_copies(each, x, axis, 0) for each in parts[:index]]
            after = [_copies(each, x, axis, x.shape[axis] - 1) for each in parts[index + 1 :]]
            if all(before) and all(after):
                return x, (sum(before), sum(after))
    return None


def _copies(part: Any, x: Node, axis: int, position: int) -> int:
    """How many times the part holds that slice of x, if it holds nothing else."""
    count = 1
    if (repeat := pending(part, "repeat")) and math.prod(repeat.detail) == repeat.detail[axis]:
        part, count = repeat.inputs[0], repeat.detail[axis]
    if not ((view := pending(part, "view")) and view.inputs[0] is x):
        return 0
    seen, wanted = view.meta, x.meta.narrow(axis, position, 1)
    is_alike = seen.shape == wanted.shape and seen.storage_offset() == wanted.storage_offset()
    strides = zip(wanted.shape, seen.stride(), wanted.stride(), strict=False)
    return count * (is_alike and all(size == 1 or own == other for size, own, other in strides))


def _before_widening(operand: Any) -> Any:
    while (cast := pending(operand, "cast")) and holds(cast.dtype, cast.inputs[0].dtype):
        operand = cast.inputs[0]
    return operand


def holds(wide: torch.dtype, narrow: torch.dtype) -> bool:
    """Whether every value of the second type is one of the first."""
    return wide == narrow or wide.itemsize > narrow.itemsize
