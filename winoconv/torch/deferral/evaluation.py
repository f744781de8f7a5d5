"""Computes nodes. What feeds a convolution is written by our kernels, channels last; the rest is PyTorch's.

Whatever makes or reads a tensor, or changes what a node is worth, goes through `do`, so that a tape can repeat it.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from winoconv.api.arrays import torch_private as private
from winoconv.api.arrays.tensors import kind_on
from winoconv.api.call import Call
from winoconv.api.staging import Part, concatenation, staging
from winoconv.reference.errors import Error
from winoconv.torch.deferral import chains, upsampling
from winoconv.torch.deferral.chains import After, Before
from winoconv.torch.deferral.node import VIEWS, Node, Operand, pending
from winoconv.torch.deferral.patterns import is_number
from winoconv.torch.deferral.recorder import Doer
from winoconv.torch.deferral.strides import layout_of, meta_image
from winoconv.torch.operators import VECTOR


class Layer(Protocol):
    """Who runs a convolution. For `report`, it hears what was fused before it, and why no more was."""

    accuracy: str
    fused_before: tuple[str, ...]
    notes: dict[str, str]

    def as_switched(self, call: Call, w: Any) -> Call:
        """The call as PyTorch's switch for TF32 has it now."""

    def fused(self, call: Call, names: tuple[str, ...]) -> Callable[..., Tensor]:
        """It runs the call on these arrays, which always have the same shapes."""


class Convolution(NamedTuple):
    """The detail of a node "conv". Its inputs are the arrays, in the order of `names`."""

    layer: Layer
    call: Call  # with its prologue
    names: tuple[str, ...]


class Staged(NamedTuple):
    """What a pass of ours has done to compute a node, for `report`."""

    steps: tuple[str, ...]
    origin: str | int | None


def value_of(do: Doer, operand: Any, for_convolution: bool = False) -> Any:
    """With any strides. Nobody may write to it."""
    if type(operand) is not Node:
        return operand
    node = operand
    if node.value is not None:
        return node.value
    if node.op in VIEWS:
        return _replayed(do, node, for_convolution)
    may_stage = for_convolution and 3 <= len(node.shape) <= 5 and _is_on_gpu(node)
    if after := chains.epilogue_of(node):
        value = _convolved(do, after, node, for_convolution)
    elif may_stage and node.op == "cat":
        value = _gathered(do, node)
    elif may_stage and (before := _whole_prologue(node)).is_work:
        node.staged = _stage(do, before, value := _channels_last(do, node), Part(1, 0, node.shape[1]))
    else:
        value = _replayed(do, node, for_convolution)
        if node.op == "reshape":  # PyTorch would have copied, but this input may have other strides
            if private.shares_memory(value, source := node.inputs[0].base().value):
                do.note(_share_memory, node)
            else:
                value = do(_apart, value, source)
    do.note(Node.resolve, node, value)
    return value


def revealed(do: Doer, node: Node) -> Tensor:
    """With the strides that the program expects, and memory that it may write to."""
    if not node.is_revealed:
        if node.op in VIEWS:
            value = do(node.replay, revealed(do, node.inputs[0]))
        else:
            value = value_of(do, node)
            value = do(_copied if node.shares_memory else _laid_out, value, node.meta.stride())
        do.note(_reveal, node, value)
    assert node.value is not None
    return node.value


def _share_memory(*nodes: Node) -> None:
    for node in nodes:
        node.shares_memory = True


def _reveal(node: Node, value: Tensor) -> None:
    node.resolve(value)
    node.is_revealed = True


def _apart(value: Tensor, source: Tensor) -> Tensor:
    """When a tape is followed, the source may have other strides than it had."""
    return value.clone() if private.shares_memory(value, source) else value


def _laid_out(value: Tensor, strides: tuple[int, ...]) -> Tensor:
    """A new object, since a placeholder will take it over while a pending convolution may still hold `value`."""
    if value.stride() == strides:
        return value.detach()
    if any(size > 1 and own != wanted for size, own, wanted in zip(value.shape, value.stride(), strides, strict=True)):
        return _copied(value, strides)
    # PyTorch also tells layouts apart by axes of size 1. Without `data`, pending readers would take this for a write.
    return value.data.as_strided_(value.shape, strides)


def _copied(value: Tensor, strides: tuple[int, ...]) -> Tensor:
    return value.new_empty_strided(value.shape, strides).copy_(value)


def origin_of(source: Operand) -> str | int | None:
    """For `report`: the operation that a prologue could not take in, or the id of the tensor that it starts from."""
    if isinstance(source, Node):
        return source.op if source.was_replayed else None
    return id(source)


def prologue_arguments(do: Doer, before: Before) -> tuple[Call, dict[str, Tensor]]:
    """A call that has only these steps, and their arrays with "a" first."""
    _check(do, before.nodes)
    x = value_of(do, before.source, for_convolution=True)
    if before.axes != tuple(range(x.ndim)):
        x = do(Tensor.permute, x, before.axes)
    arrays, norm, channels = {"a": x}, before.norm and before.norm.norm, x.shape[1]
    if norm:
        for name, values, neutral in zip(
            ("norm_weight", "norm_bias"), _gain_and_shift(do, before), (1, 0), strict=True
        ):
            if not is_number(values):
                values = values if values.dtype == x.dtype else do(Tensor.to, values, x.dtype)
                arrays[name] = _for_each_channel(do, values, channels)
            elif values != neutral:
                arrays[name] = do(Tensor.new_full, x, (channels,), values)
        norm = norm._replace(has_weight="norm_weight" in arrays, has_bias="norm_bias" in arrays)
    if before.alpha is not None:
        arrays["pre_alpha"] = _for_each_channel(do, _flat(do, before.alpha), channels)
    moves = Call(upsample=before.upsample, padding=before.padding or 0, padding_mode=before.padding_mode)
    return moves._replace(norm=norm, pre_activation=before.activation), arrays


def _flat(do: Doer, operand: Any) -> Any:
    """A number, or a vector that is no node's value."""
    if is_number(operand) or (isinstance(operand, Tensor) and operand.ndim == 1):
        return operand
    return do(Tensor.reshape, value_of(do, operand), -1)


def _for_each_channel(do: Doer, vector: Tensor, channels: int) -> Tensor:
    return vector if len(vector) == channels else do(Tensor.expand, vector, channels)


def _gain_and_shift(do: Doer, before: Before) -> tuple[Any, Any]:
    """Numbers or vectors. Most models need no operation here, since their numbers cancel."""
    assert before.norm
    factor, gain, shift = before.norm.gain, 1, 0  # the gain is the product of the first two
    for op, operand in (("mul", before.norm.weight), ("add", before.norm.bias), *before.affine):
        if operand is None:
            continue
        values = _flat(do, operand)
        if op == "add":
            shift = _combined(do, "add", shift, values)
            continue
        shift = shift if is_number(shift) and shift == 0 else _combined(do, "mul", shift, values)
        factor, gain = (factor * values, gain) if is_number(values) else (factor, _combined(do, "mul", gain, values))
    return _combined(do, "mul", gain, 1 if abs(factor - 1) < 1e-15 else factor), shift


def _combined(do: Doer, op: str, a: Any, b: Any) -> Any:
    """In fp32 or better, so that it is rounded only once more."""
    neutral, combine = int(op == "mul"), getattr(operator, op)
    if is_number(a) and is_number(b):
        return combine(a, b)
    if is_number(a) and a == neutral:
        return b
    if is_number(b) and b == neutral:
        return a
    return do(combine, *(each if is_number(each) or each.itemsize > 2 else do(Tensor.float, each) for each in (a, b)))


def _convolved(do: Doer, after: After, result: Node, for_convolution: bool) -> Tensor:
    _check(do, after.nodes)
    node = after.convolution
    layer, call, names = node.detail
    arrays, (batch, channels) = dict(zip(names, node.inputs, strict=True)), node.shape[:2]
    if after.bias is not None:
        added = value_of(do, after.bias)
        images = len(added) if added.ndim == len(node.shape) else 1
        added = do(Tensor.reshape, added, -1 if images == 1 else (images, -1))
        added = do(torch.add, added, arrays["bias"]) if "bias" in arrays else added
        shape = (channels,) if images == 1 else (batch, channels)
        arrays["bias"] = added if added.shape == shape else do(Tensor.expand, added, shape)
    if after.alpha is not None:
        arrays["alpha"] = _for_each_channel(do, _flat(do, after.alpha), channels)
    if after.residual is not None:
        arrays["residual"] = value_of(do, after.residual, for_convolution)
    if for_convolution and after.residual is not None:  # kernels find the residual by the result's addresses
        layout = "NHWC" if arrays["residual"].stride(1) == 1 else "NCHW"
    else:
        layout = "NHWC" if for_convolution and channels % VECTOR == 0 and _is_on_gpu(node) else layout_of(result)
    for reader in result.readers():
        if reader.op in ("add", "mul", "div"):
            layer.notes["result"] = f"goes to {reader.op}, which could not be fused with it"
    call = call._replace(result_layout=layout, activation=after.activation, scale=after.scale)
    if upsampling.pays(call, arrays["a"], arrays["b"]) and _is_on_gpu(node):
        call, merge = upsampling.as_transposed(call, arrays["b"])
        arrays["b"] = do(merge, arrays["b"])
    y: Tensor = do(layer.fused(call, tuple(arrays)), *arrays.values())
    return y


def _gathered(do: Doer, node: Node) -> Tensor:
    """A concatenation, channels last, into which each input's own prologue writes."""
    _check(do, [node])
    inputs, axis, node.staged = node.inputs, node.detail, Staged(("cat",), None)
    befores = [_whole_prologue(each) if pending(each) else None for each in inputs]
    if not any(before and before.is_work for before in befores):
        values = [value_of(do, each, for_convolution=True) for each in inputs]
        if all(value.stride(1) == 1 for value in values):
            joined: Tensor = do(concatenation(axis), *values)
            return joined
    whole, sizes = _channels_last(do, node), [each.shape[axis] for each in inputs]
    parts = [Part(axis, sum(sizes[:index]), size) for index, size in enumerate(sizes)]
    # The inputs with a prologue first, since the others are often frames of them.
    work = zip(inputs, parts, befores, strict=True)
    for each, part, before in sorted(work, key=lambda entry: not (entry[2] and entry[2].is_work)):
        if before and before.is_work and pending(each):
            staged = _stage(do, before, whole, part)
            node.staged = staged._replace(steps=(*staged.steps, "cat"))
            if each.op not in VIEWS:
                do.note(_share_memory, each, node)
                do.note(Node.resolve, each, do(Tensor.narrow, whole, *part))
        else:
            do(staging(Call(), ("a",), part), value_of(do, each, for_convolution=True), whole)
    return whole


def _stage(do: Doer, before: Before, whole: Tensor, part: Part) -> Staged:
    call, arrays = prologue_arguments(do, before)
    do(staging(call, tuple(arrays), part), *arrays.values(), whole)
    return Staged(before.steps, origin_of(before.source))


def _whole_prologue(node: Node) -> Before:
    return chains.prologue_of(node, zero_padding=False, other_padding=True, upsampling=True)


def _channels_last(do: Doer, node: Node) -> Tensor:
    strides = meta_image(node.shape, node.dtype, "NHWC").stride()
    return do(kind_on(node.device).strided_allocator(tuple(node.shape), strides, node.dtype))


def _replayed(do: Doer, node: Node, for_convolution: bool) -> Any:
    _check(do, [node])
    node.was_replayed = True
    return do(node.replay, *[value_of(do, each, for_convolution) for each in node.inputs])


def _is_on_gpu(node: Node) -> bool:
    return kind_on(node.device).executor.device.is_gpu


def _check(do: Doer, nodes: Iterable[Node]) -> None:
    for node in nodes:
        if node.versions:
            do(check_versions, node.op, node.versions, *node.counting_tensors())


def check_versions(op: str, versions: list[int], *tensors: Tensor) -> None:
    if private.versions_of(*tensors) != versions:
        raise Error(
            f"an input of a pending {op} was overwritten by another thread, TorchScript or compiled code, "
            "where winoconv.torch.optimize cannot see it; use winoconv.torch.convert for this model"
        )
