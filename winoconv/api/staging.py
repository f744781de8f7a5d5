"""Passes that build a convolution's operand with its channels last, on a GPU, outside its plan."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from winoconv.api.arrays import torch_private as private
from winoconv.api.arrays.kind import ArrayInfo
from winoconv.api.arrays.tensors import TORCH, are_aligned, tensor_info
from winoconv.api.binding import is_packed
from winoconv.api.call import Call
from winoconv.api.executable import producer_of, runner_of
from winoconv.backends.gpu.program import MisalignedError
from winoconv.backends.plan import Pointer
from winoconv.reference.problem import Problem, in_layout
from winoconv.solvers.gpu.passes.concatenate import can_concatenate, concatenation_launches
from winoconv.solvers.gpu.passes.fusion import Slot, slot_launches
from winoconv.solvers.gpu.passes.merge_taps import merged_shape, merging_launches

REMEMBERED_PASSES = 1024

Pass: TypeAlias = Callable[..., Any]  # it takes tensors

_passes: dict[Hashable, Pass] = {}


class Part(NamedTuple):
    """Of a tensor, as `narrow` takes it."""

    axis: int
    start: int
    length: int


def staging(call: Call, names: tuple[str, ...], part: Part) -> Pass:
    """It takes the arrays of a call that has only a prologue, and then a new tensor with its channels last."""
    return _site(_new_staging, call, names, part)


def concatenation(axis: int) -> Pass:
    """It takes images with their channels last, and returns one."""
    return _site(_new_concatenation, axis)


def merging(factors: tuple[int, ...]) -> Pass:
    """It takes the filter of a convolution after nearest upsampling, and returns that of a transposed convolution."""
    return _site(_new_merging, factors)


def _site(make: Callable[..., Pass], *arguments: Hashable) -> Pass:
    """A pass in one place of a model, which mostly gets tensors like its last ones."""
    last: tuple[Callable[..., bool], Pass] | None = None

    def run(*tensors: Tensor) -> Any:
        nonlocal last
        if (known := last) and known[0](*tensors):
            try:
                return known[1](*tensors)
            except MisalignedError:
                pass
        key = make, arguments, TORCH.signature(tensors)
        if (found := _passes.get(key)) is None:
            if len(_passes) >= REMEMBERED_PASSES:
                _passes.clear()
            found = _passes[key] = make(*arguments, *tensors)
        if are_aligned(tensors):
            last = private.likeness_test(*tensors), found
        return found(*tensors)

    return run


def _new_staging(call: Call, names: tuple[str, ...], part: Part, *tensors: Tensor) -> Pass:
    infos, target = [tensor_info(each) for each in tensors[:-1]], tensors[-1].narrow(*part)
    are_packed = [bool(info.is_usable and _layout(info)) for info in infos]
    if call == Call() and not (all(are_packed) and _has_whole_rows(target)):
        return lambda x, whole: whole.narrow(*part).copy_(x)
    if not all(are_packed):
        inner = staging(call, names, part)
        return lambda *given: inner(*map(_packed, given, [*are_packed, True]))
    if not _has_whole_rows(target):
        inner = staging(call, names, part._replace(start=0))

        def through_a_copy(*given: Tensor) -> None:
            target = given[-1].narrow(*part)
            inner(*given[:-1], alone := _empty_channels_last(target))
            target.copy_(alone)

        return through_a_copy
    x, layout = infos[0], _layout(infos[0]) or "NHWC"
    steps = {name: getattr(call, name) for name in ("norm", "pre_activation", "upsample", "padding", "padding_mode")}
    one_tap = (1, x.shape[1], *(1,) * (len(x.shape) - 2))
    problem = Problem(
        in_layout(x.shape, layout), in_layout(one_tap, layout), dtype=x.dtype.name, layout=layout, **steps
    )
    slot = Slot(Pointer("out", int(target.storage_offset()) * target.itemsize), target.stride(0), target.stride(-1))
    launches, statistics_bytes = slot_launches(problem, slot, x.kind.executor.device)
    return runner_of(x.kind, launches, (*names, "out"), {"staged": statistics_bytes} if statistics_bytes else {})


def _new_concatenation(axis: int, *parts: Tensor) -> Pass:
    infos, order = [tensor_info(each) for each in parts], in_layout(tuple(range(parts[0].ndim)), "NHWC")
    rows = math.prod(parts[0].shape[outer] for outer in order[: order.index(axis)])
    row_bytes, kind = [each.nbytes // rows for each in parts], infos[0].kind
    if not (all(info.is_usable and is_packed(info, order) for info in infos) and can_concatenate(rows, row_bytes)):
        return lambda *given: torch.cat(given, axis)
    names = tuple(f"part {index}" for index in range(len(parts)))
    launches, shape = concatenation_launches(names, rows, row_bytes, kind.executor.device), [*parts[0].shape]
    shape[axis] = sum(each.shape[axis] for each in parts)
    return producer_of(kind, launches, (*names, "out"), {}, kind.allocator(tuple(shape), infos[0].dtype, order))


def _new_merging(factors: tuple[int, ...], w: Tensor) -> Pass:
    info, order = tensor_info(w), in_layout(tuple(range(w.ndim)), "NHWC")
    if not (info.is_usable and _layout(info)):
        inner = merging(factors)
        return lambda given: inner(_packed(given, is_already=False))
    kind, shape = info.kind, merged_shape(info.shape, factors)
    launches = merging_launches(info.shape, w.stride(), factors, info.dtype.name, kind.executor.device)
    return producer_of(kind, launches, ("b", "out"), {}, kind.allocator(shape, info.dtype, order))


def _has_whole_rows(target: Tensor) -> bool:
    """Whether an image's pixels follow each other at one distance."""
    axes = range(2, target.ndim - 1)
    return all(target.stride(axis) == target.stride(axis + 1) * target.shape[axis + 1] for axis in axes)


def _layout(info: ArrayInfo) -> str | None:
    axes = tuple(range(len(info.shape)))
    orders = {"NHWC": in_layout(axes, "NHWC") if len(axes) > 2 else axes, "NCHW": axes}
    return next((layout for layout, order in orders.items() if is_packed(info, order)), None)


def _packed(array: Tensor, is_already: bool) -> Tensor:
    if is_already:
        return array
    return (_empty_channels_last(array) if array.ndim > 2 else array.new_empty(array.shape)).copy_(array)


def _empty_channels_last(like: Tensor) -> Tensor:
    return like.new_empty(in_layout(tuple(like.shape), "NHWC")).movedim(-1, 1)
