"""Makes a convolution's node. All before its prologue is computed then, so that no chain holds two convolutions."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from winoconv.api.call import Call
from winoconv.reference.errors import ProblemError
from winoconv.reference.problem import Problem
from winoconv.torch.deferral import chains, evaluation, rules
from winoconv.torch.deferral.chains import Padding
from winoconv.torch.deferral.circumstances import Circumstances
from winoconv.torch.deferral.evaluation import Convolution, Layer
from winoconv.torch.deferral.node import Node, Operand, nothing
from winoconv.torch.deferral.recorder import Doer
from winoconv.torch.deferral.strides import layout_of, meta_image
from winoconv.torch.operators import autocast_type


class Geometry(NamedTuple):
    call: Call  # with an entry for each axis
    result_shape: tuple[int, ...]
    dtype: torch.dtype  # to which autocast brings the operands


def geometry_of(rank: int, call: Call, x: Operand, w: Tensor, bias: Tensor | None) -> Geometry | None:
    """None unless these make a convolution. PyTorch then says what is wrong."""
    dtype, *others = {autocast_type(each) for each in (x, w, bias) if each is not None}
    if others or w.ndim != rank + 2:
        return None
    try:
        found = _geometry(x.shape, w.shape, call, dtype)
    except ProblemError:
        return None
    return found if bias is None or bias.shape == found.result_shape[1:2] else None


@lru_cache(maxsize=4096)
def _geometry(x: tuple[int, ...], w: tuple[int, ...], call: Call, dtype: torch.dtype) -> Geometry:
    names = ("stride", "padding", "dilation", "groups", "output_padding", "transposed")
    problem = Problem(x, w, dtype="float32", **{name: getattr(call, name) for name in names})
    spelt_out = call._replace(stride=problem.stride, padding=problem.padding, dilation=problem.dilation)
    return Geometry(spelt_out, problem.output_shape, dtype)


def new_node(
    do: Doer, within: Circumstances, layer: Layer, geometry: Geometry, x: Any, w: Tensor, bias: Tensor | None
) -> tuple[Node, Any]:
    """Also what its prologue starts from."""
    dtype = geometry.dtype
    w = w if w.dtype == dtype else do(Tensor.to, w, dtype)
    bias = bias if bias is None or bias.dtype == dtype else do(Tensor.to, bias, dtype)
    if x.dtype != dtype:
        x = rules.cast(x, dtype)
        do.adopt(x, within)
    call, is_forward = geometry.call, not geometry.call.transposed
    layout = "NHWC" if "NHWC" in (layout_of(x), layout_of(w)) else "NCHW"
    other_padding = is_forward and not any(map(any, call.padding))
    before = chains.prologue_of(x, zero_padding=is_forward, other_padding=other_padding, upsampling=is_forward)
    steps, arrays = evaluation.prologue_arguments(do, before)
    arrays = {"a": arrays.pop("a"), "b": w, **arrays}
    if bias is not None:
        arrays["bias"] = bias
    if before.is_work:
        call = _with_prologue(call, steps, before.padding)
    staged = before.source.staged if isinstance(before.source, Node) else None
    layer.fused_before = (*staged.steps, *before.steps) if staged else before.steps
    meta = meta_image(geometry.result_shape, w.dtype, layout)
    node = Node("conv", tuple(arrays.values()), nothing, meta, Convolution(layer, call, tuple(arrays)))
    do.adopt(node, within)
    return node, staged.origin if staged else evaluation.origin_of(before.source)


@lru_cache(maxsize=4096)
def _with_prologue(call: Call, steps: Call, more: Padding | None) -> Call:
    pads = tuple((a + c, b + d) for (a, b), (c, d) in zip(call.padding, more, strict=True)) if more else call.padding
    names = ("norm", "pre_activation", "upsample", "padding_mode")
    return call._replace(padding=pads, **{name: getattr(steps, name) for name in names})
