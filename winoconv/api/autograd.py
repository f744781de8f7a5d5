"""A convolution as a node of PyTorch's autograd graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from winoconv.api import torch_fusion
from winoconv.api.arrays import torch_private as private
from winoconv.api.binding import pytorch_layout
from winoconv.api.executable import Executable
from winoconv.api.gradient_rule import GradientRule, Runner
from winoconv.api.master_weights import MasterForward
from winoconv.api.plan_cache import executable_for
from winoconv.reference.errors import ProblemError
from winoconv.reference.problem import layout_name


def save(context: Any, a: Tensor, b: Tensor) -> None:
    """A layer that is not trained does not keep its input."""
    context.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)


def is_watched(gradient: Tensor, a: Tensor | None, b: Tensor | None) -> bool:
    """Whether PyTorch must see how gradients are computed: to differentiate, trace or batch that."""
    is_plain = private.are_plain(gradient, gradient if a is None else a, b)
    return not is_plain or torch.is_grad_enabled() or not private.is_in_memory(gradient)


def record(executable: Executable, arrays: dict[str, Tensor], runner: Runner) -> Tensor:
    """Runs the executable's call as nodes of the autograd graph.

    The steps around the convolution need their inputs for their own gradients, so they are PyTorch's operations.
    """
    if "out" in arrays:
        raise ProblemError("out= cannot record gradients, but a tensor requires them; omit it, or use torch.no_grad()")
    call, problem = executable.call, executable.problem
    if executable.is_bare:
        executable.gradient_rule = executable.gradient_rule or _rule_of(executable, has_masters=False)
        apply = _Convolution.apply if not call.result_layout else _apply  # `winoconv.torch` has seen no `torch.func`
        return apply(arrays["a"], arrays["b"], arrays.get("bias"), (executable, runner))

    layout = layout_name(call.layout)
    inner = {"a": torch_fusion.prologue(problem, layout, arrays), "b": arrays["b"]}
    if problem.bias and not problem.bias_per_image:
        inner["bias"] = arrays["bias"]
    padding = problem.after_prologue().padding
    bare = call._replace(
        padding=padding, prepared=False, norm=None, pre_activation=None, upsample=1, padding_mode="zeros",
        activation=None, scale=1.0,
    )  # fmt: skip
    return torch_fusion.epilogue(problem, layout, record(executable_for(bare, inner), inner, runner), arrays)


def on_masters(executable: Executable, runner: Runner) -> Callable[[Tensor, Tensor, Tensor | None], Tensor]:
    """Runs a bare call that `is_extensible` on a and fp32 parameters, and records it if that is needed."""
    executable.on_masters = executable.on_masters or (MasterForward(executable), _rule_of(executable, True))
    how = *executable.on_masters, runner
    return lambda a, weight, bias: _apply_on_masters(a, weight, bias, how)


def _rule_of(executable: Executable, has_masters: bool) -> GradientRule:
    """For `winoconv.torch`, a gradient has its tensor's format."""
    call, infos = executable.call, executable.operands
    layouts = [call.result_layout and pytorch_layout((info.shape, info.strides)) for info in infos]
    return GradientRule(call, [info.shape for info in infos], layouts, has_masters)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor, bias: Tensor | None, how: tuple[Executable, Any]) -> Any:
        executable, runner = how
        save(context, a, b)
        context.how = executable.gradient_rule, runner
        return executable.run({"a": a, "b": b} if bias is None else {"a": a, "b": b, "bias": bias})

    @staticmethod
    def backward(context: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        [gradient], (a, b), (rule, runner) = outputs, context.saved_tensors, context.how
        return *rule((a, b, gradient), context.needs_input_grad, runner if is_watched(gradient, a, b) else None), None


class _OnMasters(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, a: Tensor, master: Tensor, bias: Tensor | None, how: tuple[MasterForward, Any, Any]
    ) -> Any:
        y, b = how[0].run(a, master, bias)
        context.save_for_backward(a if master.requires_grad else None, b if a.requires_grad else None)
        context.how = how, master
        return y

    @staticmethod
    def backward(context: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        [gradient], (a, b), ((_, rule, runner), master) = outputs, context.saved_tensors, context.how
        if not is_watched(gradient, a, b):
            runner = None
        elif b is not None and torch.is_grad_enabled():
            # A second gradient must reach the master, which may have changed.
            values, b = b, master.to(b.dtype)
            b.detach().copy_(values)
        return *rule((a, b, gradient), context.needs_input_grad, runner), None


_apply, _apply_on_masters = map(private.unchecked_apply, (_Convolution, _OnMasters))
