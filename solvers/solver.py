"""What a solver is, and what it is asked."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Protocol, TypeVar

from winoconv.backends.device import Device
from winoconv.backends.plan import Plan, Pointer
from winoconv.backends.workload import BoundEpilogue, Workload
from winoconv.reference.problem import Problem

ACCURACIES = ("strict", "default", "tf32", "fast")
DEFAULT_WORKSPACE_LIMIT = 1 << 30

Config = TypeVar("Config")
Answer = TypeVar("Answer")
Rest = ParamSpec("Rest")


@dataclass(frozen=True, slots=True)
class Options:
    accuracy: str = "default"
    deterministic: bool = False
    prepared: bool = False  # the filter is kept, so work on it alone belongs in the plan's preparation
    workspace_limit: int = DEFAULT_WORKSPACE_LIMIT

    def accuracy_for(self, dtype: str) -> str:
        """For other types than fp32, "tf32" means the default and shares its records."""
        return "default" if self.accuracy == "tf32" and dtype != "float32" else self.accuracy


@dataclass(frozen=True, slots=True)
class Task:
    """The workload is never empty and has no dead taps."""

    work: Workload
    device: Device
    options: Options
    reserved: int = 0  # bytes at the start of the workspace that a wrapper has taken
    is_transposed: bool = False  # a prologue has given the image channels last and padded groups, as a wrapper asked
    every_config: bool = False  # also those that are unlikely to win, since their kernels may have been compiled
    origin: Problem | None = field(default=None, compare=False)  # see `problem`; a wrapper's inner task has none
    notes: dict[Any, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    @property
    def problem(self) -> Problem:
        """The same work in the user's terms, for plugins: without the steps that run as passes around the solver."""
        assert self.origin
        return self.origin

    @property
    def pointers(self) -> dict[str, Pointer]:
        """Where the packed arrays of `problem` are: "a", "b", "out", and those of its `fused_shapes`."""
        is_staged = "staged" in (self.work.x.data.buffer, self.work.y.data.buffer)
        others = {name: Pointer(name) for name in ("b", "out", *self.problem.fused_shapes)}
        return {"a": Pointer("staged" if is_staged else "a"), **others}


def once_per_task(function: Callable[Concatenate[Task, Rest], Answer]) -> Callable[Concatenate[Task, Rest], Answer]:
    """Keeps the answer with the task, for a planner is asked about each of its configs."""

    def remembering(task: Task, /, *args: Rest.args, **kwargs: Rest.kwargs) -> Answer:
        key = function, *args, *kwargs.items()
        if key not in task.notes:
            task.notes[key] = function(task, *args, **kwargs)
        answer: Answer = task.notes[key]
        return answer

    return remembering


class Planner(Protocol, Generic[Config]):
    """An algorithm on one kind of device. It launches and allocates nothing.

    A config is a frozen dataclass of ints, strings and booleans, and holds only real choices.
    """

    def objections(self, task: Task) -> Iterator[str]:
        """Why it cannot run the task, as in "needs stride 1, got (2, 2)". No objection means that it applies."""

    def configs(self, task: Task) -> Iterator[Config]:
        """Every config that keeps the task's accuracy. The caller drops those whose plan needs too much workspace."""

    def estimate(self, task: Task, config: Config) -> float:
        """Seconds. This runs for every config, so it must cost far less than planning."""

    def plan(self, task: Task, config: Config) -> Plan: ...


def plain_epilogues(epilogue: BoundEpilogue, device: Device) -> bool:
    return epilogue.steps.is_plain


def any_epilogue_on_a_gpu(epilogue: BoundEpilogue, device: Device) -> bool:
    """For kernels that use `epilogue.h`. With one channel, their vectors may reach from an image into the next."""
    if not device.is_gpu:
        return epilogue.steps.is_plain
    return epilogue.channels > 1 or not epilogue.steps.bias_per_image


@dataclass(frozen=True, slots=True)
class Solver:
    id: int  # stable, and from 1000: smaller ones are MIOpen's
    name: str
    algorithm: Literal["GEMM", "Direct", "Winograd", "ImplicitGEMM"]  # MIOpen's classes
    summary: str
    aliases: tuple[str, ...] = ()
    cpu: Planner[Any] | None = None
    gpu: Planner[Any] | None = None
    wraps: str | None = None  # the solver that does its arithmetic; it is withdrawn and switched off with that one
    sizes_at_run_time: bool = True  # batch and image sizes are its kernels' arguments, so a new one seldom compiles
    fuses: Callable[[BoundEpilogue, Device], bool] = plain_epilogues  # any other epilogue runs as a pass after it
    reads: Literal["any layout", "channels last", "padded channels last"] = "any layout"  # what a prologue writes
    adds_bias: bool = True  # one for each channel, also where it does not fuse the rest of the epilogue
    has_estimates: bool = True  # if not, Find always tries it, and until then it is chosen only by name

    @property
    def labels(self) -> tuple[str, ...]:
        """All that it answers to."""
        return (str(self.id), self.name, *self.aliases)

    def __hash__(self) -> int:
        return self.id

    def planner(self, device: Device) -> Planner[Any] | None:
        return self.gpu if device.is_gpu else self.cpu
