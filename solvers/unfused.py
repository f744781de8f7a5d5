"""Lets every solver run every fusion: the prologue, and any epilogue that the solver does not apply, run as passes."""

import math
from dataclasses import replace
from functools import cached_property

from winoconv.backends.device import Device
from winoconv.backends.plan import HostCall, Launch, Plan, Step
from winoconv.backends.workload import workload_of
from winoconv.reference.dtypes import ITEM_BYTES
from winoconv.reference.fusion import Epilogue
from winoconv.reference.problem import Problem
from winoconv.solvers.gpu.passes.fusion import MOST_PIXELS, epilogue_launches, prologue_launches
from winoconv.solvers.solver import Options, Task
from winoconv.solvers.staging import staging_for


class Unfused:
    """The task that is left for a solver, and the passes around its plans.

    `reads` and `adds_bias` are the solver's, and `fuses` is its answer for this epilogue. The task has no dead taps,
    and an empty batch becomes one image.
    """

    def __init__(
        self,
        problem: Problem,
        device: Device,
        options: Options,
        reads: str,
        fuses: bool,
        adds_bias: bool,
        any_size: bool,
        every_config: bool,
    ) -> None:
        self._problem, self._device = problem, device
        rest = problem.after_prologue()
        work, is_transposed = workload_of(rest), False
        self._staging = staging = staging_for(rest, reads) if problem.prologue else None
        if staging:
            work = replace(work, y=staging.tensor) if problem.transposed else replace(work, x=staging.tensor)
            is_transposed = staging != staging_for(rest, "any layout")
        self._epilogue = None
        if not fuses:
            steps = work.epilogue.steps
            own = Epilogue(bias=adds_bias and steps.bias and not steps.bias_per_image)
            left = steps._replace(bias=steps.bias and not own.bias)
            self._epilogue = work.epilogue.with_steps(left) if left != Epilogue() else None
            work, rest = replace(work, epilogue=work.epilogue.with_steps(own)), replace(rest.bare(), bias=own.bias)
        work = (work.for_any_size() if any_size else work).without_dead_taps()
        work = work if work.batch else replace(work, batch=1)
        self.task = Task(work, device, options, is_transposed=is_transposed, every_config=every_config, origin=rest)

    def objections(self) -> list[str]:
        pixels = math.prod(self._staging.size) if self._staging and self._device.is_gpu else 0
        found = [f"a prologue writes at most {MOST_PIXELS} pixels an image, got {pixels}"] * (pixels > MOST_PIXELS)
        if self._rounds_early and self.task.options.accuracy == "strict":
            found.append('rounds before the bias or the activation, which accuracy="strict" forbids')
        return found

    @property
    def _rounds_early(self) -> bool:
        """Whether a pass is left what our own solvers apply before they round. Only plugins leave that."""
        if not self._epilogue or self._problem.dtype == "int8":
            return False
        steps = self._epilogue.steps
        if steps.bias and not steps.bias_per_image:
            return True
        return steps.is_plain and steps.activation is not None and not steps.activation.definition.is_exact

    @cached_property
    def epilogue_seconds(self) -> float:
        """What a solver loses by not applying the epilogue. The prologue costs all solvers alike."""
        return self._seconds(self._after, self._problem.output_shape)

    def around(self, plan: Plan) -> Plan:
        if not (self._staging or self._epilogue):
            return plan
        if self._rounds_early:
            plan = replace(plan, arithmetic=replace(plan.arithmetic, bias_after_rounding=True))
        before, staged_bytes = self._before
        seconds = plan.seconds + self._seconds(before, self._problem.input_shape)
        return replace(plan, steps=(*before, *plan.steps, *self._after), staged_bytes=staged_bytes, seconds=seconds)

    @cached_property
    def _before(self) -> tuple[list[Step], int]:
        if not self._staging:
            return [], 0
        if not self._device.is_gpu:
            return [HostCall("prologue", {"problem": self._problem})], self._staging.bytes
        launches, size = prologue_launches(self._problem, self._staging, self._device)
        return [*launches], size

    @cached_property
    def _after(self) -> list[Step]:
        if not self._epilogue:
            return []
        if not self._device.is_gpu:
            return [HostCall("epilogue", {"problem": self._problem, "steps": self._epilogue.steps})]
        return [*epilogue_launches(self._problem, self._epilogue, self._device)]

    def _seconds(self, steps: list[Step], shape: tuple[int, ...]) -> float:
        on_host = 4 * math.prod(shape) * ITEM_BYTES[self._problem.dtype] / self._device.bandwidth
        return sum(step.seconds if isinstance(step, Launch) else on_host for step in steps)
