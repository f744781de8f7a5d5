"""Follows a `Tape` for as long as the program does what it did before."""

from collections.abc import Callable
from typing import Any

from winoconv.torch.deferral.node import Node
from winoconv.torch.deferral.placeholder import Placeholder
from winoconv.torch.deferral.spares import reuse_in
from winoconv.torch.deferral.straight_code import Play, play_of
from winoconv.torch.deferral.tape import Tape


def _written(tape: Tape) -> tuple[list[Play], list[bool]]:
    """Not while recording, since many calls are never repeated."""
    reuse = reuse_in(tape.events)
    plays = [play_of(event, tape.circumstances, reuse) for event in tape.events]
    tape.plays = written = plays, [event.is_put_off for event in tape.events]
    return written


class Playback:
    """Its placeholders have no nodes until it is made to `catch_up`.

    Attributes:
        position: of the next event among `plays` and `puts_off`. The plays advance it and `time`, and work on `places`.
        handed_out: the storages that foreign code can write to.
        held: by their places, the placeholders that are to serve again.
    """

    __slots__ = ("_notes", "handed_out", "held", "places", "plays", "position", "puts_off", "time")

    def __init__(self, tape: Tape, handed_out: set[int]) -> None:
        written = tape.plays or _written(tape)
        self.plays: list[Play] = written[0]
        self.puts_off = written[1]
        self.places, self._notes, self.handed_out = tape.places.copy(), tape.notes, handed_out
        self.position = self.time = 0
        self.held: dict[int, Placeholder] = {}

    def catch_up(self) -> list[Callable[[], Any]]:
        """Gives each placeholder the node that it would have had with no tape. Returns references to them all."""
        self.held.clear()
        places = self.places
        for time, _, function, arguments, result in self._notes:
            if time >= self.time:
                break
            places[result] = function(*[places[each] for each in arguments])
        nodes = [node for node in places if type(node) is Node and type(node.placeholder()) is Placeholder]
        for node in nodes:
            node.placeholder().node = node
        return [node.placeholder for node in nodes]
