"""Writes an `Event` as a function with no loop, which takes the host far less time than interpreting the event.

All that is particular to one event is a constant, so a model has a few dozen sources, and Python keeps those warm.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from types import FunctionType
from typing import Any, TypeAlias
from weakref import ref

from torch import Tensor
from torch.nn import Parameter

from winoconv.api.arrays import torch_private as private
from winoconv.torch.deferral.circumstances import Circumstances, Restored, are_foreign
from winoconv.torch.deferral.evaluation import check_versions
from winoconv.torch.deferral.placeholder import Likeness, Placeholder, new_placeholder
from winoconv.torch.deferral.spares import Reuse, is_let_go
from winoconv.torch.deferral.tape import DEPARTS, EMPTY, Event, Keywords, Pattern, Step

# It takes the playback, its owner, and the operation with its details and arguments. If anything is not as it was, it
# returns DEPARTS. Otherwise it takes the steps, and returns the placeholder, if the event makes one.
Play: TypeAlias = Callable[[Any, Any, Any, Any, Sequence[Any]], Tensor | None]

_NAMES: dict[str, Any] = {
    "DEPARTS": DEPARTS,
    "EMPTY": EMPTY,
    "Restored": Restored,
    "are_foreign": are_foreign,
    "is_let_go": is_let_go,
    "new_placeholder": new_placeholder,
    "ref": ref,
    "without_functions": private.without_functions,
}


def play_of(event: Event, circumstances: Circumstances, reuse: Reuse) -> Play:
    code = _Code()
    tensors = code.match_operation(event)
    for place in event.dead:
        if place in reuse.held:
            code.require(f"is_let_go(playback.held, places, {code.constant(place)})")
        else:
            code.require(f"{code.place(place)}() is None")
    for gauge, reading in zip(event.gauges, event.readings, strict=True):
        code.require(f"{code.shared(gauge)}() {code.equals(reading)}")
    if tensors or event.steps:
        code.enter("without_functions()")
    if tensors:
        code.check_tensors(event, tensors)
    if event.report:
        code.add(f"operation.fused_before, operation.notes = {code.constant(event.report)}")
    if event.steps and not event.is_bare:
        code.enter(f"Restored({code.constant(circumstances)})")
    for step in event.steps:
        code.take(step)
    code.advance(event.end, event.dropped_at_end)
    code.depth = 1
    code.add("playback.position += 1")
    if event.placeholder:
        code.return_placeholder(*event.placeholder, reuse)
    return code.function()


class _Code:
    def __init__(self) -> None:
        self.depth = 1
        self._lines = [" places = playback.places"]
        self._constants: list[Any] = []
        self._shared: dict[Hashable, str] = {}
        self._places: dict[int, str] = {}

    def constant(self, value: Any) -> str:
        self._constants.append(value)
        return f"c{len(self._constants) - 1}"

    def shared(self, value: Hashable) -> str:
        """For what many events have in common. Unlike a constant, it adds nothing to the time of entering a play."""
        return self._shared.setdefault(value, f"s{len(self._shared)}")

    def equals(self, value: Any) -> str:
        return f"is {value}" if value is None or type(value) is bool else f"== {self.constant(value)}"

    def number_of(self, place: int) -> str:
        if place not in self._places:
            self._places[place] = self.constant(place)
        return self._places[place]

    def place(self, place: int) -> str:
        return f"places[{self.number_of(place)}]"

    def add(self, line: str) -> None:
        self._lines.append(" " * self.depth + line)

    def enter(self, context: str) -> None:
        self.add(f"with {context}:")
        self.depth += 1

    def require(self, condition: str) -> None:
        self.add(f"if not ({condition}): return DEPARTS")

    def advance(self, time: int, dropped: Sequence[int]) -> None:
        self.add(f"playback.time = {self.constant(time)}")
        if dropped:
            self.add(f"{' = '.join(map(self.place, dropped))} = EMPTY")

    def take(self, step: Step) -> None:
        self.advance(step.time, step.dropped)
        arguments = [*map(self.place, step.arguments)]
        if step.function is private.versions_of:
            self.add(f"{self.place(step.result)} = {_versions(arguments)}")
        elif step.function is check_versions:
            differ = f"{_versions(arguments[2:])} != {arguments[1]}"
            self.add(f"if {differ}: {self.shared(check_versions)}({', '.join(arguments)})")
        else:
            self.add(f"{self.place(step.result)} = {self.constant(step.function)}({', '.join(arguments)})")

    def match_operation(self, event: Event) -> list[tuple[str, int]]:
        """Returns the variables that hold tensors, with the pattern's places for them."""
        self.require(f"operation {self.equals(event.operation)}")
        if type(event.details) is not Keywords:
            self.require(f"details {self.equals(event.details)}")
        elif event.details:
            self.require(f"tuple(details) == {self.shared(tuple(event.details))}")
            self.add("arguments = *arguments, *details.values()")
        else:
            self.require("not details")
        return self._match("arguments", event.pattern)

    def _match(self, sequence: str, pattern: Pattern) -> list[tuple[str, int]]:
        names, tensors = [f"v{len(self._lines)}_{index}" for index in range(len(pattern))], []
        self.require(f"len({sequence}) == {len(pattern)}")
        self.add(f"[{', '.join(names)}] = {sequence}")
        for name, (kind, datum) in zip(names, pattern, strict=True):
            self.require(f"type({name}) is {self.shared(kind)}")
            if kind is Placeholder:
                self.require(f"{name} is {self.place(datum)}()")
            elif kind is Tensor or kind is Parameter:
                tensors.append((name, datum))
            elif kind is list or kind is tuple:
                tensors += self._match(name, datum)
            elif kind is slice:
                tensors += self._match(f"({name}.start, {name}.stop, {name}.step)", datum)
            elif kind is float and (datum == 0 or math.isnan(datum)):
                self.require(f"{name}.hex() == {self.constant(datum.hex())}")
            else:
                self.require(f"{name} {self.equals(datum)}")
        return tensors

    def check_tensors(self, event: Event, tensors: list[tuple[str, int]]) -> None:
        """It also puts the new ones in their places."""
        for name, place in tensors:
            if place < 0:
                self.require(f"not {name}.is_nested")
                self.add(f"{self.place(~place)} = {name}")
            else:
                self.require(f"{name} is {self.place(place)}")
        names = "".join(f"{name}, " for name, _ in tensors)
        self.require(f"{self.constant(event.are_alike)}({names})")
        if not event.is_at_once:
            self.require(f"not are_foreign(({names}), playback.handed_out)")

    def return_placeholder(self, place: int, likeness: Likeness, reuse: Reuse) -> None:
        wanted = self.constant(likeness)
        self.add(f"placeholder = playback.held.pop({self.constant(reuse.earlier.get(place))}, None)")
        self.add(f"if placeholder is None: placeholder = new_placeholder(owner, {wanted})")
        self.add(f"else: placeholder.likeness = {wanted}")
        self.add(f"{self.place(place)} = ref(placeholder)")
        if place in reuse.held:
            self.add(f"playback.held[{self.number_of(place)}] = placeholder")
        self.add("return placeholder")

    def function(self) -> Play:
        """Python passes defaults faster than any other constants."""
        like = _compiled(len(self._constants), tuple(self._shared), "\n".join(self._lines))
        return FunctionType(like.__code__, like.__globals__, argdefs=tuple(self._constants))


def _versions(tensors: Sequence[str]) -> str:
    return f"[{', '.join(f'{each}.{private.VERSION}' for each in tensors)}]"


@lru_cache(maxsize=1024)
def _compiled(constants: int, shared: tuple[Hashable, ...], body: str) -> Any:
    names = _NAMES | {f"s{index}": value for index, value in enumerate(shared)}
    trailing = "".join(f", c{index}" for index in range(constants))
    exec(f"def play(playback, owner, operation, details, arguments{trailing}):\n{body}", names)
    return names["play"]
