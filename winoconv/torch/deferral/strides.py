"""The strides that PyTorch would give a result. Programs can tell, since `view` works with only some.

Operations on the meta device take a hundred microseconds, and differ from the real ones on axes of size 1.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import torch
from torch import Tensor

from winoconv.api.binding import pytorch_layout
from winoconv.torch.deferral.node import Node, Operand

Extents: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]  # a shape and its strides


def layout_of(operand: Operand) -> str:
    """The one that PyTorch takes it to have."""
    return _layout(_extents(operand))


def meta_after(function: Callable[..., Tensor], big: Operand, dtype: torch.dtype, *operands: Any) -> Tensor:
    """For an operation on each element, which lays out its result as `function` does. `big` has the result's shape."""
    return _meta_after(function, big.shape, dtype, *map(_extents, operands))


def meta_like(operand: Operand) -> Tensor:
    return _meta_after(torch.neg, operand.shape, operand.dtype, _extents(operand))


@lru_cache(maxsize=4096)
def meta_image(shape: tuple[int, ...], dtype: torch.dtype, layout: str) -> Tensor:
    order = (0, *range(2, len(shape)), 1) if layout == "NHWC" else tuple(range(len(shape)))
    return torch.empty_permuted(shape, order, dtype=dtype, device="meta")


def _extents(operand: Any) -> Extents:
    if type(operand) is Node:
        return operand.shape, operand.meta.stride()
    return (operand.shape, operand.stride()) if isinstance(operand, Tensor) else ((), ())


_layout: Callable[[Extents], str] = lru_cache(maxsize=4096)(pytorch_layout)


@lru_cache(maxsize=4096)
def _meta_after(
    function: Callable[..., Tensor], shape: tuple[int, ...], dtype: torch.dtype, *operands: Extents
) -> Tensor:
    small = function(*(_miniature(*each) for each in operands)).stride()
    strides = [math.prod(size for size, inner in zip(shape, small, strict=True) if inner < own) for own in small]
    return torch.empty_strided(shape, strides, dtype=dtype, device="meta")


def _miniature(shape: tuple[int, ...], strides: tuple[int, ...]) -> Tensor:
    """At most two elements on each axis, with strides in the same order, and with gaps if those have any."""
    moving = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size > 1 and stride]
    is_dense = sum((size - 1) * stride for size, stride in moving) + 1 == math.prod(size for size, _ in moving)
    small = [own and (1 if is_dense else 2) << sum(inner < own for _, inner in moving) for own in strides]
    return torch.zeros(2 << len(shape), device="cpu").as_strided([min(size, 2) for size in shape], small)
