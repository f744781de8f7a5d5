"""Under autocast, a layer's fp32 parameters are cast by the launches of its own plans, and so are their gradients.

PyTorch's cast and its node in the autograd graph would cost the host almost as much as the convolution.
"""

import math
from typing import Any

from torch import Tensor

from winoconv.api.arrays.tensors import allocator_like
from winoconv.api.executable import Executable, producer_of
from winoconv.reference.dtypes import ITEM_BYTES, numpy_dtype
from winoconv.solvers.gpu.passes.cast import Cast, cast_launches

MASTER_TYPE = "float32"


class MasterForward:
    """For an executable that `is_extensible`. The master weight is packed as its "b" is."""

    def __init__(self, executable: Executable) -> None:
        kind, problem, plan, b = executable.kind, executable.problem, executable.plan, executable.operands[1]
        casts, scratch = [Cast("master", "b", math.prod(b.shape))], plan.scratch
        if problem.bias:
            casts.append(Cast("master bias", "bias", problem.out_channels))
            scratch |= {"bias": problem.out_channels * ITEM_BYTES[problem.dtype]}
        steps = *cast_launches(casts, MASTER_TYPE, problem.dtype, kind.executor.device), *plan.steps
        names = "a", *(each.source for each in casts), "b", "out"
        self._produce = producer_of(kind, steps, names, scratch, executable.new_result)
        self._new_weight = allocator_like(b)

    def run(self, a: Tensor, master: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        """The result, and the weight as it was cast."""
        b = self._new_weight()
        return self._produce(a, master, b) if bias is None else self._produce(a, master, bias, b), b


class MasterGradient:
    """It stands for an executable that gives a weight's gradient, and `is_extensible`."""

    def __init__(self, executable: Executable) -> None:
        kind, problem, plan = executable.kind, executable.problem, executable.plan
        cast = Cast("out", "master", math.prod(problem.result_shape))
        steps = *plan.steps, *cast_launches([cast], problem.dtype, MASTER_TYPE, kind.executor.device)
        scratch = plan.scratch | {"out": cast.elements * ITEM_BYTES[problem.dtype]}
        new_result = executable.result_allocator(numpy_dtype(MASTER_TYPE))
        self._produce = producer_of(kind, steps, ("a", "b", "master"), scratch, new_result)

    def run(self, arrays: dict[str, Any]) -> Any:
        return self._produce(*arrays.values())
