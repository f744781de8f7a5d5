"""A plan, with all that a repeated call would otherwise work out again."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from winoconv.api.arrays.kind import ArrayInfo, ArrayKind, DType, Produce, Run
from winoconv.api.binding import Binding
from winoconv.api.call import Call
from winoconv.backends.executor import Program
from winoconv.backends.plan import Plan, Step
from winoconv.backends.support.memory import memory_errors_named, out_of_memory
from winoconv.reference.dtypes import numpy_dtype
from winoconv.reference.problem import Problem


class Programs:
    """A plan's steps and its preparation. They load at their first run, so that many plans can compile together."""

    def __init__(self, plan: Plan, kind: ArrayKind) -> None:
        self.plan, self._kind = plan, kind
        self._loaded: tuple[Program, Program] | None = None

    @property
    def is_loaded(self) -> bool:
        return self._loaded is not None

    def load(self) -> None:
        self._programs()

    def runner(self, names: Sequence[str]) -> Run:
        """Runs the steps on packed arrays for these buffers."""
        return self._kind.runner(self._programs()[0], names, self.plan.scratch)

    def producer(self, names: Sequence[str], new_result: Callable[[], Any]) -> Produce:
        return self._kind.producer(self._programs()[0], names, self.plan.scratch, new_result)

    def prepare(self, arrays: dict[str, Any]) -> None:
        self._kind.runner(self._programs()[1], tuple(arrays), {})(*arrays.values())

    def _programs(self) -> tuple[Program, Program]:
        executor = self._kind.executor
        if self._loaded is None:
            with self._kind.selected(), memory_errors_named(executor.device):
                executor.precompile([self.plan])
                self._loaded = executor.load(self.plan.steps), executor.load(self.plan.preparation)
        return self._loaded


class Executable:
    """Runs one plan on arrays like those that it was made for. It holds no array."""

    def __init__(self, call: Call, infos: dict[str, ArrayInfo], binding: Binding, programs: Programs) -> None:
        problem, kind = binding.problem, infos["a"].kind
        self.call, self.kind, self.problem, self.plan, self.programs = call, kind, problem, programs.plan, programs
        self.operands = infos["a"], infos["b"]
        self._read = [name for name in infos if name != "out"] + ["prepared"] * bool(self.plan.preparation)
        self._run: Run | None = None
        # A shorter way, once it has run on a GPU and if it `is_extensible`. It may raise `MisalignedError`.
        self.produce: Produce | None = None
        self.gradient_rule: Any = None  # which `autograd` keeps here, as it does the next
        self.on_masters: Any = None
        # Whether it is only a convolution of its filter as it is, perhaps with a bias for each channel.
        self.is_bare = not (call.prepared or problem.prologue or problem.activation) and problem.epilogue.is_plain
        self._shape, self._dtype = problem.result_shape, numpy_dtype(problem.result_dtype)
        viewed = {} if kind.runs_by_address else binding.orders
        self._adapted = [
            (name, binding.orders.get(name), numpy_dtype(info.dtype.name) if name in binding.copied else None)
            for name, info in infos.items()
            if name != "out" and (name in viewed or name in binding.copied)
        ]
        self._out_order, self._copies_out = binding.orders.get("out"), "out" in binding.copied
        self._result_view = viewed.get("out")
        self._result_extents = binding.result_shape, binding.result_order
        self.new_result = self.result_allocator(self._dtype)

    @property
    def is_extensible(self) -> bool:
        """Whether a run is no more than its plan's launches on the arrays as they are, so that others may join them."""
        is_stock = type(self) is Executable and type(self.programs) is Programs and not self.plan.calls_function
        is_in_place = self.kind.launches_in_place and not (self._adapted or self.plan.preparation)
        return is_stock and is_in_place and all(math.prod(each.shape) for each in self.operands)

    def result_allocator(self, dtype: DType) -> Callable[[], Any]:
        shape, order = self._result_extents
        return self.kind.allocator(shape, dtype, order)

    def run(self, arrays: dict[str, Any]) -> Any:
        """`arrays` holds the user's in their order, then "prepared" if the plan needs it. It is used up."""
        kind = self.kind
        if not (kind.is_always_selected or kind.is_selected()):
            with kind.selected():
                return self.run(arrays)
        run = self._run or self._load()
        try:
            if self._adapted:
                self._adapt(arrays)
            if "out" in arrays:
                out = arrays.pop("out")
                self._run_into(run, kind.transposed(out, self._out_order) if self._out_order else out, arrays)
                return out
            result = self.new_result()
            run(*arrays.values(), kind.transposed(result, self._result_view) if self._result_view else result)
            return result
        except MemoryError as error:
            raise out_of_memory(kind.executor.device, error) from None

    def prepare(self, w: Any, prepared: Any) -> None:
        """Runs the plan's preparation."""
        arrays = {"b": w, "prepared": prepared}
        self._adapt(arrays)
        self.programs.prepare(arrays)

    def _load(self) -> Run:
        names = *self._read, "out"
        self._run = self.programs.runner(names)
        if self.kind.defers_work and self.is_extensible:
            self.produce = _from_any_device(self.kind, self.programs.producer(names, self.new_result))
        return self._run

    def _adapt(self, arrays: dict[str, Any]) -> None:
        """Replaces the arrays that a program cannot take as they are by views, or by packed copies."""
        kind = self.kind
        for name, order, copy_type in self._adapted:
            if name in arrays:
                view = arrays[name] = kind.transposed(arrays[name], order) if order else arrays[name]
                if copy_type is not None:
                    arrays[name] = kind.scratch(view.shape, copy_type)
                    kind.copy(view, arrays[name])

    def _run_into(self, run: Run, out: Any, arrays: dict[str, Any]) -> None:
        kind = self.kind
        in_place = not (self._copies_out or any(kind.overlap(out, array) for array in arrays.values()))
        result = out if in_place else kind.scratch(self._shape, self._dtype)
        run(*arrays.values(), result)
        if not in_place:
            kind.copy(result, out)


def runner_of(kind: ArrayKind, steps: Sequence[Step], names: Sequence[str], scratch: Mapping[str, int]) -> Run:
    """For steps that are no problem's plan. It runs whichever device is selected."""
    with kind.selected():
        return _from_any_device(kind, kind.runner(kind.executor.load(steps), names, scratch))


def producer_of(
    kind: ArrayKind,
    steps: Sequence[Step],
    names: Sequence[str],
    scratch: Mapping[str, int],
    new_result: Callable[[], Any],
) -> Produce:
    with kind.selected():
        return _from_any_device(kind, kind.producer(kind.executor.load(steps), names, scratch, new_result))


def _from_any_device(kind: ArrayKind, run: Callable[..., Any]) -> Callable[..., Any]:
    def selecting(*arrays: Any) -> Any:
        if kind.is_selected():
            return run(*arrays)
        with kind.selected():
            return run(*arrays)

    return run if kind.is_always_selected else selecting


def check_room(problem: Problem, kind: ArrayKind) -> None:
    """Planning an absurd size could take long, and allocating its result fails at once."""
    shape, dtype = problem.result_shape, numpy_dtype(problem.result_dtype)
    if (size := math.prod(shape) * dtype.itemsize) > sys.maxsize:
        raise MemoryError(f"the result of shape {shape} needs {size} bytes")
    kind.empty(shape, dtype)
