"""Decides which operations of a call are put off, and runs them where the program's order matters."""

import math
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

import torch
from torch import Tensor

from winoconv.api.arrays import torch_private as private
from winoconv.api.call import Call
from winoconv.torch.deferral import chains, convolution, evaluation, rules
from winoconv.torch.deferral.arguments import ON_ANOTHER_STREAM, Arguments, own_stream
from winoconv.torch.deferral.circumstances import Restored, are_foreign
from winoconv.torch.deferral.evaluation import Layer
from winoconv.torch.deferral.node import VIEWS, Node, nothing, pending
from winoconv.torch.deferral.placeholder import Likeness, Owner, Placeholder, new_placeholder, owner_of, reveal, turned
from winoconv.torch.deferral.recorder import Doer
from winoconv.torch.deferral.tape import Tape
from winoconv.torch.deferral.worth import MOST_SMALL_CONVOLUTIONS, has_large, is_large

DEEPEST_CHAIN = 32
END = "end"  # the operation of a call's last event

Reference = Callable[[], Any]  # a weak one, to a placeholder


class Agenda:
    """The owner's lock is held around all of it.

    Attributes:
        has_chained: it has put off more than lone convolutions, such as those between batch norms.
        met_obstacle: compiled code or another stream, which later calls would meet too.
        is_aside: it puts nothing off any more.
        handed_out: the storages that foreign code can write to.
        makers: the function that has made a tensor, by its id; for `report`.
    """

    def __init__(self, owner: Owner, do: Doer, host_load: float) -> None:
        self._load = host_load
        self.has_convolved = self.has_chained = self.met_obstacle = self.is_aside = False
        self.handed_out: set[int] = set()
        self.makers: dict[int, Any] = {}
        self._owner, self._do, self._stream, self._small_convolutions = ref(owner), do, own_stream(), 0
        # What may be pending: since the last convolution, since the one before, and from earlier.
        self._young: list[Reference] = []
        self._older: list[Reference] = []
        self._oldest: list[Reference] = []
        self._made: list[Reference] = []

    def take_over(self, placeholders: list[Reference]) -> None:
        """From a tape, if there was one. Nothing is recorded from here on."""
        self._do = Doer()
        self._young += placeholders
        self._made += placeholders

    def put_off(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor | None:
        if not (args and (has_large(args, self._load) or rules.is_guard(func, args))):
            return None
        given = Arguments((*args, *kwargs.values()), self._owner(), self._stream)
        if given.objection is not None or not given.circumstances or are_foreign(given.tensors, self.handed_out):
            return None
        operands = given.operands
        node = rules.apply(func, operands[: len(args)], dict(zip(kwargs, operands[len(args) :], strict=True)))
        is_unchanged, is_in_place = node is operands[0], func in rules.IN_PLACE or kwargs.get("inplace")
        if is_unchanged:
            self._do.begin(func, kwargs, args, given.circumstances)
            unchanged: Tensor = args[0]
            return unchanged
        if not isinstance(node, Node) or node.depth > DEEPEST_CHAIN:
            return None
        if is_in_place:
            if not _can_overwrite(operands[0], node):
                return None
            node.meta = operands[0].meta
        self._do.begin(func, kwargs, args, given.circumstances)
        self._do.adopt(node, given.circumstances)
        self.has_chained = True
        if is_in_place:
            self._do.note(_overwrite, operands[0], node)
            self._young.append(node.placeholder)
        result: Tensor = args[0] if is_in_place else self._placeholder(node)
        if node.op == "add" and chains.is_long_sum(node):
            self._compute(node)
        return result

    def convolve(self, layer: Layer, rank: int, x: Tensor, w: Tensor, bias: Tensor | None, call: Call) -> Tensor | None:
        given = Arguments((x, w, bias), self._owner(), self._stream)
        layer.fused_before, layer.notes = (), {"input": given.objection or ""}
        within, geometry = given.circumstances, None
        if given.objection is None and within:
            geometry = convolution.geometry_of(rank, layer.as_switched(call, w), *given.operands)
        if geometry and within:
            size = max(given.operands[0].shape.numel(), math.prod(geometry.result_shape)) * geometry.dtype.itemsize
            if not is_large(size, within.device, self._load):
                self._meet_small_convolution(layer)
                geometry = None
        if not (geometry and within):
            if within and given.objection == ON_ANOTHER_STREAM:
                self._meet_stream(within.device)
            found = [each for each in (x, w, bias) if type(each) is Placeholder]
            self._do.begin(layer, None, found, None)
            self._do.reported(layer)
            self.turn(found)
            return None
        self._do.begin(layer, (rank, call), (x, w, bias), within)
        if w.dtype == torch.float32:
            self._do.depends_on(private.allows_tf32)
        with Restored(within):
            node, origin = convolution.new_node(self._do, within, layer, geometry, *given.operands)
        self._do.reported(layer)
        if maker := self.makers.get(origin) if isinstance(origin, int) else origin:
            layer.notes["input"] = f"comes from {_name(maker)}"
        is_foreign, self.has_convolved = are_foreign(given.tensors, self.handed_out), True
        self.has_chained |= type(given.operands[0]) is Node
        del given
        self._release_memory()
        if is_foreign:
            layer.notes["result"] = "cannot wait, as NumPy, a file or foreign code shares an operand's memory"
            self._do.is_at_once()
            self._compute(node)
        return self._placeholder(node)

    def make_ready(self, func: Any, found: list[Placeholder], may_write: bool) -> None:
        """For an operation that runs now on these placeholders."""
        self._do.begin(None, may_write, found, None)
        for each in found:
            if owner_of(each) is self._owner() and (after := chains.epilogue_of(each.node.base())):
                after.convolution.detail.layer.notes["result"] = f"goes to {_name(func)}"
        after = None
        if may_write:
            self.settle()
        self.turn(found)

    def settle(self) -> None:
        for each in (*self._oldest, *self._older, *self._young):
            if node := _pending_node(each()):
                self._compute(node)
        self._oldest, self._older, self._young = [], [], []

    def turn(self, placeholders: list[Placeholder]) -> None:
        """Into tensors."""
        do, found = self._do, [*placeholders]
        for each in found:
            if type(each) is not Placeholder:  # it may be listed twice, or be gone
                continue
            if owner_of(each) is not self._owner():
                reveal(each)
            elif (node := each.node).placeholder() is each:
                # All that share its memory: they must not follow it if it is reshaped in place or gets other data.
                # Revealing cuts the links by which they are found.
                found += node.base().placeholder(), *node.base().live_views()
                value = self.revealed(node)
                do.forget(each)
                do.note(_turn, node, do(turned, node.circumstances, node.placeholder, value))

    def revealed(self, node: Node) -> Tensor:
        with Restored(node.circumstances):
            return evaluation.revealed(self._do, node)

    def step_aside(self) -> None:
        self.is_aside, self._do = True, Doer()
        self._turn_all()

    def finish(self) -> Tape | None:
        """The tape, if one was recorded throughout."""
        self._do.begin(END, None, (), None)
        self._turn_all()
        return self._do.tape()

    def close(self) -> None:
        self._do = Doer()

    def _turn_all(self) -> None:
        self.turn([placeholder for each in self._made if (placeholder := each()) is not None])

    def _meet_small_convolution(self, layer: Layer) -> None:
        layer.notes["input"] = "is too small for fusing to pay"
        self._small_convolutions += 1
        if self._small_convolutions == MOST_SMALL_CONVOLUTIONS and not self.has_convolved:
            self.step_aside()

    def _meet_stream(self, device: torch.device) -> None:
        """Any stream may have waited for the call's own already, and so not for the work that was put off there."""
        self.met_obstacle = True
        self.step_aside()
        if self.has_convolved and not torch.cuda.is_current_stream_capturing():
            torch.cuda.synchronize(device)

    def _placeholder(self, node: Node) -> Tensor:
        owner = self._owner()
        assert owner
        placeholder = new_placeholder(owner, Likeness.of(node))
        placeholder.node, node.placeholder = node, ref(placeholder)
        self._do.made(placeholder)
        self._made.append(node.placeholder)
        self._young.append(node.placeholder)
        return placeholder

    def _release_memory(self) -> None:
        """Computes what has outlived a convolution, and keeps more memory alive than its result would take."""
        for each in self._older:
            if node := _pending_node(each()):
                if node.op not in VIEWS and node.largest_held() > node.meta.nbytes:
                    self._compute(node, for_convolution=True)
                else:
                    self._oldest.append(each)
        self._older, self._young = self._young, []

    def _compute(self, node: Node, for_convolution: bool = False) -> None:
        """Afterwards it reads no tensor that the program can reach."""
        with Restored(node.circumstances):
            evaluation.value_of(self._do, node.base(), for_convolution)


def _can_overwrite(old: Any, new: Node) -> bool:
    """An in-place operation on memory that does not exist yet can make the placeholder stand for the new value."""
    is_alone = type(old) is Node and old.op not in VIEWS and not old.live_views()
    return is_alone and (old.shape, old.dtype) == (new.shape, new.dtype)


def _overwrite(old: Node, new: Node) -> None:
    new.placeholder, old.placeholder = old.placeholder, nothing
    if type(placeholder := new.placeholder()) is Placeholder:
        placeholder.node = new


def _turn(node: Node, value: Tensor) -> None:
    node.placeholder, node.value = nothing, value


def _pending_node(placeholder: Any) -> Node | None:
    return pending(placeholder.node) if type(placeholder) is Placeholder else None


def _name(function: Any) -> str:
    """Of an operation's name, a function or a module's class."""
    return (function if type(function) is str else getattr(function, "__name__", type(function).__name__)).strip("_")
