"""A bias's gradient by our own kernel, which costs the host less than PyTorch's sum."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from winoconv.api.arrays.kind import ArrayInfo
from winoconv.api.binding import is_packed
from winoconv.api.executable import producer_of
from winoconv.reference.dtypes import numpy_dtype
from winoconv.reference.problem import channels_first, in_layout
from winoconv.solvers.gpu.passes.bias_gradient import bias_gradient_plan
from winoconv.solvers.gpu.views.matrix import MOST_INDICES


@lru_cache(maxsize=1024)
def bias_gradient_for(info: ArrayInfo, layout: str, result_type: str) -> Callable[[Any], Any] | None:
    """For arrays like this one. None unless they are packed floats on a GPU."""
    kind, (batch, channels, *size) = info.kind, channels_first(info.shape, layout)
    axes, pixels = channels_first(tuple(range(len(info.shape))), layout), math.prod(size)
    memory = next((each for each in ("NCHW", "NHWC") if is_packed(info, in_layout(axes, each))), None)
    is_reachable = kind.executor.device.is_gpu and kind.runs_by_address and info.is_usable
    if not (memory and is_reachable and 0 < batch * pixels <= MOST_INDICES and info.dtype.kind != "i"):
        return None
    plan = bias_gradient_plan(batch, channels, pixels, memory, info.dtype.name, result_type, kind.executor.device)
    new_result = kind.allocator((channels,), numpy_dtype(result_type), (0,))
    return producer_of(kind, plan.steps, ("a", "out"), plan.scratch, new_result)
