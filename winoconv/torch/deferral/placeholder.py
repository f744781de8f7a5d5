"""What the program holds in place of a result that is not there yet. Once revealed, it is an ordinary tensor."""

from collections.abc import Callable
from functools import cache
from threading import RLock
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from winoconv.api.arrays import torch_private as private
from winoconv.torch.deferral.circumstances import Circumstances, Restored
from winoconv.torch.deferral.node import Node, nothing


class Owner(Protocol):
    lock: RLock  # without it, another thread may turn a placeholder into a tensor at any moment

    def value_for(self, placeholder: "Placeholder") -> Tensor:
        """With the strides that the program expects, and memory that it shares only with its views."""

    def turn(self, placeholder: "Placeholder") -> None:
        """Into its value, and with it its views."""

    def settle(self) -> None:
        """Computes all that is pending, so that any tensor may be written."""


class Likeness(NamedTuple):
    """What a placeholder looks like. Questions about it are put to the first two, which have no memory."""

    meta: Tensor
    on_device: Tensor
    description: tuple[Any, ...]

    @staticmethod
    def of(node: Node) -> "Likeness":
        return Likeness(node.meta, _empty_on(node.device), private.description_of(node.meta, node.device))


class Placeholder(Tensor):
    """It has no memory. Operations reach its own two methods only from code that its owner does not see.

    That is another thread, TorchScript, or foreign C++ such as `to_dlpack`. The last takes the address without a
    call that Python could hear of, but asks for the device or the sizes first. So those questions fill it.
    """

    owner: Owner
    likeness: Likeness
    node: Node  # missing while its owner follows a tape

    def become(self, value: Tensor) -> Tensor:
        """Turns this very object into `value`, so that every name and container that holds it has the result."""
        try:
            private.swap(self, value)
        except RuntimeError:  # the profiler and the tracer keep weak references to the operands that they record
            with Restored(self.node.circumstances):
                value = value.detach()
                try:
                    private.swap(self, value)
                except RuntimeError:  # they have recorded this one too, so it can only go on answering for the value
                    if private.is_tracing():  # a trace would take the value for a constant
                        raise
                    private.lend_memory(value, self)
                    vars(self)["is_filled"] = True
                    return value
        attributes = vars(self)
        # C++ may still hold what this was. `value`'s object takes that over, and goes on answering for it.
        vars(value).update({name: attributes.pop(name) for name in ("node", "owner", "likeness")})
        return self

    def as_subclass(self, cls: Any) -> Any:
        """No mode hears of it, and it cannot use what `__torch_dispatch__` returns."""
        return as_tensors(self).as_subclass(cls)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        found = placeholders_in((args, kwargs))
        for owner in filter(None, set(map(owner_of, found))):
            owner.settle()
        if found:
            args, kwargs = as_tensors((args, kwargs))
            return func(*args, **(kwargs or {}))
        with private.without_subclass_functions():
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if func is torch.ops.aten.dim.default:  # PyTorch's parser of arguments asks this
            return args[0].likeness.meta.ndim
        found = {id(each): each for each in placeholders_in((args, kwargs))}
        values = {key: each._filled() for key, each in found.items()}
        args, kwargs = private.tree_map(lambda each: values.get(id(each), each), (args, kwargs or {}))
        with private.without_functions():
            if func is torch.ops.prim.device.default:
                return args[0].device
            return func(*args, **kwargs)

    def _filled(self) -> Tensor:
        """Its caller is in the middle of using this object, which therefore only gets the value's memory for now."""
        was_filled, vars(self)["is_filled"] = vars(self).get("is_filled"), True
        self.owner.settle()
        node = self.node
        if was_filled:
            assert node.value is not None
            return node.value
        value = self.owner.value_for(self)
        with Restored(node.circumstances):
            private.lend_memory(value, self)
        return value


def new_placeholder(owner: Owner, likeness: Likeness) -> Placeholder:
    placeholder: Placeholder = private.tensor_without_memory(Placeholder, likeness.description)
    placeholder.owner, placeholder.likeness = owner, likeness
    return placeholder


def turned(circumstances: Circumstances, reference: Callable[[], Any], value: Tensor) -> Tensor:
    """Makes the placeholder, if the program still has it, `become` the value. Returns the object that then has that."""
    placeholder: Placeholder | None = reference()
    if placeholder is None:
        return value
    if "node" not in vars(placeholder):
        placeholder.node = Node("alias", (value,), nothing, placeholder.likeness.meta)
    node = placeholder.node
    node.circumstances, node.is_revealed = circumstances, True
    vars(placeholder).pop("is_filled", None)
    value = placeholder.become(value)
    node.resolve(value)
    return value


def owner_of(placeholder: Tensor) -> Owner | None:
    """None once it is a tensor."""
    return getattr(placeholder, "owner", None)


def placeholders_in(value: Any) -> list[Placeholder]:
    """In nested arguments."""
    found, unseen = [], [value]
    for each in unseen:
        if type(each) is Placeholder:
            found.append(each)
        elif isinstance(each, tuple | list | dict):
            unseen += each.values() if isinstance(each, dict) else each
    return found


def reveal(value: Any) -> None:
    """Turns the placeholders in these arguments into tensors."""
    for each in placeholders_in(value):
        if type(each) is Placeholder and (owner := owner_of(each)):  # it may be listed twice
            owner.turn(each)


def as_tensors(value: Any) -> Any:
    """Also replaces what cannot turn into a tensor, such as the input that a checkpoint has saved in C++."""
    reveal(value)
    if not placeholders_in(value):
        return value
    return private.tree_map(lambda each: each.node.value if type(each) is Placeholder else each, value)


@cache
def _empty_on(device: torch.device) -> Tensor:
    return torch.empty(0, device=device)
