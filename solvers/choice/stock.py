"""The kernels of the plans that calls have adopted."""

from collections.abc import Hashable
from typing import Any

from winoconv.backends.plan import Kernel, Plan
from winoconv.solvers.records import configs

_FOLLOW_THE_SIZE = ("splits", "segments")  # fields of a config that a kernel takes at run time


class Stock:
    """`variants` counts the plans that brought a new kernel."""

    def __init__(self) -> None:
        self.variants = 0
        self._kernels: set[Kernel] = set()
        self._methods: set[Hashable] = set()

    def has(self, plan: Plan) -> bool:
        return all(launch.kernel in self._kernels for launch in plan.launches())

    def knows(self, solver: str, config: Any) -> bool:
        """Whether it may have the config's plan. This is far quicker than planning."""
        return _method(solver, config) in self._methods

    def add(self, plan: Plan) -> None:
        self.variants += not self.has(plan)
        self._kernels.update(launch.kernel for launch in plan.launches())
        self._methods.add(_method(plan.solver, plan.config))


def _method(solver: str, config: Any) -> Hashable:
    flat = configs.flattened(config)
    return solver, *((name, str(value)) for name, value in flat.items() if not name.endswith(_FOLLOW_THE_SIZE))
