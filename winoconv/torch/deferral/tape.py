"""What one call of a model did, so that the next like it need not decide again.

Deciding costs the host several times what eager PyTorch spends. A tape has an `Event` for each operation that the scope
saw, with the steps that it set off. They work on one list of places, which holds the call's tensors and nodes.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import torch

from winoconv.torch.deferral.circumstances import Circumstances

MOST_TAPES, MOST_EVENTS = 16, 200_000  # that one entry keeps; an event takes about a kilobyte
LONGEST_PATIENCE = 64
EMPTY = torch.empty(0, device="meta")  # in a place before its time, and after
DEPARTS = torch.empty(0, device="meta")  # the answer of an event that finds something changed

# For each argument its type, and a constant, a place, or the pattern of its entries. An array that is new has ~place.
Pattern: TypeAlias = tuple[tuple[Any, Any], ...]


class Keywords(tuple[str, ...]):
    """Their names. Their values follow the other arguments in an event's pattern."""


class Step(NamedTuple):
    time: int  # steps and notes count it together
    dropped: tuple[int, ...]  # the places that are emptied before it, so that their memory can go
    function: Callable[..., Any]
    arguments: tuple[int, ...]  # places, as the next is
    result: int


@dataclass(slots=True, eq=False)
class Event:
    """The fields down to `dead` are what must be as it was.

    Attributes:
        operation: a convolution's layer, or PyTorch's function if it is put off.
        details: a convolution's call, a function's `Keywords`, or whether it may write.
        pattern: of all its arguments if it is put off, and else of the placeholders among them.
        gauges: of PyTorch's state, where that matters. They gave `readings`.
        are_alike: tests its arguments that are tensors.
        dead: the places of the placeholders that the program has let go since the event before.
        placeholder: if it makes one: its place and its likeness.
        report: of a convolution, what its layer is told.
    """

    operation: Any
    details: Any
    pattern: Pattern
    is_put_off: bool
    gauges: tuple[Callable[[], Any], ...] = ()
    readings: list[Any] = field(default_factory=list)
    are_alike: Callable[..., bool] = bool
    is_at_once: bool = False  # foreign code may share those
    dead: tuple[int, ...] = ()
    is_bare: bool = True  # of gradient mode and autocast
    steps: list[Step] = field(default_factory=list)
    end: int = 0
    dropped_at_end: tuple[int, ...] = ()
    placeholder: tuple[int, Any] | None = None
    report: tuple[Any, Any] | None = None


@dataclass(slots=True, eq=False)
class Tape:
    """It holds no tensor that has memory.

    Attributes:
        places: as a call begins: the constants, and `EMPTY`. The first is for results that nothing reads.
        notes: the steps that only make and change nodes. A call needs them only if it departs from the tape.
        plays: once it has been followed: for each event its function, and whether it is put off.
    """

    circumstances: Circumstances
    places: list[Any]
    events: list[Event]
    notes: list[Step]
    plays: tuple[list[Callable[..., torch.Tensor | None]], list[bool]] | None = None


@dataclass(slots=True)
class _Kept:
    tape: Tape | None
    patience: int  # so many calls in a row may go without it before one is recorded again
    misses: int = 0

    @property
    def events(self) -> int:
        return len(self.tape.events) if self.tape else 0


class Tapes:
    """One for each kind of call. A program that never repeats itself is recorded ever more rarely."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, _Kept] = {}  # oldest first

    def get(self, key: Hashable) -> tuple[Tape | None, bool]:
        """The tape to follow, and whether to record one instead."""
        kept = self._kept.get(key)
        return (None, True) if kept is None or kept.misses >= kept.patience else (kept.tape, False)

    def put(self, key: Hashable, tape: Tape | None) -> None:
        """None for a call that could not be recorded."""
        others = self._kept.copy()  # threads may be at work
        before = others.pop(key, None)
        others[key] = _Kept(tape, min(2 * before.patience, LONGEST_PATIENCE) if before else 1)
        while len(others) > MOST_TAPES or sum(each.events for each in others.values()) > MOST_EVENTS:
            del others[next(iter(others))]
        self._kept = others

    def count(self, key: Hashable, was_followed: bool) -> None:
        if kept := self._kept.get(key):
            kept.misses = 0 if was_followed else kept.misses + 1
