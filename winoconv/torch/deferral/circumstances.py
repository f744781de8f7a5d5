"""What an operation depends on besides its arguments, and must find again when it runs later."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from winoconv.api.arrays import torch_private as private
from winoconv.api.arrays.kind import chosen_executor


class Circumstances(NamedTuple):
    device: torch.device
    is_inference: bool
    stream: Any
    executor: Any  # of `winoconv.device`


def present(device: torch.device) -> Circumstances:
    return Circumstances(device, torch.is_inference_mode_enabled(), stream_gauge(device)(), chosen_executor.get())


def is_bare() -> bool:
    """Of gradient mode and autocast."""
    return not (torch.is_grad_enabled() or private.is_any_autocast_enabled())


@cache
def stream_gauge(device: torch.device) -> Callable[[], Any]:
    return private.stream_gauge(device.index) if device.type == "cuda" else type(None)


@cache
def gauges(device: torch.device, has_autocast: bool) -> tuple[Callable[[], Any], ...]:
    """For all of PyTorch's state that bears on putting an operation off. None is written in Python, to be quick."""
    modes = torch.is_inference_mode_enabled, torch.is_grad_enabled, private.has_forward_gradients
    found = stream_gauge(device), chosen_executor.get, private.is_any_autocast_enabled, *modes, *private.WATCHERS
    autocast = partial(torch.is_autocast_enabled, device.type), partial(torch.get_autocast_dtype, device.type)
    return found + autocast * has_autocast


def are_foreign(tensors: Iterable[Tensor], handed_out: set[int]) -> bool:
    """Whether other code could write to one unseen. PyTorch cannot resize memory that it shares with NumPy."""
    for tensor in tensors:
        storage = tensor.untyped_storage()
        if not storage.resizable() or (handed_out and private.storage_id(storage) in handed_out):
            return True
    return False


class Restored:
    """Within it, operations run as they are written: with no function mode, autocast or gradient."""

    def __init__(self, wanted: Circumstances) -> None:
        self._wanted, self._unseen = wanted, private.without_functions()
        self._changes: ExitStack | None = None

    def __enter__(self) -> None:
        self._unseen.__enter__()
        now = present(self._wanted.device)
        if now == self._wanted and is_bare():
            return
        _, is_inference, stream, executor = self._wanted
        changes = self._changes = ExitStack()
        for change in (torch.inference_mode(is_inference), torch.no_grad(), private.without_autocast()):
            changes.enter_context(change)
        if private.is_watched():  # which nothing was when the operation was put off
            changes.enter_context(private.without_dispatch_modes())
            changes.enter_context(private.without_transforms())
        changes.callback(chosen_executor.reset, chosen_executor.set(executor))
        if stream != now.stream:  # if the program has waited for that stream, this work was not yet on it
            changes.callback(private.stream_from(now.stream).wait_stream, private.stream_from(stream))
            changes.enter_context(torch.cuda.stream(private.stream_from(stream)))

    def __exit__(self, *error: Any) -> None:
        try:
            if self._changes:
                self._changes.close()
        finally:
            self._unseen.__exit__(*error)
