"""Spares a model the compiling of new kernels at a new size, where those that the process has come near the best.

A model has dozens of layers, so a budget for each (`variants.py`) would still compile at nearly every size. That stalls
it for a second or two, to gain a few percent of some milliseconds.
"""

from collections import defaultdict
from contextvars import ContextVar

from winoconv.backends.device import Device
from winoconv.backends.plan import Plan
from winoconv.solvers.choice.selection import Choice, Selection
from winoconv.solvers.choice.stock import Stock

NEAR_FACTOR, NEAR_SECONDS = 1.25, 20e-6  # a plan may be predicted at so many times the best, and so much more

is_sparing: ContextVar[bool] = ContextVar("winoconv.is_sparing", default=False)
stocks: dict[Device, Stock] = defaultdict(Stock)  # of all layers


def spare_plan(selection: Selection, choice: Choice) -> Plan:
    """The best near one that compiles nothing, or else that of `choice`."""
    stock = stocks[selection.request.device]
    if stock.has(choice.plan):
        return choice.plan
    widened = [selection.with_every_config(any_size) for any_size in (False, True)]
    forecasts = [(seconds, each, candidate) for each in widened for candidate, seconds in each.forecasts().items()]
    forecasts.sort(key=lambda forecast: forecast[0])
    for seconds, each, candidate in forecasts:
        if seconds > NEAR_FACTOR * forecasts[0][0] + NEAR_SECONDS:
            break
        if stock.knows(candidate.solver.name, candidate.config):
            for plan in filter(stock.has, each.admitted([candidate])):
                return plan
    return choice.plan
