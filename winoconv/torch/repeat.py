"""The short way for a layer's call that is like its last one in all. The host must keep up with PyTorch's C++."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import Parameter

from winoconv.api import autograd
from winoconv.api.arrays import torch_private as private
from winoconv.api.call import Call
from winoconv.api.call_site import Answer, CallSite, likeness_test
from winoconv.reference.errors import OutOfMemoryError
from winoconv.torch.operators import autocast, operands, through_operator

NO_MEMORY = (torch.OutOfMemoryError, OutOfMemoryError)

Repeat: TypeAlias = Callable[[Call, Tensor, Tensor, Tensor | None], Tensor | None]  # None leaves it to the long way


def repeat_of(
    site: CallSite, answer: Answer, call: Call, given: dict[str, Tensor], cast: dict[str, Tensor]
) -> Repeat | None:
    """For plain tensors like those `given`. Autocast has made `cast` of them, for which the answer holds."""
    holds_for, executable = likeness_test(given.values()), answer.executable()
    if not (holds_for and executable):
        return None
    is_same_state, allows_tf32 = private.state_test(), private.allows_tf32()
    known, ran, dtype = answer.executable, answer.ran, cast["a"].dtype
    records = private.records_gradients(*given.values())
    casts = [given[name] is not cast[name] for name in given]
    has_masters = all(casts[1:]) and executable.is_extensible and _are_masters(given, cast)
    on_masters = autograd.on_masters(executable, through_operator) if has_masters else None
    casts_input, casts_any = casts[0], any(casts)

    def repeat(now: Call, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor | None:
        is_alike = now == call and holds_for((x, w) if bias is None else (x, w, bias))
        if not (is_alike and is_same_state() and private.allows_tf32() == allows_tf32 and (executable := known())):
            return None
        site.latest = ran
        try:
            if on_masters:
                return on_masters(x.to(dtype=dtype) if casts_input else x, w, bias)
            arrays = operands(*autocast(x, w, bias)) if casts_any else operands(x, w, bias)
            return autograd.record(executable, arrays, through_operator) if records else executable.run(arrays)
        except NO_MEMORY:
            return None

    return repeat


def _are_masters(given: dict[str, Tensor], cast: dict[str, Tensor]) -> bool:
    """A cast is packed, so they are if they have its strides."""
    parameters = ((given[name], cast[name]) for name in given if name != "a")
    return all(type(p) is Parameter and p.dtype == torch.float32 and p.stride() == c.stride() for p, c in parameters)
