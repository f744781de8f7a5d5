"""Strided data gradients and transposed convolutions with channels first, whose phases go through dense planes."""

import pytest

from tests.solvers.features import layer
from tests.solvers.gpu_runs import assert_all_right, simulated_and_real
from winoconv.backends.executors import executor_for
from winoconv.backends.plan import Clear, Launch
from winoconv.solvers.choice import selection
from winoconv.solvers.gpu.passes import interleave
from winoconv.solvers.solver import Options

FUSED = {"bias": True, "activation": "relu", "residual": True}
PROBLEMS = {
    "line": layer(2, 8, (21,), 6, (6,), "fp32", "NCHW", stride=3, padding=2, transposed=True, groups=2, **FUSED),
    "empty-phases": layer(2, 8, (5, 7), 8, (1, 1), "fp16", "NCHW", stride=2, direction="bwd"),
    "empty-lines": layer(
        2, 4, (2, 8, 9), 6, (2, 1, 3), "fp32", "NCHW", stride=(2, 3, 2), padding=(0, 1, 1), groups=2, direction="bwd"
    ),
    "image": layer(2, 8, (7, 10), 8, (3, 3), "fp32", "NCHW", stride=2, padding=1, direction="bwd"),
    "volume": layer(1, 4, (2, 3, 4), 4, (2, 1, 2), "bf16", "NCHW", stride=(2, 1, 2), transposed=True, bias=True),
}


def plan_of(problem, device, **options):
    return selection.choose(problem, executor_for(device).device, Options(**options), "implicit_gemm")


@simulated_and_real("gfx942")
@pytest.mark.parametrize("name", PROBLEMS)
def test_phases_are_woven_right_and_only_where_there_is_room(monkeypatch, device, name):
    monkeypatch.setattr(interleave, "FEWEST_BYTES", 0)
    plan = plan_of(PROBLEMS[name], device)
    assert plan.steps[-1].kernel.file == "interleave.hip"
    assert_all_right(device, PROBLEMS[name], [plan])
    assert plan_of(PROBLEMS[name], device, workspace_limit=0).workspace_bytes == 0


@simulated_and_real("gfx942")
def test_with_channels_last_one_clearing_stands_for_the_phases_without_taps(device):
    problem = layer(2, 8, (5, 7), 16, (1, 1), "fp16", "NHWC", stride=2, direction="bwd")
    plan = plan_of(problem, device)
    assert [type(step) for step in plan.steps] == [Clear, Launch]
    assert_all_right(device, problem, [plan])


def test_lines_that_no_tap_reaches_take_no_launch_and_no_room():
    problem = layer(64, 256, (56, 56), 512, (1, 1), "fp16", "NCHW", stride=2, direction="bwd")
    plan = plan_of(problem, "sim:gfx942")
    assert len(plan.steps) == 2
    assert plan.workspace_bytes <= 64 * 256 * 56 * 56
