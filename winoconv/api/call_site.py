"""A shorter way into the plan cache, for a place that makes the same call on tensors again and again."""

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, NamedTuple
from weakref import ref

from winoconv.api import plan_cache
from winoconv.api.arrays import torch_private as private
from winoconv.api.arrays.kind import chosen_executor
from winoconv.api.arrays.tensors import are_aligned
from winoconv.api.call import Call
from winoconv.api.executable import Executable
from winoconv.backends.plan import Plan
from winoconv.backends.settings import snapshot
from winoconv.reference.problem import Problem


class Ran(NamedTuple):
    problem: Problem
    plan: Plan


def conditions() -> Hashable:
    """What the plan cache's answer depends on, besides a call and its tensors."""
    return snapshot(), chosen_executor.get(), private.is_deterministic()


def likeness_test(earlier: Collection[Any]) -> Callable[[Collection[Any]], bool] | None:
    """Whether the plan cache would give plain tensors the answers that it now gives these; None if it cannot tell.

    Describing tensors for a key takes most of a look-up's time. PyTorch compares them with earlier ones far faster.
    """
    if not are_aligned(earlier):
        return None
    count, are_alike, then = len(earlier), private.likeness_test(*earlier), conditions()

    def test(tensors: Collection[Any]) -> bool:
        return len(tensors) == count and conditions() == then and are_alike(*tensors) and are_aligned(tensors)

    return test


class Answer(NamedTuple):
    """One of the plan cache's, for as long as the cache holds it."""

    call: Call
    holds_for: Callable[[Collection[Any]], bool]  # of plain tensors, whose names follow from their number
    executable: Callable[[], Executable | None]
    ran: Ran


class CallSite:
    """Remembers the last answer, if that can serve again, and what ran."""

    def __init__(self) -> None:
        self.answer: Answer | None = None
        self.latest: Ran | None = None

    def executable_for(self, call: Call, tensors: Mapping[str, Any]) -> Executable:
        given, answer = tensors.values(), self.answer
        if answer and call == answer.call and answer.holds_for(given) and (executable := answer.executable()):
            self.latest = answer.ran
            return executable
        executable = plan_cache.executable_for(call, tensors)
        self.latest = ran = Ran(executable.problem, executable.plan)
        if executable.call == call and (test := likeness_test(given)):  # the call then holds no list
            self.answer = Answer(call, test, ref(executable), ran)
        return executable
