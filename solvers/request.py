"""A problem as solvers see it, and their answers. Nothing here knows of records or of what has been switched off."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from winoconv.backends.device import Device
from winoconv.backends.plan import Clear, Plan, Pointer, Step
from winoconv.backends.support.singletons import Singletons
from winoconv.backends.workload import workload_of
from winoconv.reference.dtypes import ITEM_BYTES
from winoconv.reference.problem import Problem
from winoconv.solvers.solver import Options, Planner, Solver
from winoconv.solvers.unfused import Unfused


class Candidate(NamedTuple):
    """A config that has been estimated, but not yet planned."""

    solver: Solver
    config: Any
    seconds: float


class Request:
    """Reduces a problem to a task, completes the plans made for that, and asks no solver the same thing twice."""

    def __init__(
        self, problem: Problem, device: Device, options: Options, any_size: bool = False, every_config: bool = False
    ) -> None:
        options = replace(options, accuracy=options.accuracy_for(problem.dtype))
        self.problem, self.device, self.options = problem, device, options
        self.any_size, self.every_config = any_size, every_config
        self._unfused = Singletons(self._make_unfused)
        self._whole = whole = workload_of(problem)
        self._has_prologue = problem.prologue is not None
        self.task = self._unfused["any layout", True, True].task
        self._clearing: tuple[Step, ...] = ()
        if problem.direction == "wrw" and (problem.batch == 0 or self.task.work.taps < whole.taps):
            self._clearing = (Clear(Pointer("out"), math.prod(problem.weight_shape) * ITEM_BYTES[problem.dtype]),)
        self._objections: dict[str, tuple[str, ...]] = {}
        self._configs: dict[str, list[Any]] = {}
        self._candidates: dict[str, list[Candidate]] = {}
        self._plans: dict[tuple[str, Any], Plan] = {}

    def objections(self, solver: Solver) -> tuple[str, ...]:
        if solver.name not in self._objections:
            planner, own = solver.planner(self.device), self._for(solver)
            elsewhere = f"runs only on {'the CPU' if self.device.is_gpu else 'GPUs'}"
            self._objections[solver.name] = (
                (*own.objections(), *planner.objections(own.task)) if planner else (elsewhere,)
            )
        return self._objections[solver.name]

    def configs(self, solver: Solver) -> list[Any]:
        """None if the solver objects."""
        if solver.name not in self._configs:
            task = self._for(solver).task
            self._configs[solver.name] = [] if self.objections(solver) else [*self._planner(solver).configs(task)]
        return self._configs[solver.name]

    def candidate(self, solver: Solver, config: Any) -> Candidate:
        own = self._for(solver)
        return Candidate(solver, config, self._planner(solver).estimate(own.task, config) + own.epilogue_seconds)

    def candidates(self, solver: Solver) -> list[Candidate]:
        """By estimate."""
        if solver.name not in self._candidates:
            estimated = [self.candidate(solver, config) for config in self.configs(solver)]
            self._candidates[solver.name] = sorted(estimated, key=lambda candidate: candidate.seconds)
        return self._candidates[solver.name]

    def plan(self, candidate: Candidate) -> Plan:
        """It may need more workspace than the options allow."""
        solver, config, seconds = candidate
        if (solver.name, config) not in self._plans:
            own, is_empty = self._for(solver), self.problem.batch == 0
            plan = Plan(()) if is_empty else self._planner(solver).plan(own.task, config)
            plan = replace(plan, steps=self._clearing + plan.steps, solver=solver.name, config=config, seconds=seconds)
            self._plans[solver.name, config] = plan if is_empty else own.around(plan)
        return self._plans[solver.name, config]

    def _for(self, solver: Solver) -> Unfused:
        """Solvers that want the same share a task, and with it their notes."""
        reads = solver.reads if self._has_prologue else "any layout"
        return self._unfused[reads, solver.fuses(self._whole.epilogue, self.device), solver.adds_bias]

    def _make_unfused(self, wants: tuple[str, bool, bool]) -> Unfused:
        return Unfused(self.problem, self.device, self.options, *wants, self.any_size, self.every_config)

    def _planner(self, solver: Solver) -> Planner[Any]:
        planner = solver.planner(self.device)
        assert planner
        return planner
