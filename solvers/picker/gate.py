"""Judges a picker against the cost model, on layer shapes that it was not trained on."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from winoconv.solvers.picker.cases import Case
from winoconv.solvers.picker.model import Model
from winoconv.solvers.picker.ranking import Ranking, rank, reordered
from winoconv.solvers.request import Candidate

FEWEST_PROBLEMS = 5  # held out, on which a solver's model must have spoken
CLOSE = 1.5
NOISE = 0.003  # of the mean choice; a smaller gain from dropping a model is chance


class Score(NamedTuple):
    """Of the ratios of the chosen plan's time to the tuned best."""

    geometric_mean: float
    share_close: float  # of those that are at most `CLOSE`
    worst: float
    unmeasured: int  # problems whose first choice has no time, so that the next one stood in


class Verdict(NamedTuple):
    solver: str
    is_kept: bool
    reason: str
    problems: int


@dataclass(frozen=True, slots=True)
class Evaluation:
    problems: int
    cost_model: Score
    picker: Score  # as it was given
    gated: Score  # with only the models that are kept
    verdicts: list[Verdict]
    kept: Model


def held_out(model: Model, cases: Sequence[Case]) -> list[Case]:
    seen = set(model.trained_shapes)
    return [case for case in cases if case.shape not in seen]


def evaluate(model: Model, cases: Sequence[Case]) -> Evaluation:
    """`cases` are held out, and not empty. A solver's model is kept only if all of this holds:

    - it predicts the solver's times better than the cost model does;
    - the picker's choices would not be clearly better without it;
    - with the models that remain, the picker's choices are better than the cost model's, and its worst is close or
      no worse than that one's.
    """
    rankings = [rank(case.request, case.candidates, model) for case in cases]

    def score(solvers: set[str]) -> Score:
        return _score(cases, [_restricted(ranking, solvers) for ranking in rankings])

    verdicts = {name: _accuracy(name, cases, rankings) for name in model.solvers}
    kept = {name for name, verdict in verdicts.items() if verdict.is_kept}
    baseline, current = score(set()), score(kept)
    while kept:
        without, name = min((score(kept - {name}), name) for name in sorted(kept))
        if without.geometric_mean * (1 + NOISE) >= current.geometric_mean:
            break
        reason = f"choices are better without it: {without.geometric_mean:.4f} against {current.geometric_mean:.4f}"
        verdicts[name], kept, current = verdicts[name]._replace(is_kept=False, reason=reason), kept - {name}, without
    if current.geometric_mean >= baseline.geometric_mean or current.worst > max(baseline.worst, CLOSE):
        figures = f"{current.geometric_mean:.4f} against {baseline.geometric_mean:.4f}"
        figures += f", and at worst {current.worst:.2f} against {baseline.worst:.2f}"
        reason = f"choices are no better than the cost model's: {figures}"
        verdicts |= {name: verdicts[name]._replace(is_kept=False, reason=reason) for name in kept}
        kept, current = set(), baseline
    gated = replace(model, solvers={name: trees for name, trees in model.solvers.items() if name in kept})
    return Evaluation(len(cases), baseline, score(set(model.solvers)), current, list(verdicts.values()), gated)


def _accuracy(solver: str, cases: Sequence[Case], rankings: Sequence[Ranking]) -> Verdict:
    ours, theirs, problems = [], [], 0
    for case, ranking in zip(cases, rankings, strict=True):
        own = [each for each in ranking.predictions if each.solver.name == solver and each in case.times]
        ours += [abs(math.log(ranking.predictions[each] / case.times[each])) for each in own]
        theirs += [abs(math.log(each.seconds / case.times[each])) for each in own]
        problems += bool(own)
    if problems < FEWEST_PROBLEMS:
        excuses = [ranking.abstentions[solver] for ranking in rankings if solver in ranking.abstentions]
        excuse = f"; it {statistics.mode(excuses)}" if excuses else ""
        return Verdict(solver, False, f"it speaks on fewer than {FEWEST_PROBLEMS} held-out problems{excuse}", problems)
    off, estimates_off = math.exp(statistics.fmean(ours)), math.exp(statistics.fmean(theirs))
    reason = f"its times are off by {off:.2f}x on average, the cost model's by {estimates_off:.2f}x"
    return Verdict(solver, off < estimates_off, reason, problems)


def _restricted(ranking: Ranking, solvers: set[str]) -> list[Candidate]:
    """The order that a picker with only these solvers' models would give."""
    scores = {each: score for each, score in ranking.scores.items() if each.solver.name in solvers}
    return reordered(ranking.order, ranking.considered, scores)


def _score(cases: Sequence[Case], orders: Sequence[Sequence[Candidate]]) -> Score:
    ratios, unmeasured = [], 0
    for case, order in zip(cases, orders, strict=True):
        place = next(place for place, each in enumerate(order) if each in case.times)
        ratios.append(case.times[order[place]] / case.best)
        limit = case.request.options.workspace_limit
        unmeasured += any(case.request.plan(each).workspace_bytes <= limit for each in order[:place])
    return Score(
        statistics.geometric_mean(ratios), statistics.fmean(each <= CLOSE for each in ratios), max(ratios), unmeasured
    )
