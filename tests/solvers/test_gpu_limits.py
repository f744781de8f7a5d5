"""Large problems: their plans at full size, and their code paths on small data with the thresholds lowered."""

import pytest

from tests.sampling import sampled
from tests.solvers.features import layer
from tests.solvers.gpu_runs import assert_all_right, best_of_each_method, simulated_and_real
from tests.solvers.promises import problems_in
from winoconv.backends.compile.arguments import pack
from winoconv.backends.device import GPUS
from winoconv.backends.executors import executor_for
from winoconv.solvers import registry
from winoconv.solvers.choice import selection
from winoconv.solvers.gpu import launch
from winoconv.solvers.gpu.direct import common
from winoconv.solvers.gpu.views import matrix
from winoconv.solvers.request import Request
from winoconv.solvers.solver import Options

SMALL = {
    "forward": layer(3, 16, (12, 10), 24, (3, 3), "fp16", "NCHW", padding=1, bias=True),
    "data-gradient": layer(3, 16, (12, 10), 24, (3, 3), "fp32", padding=1, direction="bwd"),
    "weight-gradient": layer(3, 16, (12, 10), 24, (3, 3), "bf16", padding=1, direction="wrw"),
}
each_problem = pytest.mark.parametrize("problem", SMALL.values(), ids=SMALL)
everywhere = simulated_and_real("gfx1201")


def launch_counts(plans):
    return {plan.solver: len(plan.steps) for plan in plans}


def huge_cases():
    """The H100 has loops of its own, and the slowest chip needs the most cuts. The others take turns."""
    for problem in problems_in("cases/huge.txt"):
        for arch in dict.fromkeys(["sm_90", "gfx1153", *sampled(GPUS, 4, str(problem))]):
            yield problem, arch


@pytest.mark.parametrize(("problem", "arch"), list(huge_cases()), ids=str)
def test_a_huge_problem_gets_a_fast_solver_and_no_solver_exceeds_a_limit(problem, arch):
    options = Options()
    offers = selection.survey(problem, GPUS[arch], options)
    assert selection.choose(problem, GPUS[arch], options).solver != "naive"
    for plan in (offer.plan for offer in offers if offer.plan):
        launches = list(plan.launches())
        assert plan.workspace_bytes <= options.workspace_limit
        assert max(each.seconds for each in launches) / launch.CAUTIOUS_EFFICIENCY <= 0.25, plan.solver
        assert all(0 < each.blocks * each.kernel.threads < 1 << 31 for each in launches)
        assert all(pack(each).data for each in launches[:4] + launches[-4:])  # raises if a number does not fit


@everywhere
@each_problem
def test_64_bit_offsets(monkeypatch, device, problem):
    monkeypatch.setattr(matrix, "LONGEST_32_BIT_REACH", 0)
    monkeypatch.setattr(common, "MOST_ITEMS", 0)
    plans = best_of_each_method(problem, device)
    types = {
        dict(each.kernel.defines).get(name)
        for plan in plans
        for each in plan.launches()
        for name in ("OFFSET", "INDEX")
    }
    assert types == {"i64", None}
    assert_all_right(device, problem, plans)


@everywhere
@each_problem
@pytest.mark.sweep
def test_pieces_that_keep_indices_small(monkeypatch, device, problem):
    whole = launch_counts(best_of_each_method(problem, device))
    monkeypatch.setattr(matrix, "MOST_INDICES", 50)
    plans = best_of_each_method(problem, device)
    assert launch_counts(plans)["implicit_gemm"] > whole["implicit_gemm"]
    assert_all_right(device, problem, plans)


@everywhere
@each_problem
def test_launches_that_keep_within_the_watchdog(monkeypatch, device, problem):
    whole = launch_counts(best_of_each_method(problem, device))
    monkeypatch.setattr(launch, "LONGEST_LAUNCH_SECONDS", 6e-6)
    plans = best_of_each_method(problem, device)
    assert all(count > whole[solver] for solver, count in launch_counts(plans).items() if solver != "gemm")
    assert_all_right(device, problem, plans)


@everywhere
@each_problem
@pytest.mark.parametrize("share", [0, 0.6])
def test_the_workspace_limit(device, problem, share):
    needs = {plan.solver: plan.workspace_bytes for plan in best_of_each_method(problem, device)}
    limit = int(share * needs["gemm"])
    plans = best_of_each_method(problem, device, workspace_limit=limit)
    assert all(plan.workspace_bytes <= limit for plan in plans)
    assert {plan.solver for plan in plans} >= ({"implicit_gemm", "gemm"} if share else {"implicit_gemm"})
    assert_all_right(device, problem, plans)


@everywhere
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_prepared_filter_is_transformed_once(device, layout):
    problem = layer(3, 16, (12, 10), 24, (3, 3), "fp16", layout, padding=1, bias=True)
    plans = [plan for plan in best_of_each_method(problem, device, prepared=True) if plan.preparation]
    assert {"winograd_multipass", "winograd_f2x3"} <= {plan.solver for plan in plans}
    assert_all_right(device, problem, plans)


@everywhere
@pytest.mark.parametrize("direction", ["fwd", "bwd", "wrw"])
def test_plans_for_any_size(device, direction):
    problem = layer(1, 16, (8, 16), 24, (3, 3), "fp16", "NCHW", padding=1, direction=direction)
    request = Request(problem, executor_for(device).device, Options(), any_size=True)
    plans = [request.plan(best[0]) for solver in registry.solvers() if (best := request.candidates(solver))]
    assert_all_right(device, problem, plans)
