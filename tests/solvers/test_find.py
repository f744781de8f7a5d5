from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from tests.solvers import planted
from tests.solvers.planted import plant
from winoconv.backends.device import named
from winoconv.backends.executors import executor_for
from winoconv.reference.errors import NotApplicableError, OutOfMemoryError
from winoconv.reference.operands import random_operands
from winoconv.reference.oracle import Oracle
from winoconv.reference.problem import Problem
from winoconv.solvers.choice import selection
from winoconv.solvers.measure.find import CandidateWarning, find, shortlist
from winoconv.solvers.measure.harness import Harness, VerificationError
from winoconv.solvers.solver import Options

PROBLEM = Problem((2, 8, 6, 5), (16, 8, 3, 3), dtype="float32", padding=1, bias=True)
SIMULATOR = "sim:gfx1201"


def labels(plans):
    return [(plan.solver, plan.config.number) for plan in plans]


def test_the_shortlist_takes_turns_and_leaves_out_the_hopeless_and_naive(monkeypatch):
    plant(monkeypatch, {planted.right: [4, 3, 2, 1], planted.staged: [5, 9], planted.writes_nothing: [100]})
    plans = selection.candidates(PROBLEM, named("gfx942"), Options())
    assert labels(shortlist(plans)) == [("right", 3), ("staged", 0), ("right", 2), ("right", 1)]
    assert labels(shortlist(plans, exhaustive=True)) == [*labels(shortlist(plans)), ("right", 0)]


def test_the_measured_time_overrules_the_estimate(monkeypatch, stand_in):
    plant(monkeypatch, {planted.staged: [1e-6], planted.right: [2e-6]})
    stand_in("gfx1201")
    first, second = find(PROBLEM, executor_for("gpu"), Options())
    assert (first.solver, first.seconds, first.workspace_bytes) == ("right", pytest.approx(0.002), 0)
    assert (second.solver, second.seconds, second.workspace_bytes) == ("staged", pytest.approx(0.004), 16 * 72 * 4)


@pytest.mark.parametrize("prepared", [False, True])
def test_only_right_results_are_ranked_and_failures_are_outlived(monkeypatch, cupy, prepared):
    faulty = (planted.writes_nothing, planted.drops_a_channel, planted.does_not_compile, planted.needs_too_much)
    # The right one runs first, so the one that writes nothing would inherit its result but for the poison.
    plant(monkeypatch, {planted.staged: [1]} | dict.fromkeys(faulty, (2,)))
    failures = {}
    options = Options(prepared=prepared, workspace_limit=1 << 60)
    [only] = find(PROBLEM, executor_for("gpu"), options, on_failure=lambda p, e: failures.update({p.solver: e}))
    assert (only.solver, only.problem, only.timed) == ("staged", PROBLEM, True)
    assert 0 < only.error < 1e-7
    assert 1e-6 < only.seconds < 0.01
    assert isinstance(failures["writes_nothing"], VerificationError)
    assert isinstance(failures["drops_a_channel"], VerificationError)
    assert "cannot compile" in str(failures["does_not_compile"])
    assert isinstance(failures["needs_too_much"], OutOfMemoryError)


@pytest.mark.parametrize(("dtype", "spread"), [("bfloat16", 1), ("float16", 1), ("float64", 1), ("int8", 20)])
def test_operands_drawn_on_the_gpu_have_the_problems_type_and_a_useful_spread(cupy, dtype, spread):
    problem = replace(PROBLEM, dtype=dtype)
    buffers = Harness(problem, executor_for("gpu")).buffers
    assert [array.dtype.name for array in buffers.values()] == [dtype, dtype, *[problem.result_dtype] * 2]
    assert (buffers["a"].shape, buffers["b"].shape) == problem.operand_shapes
    assert buffers["a"].get().astype(np.float64).std() == pytest.approx(spread, rel=0.15)


def test_naive_steps_in_only_when_all_others_fail(monkeypatch):
    plant(monkeypatch, {planted.drops_a_channel: [1]})
    with pytest.warns(CandidateWarning, match="drops_a_channel") as caught:
        [only] = find(PROBLEM, executor_for(SIMULATOR), Options())
    assert only.solver == "naive"
    assert caught[0].filename == __file__


def test_a_named_solver_that_is_wrong_raises(monkeypatch):
    plant(monkeypatch, {planted.drops_a_channel: [1]})
    with pytest.raises(VerificationError, match="drops_a_channel"):
        find(PROBLEM, executor_for(SIMULATOR), Options(), solver="drops_a_channel")


def test_the_given_operands_are_the_ones_used(monkeypatch):
    plant(monkeypatch, {planted.drops_a_channel: [1]})
    x, w, bias = random_operands(PROBLEM, "integers")
    x[:, -1] = 0
    [only] = find(PROBLEM, executor_for(SIMULATOR), Options(), operands=(x, w, bias))
    assert (only.solver, only.error) == ("drops_a_channel", 0)


def test_the_simulator_gives_estimates_and_says_so(monkeypatch):
    plant(monkeypatch, {planted.right: [3e-6]})
    [only] = find(PROBLEM, executor_for(SIMULATOR), Options())
    assert (only.seconds, only.timed) == (3e-6, False)
    assert "3.0 us (estimated)" in str(only)


def test_a_spent_budget_stops_after_the_first_success(monkeypatch):
    plant(monkeypatch, {planted.right: [1, 2, 3]})
    assert len(find(PROBLEM, executor_for(SIMULATOR), Options())) == 3
    assert len(find(PROBLEM, executor_for(SIMULATOR), Options(), budget_seconds=0)) == 1


def test_without_any_solver_the_reasons_are_given(monkeypatch):
    plant(monkeypatch, {})
    monkeypatch.setenv("WINOCONV_DISABLE", "naive")
    with pytest.raises(NotApplicableError, match="switched off"):
        find(PROBLEM, executor_for(SIMULATOR), Options())


@pytest.mark.parametrize("direction", ["fwd", "bwd", "wrw"])
@pytest.mark.parametrize("batch", [0, 2])
def test_the_cpu_ranks_its_solvers(direction, batch):
    problem = Problem((batch, 8, 6, 5), (16, 8, 3, 3), dtype="float32", padding=1, direction=direction)
    ranking = find(problem, executor_for("cpu"), Options(), budget_seconds=0.2)
    assert np.all(np.diff([each.seconds for each in ranking]) >= 0)
    assert all(each.timed and each.error < 4e-6 and each.solver != "naive" for each in ranking)


def test_verifying_on_the_cpu_wakes_no_blas_thread_that_would_spin_during_the_timing(monkeypatch):
    problem, executor, seen = Problem((1, 4, 8, 8), (4, 4, 3, 3), dtype="fp32"), executor_for("cpu"), []
    harness, judge = Harness(problem, executor), Oracle.judge

    def watched(*arguments):
        seen.extend(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return judge(*arguments)

    monkeypatch.setattr(Oracle, "judge", watched)
    with threadpool_limits(2, "blas"):
        harness.measure(selection.choose(problem, executor.device, Options(), "naive"))
    assert seen[0] == 1
