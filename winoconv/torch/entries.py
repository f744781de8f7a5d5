"""The methods through which a model is called. Each call from outside gets a `Scope`."""

import inspect
from collections.abc import Callable, Hashable, Iterator
from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor, nn

from winoconv.api.arrays import torch_private as private
from winoconv.solvers.choice.sparing import is_sparing
from winoconv.torch import classes
from winoconv.torch.cold_start import ColdStart
from winoconv.torch.deferral.scope import Scope
from winoconv.torch.deferral.tape import Tapes
from winoconv.torch.deferral.worth import host_load
from winoconv.torch.modules import LAYERS
from winoconv.torch.optimized_route import OptimizedRoute

MOST_IDLE_CALLS = 256
LEAST_LINEAR_LAYERS = 4  # as in attention
_CODEC_WORDS = ("encode", "decode")


class Entry:
    """What an entered module holds. `route` serves the convolutions that are called as functions."""

    def __init__(self, route: OptimizedRoute, host_load: float = 1) -> None:
        self.route, self._host_load, self._tapes = route, host_load, Tapes()
        self._idle: set[Hashable] = set()  # calls that had nothing to fuse, or met an obstacle, and go unwatched
        self._served: set[Hashable] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Entry, (self.route, self._host_load)

    def call(self, name: str, method: Callable[..., Any], module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        """The first call of each purpose gets the best kernels for its size, and later ones make do with those."""
        purpose = name, torch.is_grad_enabled(), module.training
        token = is_sparing.set(purpose in self._served)
        try:
            result = self._call(purpose, method, module, args, kwargs)
        finally:
            is_sparing.reset(token)
        self._served.add(purpose)
        return result

    def _call(
        self, purpose: Hashable, method: Callable[..., Any], module: nn.Module, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        given = (*args, *kwargs.values())
        tensors = (each for each in given if isinstance(each, Tensor) and not each.is_nested)
        sizes = [(each.shape, each.dtype, each.device) for each in tensors]
        key = purpose, *sizes
        if key in self._idle:
            return method(module, *args, **kwargs)
        tape, records = self._tapes.get(key)
        restore_function_state = private.function_state_restorer()
        try:
            with ColdStart(), Scope(self.route, self._host_load, tape, records) as scope:
                result = method(module, *args, **kwargs)
        finally:
            restore_function_state()  # Ctrl-C may come while a `Restored` is being entered or left
        agenda = scope.agenda
        has_fused = agenda.has_convolved and agenda.has_chained
        if (agenda.met_obstacle or (sizes and not has_fused)) and len(self._idle) < MOST_IDLE_CALLS:
            self._idle.add(key)
        elif records:
            self._tapes.put(key, scope.recorded if has_fused else None)
        else:
            self._tapes.count(key, scope.has_followed)
        return result


def entry_of(module: nn.Module) -> Entry | None:
    return vars(module).get("_winoconv_entry")


def entered_modules(model: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
    """The model, and the parts of it that programs call by themselves: its children, and any that encode or decode."""
    children = set(model.children())
    for name, module in model.named_modules(prefix=prefix):
        is_called = module is model or module in children or _codec_methods(type(module))
        if (
            is_called
            and _is_eager(module)
            and not isinstance(module, LAYERS)
            and (module is model or has_layers(module))
        ):
            yield name, module


def transformer_blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The largest parts with many linear layers and no convolution. They have many operations, and none to fuse."""
    for child in module.children():
        if has_layers(child) or isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield from transformer_blocks(child)
        elif _is_eager(child) and sum(isinstance(each, nn.Linear) for each in child.modules()) >= LEAST_LINEAR_LAYERS:
            yield child


def _is_eager(module: nn.Module) -> bool:
    """A `GraphModule` rewrites its own class."""
    return not (isinstance(module, torch.jit.ScriptModule | torch.fx.GraphModule) or private.is_compiled(module))


def has_layers(module: nn.Module) -> bool:
    return any(isinstance(each, LAYERS) for each in module.modules())


def enter(module: nn.Module, route: OptimizedRoute) -> None:
    vars(module)["_winoconv_entry"] = Entry(route, host_load(module))
    classes.set_class(module, _entered(classes.original(classes.own_class(module))))


def leave_unwatched(module: nn.Module) -> None:
    if not entry_of(module):
        classes.set_class(module, _unwatched(classes.original(classes.own_class(module))))


def _codec_methods(kind: type) -> list[str]:
    names = (name for name in dir(kind) if name[0] != "_" and any(word in name for word in _CODEC_WORDS))
    return [name for name in names if inspect.isfunction(inspect.getattr_static(kind, name))]


@cache
def _entered(kind: Any) -> Any:
    """Wrapping `__call__` as well reaches a `forward` that an offloading library has put on the instance."""
    members = {name: _scoped(name, getattr(kind, name)) for name in ("forward", *_codec_methods(kind))}
    return classes.subclass(kind, {**members, "__call__": _scoped("forward", kind.__call__)}, _new_module)


def _scoped(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def scoped(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or Scope.current() or private.is_watched() or not (entry := entry_of(self)):
            return method(self, *args, **kwargs)
        return entry.call(name, method, self, args, kwargs)

    return scoped


def _new_module(kind: Any) -> Any:
    return object.__new__(_entered(kind))


@cache
def _unwatched(kind: Any) -> Any:
    method = kind.__call__

    @wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and type(mode := private.innermost_function_mode()) is Scope:
            return mode.unwatched(method, self, args, kwargs)
        return method(self, *args, **kwargs)

    return classes.subclass(kind, {"__call__": call}, _new_block)


def _new_block(kind: Any) -> Any:
    return object.__new__(_unwatched(kind))
