"""The one rule for gradients of a convolution on PyTorch's tensors, to any order."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from winoconv.api.bias_gradient import bias_gradient_for
from winoconv.api.call import ROLES, Call
from winoconv.api.call_site import likeness_test
from winoconv.api.executable import Executable
from winoconv.api.master_weights import MASTER_TYPE, MasterGradient
from winoconv.api.plan_cache import executable_for
from winoconv.reference.problem import layout_name

MOST_RECIPES = 4  # of one rule; layers of one shape share it, and their gradients may differ in strides

Runner: TypeAlias = Callable[[Call, dict[str, Any]], Tensor]


class _Recipe(NamedTuple):
    """What computes the needed gradients of one backward pass, and of any that is like it."""

    needs: Sequence[bool]
    holds_for: Callable[[Sequence[Tensor]], bool]
    steps: list[tuple[int, Executable | MasterGradient, int, int]]  # which gradient, by what, from which two tensors
    bias_gradient: Callable[[Tensor], Tensor]


class GradientRule:
    """For one call without fusion, given its operands' shapes and the layouts that their gradients are to have.

    With `has_masters`, the gradients of b and the bias come in fp32 where that is free. Autograd casts any other.
    """

    def __init__(
        self, call: Call, shapes: Sequence[Sequence[int]], layouts: Sequence[str | None], has_masters: bool = False
    ) -> None:
        self._steps, self._has_masters = [], has_masters
        for index, (shape, layout) in enumerate(zip(shapes, layouts, strict=True)):
            own = call.gradient(index, shape, layout)
            first, second = (ROLES[call.direction].index(role) for role in ROLES[own.direction][:2])
            self._steps.append((index, own, first, second))
        self._layout = layout_name(call.layout)
        channels = 1 if self._layout == "NCHW" else len(shapes[0]) - 1
        self._sum = partial(torch.sum, dim=tuple(axis for axis in range(len(shapes[0])) if axis != channels))
        self._recipes: list[_Recipe] = []

    def __call__(
        self, tensors: tuple[Any, Any, Tensor], needs: Sequence[bool], runner: Runner | None
    ) -> list[Tensor | None]:
        """Those of a, b and the bias that are needed, from a, b and the result's gradient.

        Each operand serves only the other's gradient. Without a runner, they are computed unseen by PyTorch.
        """
        if runner:
            return [
                *(
                    runner(call, {"a": tensors[i], "b": tensors[j]}) if needs[k] else None
                    for k, call, i, j in self._steps
                ),
                self._sum(tensors[2]) if needs[2] else None,
            ]
        found: list[Tensor | None] = [None, None, None]
        read = tensors if needs[0] and needs[1] else _read(tensors, needs)
        for recipe in self._recipes:
            if recipe.needs == needs and recipe.holds_for(read):
                steps, bias_gradient = recipe.steps, recipe.bias_gradient
                break
        else:
            steps, bias_gradient = self._looked_up(tensors, needs)
            if holds_for := likeness_test(read):
                self._recipes = [_Recipe(needs, holds_for, steps, bias_gradient), *self._recipes][:MOST_RECIPES]
        for index, executable, first, second in steps:
            found[index] = executable.run({"a": tensors[first], "b": tensors[second]})
        if needs[2]:
            found[2] = bias_gradient(tensors[2])
        return found

    def _looked_up(self, tensors: Sequence[Tensor], needs: Sequence[bool]) -> tuple[list[Any], Callable[..., Tensor]]:
        steps, own_kernel = [], None
        for index, call, first, second in self._steps:
            if needs[index]:
                executable = executable_for(call, {"a": tensors[first], "b": tensors[second]})
                is_master = index == 1 and self._has_masters and executable.is_extensible
                if is_master and not executable.on_masters:
                    executable.on_masters = MasterGradient(executable)
                steps.append((index, executable.on_masters if is_master else executable, first, second))
                if needs[2] and not own_kernel:  # the executable has a description of the result's gradient
                    info = executable.operands[second == 2]
                    result_type = MASTER_TYPE if self._has_masters else info.dtype.name
                    own_kernel = bias_gradient_for(info, self._layout, result_type)
        return steps, own_kernel or self._sum


def _read(tensors: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
    return list(compress(tensors, (needs[1], needs[0], True)))
