"""Makes a `Tape` while a call runs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar
from weakref import ref

import torch
from torch import Tensor

from winoconv.api.arrays import torch_private as private
from winoconv.torch.deferral.circumstances import Circumstances, gauges, is_bare, present
from winoconv.torch.deferral.node import Node, nothing
from winoconv.torch.deferral.placeholder import Placeholder
from winoconv.torch.deferral.tape import EMPTY, MOST_EVENTS, Event, Keywords, Pattern, Step, Tape

_CONSTANTS = (int, float, bool, str, type(None), type(...), torch.Size, torch.dtype, torch.device, torch.memory_format)

Result = TypeVar("Result")


class Doer:
    """Whatever a scope does to tensors, nodes and placeholders goes through this, which only does it."""

    def __call__(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """For a step that makes or reads tensors. They come from the program's arguments, or from other steps."""
        return function(*arguments)

    def note(self, function: Callable[..., object], *arguments: Any) -> None:
        """For a step that only changes nodes."""
        function(*arguments)

    def adopt(self, node: Node, circumstances: Circumstances) -> None:
        """Of a new node, and any new ones among its inputs."""
        for each in node.inputs:
            if type(each) is Node and not hasattr(each, "circumstances"):
                self.adopt(each, circumstances)
        node.circumstances = circumstances
        if tensors := node.counting_tensors():
            node.versions = self(private.versions_of, *tensors)

    def begin(self, operation: Any, details: Any, arguments: Sequence[Any], within: Circumstances | None) -> None:
        """An event. If it runs now, `arguments` are only its placeholders, and it is not `within` any circumstances.

        The `details` of a function that is put off are its keywords.
        """

    def depends_on(self, gauge: Callable[[], Any]) -> None:
        """The event, besides what all depend on."""

    def made(self, placeholder: Placeholder) -> None:
        """The event's result."""

    def forget(self, placeholder: Placeholder) -> None:
        """It is about to turn into a tensor, whose end no longer matters."""

    def reported(self, layer: Any) -> None:
        """The event is this layer's convolution."""

    def is_at_once(self) -> None:
        """The event reads its tensors before it ends, so foreign code may share them."""

    def tape(self) -> Tape | None:
        """Once the last event is over. None if the call cannot be repeated."""
        return None


class Recorder(Doer):
    """It also finds how long each place must hold its tensor: while a step is to come for it, or a node has it."""

    def __init__(self) -> None:
        self._circumstances: Circumstances | None = None
        self._is_repeatable = True
        self._places: list[Any] = [EMPTY]
        self._known: dict[int, tuple[int, Callable[[], Any]]] = {}  # by id: the place, and what is in it
        self._references: dict[int, tuple[int, ref[Placeholder]]] = {}  # the same, of placeholders
        self._events: list[Event] = []
        self._elsewhere: list[Event] = []  # those in other circumstances than the first that was put off
        self._notes: list[Step] = []
        self._time = 0
        self._needed_until: dict[int, int] = {}
        self._held: dict[int, list[int]] = {}  # by a node's place, those of its tensors
        self._dead: list[int] = []  # since the latest event began: placeholders, and what was let go after them
        self._let_go: list[int] = []

    def __call__(self, function: Callable[..., Result], *arguments: Any) -> Result:
        event, places = self._events[-1], self._places_of(arguments)
        result = function(*arguments)
        self._time += 1
        event.steps.append(Step(self._time, (), function, places, place := self._new_place(result)))
        if isinstance(result, Tensor):
            self._needed_until[place] = self._time
        return result

    def note(self, function: Callable[..., object], *arguments: Any) -> None:
        self._add_note(function, arguments, 0)
        function(*arguments)
        for each in arguments:
            if type(each) is Node:
                self._watch(each)

    def adopt(self, node: Node, circumstances: Circumstances) -> None:
        super().adopt(node, circumstances)
        constants = node.op, node.replay, node.meta, node.detail, circumstances
        self._add_note(partial(_node_again, *constants), (node.versions, *node.inputs), self._new_place(node))
        self._watch(node)

    def begin(self, operation: Any, details: Any, arguments: Sequence[Any], within: Circumstances | None) -> None:
        self._end_event()
        self._release(self._let_go)
        tensors: list[Tensor] = []
        if type(details) is dict:
            details, arguments = Keywords(details), (*arguments, *details.values())
        event = Event(operation, details, self._pattern(arguments, tensors), within is not None, dead=(*self._dead,))
        self._events.append(event)
        self._dead, self._let_go = [], []
        if tensors:
            self._places_of(tensors)  # which must hold them until then
            event.are_alike = private.likeness_test(*tensors)
        if first := self._circumstances or within:
            self._circumstances = first
            event.gauges = gauges(first.device, private.is_any_autocast_enabled())
            event.readings, event.is_bare = [gauge() for gauge in event.gauges], is_bare()
            if (within or present(first.device)) != first:
                self._elsewhere.append(event)

    def depends_on(self, gauge: Callable[[], Any]) -> None:
        self._events[-1].gauges += (gauge,)
        self._events[-1].readings.append(gauge())

    def made(self, placeholder: Placeholder) -> None:
        reference = placeholder.node.placeholder
        place = self._new_place(reference)
        self._references[id(placeholder)] = place, ref(placeholder, lambda _: self._dead.append(place))
        self._events[-1].placeholder = place, placeholder.likeness
        self._add_note(_stand_for, (placeholder.node, reference), 0)

    def forget(self, placeholder: Placeholder) -> None:
        del self._references[id(placeholder)]

    def reported(self, layer: Any) -> None:
        self._events[-1].report = layer.fused_before, layer.notes

    def is_at_once(self) -> None:
        self._events[-1].is_at_once = True

    def tape(self) -> Tape | None:
        self._end_event()
        self._known, self._references = {}, {}
        for event in self._events:
            if not (event.is_put_off or event.steps or event.report):
                event.gauges, event.readings = (), []
        is_in_one_place = self._circumstances and not any(event.readings for event in self._elsewhere)
        if not (self._is_repeatable and is_in_one_place and len(self._events) <= MOST_EVENTS):
            return None
        assert self._circumstances
        held = {place for places in (self._let_go, *self._held.values()) for place in places}
        by_time: dict[int, list[int]] = defaultdict(list)
        for place, time in self._needed_until.items():
            by_time[time] += [place] * (place not in held)
        reached = 0

        def due(time: int) -> tuple[int, ...]:
            nonlocal reached
            times, reached = range(reached, time), time
            return tuple(place for each in times for place in by_time.get(each, ()))

        for event in self._events:
            event.steps = [step._replace(dropped=due(step.time)) for step in event.steps]
            event.dropped_at_end = due(event.end)
        return Tape(self._circumstances, self._places, self._events, self._notes)

    def _end_event(self) -> None:
        self._time += 1
        if self._events:
            self._events[-1].end = self._time

    def _pattern(self, arguments: Iterable[Any], tensors: list[Tensor]) -> Pattern:
        pattern: list[tuple[type, Any]] = []
        for value in arguments:
            kind, datum = type(value), value
            if kind is Placeholder:
                datum, reference = self._references.get(id(value), (0, nothing))
                self._is_repeatable &= reference() is value
            elif isinstance(value, Tensor):
                place = self._place_of(value)
                datum = ~self._new_place(value) if place is None else place
                tensors.append(value)
            elif kind in (tuple, list, slice):
                datum = self._pattern((value.start, value.stop, value.step) if kind is slice else value, tensors)
            elif kind not in _CONSTANTS:
                self._is_repeatable = False
            pattern.append((kind, datum))
        return tuple(pattern)

    def _add_note(self, function: Callable[..., object], arguments: Sequence[Any], result: int) -> None:
        places = self._places_of(arguments)
        self._time += 1
        self._notes.append(Step(self._time, (), function, places, result))

    def _places_of(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        """For the step or note that comes next."""
        places = []
        for each in arguments:
            if (place := self._place_of(each)) is None:
                assert not isinstance(each, Tensor | Node), "it was made outside the steps"
                place = len(self._places)
                self._places.append(each)
            elif isinstance(each, Tensor):
                self._needed_until[place] = self._time + 1
            places.append(place)
        return tuple(places)

    def _place_of(self, value: Any) -> int | None:
        place, known = self._known.get(id(value), (0, None))
        return place if known and known() is value else None

    def _new_place(self, value: Any) -> int:
        place = len(self._places)
        self._places.append(EMPTY)
        if type(value) is Node:
            self._known[id(value)] = place, ref(value, partial(self._node_ended, place))
        elif isinstance(value, Tensor):
            self._known[id(value)] = place, ref(value)
        elif value is not None:
            self._known[id(value)] = place, lambda: value
        return place

    def _watch(self, node: Node) -> None:
        place, tensors = self._known[id(node)][0], node.tensors() if node.value is None else [node.value]
        self._release(self._held.get(place, ()))
        self._held[place] = [self._known[id(each)][0] for each in tensors]

    def _node_ended(self, place: int, _: object) -> None:
        """If that comes from a placeholder's end, its tensors must stay until an event has checked for the same."""
        tensors = self._held.pop(place, [])
        if self._dead:
            self._let_go += tensors
        else:
            self._release(tensors)

    def _release(self, places: Iterable[int]) -> None:
        for place in places:
            self._needed_until[place] = max(self._needed_until[place], self._time)


def _node_again(
    op: str, replay: Any, meta: Tensor, detail: Any, within: Circumstances, versions: Any, *inputs: Any
) -> Node:
    node = Node(op, inputs, replay, meta, detail)
    node.circumstances, node.device, node.versions = within, within.device, versions
    return node


def _stand_for(node: Node, reference: Any) -> None:
    node.placeholder = reference if isinstance(reference, ref) else nothing
