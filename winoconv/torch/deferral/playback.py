"""Follows a `Tape` for as long as the program does what it did before."""

import operator
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

from torch import Tensor
from torch.nn import Parameter

from winoconv.torch.deferral.circumstances import Restored, are_foreign
from winoconv.torch.deferral.node import Node
from winoconv.torch.deferral.placeholder import Owner, Placeholder, new_placeholder
from winoconv.torch.deferral.tape import EMPTY, Event, Pattern, Tape

_AFTER_THE_END = Event(NotImplemented, None, (), is_put_off=False)


class Playback:
    """Its placeholders have no nodes until it is made to `catch_up`."""

    def __init__(self, tape: Tape) -> None:
        self._tape, self._places, self._events = tape, tape.places.copy(), iter(tape.events)
        self.event, self._time = next(self._events), 0

    def expects(self, operation: Any, details: Any, arguments: Sequence[Any], handed_out: set[int]) -> bool:
        """Whether all is as it was when the next event was recorded."""
        event, places = self.event, self._places
        if operation != event.operation or details != event.details or not _match(arguments, event.pattern, places):
            return False
        for place in event.dead:
            if places[place]() is not None:
                return False
        if event.tensors:
            tensors = event.tensors(places)
            if not event.are_alike(*tensors) or (are_foreign(tensors, handed_out) and not event.is_at_once):
                return False
        return event.readings == [*map(operator.call, event.gauges)]

    def play(self, owner: Owner) -> Tensor | None:
        """The next event. Returns its placeholder, if it makes one. Function modes must be off."""
        event, places = self.event, self._places
        if event.report:
            event.operation.fused_before, event.operation.notes = event.report
        if event.is_bare or not event.steps:
            self._take_steps(event)
        else:
            with Restored(self._tape.circumstances):
                self._take_steps(event)
        self.event = next(self._events, _AFTER_THE_END)
        if event.placeholder is None:
            return None
        placeholder = new_placeholder(owner, event.placeholder[1])
        places[event.placeholder[0]] = ref(placeholder)
        return placeholder

    def _take_steps(self, event: Event) -> None:
        places = self._places
        for time, dropped, function, arguments, result in event.steps:
            self._time = time
            for place in dropped:
                places[place] = EMPTY
            places[result] = function(*arguments(places))
        self._time = event.end
        for place in event.dropped_at_end:
            places[place] = EMPTY

    def catch_up(self) -> list[Callable[[], Any]]:
        """Gives each placeholder the node that it would have had with no tape. Returns references to them all."""
        places = self._places
        for time, _, function, arguments, result in self._tape.notes:
            if time >= self._time:
                break
            places[result] = function(*arguments(places))
        nodes = [node for node in places if type(node) is Node and type(node.placeholder()) is Placeholder]
        for node in nodes:
            node.placeholder().node = node
        return [node.placeholder for node in nodes]


def _match(values: Sequence[Any], pattern: Pattern, places: list[Any]) -> bool:
    """It also puts new tensors in their places."""
    if len(values) != len(pattern):
        return False
    for value, (kind, datum) in zip(values, pattern):  # noqa: B905
        if type(value) is not kind:
            return False
        if kind is Placeholder:
            if places[datum]() is not value:
                return False
        elif kind is Parameter or kind is Tensor:
            if datum < 0 and not value.is_nested:
                places[~datum] = value
            elif datum < 0 or places[datum] is not value:
                return False
        elif kind is list or kind is tuple or kind is slice:
            if not _match((value.start, value.stop, value.step) if kind is slice else value, datum, places):
                return False
        elif value is not datum and (value != datum or (kind is float and value.hex() != datum.hex())):
            return False
    return True
