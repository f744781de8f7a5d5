"""The plan for a call that is about to run."""

import operator
from typing import Any

from winoconv.api.arrays.kind import chosen_executor
from winoconv.backends import settings
from winoconv.backends.device import Device
from winoconv.backends.executor import Backend
from winoconv.backends.executors import executor_for, has_gpu
from winoconv.backends.plan import Plan
from winoconv.backends.support.caller import warn_caller
from winoconv.reference.errors import ProblemError
from winoconv.reference.problem import Problem
from winoconv.solvers import registry
from winoconv.solvers.choice.remembering import RememberingSelection
from winoconv.solvers.choice.selection import Choice, Selection
from winoconv.solvers.choice.variants import adopted_plan
from winoconv.solvers.gpu.subnormals import warn_of_flushed_gradients
from winoconv.solvers.solver import ACCURACIES, DEFAULT_WORKSPACE_LIMIT, Options

LOG_VARIABLES = ("WINOCONV_PERFORMANCE_LOGS", "WINOCONV_LOG_COMMANDS")


def checked_options(accuracy: Any, deterministic: Any, workspace_limit: Any, prepared: Any) -> Options:
    if accuracy not in ACCURACIES:
        raise ProblemError(f"accuracy must be one of {', '.join(ACCURACIES)}; got {accuracy!r}")
    if deterministic not in (False, True):
        raise ProblemError(f"deterministic must be True or False, got {deterministic!r}")
    return Options(accuracy, bool(deterministic), bool(prepared), _workspace_limit(workspace_limit))


def chosen_plan(problem: Problem, device: Device, options: Options, solver: str | int | None) -> Plan:
    """The plan for a call that is about to run on `device`: after a Find, and with logs, if the environment asks."""
    selection = (RememberingSelection if device.is_gpu else Selection)(problem, device, options)
    choice = selection.choose_to_run(solver)
    warn_of_flushed_gradients(problem, device, choice.plan)
    if selection.policy.mode == "fast" and not any(map(settings.text, LOG_VARIABLES)):
        return adopted_plan(selection, choice, solver)
    return _found_and_logged(selection, choice, solver)


def _found_and_logged(selection: Selection, choice: Choice, solver: str | int | None) -> Plan:
    from winoconv import logs
    from winoconv.solvers.measure.find import CandidateWarning, is_due, search
    from winoconv.solvers.measure.harness import new_harness

    request, chosen, level = selection.request, choice.plan, settings.performance_level()
    name, executor = _executor_of(request.device)
    finds = is_due(selection, choice, solver)
    if executor and not executor.is_simulated and (finds or level):
        try:
            harness = new_harness(request.problem, executor)
            if finds:
                ranking = search(selection, harness, solver)
                chosen = ranking[0].plan
                logs.log_search(harness, ranking, level, exhaustive=False)
            logs.log_execution(harness, chosen, level)
        except MemoryError as error:  # the call itself needs far less than its reference and its copies do
            warn_caller(f"{request.problem} is not timed: {error}", CandidateWarning)
        except Exception:
            if solver is not None or not registry.plugin(chosen.solver):  # else it fails again where that is handled
                raise
    if settings.switch("WINOCONV_LOG_COMMANDS"):
        logs.log_command(request.problem, name, request.options, chosen)
    return chosen


def _executor_of(device: Device) -> tuple[str, Backend | None]:
    """The executor that a call has selected, and its name. None for one that is another package's own."""
    chosen = chosen_executor.get()
    if not device.is_gpu:
        return "cpu", executor_for("cpu")
    if chosen and chosen.device is device and chosen.is_simulated:
        return f"sim:{device}", chosen
    return "gpu", executor_for("gpu") if has_gpu() else None


def _workspace_limit(given: Any) -> int:
    name, value = "workspace_limit", given
    if given is None:
        name, value = "WINOCONV_WORKSPACE_LIMIT", settings.text("WINOCONV_WORKSPACE_LIMIT") or DEFAULT_WORKSPACE_LIMIT
    try:
        limit = int(value) if given is None else operator.index(value)
    except (TypeError, ValueError):
        limit = -1
    if limit < 0:
        raise ProblemError(f"{name} must be a whole number of bytes, 0 or more; got {value!r}")
    return limit
