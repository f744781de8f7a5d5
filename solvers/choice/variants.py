"""Bounds the compiling that a layer causes when it meets many batch and image sizes.

A variant is a plan that brought a kernel which the layer had not used before. The first few are the best for their
sizes. Later ones count on no alignment, so that they suit every size, and in the end the layer only reuses what it has.
"""

from collections.abc import Hashable
from dataclasses import fields

from winoconv.backends.plan import Plan
from winoconv.solvers import registry
from winoconv.solvers.choice.selection import Choice, Selection
from winoconv.solvers.choice.sparing import is_sparing, spare_plan, stocks
from winoconv.solvers.choice.stock import Stock

TAILORED = 3  # variants that are made for their own size
WANTED = 5  # after these, a variant is made only if no kernel that the layer has can run the size
WORTH_COMPILING = 1.15  # how much slower than a new variant a known one may be estimated, after the tailored ones
MOST_LAYERS = 4096

_layers: dict[Hashable, Stock] = {}


def budgeted_plan(selection: Selection, choice: Choice, solver: str | int | None = None) -> Plan:
    """The plan of `choice`, or one nearly as good that needs less compiling. Asking changes nothing.

    The answer depends on the plans that were adopted before, so a deterministic call gets none but `choice`'s. A
    measured plan is worth its kernels.
    """
    if is_sparing.get() and solver is None and _has_budget(selection, choice):
        return spare_plan(selection, choice)
    layer = _layers.get(_layer_key(selection, solver)) if _has_budget(selection, choice) else None
    if layer is None or layer.variants < TAILORED or layer.has(choice.plan):
        return choice.plan

    general, name = selection.for_any_size(), None if solver is None else registry.lookup(solver).name
    known = [next(filter(layer.has, each.plans(name, layer.knows)), None) for each in (selection, general)]
    reused = min(filter(None, known), key=lambda plan: plan.seconds, default=None)
    if reused and layer.variants >= WANTED:
        return reused
    new = (general.predicted(name) or choice).plan
    return reused if reused and reused.seconds <= WORTH_COMPILING * new.seconds else new


def adopted_plan(selection: Selection, choice: Choice, solver: str | int | None = None) -> Plan:
    """`budgeted_plan` for a call that will run it, so that its kernels count against the layer's budget."""
    plan = budgeted_plan(selection, choice, solver)
    if _has_budget(selection, choice):
        if len(_layers) >= MOST_LAYERS:
            _layers.clear()
        _layers.setdefault(_layer_key(selection, solver), Stock()).add(plan)
    if selection.request.device.is_gpu:
        stocks[selection.request.device].add(plan)
    return plan


def _has_budget(selection: Selection, choice: Choice) -> bool:
    request = selection.request
    return request.device.is_gpu and not request.options.deterministic and not choice.record


def _layer_key(selection: Selection, solver: str | int | None) -> Hashable:
    request = selection.request
    settings = (getattr(request.problem, each.name) for each in fields(request.problem) if each.name != "input_shape")
    return *settings, request.device, request.options, None if solver is None else registry.lookup(solver).name
