"""Every GPU solver against the oracle, between guard zones: in the simulator, and on the GPU if there is one.

Cases come from the registry, so a new solver or config is covered as soon as it exists.
"""

import random

import pytest

from tests.chips import RDNA2, RDNA3, RDNA4, in_turn
from tests.sampling import EVERYTHING, sampled
from tests.solvers.features import CORNERS, FEATURES, layer
from tests.solvers.gpu_runs import (
    assert_all_right,
    method_of,
    one_of_each,
    tiling_of,
    unguarded_result,
)
from tests.solvers.promises import problems_in
from winoconv.backends.device import named
from winoconv.backends.executors import executor_for
from winoconv.reference.operands import random_operands
from winoconv.solvers.choice import selection
from winoconv.solvers.measure.harness import Harness
from winoconv.solvers.solver import Options

SIMULATED = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "sm_80"]
# gfx908 and gfx90a differ in little but bf16, and the older chips' plain tiles are those of fp32 on the newer.
ALIKE = (["gfx90a", "gfx908"], ["gfx942"], ["gfx950"], RDNA3, [*RDNA4, RDNA2[0]], ["sm_80", "sm_80", "sm_75"])
EVERY_CONFIG = ("many-filters", "many-filters-channels-first", "many-channels-gradient", "strided-weight-gradient")
MUST_VERIFY = {f"case-{index}": problem for index, problem in enumerate(problems_in("cases/must-verify.txt"))}
PROBLEMS = FEATURES | CORNERS | MUST_VERIFY


def assert_solvers_right(name, arch, most=100):
    plans = selection.candidates(PROBLEMS[name], named(arch), Options())
    assert_all_right(
        f"sim:{arch}", PROBLEMS[name], sampled(one_of_each(plans, lambda plan: plan.solver, name), most, name)
    )


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        (name, arch)
        for turn, name in enumerate(FEATURES)
        for arch in dict.fromkeys(in_turn(ALIKE if EVERYTHING else ALIKE[turn // 2 % 2 :: 2], turn))
    ],
)
@pytest.mark.sweep
def test_every_solver_is_right_on_every_architecture(name, arch):
    assert_solvers_right(name, arch)


@pytest.mark.parametrize("name", CORNERS | MUST_VERIFY)
@pytest.mark.sweep
def test_solvers_are_right_in_the_corners(name):
    assert_solvers_right(name, random.Random(name).choice(SIMULATED), most=2)


def test_an_unknown_architecture_gets_tiled_kernels_that_are_right():
    with pytest.warns(UserWarning, match="does not know gfx1036"):
        plan = selection.choose(FEATURES["aligned"], named("gfx1036"), Options())
    assert plan.solver != "naive"
    assert_all_right("sim:gfx1036", FEATURES["aligned"], [plan])


@pytest.mark.gpu
@pytest.mark.parametrize("name", PROBLEMS)
def test_every_solver_and_loop_is_right_on_the_gpu(name):
    def kind(plan):
        tiling = tiling_of(plan)
        is_split = getattr(tiling, "splits", 1) > 1
        if name in EVERY_CONFIG and not is_split and plan.solver != "gemm":
            return plan.solver, str(plan.config)
        return method_of(plan), is_split

    problem = PROBLEMS[name]
    plans = one_of_each(selection.candidates(problem, executor_for("gpu").device, Options()), kind, name)
    operands = random_operands(problem)
    for plan, guarded in assert_all_right("gpu", problem, plans, operands):
        assert unguarded_result(problem, plan, operands).tobytes() == guarded.tobytes(), plan


@pytest.mark.gpu
def test_blocks_that_share_an_operand_outlast_a_backlog_of_stores():
    problem, executor = layer(64, 64, (56, 56), 256, (1, 1), "bf16"), executor_for("gpu")
    plans = selection.candidates(problem, executor.device, Options(), "implicit_gemm")
    sharing = [plan for plan in plans if plan.config.share_a * plan.config.share_b > 1]
    if not sharing:
        pytest.skip("only Hopper's blocks share operands")
    executor.precompile(sharing)
    harness = Harness(problem, executor)
    assert all(harness.measure(plan).error < 2.4e-3 for plan in sharing * 3)  # each replays it many times
