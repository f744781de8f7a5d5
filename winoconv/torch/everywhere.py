"""`enable`: winoconv as the kernel of PyTorch's own convolution operator.

That operator lies below autograd, autocast, `torch.func` and TorchScript, which therefore work unchanged, and it is
reached however a convolution was imported or spelt.
"""

import threading
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from winoconv.api.arrays import torch_private as private
from winoconv.api.call import Call
from winoconv.api.choosing import checked_options
from winoconv.api.gradient_rule import GradientRule
from winoconv.api.plan_cache import UnknownProblemError, compute
from winoconv.torch.fallback import note, objection
from winoconv.torch.operators import operands, untyped_torch
from winoconv.torch.spelling import NAMES


class Enabled:
    """What `enable` returns. It stays in force until `disable()`, or the end of its `with` block."""

    def __init__(self, accuracy: str, strict: bool) -> None:
        self.accuracy, self.strict = accuracy, strict

    def __enter__(self) -> "Enabled":
        return self

    def __exit__(self, *error: object) -> None:
        self.disable()

    def disable(self) -> None:
        with _lock:
            _in_force[:] = [each for each in _in_force if each is not self]
            if _libraries and not _in_force:
                private.unregister(_libraries.pop())


_in_force: list[Enabled] = []  # the latest decides
_libraries: list[Any] = []  # the one that holds the kernels, while any is in force
_lock = threading.Lock()


def enable(*, accuracy: str = "default", strict: bool = False) -> Enabled:
    """Runs every convolution of PyTorch through winoconv, in all threads. Also a context manager.

    `accuracy` and `strict` are as for `convert`.
    """
    checked_options(accuracy, False, None, False)
    enabled = Enabled(accuracy, bool(strict))
    with _lock:
        if not _libraries:
            _libraries.append(_register())
        _in_force.append(enabled)
    return enabled


def settings() -> Enabled:
    """The latest in force, or the defaults."""
    return next(reversed(_in_force), None) or Enabled("default", False)


def call_of_aten(arguments: Sequence[Any], result_layout: str) -> Call:
    """From the arguments of `aten::convolution` after the bias."""
    stride, padding, dilation, transposed, output_padding, groups = arguments
    return Call(
        stride=tuple(stride),
        padding=tuple(padding),
        dilation=tuple(dilation),
        groups=groups,
        accuracy=settings().accuracy,
        result_layout=result_layout,
        transposed=transposed,
        output_padding=tuple(output_padding) if transposed else 0,
    )


def _call(x: Tensor, w: Tensor, arguments: Sequence[Any]) -> Call:
    """Compiled code counts on the strides that PyTorch's own kernel gives."""
    return call_of_aten(arguments, "NHWC" if private.gives_channels_last(x, w, arguments) else "NCHW")


def _register() -> Any:
    library = untyped_torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that a kernel is overridden
        for key in ("CPU", "CUDA") if untyped_torch.backends.cuda.is_built() else ("CPU",):
            for name, kernel in (("convolution", _forward), ("convolution_backward", _backward)):
                native = torch.library.get_kernel(f"aten::{name}", key)
                library.impl(name, private.without_dynamo(partial(kernel, native)), key, with_keyset=True)
    return library


def _forward(native: Any, keys: Any, x: Tensor, w: Tensor, bias: Tensor | None, *arguments: Any) -> Any:
    reason = objection(x, w, bias)
    if reason is None:
        try:
            return compute(_call(x, w, arguments), operands(x, w, bias))
        except UnknownProblemError as error:
            reason = str(error)
    y = native.call_boxed(keys, x, w, bias, *arguments)  # a mistake gets the error that it always got
    note(NAMES.get((w.ndim - 2, arguments[3]), "convolution"), reason, settings().strict)
    return y


def _backward(native: Any, keys: Any, dy: Tensor, x: Tensor, w: Tensor, bias_sizes: Any, *rest: Any) -> Any:
    *arguments, needs = rest
    reason = objection(x, w, None)
    if reason is None:
        try:
            call = _call(x, w, arguments)
            rule = GradientRule(call, (x.shape, w.shape), (call.result_layout,) * 2)
            return tuple(rule((x, w, dy), needs, compute))
        except UnknownProblemError as error:
            reason = str(error)
    found = native.call_boxed(keys, dy, x, w, bias_sizes, *rest)
    note(NAMES.get((w.ndim - 2, arguments[3]), "convolution"), reason, settings().strict)
    return found
