"""The arguments of one operation, and whether they allow it to be put off."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from winoconv.api.arrays import torch_private as private
from winoconv.torch.deferral.circumstances import Circumstances, present
from winoconv.torch.deferral.placeholder import Placeholder, as_tensors, owner_of
from winoconv.torch.deferral.worth import is_usable
from winoconv.torch.fallback import FLOAT_TYPES

ON_ANOTHER_STREAM = "is on another stream"


def own_stream() -> int:
    """The id of the stream on which a call begins."""
    has_streams = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return private.stream_gauge(torch.cuda.current_device())()[0] if has_streams else 0


class Arguments:
    """Attributes:
    operands: the values, with nodes for the owner's placeholders.
    tensors: the arrays among them that are not nodes.
    objection: why the operation cannot be put off, if `report` is to say so, and else empty. None if it can.
    """

    def __init__(self, values: Iterable[Any], owner: object, stream: int) -> None:
        self._owner, self._stream = owner, stream
        self.circumstances: Circumstances | None = None
        self.objection: str | None = None
        self.tensors: list[Tensor] = []
        self.operands = self._operands(values)

    def _operands(self, values: Iterable[Any]) -> list[Any]:
        found = []
        for value in values:
            if isinstance(value, Tensor):
                value = self._operand(value)
            elif type(value) in (tuple, list):
                value = type(value)(self._operands(value))
            found.append(value)
        return found

    def _operand(self, tensor: Tensor) -> Any:
        node = getattr(tensor, "node", None) if type(tensor) is Placeholder else None
        if node is None and type(tensor) not in (Tensor, Parameter):
            self.objection = ""
            return tensor
        device = node.device if node else tensor.device
        if self.circumstances is None:
            if private.is_watched() or not is_usable(device):
                self.objection = ""
                return tensor
            now = self.circumstances = present(device)
            if now.stream and now.stream[0] != self._stream:  # a capture, for one, could end before the work is queued
                self.objection = ON_ANOTHER_STREAM
            elif not (now.is_inference or private.has_forward_gradients()):
                self.objection = "is inside an autograd.Function"  # which would attach its gradient to a placeholder
        elif device != self.circumstances.device:
            self.objection = ""
        if node:
            is_own = owner_of(tensor) is self._owner and node.circumstances == self.circumstances
            if is_own and not node.base().is_revealed:
                return node
            tensor = as_tensors(tensor)
        if tensor.requires_grad and torch.is_grad_enabled():
            self.objection = "or its weight needs a gradient"
        elif tensor.dtype not in FLOAT_TYPES or not private.is_dense(tensor) or not tensor.numel():
            self.objection = ""
        else:
            self.tensors.append(tensor)
        return tensor
