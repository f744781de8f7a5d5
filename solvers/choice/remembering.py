"""Keeps predicted plans beside the compiled kernels, since making them would take a third of a model's first call.

An entry is only a short cut to the same answer: its key holds all that the answer depends on, this code included.
"""

import pickle
from functools import cache
from importlib.resources import files
from pathlib import Path

from winoconv.backends.support.cache import cached
from winoconv.solvers import registry
from winoconv.solvers.choice.selection import Choice, Selection
from winoconv.solvers.picker.ranking import user_path
from winoconv.solvers.records.records import device_name


class RememberingSelection(Selection):
    def _predict(self, name: str | None) -> Choice | None:
        request, predict = self.request, super()._predict
        has_plugins = any(registry.plugin(solver.name) for solver in registry.solvers())
        if name or has_plugins or self.lookup.knows_faults:
            return predict(name)
        asked = request.problem, request.device, request.options, request.any_size, request.every_config, self.policy
        key = _code_stamp(), *map(repr, asked), _stamp(user_path(device_name(request.device)))
        # The cache holds machine code, so a pickle in it asks for no more trust.
        choice: Choice | None = pickle.loads(cached(key, lambda: pickle.dumps(predict(None)), "predictions"))
        return choice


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
