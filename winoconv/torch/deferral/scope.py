"""Sees every operation of one call of a model, and follows the tape of a like call for as long as it can."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from winoconv.api.arrays import torch_private as private
from winoconv.api.call import Call
from winoconv.reference.errors import ProblemError
from winoconv.torch.deferral import rules
from winoconv.torch.deferral.agenda import END, Agenda
from winoconv.torch.deferral.evaluation import Layer
from winoconv.torch.deferral.operations import DEVICE_QUESTIONS, HANDS_OUT_MEMORY, ONLY_READ, QUESTIONS
from winoconv.torch.deferral.placeholder import Placeholder, placeholders_in
from winoconv.torch.deferral.playback import Playback
from winoconv.torch.deferral.recorder import Doer, Recorder
from winoconv.torch.deferral.tape import DEPARTS, Tape
from winoconv.torch.spelling import FUNCTIONS, functional_call


class Scope(TorchFunctionMode):
    """An operation is one of four things. A question about a shape is answered. One that has a rule may be put off.
    One that is known only to read runs on revealed arguments. Any other might write, so all pending work runs first.

    Attributes:
        agenda: decides, and holds what is pending, whenever no tape is followed.
        has_followed: its tape to the end.
        recorded: the call's own tape, if it was to make one and could.
    """

    def __init__(self, functional: Layer, host_load: float, tape: Tape | None, records: bool) -> None:
        """`functional` runs the convolutions that belong to no layer."""
        super().__init__()
        self.lock = threading.RLock()
        self.agenda = Agenda(self, Recorder() if records else Doer(), host_load)
        self.has_followed = False
        self.recorded: Tape | None = None
        self._functional, self._playback = functional, Playback(tape, self.agenda.handed_out) if tape else None
        self._thread, self._callbacks = threading.get_ident(), private.compile_callbacks()
        self.agenda.has_convolved = self.agenda.has_chained = tape is not None

    @staticmethod
    def current() -> "Scope | None":
        return private.function_mode(Scope)

    def __enter__(self) -> "Scope":
        self._callbacks.append(self._meet_compiler)
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        """After an error, such as a lack of memory, what cannot be computed stays a placeholder that tries again."""
        agenda = self.agenda
        agenda.is_aside = True  # Ctrl-C at the wrong moment makes PyTorch leave a mode on its stack
        super().__exit__(kind, error, traceback)  # type: ignore[no-untyped-call]
        with suppress(ValueError):  # resetting Dynamo empties the list
            self._callbacks.remove(self._meet_compiler)
        try:
            with self.lock, suppress(*[Exception] * (error is not None)):
                if error is not None:
                    self.leave_tapes()
                self.has_followed = self._follows(END, None, ())
                if not self.has_followed:
                    self.recorded = agenda.finish()
        finally:
            self._playback = None
            agenda.close()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or self.agenda.is_aside:
            return func(*args, **kwargs)
        if func in rules.RULES:
            with self.lock:
                if not (playback := self._playback):
                    result = self.agenda.put_off(func, args, kwargs)
                elif not playback.puts_off[playback.position]:
                    result = None
                elif (result := self._play(playback, func, kwargs, args)) is DEPARTS:
                    result = self.agenda.put_off(func, args, kwargs)
                elif result is None:
                    result = args[0]
        elif func in QUESTIONS:
            if type(args[0]) is Placeholder and (likeness := getattr(args[0], "likeness", None)):  # see `Owner.lock`
                args = (likeness.on_device if func in DEVICE_QUESTIONS else likeness.meta, *args[1:])
            return func(*args, **kwargs)
        elif func in FUNCTIONS:
            result = self.convolve(self._functional, *functional_call(self._functional.accuracy, func, args, kwargs))
        else:
            result = None
        return self._run_now(func, args, kwargs) if result is None else result

    def convolve(self, layer: Layer, rank: int, x: Any, w: Any, bias: Any, call: Call) -> Tensor | None:
        """None if it is to run now."""
        if self.agenda.is_aside:
            return None
        try:
            hash(call)
        except TypeError:  # the program may go on to change a list
            try:
                call = call.frozen()
            except ProblemError:
                return None
        with self.lock:
            if type(w) is Placeholder or type(bias) is Placeholder:
                with private.without_functions():
                    self._before_running(torch.convolution, (w, bias), may_write=False)
            if playback := self._playback:
                if not playback.puts_off[playback.position]:
                    if self._follows(layer, None, placeholders_in((x, w, bias))):
                        return None
                elif (result := self._play(playback, layer, (rank, call), (x, w, bias))) is not DEPARTS:
                    return result
            if not (isinstance(x, Tensor) and isinstance(w, Tensor) and (bias is None or isinstance(bias, Tensor))):
                return None
            with private.without_functions():
                return self.agenda.convolve(layer, rank, x, w, bias, call)

    def _run_now(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        may_write = func not in ONLY_READ or bool(kwargs and (kwargs.get("inplace") or kwargs.get("out") is not None))
        self._before_running(func, (args, kwargs) if kwargs else args, may_write)
        if func in HANDS_OUT_MEMORY and private.is_in_memory(args[0]):
            self.agenda.handed_out.add(private.storage_id(args[0].untyped_storage()))
        result = func(*args, **kwargs)
        self.agenda.makers[id(result)] = func
        return result

    def unwatched(self, method: Callable[..., Any], module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Calls it with nothing pending, and at no cost for each operation. This must be the innermost mode."""
        self._before_running(type(module), (args, kwargs), may_write=True)
        with private.without_innermost_function_mode():
            return method(module, *args, **kwargs)

    def _before_running(self, func: Any, arguments: Any, may_write: bool) -> None:
        found = placeholders_in(arguments)  # a mode's `types` leaves some out, such as a value assigned to `.data`
        with self.lock:
            if not (self._playback and self._follows(None, may_write, found)):
                self.agenda.make_ready(func, found, may_write)

    def _follows(self, operation: Any, details: Any, placeholders: Sequence[Placeholder]) -> bool:
        """Plays an event that runs now, or else leaves the tape."""
        playback = self._playback
        return playback is not None and self._play(playback, operation, details, placeholders) is not DEPARTS

    def _play(self, playback: Playback, operation: Any, details: Any, arguments: Sequence[Any]) -> Tensor | None:
        """The next event's placeholder, if it makes one. With DEPARTS or an error, it has left the tape."""
        result: Tensor | None = DEPARTS
        try:
            result = playback.plays[playback.position](playback, self, operation, details, arguments)
        finally:
            if result is DEPARTS:
                self.leave_tapes()
        return result

    def leave_tapes(self) -> None:
        """The rest of the call neither follows one nor records one."""
        playback, self._playback = self._playback, None
        with private.without_functions():
            self.agenda.take_over(playback.catch_up() if playback else [])

    def _meet_compiler(self, _: object) -> None:
        """Dynamo cannot trace a placeholder. It always traces a function anew that gets one, so this comes in time."""
        if threading.get_ident() == self._thread:
            with self.lock:
                self.leave_tapes()
                self.agenda.met_obstacle = True
                self.agenda.step_aside()

    # What a placeholder asks for when code that the scope cannot see has got hold of it.

    def settle(self) -> None:
        with self.lock:
            self.leave_tapes()
            self.agenda.settle()

    def value_for(self, placeholder: Placeholder) -> Tensor:
        with self.lock:
            self.leave_tapes()
            return self.agenda.revealed(placeholder.node)

    def turn(self, placeholder: Placeholder) -> None:
        with self.lock:
            self.leave_tapes()
            self.agenda.turn([placeholder])
