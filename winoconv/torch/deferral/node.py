"""A value that has not been computed yet, or that the program has not seen yet."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias
from weakref import ref

import torch
from torch import Tensor

from winoconv.torch.deferral.circumstances import Circumstances

# They share their input's memory: with the same axes, with the axes in another order, and in any other way.
VIEWS = frozenset(("alias", "permute", "view"))


def nothing() -> None:
    """Stands for a weak reference that has expired."""


class Node:
    """One operation. It is pending until it has a `value`, and then lets go of its inputs.

    Attributes:
        op: the name by which patterns know it.
        inputs: nodes, tensors, numbers and None. The first is a node or a tensor.
        replay: computes it from the values of those, as PyTorch would have.
        meta: a tensor without memory that has the shape, type and strides which the program is to see.
        detail: what a pattern needs to know besides, such as a norm's groups.
        value: until the node is revealed, this may have other strides than `meta`, or share another node's memory.
        versions: the writes that each of its `counting_tensors` had seen when it was made.
        depth: the longest chain of pending operations behind it.
    """

    circumstances: Circumstances
    value: Tensor | None = None
    placeholder: Callable[[], Any] = staticmethod(nothing)
    is_revealed = shares_memory = was_replayed = False
    versions: Sequence[int] = ()
    staged: Any = None  # the prologue by which a pass of ours has computed it

    def __init__(
        self, op: str, inputs: tuple[Any, ...], replay: Callable[..., Any], meta: Tensor, detail: Any = None
    ) -> None:
        self.op, self.inputs, self.replay, self.meta, self.detail = op, inputs, replay, meta, detail
        self.shape, self.dtype = meta.shape, meta.dtype
        self.device: torch.device = inputs[0].device
        self._readers: list[ref[Node]] = []
        depth, holds_convolution = 0, op == "conv"
        for each in inputs:
            if type(each) is Node:
                each._readers.append(ref(self))
                if each.value is None:
                    depth = max(depth, each.depth + 1)
                    holds_convolution |= each.holds_convolution
        self.depth: int = depth
        self.holds_convolution: bool = holds_convolution

    def resolve(self, value: Tensor) -> None:
        self.value, self.inputs, self.detail = value, (), None

    def tensors(self) -> list[Tensor]:
        """Those among its inputs."""
        return [each for each in self.inputs if isinstance(each, Tensor)]

    def counting_tensors(self) -> list[Tensor]:
        """Those that count their writes."""
        return [each for each in self.tensors() if not each.is_inference()]

    def largest_held(self) -> float:
        """The bytes of the largest tensor that it keeps alive. A pending convolution keeps several."""
        largest, found = 0, [self]
        for node in found:
            if node.op == "conv":
                return math.inf
            for each in node.inputs:
                if pending(each):
                    found += [each] * (each not in found)
                elif isinstance(each, Node | Tensor):
                    largest = max(largest, each.shape.numel() * each.dtype.itemsize)
        return largest

    def readers(self) -> list["Node"]:
        """The pending nodes that something still needs, and that have this one as an input."""
        return [reader for each in self._readers if (reader := each()) and reader.value is None]

    def base(self) -> "Node":
        """The node whose memory a pending view shares."""
        node = self
        while node.op in VIEWS and node.value is None:
            node = node.inputs[0]
        return node

    def live_views(self) -> list[Any]:
        """The placeholders that the program holds of its views, and of theirs."""
        views = [reader for each in self._readers if (reader := each()) and reader.op in VIEWS]
        return [each for view in views for each in (view.placeholder(), *view.live_views()) if each is not None]


Operand: TypeAlias = Node | Tensor


def pending(operand: Any, *ops: str) -> Node | None:
    """The operand, if it has not been computed and is one of these operations, or any if none is named."""
    return operand if type(operand) is Node and operand.value is None and (not ops or operand.op in ops) else None
