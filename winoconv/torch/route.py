"""The way of one convolution: straight to its plan, through the operator, or back to PyTorch."""

from typing import Any

import torch
from torch import Tensor

from winoconv.api.arrays import torch_private as private
from winoconv.api.call import Call
from winoconv.api.call_site import Answer, CallSite
from winoconv.api.dispatch import LookUp, Prepared, dispatch
from winoconv.api.plan_cache import UnknownProblemError, executable_for
from winoconv.backends.compile.zig import CompileError
from winoconv.backends.gpu.runtime import UnusableGpuError
from winoconv.torch.deferral.placeholder import as_tensors, placeholders_in
from winoconv.torch.fallback import list_once, note, objection
from winoconv.torch.frozen import IN_INFERENCE_MODE, Freezer, KeptFilter
from winoconv.torch.operators import autocast, operands, through_operator, through_operator_channels_last
from winoconv.torch.repeat import Repeat, repeat_of
from winoconv.torch.spelling import NAMES, by_pytorch


class Route:
    """What `convert` decided for a layer, or the defaults of the functions."""

    def __init__(self, label: str = "", accuracy: str = "default", strict: bool = False, frozen: bool = False) -> None:
        self.label, self.accuracy, self.strict, self.frozen = label, accuracy, strict, frozen
        self.freezer, self.site = Freezer(), CallSite()
        self._repeat: Repeat | None = None
        self.refusal: str | None = None  # of a kernel by the compiler, after which the layer stays with PyTorch
        self._look_up: LookUp = self.site.executable_for if label else executable_for  # only a layer repeats one call

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a model makes its own transformed filters."""
        return Route, (self.label, self.accuracy, self.strict, self.frozen)

    @property
    def kept(self) -> KeptFilter | None:
        return self.freezer.kept

    def convolve(self, rank: int, x: Tensor, w: Tensor, bias: Tensor | None, call: Call) -> Tensor:
        if private.are_plain(x, w, bias):
            if (repeat := self._repeat) and (y := repeat(call, x, w, bias)) is not None:
                return y
            try:
                if not self.refusal:
                    return self._directly(rank, x, w, bias, call)
            except (UnknownProblemError, UnusableGpuError):  # the other way finds out what is unusual
                pass
            except CompileError as error:
                if not self.label:
                    raise
                self.give_up(error)
            if self.refusal:
                return by_pytorch(rank, x, w, bias, call)
        return self._through_pytorch(rank, x, w, bias, self.as_switched(call, w))

    def as_switched(self, call: Call, w: Any) -> Call:
        """The call as PyTorch's switches have it now, for a route that follows them."""
        return call

    def give_up(self, error: CompileError) -> None:
        note(self.label, str(error), self.strict)
        self.refusal, self._repeat = str(error), None

    def _directly(self, rank: int, x: Tensor, w: Tensor, bias: Tensor | None, call: Call) -> Tensor:
        if x.ndim != rank + 2:
            if x.ndim != rank + 1 or x.layout != torch.strided:
                raise UnknownProblemError
            return self._directly(rank, x.unsqueeze(0), w, bias, call).squeeze(0)
        switched, prepared, before = self.as_switched(call, w), None, self.site.answer
        if self.frozen and not private.records_gradients(x, w, bias) and self.keeps(w):
            switched, prepared = switched._replace(prepared=True), self.freezer.prepared
        given = operands(x, w, bias)
        cast = operands(*autocast(x, w, bias)) if private.is_any_autocast_enabled() else given
        y = self._run(switched, cast.copy(), prepared)
        if before and before is self._whole_answer(switched, cast):  # so sizes that keep changing pay nothing
            self._repeat = repeat_of(self.site, before, call, given, cast)
        return y

    def _whole_answer(self, call: Call, arrays: dict[str, Tensor]) -> Answer | None:
        """The site's, if running its executable is all that this call has needed."""
        answer = self.site.answer
        return (
            answer if answer and not self.frozen and answer.call == call and answer.holds_for(arrays.values()) else None
        )

    def keeps(self, weight: Tensor) -> bool:
        """Whether a frozen layer's call may use a kept filter."""
        if self.freezer.admits(weight):
            return True
        if self.freezer.objection == IN_INFERENCE_MODE:
            list_once(self.label, "keeps no filter", f"its weight cannot be frozen, as {IN_INFERENCE_MODE}")
        return False

    def _run(self, call: Call, arrays: dict[str, Tensor], prepared: Prepared | None) -> Tensor:
        y: Tensor = dispatch(call, arrays, prepared, through_operator, self._look_up)
        return y

    def _through_pytorch(self, rank: int, x: Tensor, w: Tensor, bias: Tensor | None, call: Call) -> Tensor:
        if not (isinstance(x, Tensor) and isinstance(w, Tensor) and (bias is None or isinstance(bias, Tensor))):
            y = by_pytorch(rank, x, w, bias, call)  # which raises, unless torch.fx is tracing
            note(self.label or NAMES[rank, call.transposed], "torch.fx has traced through it", self.strict)
            return y
        if torch.onnx.is_in_onnx_export():
            return by_pytorch(rank, x, w, bias, call)
        if not torch.compiler.is_compiling() and placeholders_in((x, w, bias)):
            x, w, bias = as_tensors((x, w, bias))
            return self.convolve(rank, x, w, bias, call)
        x, w, bias = autocast(x, w, bias)
        reason = objection(x, w, bias)
        if private.is_transformed():
            reason = "custom operators have no forward-mode or torch.func derivatives"
        if reason is None and (w.ndim != rank + 2 or x.ndim not in (rank + 1, rank + 2)):
            reason = f"the input has {x.ndim} axes and the weight {w.ndim}"
        if reason is None:
            through = through_operator_channels_last if _is_compiled_to_run() else through_operator
            try:
                y = through(call, operands(x if x.ndim == w.ndim else x.unsqueeze(0), w, bias))
                return y if x.ndim == w.ndim else y.squeeze(0)
            except UnknownProblemError as error:
                reason = str(error)
        y = by_pytorch(rank, x, w, bias, call)  # a mistake gets the error that it always got
        note(self.label or NAMES[rank, call.transposed], reason, self.strict)
        return y


def _is_compiled_to_run() -> bool:
    return torch.compiler.is_dynamo_compiling() and not private.is_exporting()
