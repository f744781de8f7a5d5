"""Within a call that follows a tape, a placeholder that the program has let go stands for a later result too.

Making one for each result would add up to a tenth to the host's time.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from sys import getrefcount
from typing import Any, NamedTuple
from weakref import getweakrefcount

from winoconv.api.arrays import torch_private as private
from winoconv.torch.deferral.node import nothing
from winoconv.torch.deferral.placeholder import Placeholder
from winoconv.torch.deferral.tape import Event

_OWN_ATTRIBUTES = 2  # `owner` and `likeness`


class Reuse(NamedTuple):
    """Of a tape's placeholders, by their places."""

    earlier: dict[int, int]  # the one whose object each takes
    held: set[int]  # the values of that


def reuse_in(events: Sequence[Event]) -> Reuse:
    descriptions: dict[int, Hashable] = {}
    free: dict[Hashable, list[int]] = defaultdict(list)
    earlier = {}
    for event in events:
        for place in event.dead:
            free[descriptions[place]].append(place)
        if event.placeholder:
            place, likeness = event.placeholder
            descriptions[place] = likeness.description
            if alike := free[likeness.description]:
                earlier[place] = alike.pop()
    return Reuse(earlier, {*earlier.values()})


def is_let_go(held: dict[int, Placeholder], places: list[Any], place: int) -> bool:
    """Whether the program has done with a held one. It stays held only if the program has left no trace on it."""
    placeholder = held[place]
    is_alone = getrefcount(placeholder) == _HELD_ONLY and private.use_count(placeholder) == 1
    if is_alone and len(placeholder.__dict__) == _OWN_ATTRIBUTES:
        places[place] = nothing
        if not getweakrefcount(placeholder):
            return True
    del held[place], placeholder
    return places[place]() is None


def _count_references(held: dict[int, object]) -> int:
    """As `is_let_go` does, since Python's versions count a variable and an argument differently."""
    only = held[0]
    return getrefcount(only)


_HELD_ONLY = _count_references({0: object()})
