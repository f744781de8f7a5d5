"""Orders candidates by their estimates, corrected by the picker wherever it has the experience."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from winoconv.backends.device import Device
from winoconv.backends.support.caller import warn_caller
from winoconv.backends.support.home import data_dir
from winoconv.reference.errors import Error
from winoconv.solvers import registry
from winoconv.solvers.picker import model as stored
from winoconv.solvers.picker.features import config_features, kind_of, problem_features
from winoconv.solvers.picker.model import Model, SolverModel
from winoconv.solvers.records import configs
from winoconv.solvers.records.digests import is_same_revision
from winoconv.solvers.records.keys import parse_key
from winoconv.solvers.records.records import device_name
from winoconv.solvers.request import Candidate, Request

SHIPPED = Path(__file__).parent  # models lie beside this file, named as `user_path` names them
MARGIN = 1.0  # a size may be twice the largest that was trained on, or half the smallest
# Tuning times few configs far above their solver's lowest estimate, so the trees know least about those. A prediction
# counts as higher by this power of that ratio.
CAUTION = 0.3


class PickerWarning(UserWarning):
    """A stored picker cannot be read, so the cost model chooses."""


@dataclass(frozen=True, slots=True)
class Ranking:
    order: list[Candidate]
    predictions: dict[Candidate, float] = field(default_factory=dict)  # seconds, where the picker spoke
    abstentions: dict[str, str] = field(default_factory=dict)  # by solver, why it did not
    considered: int = 0  # how many, from the start of `order`, were within the picker's reach
    scores: dict[Candidate, float] = field(default_factory=dict)  # the predictions with `CAUTION`, which set the order

    def credit(self, winner: Candidate) -> tuple[str, str]:
        """Who chose, and why."""
        estimate = f"{winner.seconds * 1e6:.1f} us"
        by_reason: dict[str, list[str]] = {}
        for solver, reason in self.abstentions.items():
            by_reason.setdefault(reason, []).append(solver)
        if not self.predictions:
            return "cost model", f"the lowest estimate, {estimate}" + f"; the picker {'; '.join(by_reason)}" * bool(
                by_reason
            )
        if winner in self.predictions:
            why = f"the best prediction, {self.predictions[winner] * 1e6:.1f} us from an estimate of {estimate}"
        else:
            why = f"its predictions for the others are above this one's estimate of {estimate}"
        return "picker", "; ".join([why, *(f"for {', '.join(names)} it {each}" for each, names in by_reason.items())])


def rank(request: Request, candidates: Sequence[Candidate], model: Model | None) -> Ranking:
    """The model only reorders: it can bring in no candidate of its own."""
    order = sorted(candidates, key=lambda candidate: candidate.seconds)
    if not order:
        return Ranking(order)
    if model is None or model.device != device_name(request.device):
        return Ranking(order, abstentions={order[0].solver.name: f"has no model for {device_name(request.device)}"})
    near = [candidate for candidate in order if 0 < candidate.seconds <= model.reach * order[0].seconds]
    by_solver: dict[str, list[Candidate]] = {}
    for candidate in near:
        by_solver.setdefault(candidate.solver.name, []).append(candidate)
    shared, kind = problem_features(request), kind_of(request)
    predictions: dict[Candidate, float] = {}
    scores: dict[Candidate, float] = {}
    abstentions = {}
    for name, own in by_solver.items():
        trees = model.solvers.get(name)
        reason = _inexperience(trees, shared, kind, own) or _drift(model, name, request.device) if trees else None
        if trees is None or reason:
            abstentions[name] = f"abstains: {reason or 'it has no model of the solver'}"
            continue
        known = [each for each in own if trees.tabulate.knows(each.config)]  # a newer kind keeps its estimate
        factors = trees.corrections(trees.tabulate(request, shared, known))
        predictions |= {each: each.seconds * factor for each, factor in zip(known, factors.tolist(), strict=True)}
        scores |= {each: predictions[each] * (each.seconds / own[0].seconds) ** CAUTION for each in known}
    return Ranking(reordered(order, len(near), scores), predictions, abstentions, len(near), scores)


def reordered(order: list[Candidate], considered: int, scores: dict[Candidate, float]) -> list[Candidate]:
    """The first `considered` go by their scores, or by their estimates where they have none."""
    near = sorted(order[:considered], key=lambda each: (scores.get(each, each.seconds), each.seconds))
    return near + order[considered:]


def user_path(device: str) -> Path:
    """Where `winoconv picker train` puts the model of a device such as "sm_90:132"."""
    return data_dir() / "picker" / f"{device.replace(':', '-')}.json"


def model_for(device: Device) -> Model | None:
    """The user's own model of the device, else the shipped one."""
    own = user_path(device_name(device))
    for path in (own, SHIPPED / own.name):
        try:
            stamp = path.stat().st_mtime_ns
        except OSError:
            continue
        if model := _loaded(path, stamp):
            return model
    return None


@lru_cache(maxsize=8)
def _loaded(path: Path, stamp: int) -> Model | None:
    try:
        return stored.load(path)
    except (stored.ModelError, OSError) as error:
        warn_caller(str(error), PickerWarning)
        return None


def _inexperience(model: SolverModel, problem: dict[str, float], kind: str, own: Sequence[Candidate]) -> str | None:
    if kind not in model.kinds:
        return f"it has seen no {kind} problem"
    for name, (least, most) in model.ranges.items():
        if not least - MARGIN <= problem.get(name, 0.0) <= most + MARGIN:
            return f"it has seen no problem near {name} = {2 ** problem.get(name, 0.0):.0f}"
    if not any(model.tabulate.knows(each.config) for each in own):
        return f"it has seen no {min(config_features(own[0].config).keys() - model.features)}"
    return None


@lru_cache(maxsize=64)
def _drift(model: Model, name: str, device: Device) -> str | None:
    """How the solver has changed since the model was trained. The trees correct its estimates, so those count too."""
    for source, digest in model.solvers[name].sources.items():
        if not is_same_revision(digest, [source]):
            return f"{source} has been revised since it was trained"
    solver = registry.lookup(name)
    for probe in model.solvers[name].probes:
        try:
            problem, options = parse_key(probe["key"])
            request = Request(problem, device, options)
            config = configs.decode(probe["config"], request.configs(solver))
        except (Error, ValueError):
            config = None
        if config is None or not math.isclose(
            request.candidate(solver, config).seconds, probe["seconds"], rel_tol=1e-3
        ):
            return "the cost model has changed since it was trained"
    return None
