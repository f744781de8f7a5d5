"""What `optimize` decided for a layer: it follows PyTorch's switches, fuses, and copes with little memory."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from winoconv.api.arrays import torch_private as private
from winoconv.api.arrays.tensors import are_aligned, kind_on
from winoconv.api.call import Call
from winoconv.api.call_site import Answer, conditions
from winoconv.api.choosing import checked_options
from winoconv.api.dispatch import LookUp, Prepared
from winoconv.api.executable import Executable
from winoconv.backends.compile.zig import CompileError
from winoconv.backends.gpu.program import MisalignedError
from winoconv.backends.settings import snapshot
from winoconv.torch import cold_start
from winoconv.torch.cold_start import StillCompilingError
from winoconv.torch.deferral.scope import Scope
from winoconv.torch.peer import computed_by_pytorch
from winoconv.torch.repeat import NO_MEMORY
from winoconv.torch.route import Route
from winoconv.torch.spot_check import SpotChecked, StrictlySpotChecked

LEAST_WORKSPACE = 128 << 20


class Settings(NamedTuple):
    """The keywords of `optimize`."""

    strict: bool
    freeze: bool
    tune: bool
    workspace_limit: int | None
    accuracy: str | None


class OptimizedRoute(Route):
    def __init__(self, label: str, settings: Settings) -> None:
        super().__init__(label, settings.accuracy or "default", settings.strict, settings.freeze)
        self.settings = settings
        # Of the latest call, for `report`: why no more was fused at its "input" and "result", and why PyTorch ran it.
        self.notes: dict[str, str] = {}
        self.why_pytorch = ""
        self.fused_before: tuple[str, ...] = ()
        if not (settings.strict or settings.tune):
            self._look_up = partial(_impatiently, self._look_up)

    def __reduce__(self) -> tuple[Any, ...]:
        return OptimizedRoute, (self.label, self.settings)

    def convolve(self, rank: int, x: Tensor, w: Tensor, bias: Tensor | None, call: Call) -> Tensor:
        if not torch.compiler.is_compiling() and private.has_function_modes() and (scope := Scope.current()):
            if (y := scope.convolve(self, rank, x, w, bias, call)) is not None:
                return y
            with private.without_functions():
                if private.are_plain(x, w, bias):
                    return super().convolve(rank, x, w, bias, call)
        return super().convolve(rank, x, w, bias, call)

    def as_switched(self, call: Call, w: Any) -> Call:
        follows = self.settings.accuracy is None and isinstance(w, Tensor) and w.dtype == torch.float32 and w.is_cuda
        if follows and not torch.is_autocast_enabled("cuda") and _uses_tf32(w.device.index):
            return call._replace(accuracy="tf32")
        return call

    def fused(self, call: Call, names: tuple[str, ...]) -> Callable[..., Tensor]:
        # If the last run needed nothing more than an answer: that, a test for tensors like its own, and its conditions.
        last: tuple[Answer, Callable[..., bool], Hashable] | None = None

        def run(*tensors: Tensor) -> Any:
            nonlocal last
            if known := last:
                answer, are_alike, then = known
                if are_alike(*tensors) and conditions() == then and (executable := answer.executable()):
                    self.site.latest, self.why_pytorch = answer.ran, ""
                    try:
                        if executable.produce:
                            return executable.produce(*tensors)
                        if are_aligned(tensors):
                            return executable.run(dict(zip(names, tensors)))  # noqa: B905
                    except (*NO_MEMORY, MisalignedError):
                        pass
            y, found = self._run_fused(call, dict(zip(names, tensors, strict=True)))
            last = found and (found, private.likeness_test(*tensors), conditions())
            return y

        return run

    def _run_fused(self, call: Call, arrays: dict[str, Tensor]) -> tuple[Tensor, Answer | None]:
        prepared = None
        if self.frozen and self.keeps(arrays["b"]):
            call, prepared = call._replace(prepared=True), self.freezer.prepared
        if not self.refusal:
            try:
                y = self._run(call, arrays, prepared)
            except CompileError as error:
                self.give_up(error)
            else:
                return y, self._whole_answer(call, arrays)
        return computed_by_pytorch(call, arrays), None

    def _whole_answer(self, call: Call, arrays: dict[str, Tensor]) -> Answer | None:
        is_ours = not (self.settings.tune or self.why_pytorch)
        return super()._whole_answer(self._as_set(call, arrays), arrays) if is_ours else None

    def _as_set(self, call: Call, arrays: dict[str, Tensor]) -> Call:
        x = arrays["a"]
        if self.settings.workspace_limit is not None:
            call = call._replace(workspace_limit=self.settings.workspace_limit)
        elif not private.records_gradients(*arrays.values()):  # gradients would inherit it
            call = _with_modest_workspace(call, x.nbytes.bit_length(), snapshot())
        if _is_untried_gpu(x.get_device()) if x.is_cuda else _is_untried(x.device):
            call = call._replace(executable_type=StrictlySpotChecked if self.strict else SpotChecked)
        return call

    def _run(self, call: Call, arrays: dict[str, Tensor], prepared: Prepared | None) -> Tensor:
        call, self.why_pytorch, self._repeat = self._as_set(call, arrays), "", None
        if self.settings.tune:
            from winoconv.torch.tuning import why_pytorch_wins

            ours, theirs = partial(self._thriftily, call, arrays, prepared), partial(computed_by_pytorch, call, arrays)
            self.why_pytorch = why_pytorch_wins(call, arrays, ours, theirs) or ""
            if self.why_pytorch:
                return theirs()
        return self._thriftily(call, arrays, prepared)

    def _thriftily(self, call: Call, arrays: dict[str, Tensor], prepared: Prepared | None) -> Tensor:
        """Out of memory, it tries again with an eighth of the workspace, until there is none left to give up."""
        while True:
            try:
                return super()._run(call, dict(arrays), prepared)
            except StillCompilingError as waiting:
                with suppress(*NO_MEMORY):
                    y: Tensor = waiting.executable.new_result().copy_(computed_by_pytorch(call, arrays, once=True))
                    self.why_pytorch = "its kernels were still compiling"
                    return y
                waiting.executable.programs.load()
                continue
            except NO_MEMORY:
                used = self.site.latest.plan.workspace_bytes if self.site.latest else 0
                if not used or (call.workspace_limit is not None and used > call.workspace_limit):
                    raise
            call = call._replace(workspace_limit=used // 8 if used > 8 << 20 else 0)


def _impatiently(look_up: LookUp, call: Call, arrays: dict[str, Tensor]) -> Executable:
    executable = look_up(call, arrays)
    if not executable.programs.is_loaded and (start := cold_start.current.get()):
        start.load(executable)
    return executable


@lru_cache(maxsize=4096)
def _with_modest_workspace(call: Call, bits: int, environment: Hashable) -> Call:
    """Up to twice an input of 2 ** (bits - 1) bytes, which is about what cuDNN takes for its copies of the images."""
    limit = checked_options("default", False, None, False).workspace_limit
    return call._replace(workspace_limit=min(limit, max(LEAST_WORKSPACE, 1 << bits)))


def _is_untried(device: torch.device) -> bool:
    return device.type in ("cpu", "cuda") and not kind_on(device).executor.device.has_been_run


@cache
def _is_untried_gpu(gpu: int) -> bool:
    return _is_untried(torch.device("cuda", gpu))


def _uses_tf32(gpu: int) -> bool:
    return _has_tf32(gpu) and private.allows_tf32()


@cache
def _has_tf32(gpu: int) -> bool:
    """Elsewhere PyTorch keeps fp32's accuracy whatever its switch says."""
    return torch.version.hip is None and torch.cuda.is_available() and torch.cuda.get_device_capability(gpu)[0] >= 8


private.mark_constant(_uses_tf32)  # `torch.compile` calls it while tracing
