"""Chooses a solver and config from records, the picker and estimates: nothing is allocated, compiled or run."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from winoconv.backends.device import Device
from winoconv.backends.plan import FunctionCall, Plan
from winoconv.backends.support.caller import warn_caller
from winoconv.reference.errors import NotApplicableError
from winoconv.reference.problem import Problem
from winoconv.solvers import registry
from winoconv.solvers.choice.lookup import Lookup, Tier
from winoconv.solvers.choice.policy import Policy
from winoconv.solvers.picker import ranking
from winoconv.solvers.records import configs
from winoconv.solvers.records.records import Record
from winoconv.solvers.request import Candidate, Request
from winoconv.solvers.solver import Options, Solver


class SlowFallbackWarning(UserWarning):
    """Only `naive` can run a problem."""


class RecordedFaultWarning(UserWarning):
    """A plan runs although a record says that it failed, since nothing else can."""


@dataclass(frozen=True, slots=True)
class Offer:
    """One solver's answer: its plan with the lowest estimate, or the reasons why it has none."""

    solver: Solver
    plan: Plan | None
    reasons: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Choice:
    plan: Plan
    by: str  # "user database", "shipped records", "nearest device", "picker" or "cost model"
    why: str
    record: Record | None = None  # the measurement that decided


class Selection:
    """All that can be said of one problem without running it. Solvers are asked and planned only as needed."""

    def __init__(self, problem: Problem, device: Device, options: Options, policy: Policy | None = None) -> None:
        self.request = Request(problem, device, options)
        self.policy = policy or Policy.from_environment()
        self.lookup = Lookup(self.request, self.policy)
        self.ignored: dict[Record, str] = {}  # the records that `choice` passed over, and why
        self._predictions: dict[str | None, Choice | None] = {}

    def choose(self, solver: str | int | None = None) -> Choice:
        """`choice`, but it raises if there is none and warns if only `naive` is left."""
        choice, request = self.choice(solver), self.request
        if choice is None:
            raise self._refusal(solver)
        if solver is None and choice.plan.solver == registry.NAIVE.name:
            message = f"only the slow naive solver can run {request.problem} on {request.device}:\n{self._reasons()}"
            warn_caller(message, SlowFallbackWarning)
        return choice

    def choose_to_run(self, solver: str | int | None = None) -> Choice:
        """`choose`, but where only recorded faults bar every plan, it warns and takes one: `naive`'s if it may."""
        try:
            return self.choose(solver)
        except NotApplicableError:
            request = self.request
            unbarred = Selection(
                request.problem, request.device, request.options, replace(self.policy, user_records=False)
            )
            choice = unbarred.choice(registry.NAIVE.name if solver is None else solver) or unbarred.choice(solver)
            if choice is None:
                raise
        message = f"{choice.plan.solver} runs {request.problem} on {request.device} for want of another plan, although"
        warn_caller(f"{message} {self.lookup.fault(choice.plan)}", RecordedFaultWarning)
        return choice

    def choice(self, solver: str | int | None = None) -> Choice | None:
        """The fastest record that still holds, else the best prediction; among all solvers or from the one named."""
        name = None if solver is None else registry.lookup(solver).name
        for tier in self.lookup.tiers():
            if choice := self._recorded(tier, name):
                return choice
        return self.predicted(name)

    def predicted(self, name: str | None = None) -> Choice | None:
        """What the picker or the cost model would take."""
        if name not in self._predictions:
            self._predictions[name] = self._predict(name)
        return self._predictions[name]

    def survey(self, choice: Choice | None = None) -> list[Offer]:
        """Every solver's answer, in the registry's order. The solver of `choice` answers with that plan."""
        return [
            Offer(solver, choice.plan) if choice and choice.plan.solver == solver.name else self._offer(solver)
            for solver in registry.solvers()
        ]

    def candidates(self, solver: str | int | None = None) -> list[Plan]:
        """Every plan that may run, by estimate and with `naive` last. A named solver has one, or raises."""
        estimated = self._estimated(None if solver is None else registry.lookup(solver).name)
        plans = sorted(self.admitted(estimated), key=lambda plan: (plan.solver == registry.NAIVE.name, plan.seconds))
        if solver is not None and not plans:
            raise self._refusal(solver)
        return plans

    def plans(self, name: str | None, is_wanted: Callable[[str, Any], bool]) -> Iterator[Plan]:
        """Of those, the ones whose solver's name and config are wanted, planned one at a time."""
        wanted = (each for each in self._estimated(name) if is_wanted(each.solver.name, each.config))
        return self.admitted(sorted(wanted, key=lambda candidate: candidate.seconds))

    def for_any_size(self) -> "Selection":
        """The same problem, with plans whose kernels count on no alignment of its images."""
        return self._asking(any_size=True, every_config=False)

    def with_every_config(self, any_size: bool) -> "Selection":
        """Solvers also offer the configs that they can run, but would drop as unlikely to win."""
        return self._asking(any_size, every_config=True)

    def forecasts(self) -> dict[Candidate, float]:
        """The seconds by which candidates are ranked."""
        ranked = self._ranked(self._estimated(None))
        return {each: ranked.scores.get(each, each.seconds) for each in ranked.order}

    def admitted(self, candidates: Sequence[Candidate]) -> Iterator[Plan]:
        """The plans of those that may run."""
        return (plan for plan in map(self.request.plan, candidates) if not self._objection(plan))

    def _asking(self, any_size: bool, every_config: bool) -> "Selection":
        other, request = copy.copy(self), self.request
        other.request = Request(request.problem, request.device, request.options, any_size, every_config)
        other._predictions = {}
        return other

    def _recorded(self, tier: Tier, name: str | None) -> Choice | None:
        """The tier's fastest usable record, if its times are a fair contest.

        They are not if solvers were left out, the workspace was scarcer or a faster record has gone stale. Then the
        runner-up could be any amount slower than an untimed plan, so it must have beaten the predicted one.
        """
        records = [record for record in tier.records if name in (None, record.solver)]
        limit = self.request.options.workspace_limit
        is_fair = any((name or record.contested) and record.workspace_limit >= limit for record in records)
        for record in records:
            if record.solver == registry.NAIVE.name and name is None and self._has_better_than_naive():
                continue
            if reason := self._exclusion(record.solver):
                self.ignored[record] = reason
            elif isinstance(plan := self.lookup.plan_of(record), str):
                self.ignored[record], is_fair = plan, False
            elif reason := self._objection(plan) or self._unverified(record, plan):
                self.ignored[record] = reason
            elif is_fair or self._includes_prediction(records, name):
                why = f"measured {(record.seconds or 0) * 1e6:.1f} us on {record.device}"
                why += " for the bare convolution" * (record.problem != self.request.problem)
                return Choice(plan, tier.name, why, record)
            else:
                self.ignored[record] = "it has not been timed against the plan that is predicted to be the fastest"
                break
        return None

    def _unverified(self, record: Record, plan: Plan) -> str | None:
        """A record of the bare convolution says nothing of the steps that a plugin's function applies itself."""
        posed = (step.problem for step in plan.steps if isinstance(step, FunctionCall))
        if any(problem != record.problem != self.request.problem for problem in posed):
            return "Find has verified the function only without these fused steps"
        return None

    def _has_better_than_naive(self) -> bool:
        predicted = self.predicted()
        return predicted is not None and predicted.plan.solver != registry.NAIVE.name

    def _includes_prediction(self, records: Sequence[Record], name: str | None) -> bool:
        predicted = self.predicted(name)
        if predicted and predicted.plan.solver == registry.NAIVE.name:  # Find never races the last resort
            return True
        wanted = predicted and (predicted.plan.solver, configs.encode(predicted.plan.config))
        same = (record for record in records if (record.solver, record.config) == wanted)
        return any(isinstance(self.lookup.plan_of(record), Plan) for record in same)

    def _predict(self, name: str | None) -> Choice | None:
        estimated = self._estimated(name)
        unknown = [candidate for candidate in estimated if not candidate.solver.has_estimates]
        ranked = self._ranked(estimated)
        for candidate in [*ranked.order, *(each for each in estimated if each.solver is registry.NAIVE)]:
            if not self._objection(plan := self.request.plan(candidate)):
                return Choice(plan, *ranked.credit(candidate))
        last = next(self.admitted(unknown), None)
        return Choice(last, "cost model", "it has no estimate, but no other solver is left") if last else None

    def _estimated(self, name: str | None) -> list[Candidate]:
        asked = (each for each in registry.solvers() if name in (None, each.name) and not self._exclusion(each.name))
        return [candidate for solver in asked for candidate in self.request.candidates(solver)]

    def _ranked(self, estimated: Sequence[Candidate]) -> ranking.Ranking:
        tiled = [each for each in estimated if each.solver.has_estimates and each.solver is not registry.NAIVE]
        return ranking.rank(self.request, tiled, ranking.model_for(self.request.device) if self.policy.picker else None)

    def _exclusion(self, name: str) -> str | None:
        """Why a solver is not even asked."""
        solver = next((solver for solver in registry.solvers() if solver.name == name), None)
        withdrawal = registry.withdrawal(solver, self.request.device.arch) if solver else None
        return self.policy.disabled.get(name) or withdrawal

    def _objection(self, plan: Plan) -> str | None:
        if plan.workspace_bytes > (limit := self.request.options.workspace_limit):
            return f"needs {plan.workspace_bytes} bytes of workspace, over the limit of {limit}"
        return plan.refusal or self.lookup.fault(plan)

    def _offer(self, solver: Solver) -> Offer:
        exclusion = self._exclusion(solver.name)
        if reasons := (exclusion,) if exclusion else self.request.objections(solver):
            return Offer(solver, None, reasons)
        candidates = self.request.candidates(solver)
        if plan := next(self.admitted(candidates), None):
            return Offer(solver, plan)
        smallest = min(map(self.request.plan, candidates), key=lambda plan: plan.workspace_bytes, default=None)
        return Offer(solver, None, ((smallest and self._objection(smallest)) or "has no config",))

    def _refusal(self, solver: str | int | None) -> NotApplicableError:
        where = f"{self.request.problem} on {self.request.device}"
        if solver is None:
            return NotApplicableError(f"no solver can run {where}:\n{self._reasons()}")
        offer = self._offer(registry.lookup(solver))
        listed = "".join(f"  - {reason}\n" for reason in offer.reasons)
        able = ", ".join(each.solver.name for each in self.survey() if each.plan) or "none"
        return NotApplicableError(f"{offer.solver.name} cannot run {where}:\n{listed}Solvers that can: {able}.")

    def _reasons(self) -> str:
        return "\n".join(
            f"  - {each.solver.name}: {'; '.join(each.reasons)}" for each in self.survey() if not each.plan
        )


def choose(problem: Problem, device: Device, options: Options, solver: str | int | None = None) -> Plan:
    return Selection(problem, device, options).choose(solver).plan


def survey(problem: Problem, device: Device, options: Options) -> list[Offer]:
    return Selection(problem, device, options).survey()


def candidates(problem: Problem, device: Device, options: Options, solver: str | int | None = None) -> list[Plan]:
    return Selection(problem, device, options).candidates(solver)
