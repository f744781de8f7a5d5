"""One problem's data on a device, on which plans are verified and timed."""

import itertools
import math
import os
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from winoconv.backends.cpu.threads import single_threaded_blas
from winoconv.backends.device import Device
from winoconv.backends.executor import Backend
from winoconv.backends.plan import Plan, Step
from winoconv.backends.support.memory import memory_errors_named
from winoconv.backends.timing import input_set_count
from winoconv.reference.dtypes import ITEM_BYTES, numpy_dtype
from winoconv.reference.errors import Error
from winoconv.reference.operands import random_fused_arrays, random_operands
from winoconv.reference.oracle import Oracle
from winoconv.reference.problem import Problem
from winoconv.solvers import registry
from winoconv.solvers.measure.guards import POISON

FUNCTION_SAMPLE_SECONDS, MOST_FUNCTION_CALLS = 2e-3, 32  # of one sample on a GPU


class VerificationError(Error):
    """A plan's result is outside the tolerance of its arithmetic."""


@dataclass(frozen=True, slots=True)
class Measurement:
    """A plan whose result was right, and how long it took. It says itself what ran, so nobody can file it wrongly."""

    problem: Problem
    device: Device
    plan: Plan
    seconds: float  # of one call, without the plan's preparation
    error: float  # relative, in the L2 norm
    miopen_rms: float  # the error as MIOpenDriver states it
    timed: bool  # False in the simulator, where `seconds` is only the plan's estimate
    samples: tuple[float, ...] = ()  # of which `seconds` is the median

    @property
    def solver(self) -> str:
        return self.plan.solver

    @property
    def config(self) -> Any:
        return self.plan.config

    @property
    def workspace_bytes(self) -> int:
        return self.plan.workspace_bytes

    def __str__(self) -> str:
        return (
            f"{self.solver} {self.config}: {self.seconds * 1e6:.1f} us{'' if self.timed else ' (estimated)'}, "
            f"workspace {self.workspace_bytes} bytes, error {self.error:.1e}"
        )


class Harness:
    """Holds operands, their one reference, and enough copies to defeat the cache.

    `operands` is (a, b, bias or None), as NumPy arrays or packed arrays of the executor; by default they are random.
    The other fused arrays always are.
    """

    def __init__(self, problem: Problem, executor: Backend, operands: Sequence[Any] | None = None) -> None:
        self.problem, self.executor = problem, executor
        given = zip(("a", "b", "bias"), operands or _random_operands(problem, executor), strict=False)
        self.buffers = {
            name: executor.upload(array) if isinstance(array, np.ndarray) else array
            for name, array in given
            if array is not None
        }
        self.buffers |= {name: executor.upload(array) for name, array in random_fused_arrays(problem).items()}
        self.buffers["out"] = executor.empty(problem.result_shape, problem.result_dtype)

    @cached_property
    def oracle(self) -> Oracle:
        arrays = {name: self.executor.for_reference(array) for name, array in self.buffers.items() if name != "out"}
        return Oracle(self.problem, **arrays)

    @cached_property
    def input_sets(self) -> list[dict[str, Any]]:
        """`buffers`, then copies of it, to rotate over."""
        count = input_set_count(self.executor.device, sum(array.nbytes for array in self.buffers.values()))
        copy = self.executor.copy
        return [self.buffers] + [{name: copy(array) for name, array in self.buffers.items()} for _ in range(count - 1)]

    def measure(self, plan: Plan) -> Measurement:
        """Verifies the plan, then times it. Raises `VerificationError`, or whatever stopped it from running."""
        executor = self.executor
        program, completed = executor.load(plan.steps), self.completer(plan)
        _poisoned(executor, self.buffers["out"])
        if registry.plugin(plan.solver):
            self._run_on_copies(plan, lambda buffers: program(completed(buffers)))
        else:
            program(completed(self.buffers))
        # BLAS's other threads would go on spinning, on the cores that are about to be timed.
        with nullcontext() if executor.device.is_gpu else single_threaded_blas():
            report = self.oracle.judge(executor.for_reference(self.buffers["out"]), plan.arithmetic)
        if not report.ok:
            raise VerificationError(f"{plan.solver} {plan.config} is wrong on {self.problem}: {report}")
        samples, errors = [], (report.relative_error, report.miopen_rms)
        if not executor.is_simulated:
            samples = self._time(plan, [partial(program, completed(each)) for each in self.input_sets])
        seconds = statistics.median(samples) if samples else plan.seconds
        return Measurement(self.problem, executor.device, plan, seconds, *errors, bool(samples), tuple(samples))

    def samples(self, plan: Plan, steps: Sequence[Step]) -> list[float]:
        """Times of some of the plan's steps, unverified, on buffers that the whole plan has filled."""
        buffers = self.completer(plan)(self.buffers)
        self.executor.load(plan.steps)(buffers)
        return self._time(plan, [partial(self.executor.load(steps), buffers)])

    def completer(self, plan: Plan) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
        """A function that adds the plan's scratch buffers, and its prepared filter, to an input set."""
        executor = self.executor
        prepare = executor.load(plan.preparation)
        sizes = {"workspace": 0} | plan.scratch
        scratch = {name: _poisoned(executor, executor.empty([size], "int8")) for name, size in sizes.items()}

        def completed(buffers: Mapping[str, Any]) -> dict[str, Any]:
            if not plan.preparation:
                return {**buffers, **scratch}
            prepared = _poisoned(executor, executor.empty([plan.prepared_bytes], "int8"))
            prepare({"b": buffers["b"], "prepared": prepared})
            return {**buffers, **scratch, "prepared": prepared}

        return completed

    def _run_on_copies(self, plan: Plan, run: Callable[[Mapping[str, Any]], None]) -> None:
        """A plugin that wrote to an operand would spoil the verdict on every plan after it."""
        download = self.executor.download
        copies = {name: self.executor.copy(array) for name, array in self.buffers.items() if name != "out"}
        run(self.buffers | copies)
        for name, copy in copies.items():
            if download(copy).tobytes() != download(self.buffers[name]).tobytes():
                raise VerificationError(f"{plan.solver} {plan.config} is wrong on {self.problem}: it changed {name}")

    def _time(self, plan: Plan, calls: Sequence[Callable[[], object]]) -> list[float]:
        if plan.calls_function and self.executor.device.is_gpu:
            return _samples_without_a_graph(self.executor, calls)
        return self.executor.time_samples(calls)


def _samples_without_a_graph(executor: Backend, calls: Sequence[Callable[[], object]]) -> list[float]:
    """A function may allocate, wait or compile, none of which a graph can hold. So its time on the host counts too."""
    rotation = itertools.cycle(calls)

    def seconds_per_call(count: int) -> float:
        return executor.time_once(lambda: [call() for call in itertools.islice(rotation, count)]) / count

    rough = seconds_per_call(1)
    count = min(math.ceil(FUNCTION_SAMPLE_SECONDS / max(rough, 1e-9)), MOST_FUNCTION_CALLS)
    return [seconds_per_call(count) for _ in range(3)]


def new_harness(problem: Problem, executor: Backend, operands: Sequence[Any] | None = None) -> Harness:
    """A host grants more memory than it has and kills the process later, so this asks first."""
    elements = sum(map(math.prod, (problem.input_shape, problem.weight_shape, problem.output_shape)))
    need = elements * (ITEM_BYTES[problem.dtype] + ITEM_BYTES["float64"])
    with memory_errors_named(executor.device):
        if need > (_host_bytes() if executor.array_module is np else sys.maxsize):
            raise MemoryError(f"{problem} and its reference need at least {need / (1 << 30):.1f} GiB")
        return Harness(problem, executor, operands)


def _host_bytes() -> int:
    """Windows has no sysconf, but neither does it overcommit."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else sys.maxsize


def _poisoned(executor: Backend, array: Any) -> Any:
    executor.fill_bytes(array, POISON)
    return array


def _random_operands(problem: Problem, executor: Backend) -> Sequence[Any]:
    """On a GPU they are drawn there: the host would take longer over them than Find takes in all."""
    if executor.array_module is np:
        return random_operands(problem)
    generator = executor.array_module.random.RandomState(0)

    def draw(shape: Sequence[int], dtype: str, scale: float) -> Any:
        drawn_type = np.float64 if dtype == "float64" else np.float32
        values = generator.normal(0.0, 20.0 if dtype.startswith("int") else scale, tuple(shape), dtype=drawn_type)
        if dtype == "bfloat16":  # the high half of each float32: CuPy then needs no header for bfloat16
            return values.view(np.uint16)[..., 1::2].copy().view(numpy_dtype(dtype))
        return values.astype(numpy_dtype(dtype), copy=False)

    # Scaled so that results are near 1, where every type holds them, but no operand is near fp16's subnormals.
    depth = problem.flops / 2 / max(math.prod(problem.result_shape), 1)
    a_shape, b_shape = problem.operand_shapes
    a, b = draw(a_shape, problem.dtype, 1.0), draw(b_shape, problem.dtype, max(max(depth, 1) ** -0.5, 0.01))
    return a, b, draw(problem.fused_shapes["bias"], problem.result_dtype, 1.0) if problem.bias else None
