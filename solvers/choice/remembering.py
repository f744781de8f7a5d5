"""Keeps predictions beside the compiled kernels, since a model's first call would spend a third of its time on them.

An entry is only a short cut to the same answer: its key holds all that the answer depends on, this code included.
"""

import json
from functools import cache
from importlib.resources import files
from pathlib import Path

from winoconv.backends.support.cache import cached
from winoconv.solvers import registry
from winoconv.solvers.choice.selection import Choice, Selection
from winoconv.solvers.picker.ranking import user_path
from winoconv.solvers.records import configs
from winoconv.solvers.records.records import device_name


class RememberingSelection(Selection):
    """Of a remembered prediction, it asks only the solver that won."""

    def _predict(self, name: str | None) -> Choice | None:
        request, made = self.request, []
        has_plugins = any(registry.plugin(solver.name) for solver in registry.solvers())
        if name or has_plugins or self.lookup.knows_faults:
            return super()._predict(name)

        def predict() -> bytes:
            made.append(choice := Selection._predict(self, None))
            entry = choice and (choice.plan.solver, configs.encode(choice.plan.config), choice.by, choice.why)
            return json.dumps(entry).encode()

        own_picker = _stamp(user_path(device_name(request.device)))
        key = *map(repr, (request.problem, request.device, request.options, request.any_size, self.policy)), own_picker
        entry = json.loads(cached((_code_stamp(), *key), predict, "predictions"))
        if made:
            return made[0]
        plan = entry and next(self.plans(entry[0], lambda _, config: configs.encode(config) == entry[1]), None)
        return Choice(plan, *entry[2:]) if plan else super()._predict(None)


@cache
def _code_stamp() -> str:
    folders = (Path(str(files(f"winoconv.{name}"))) for name in ("reference", "backends", "solvers"))
    found = sorted(file for folder in folders for kind in ("*.py", "*.json") for file in folder.rglob(kind))
    return " ".join(map(_stamp, found))


def _stamp(file: Path) -> str:
    try:
        status = file.stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"
