"""Every solver runs every fusion, on the CPU, in the simulator and on a GPU."""

import numpy as np
import pytest

from tests.solvers.features import layer
from tests.solvers.gpu_runs import assert_all_right, method_of, one_of_each, results, simulated_and_real, tiling_of
from winoconv import GroupNorm, RMSNorm
from winoconv.backends.device import GPUS
from winoconv.backends.executors import executor_for
from winoconv.reference import evaluate
from winoconv.reference.operands import random_operands
from winoconv.solvers.choice import selection
from winoconv.solvers.solver import Options

AFFINE = {"weight": True, "bias": True}  # a problem only notes that they are there
ALL = {"bias_per_image": True, "scale": -0.5, "residual": True}
FUSED = {
    "diffusion": layer(
        2, 64, (9, 12), 72, (3, 3), "bf16", padding=1, norm=GroupNorm(8, **AFFINE), pre_activation="silu", **ALL
    ),
    "channels-first": layer(
        3, 20, (8, 8), 24, (3, 3), "fp16", "NCHW", padding=1, norm=GroupNorm(2), activation="snake", **ALL
    ),
    "video": layer(
        1, 12, (3, 4, 5), 8, (3, 3, 3), "fp32", "NCHW", padding=[(2, 0), 1, 1], padding_mode="replicate",
        upsample=(1, 2, 2), norm=RMSNorm(**AFFINE), pre_activation="gelu_tanh", residual=True,
    ),
    "vocoder": layer(
        2, 16, (21,), 12, (4,), "fp32", "NCHW", transposed=True, stride=2, pre_activation="snake",
        activation=("leaky_relu", 0.1), **ALL,
    ),
    "depthwise": layer(
        2, 16, (7, 9), 16, (3, 3), "fp16", groups=16, padding=1, padding_mode="circular", activation="snake", **ALL
    ),
    "narrow-groups": layer(2, 32, (6, 7), 32, (3, 3), "bf16", groups=8, padding=1, activation=("clamp", 0, 1), **ALL),
    "ragged-groups": layer(
        2, 24, (5, 6), 20, (2, 2), "fp16", groups=2, padding=2, padding_mode="reflect", norm=RMSNorm(), bias=True
    ),
    "one-channel": layer(8, 3, (1, 3), 1, (1, 1), "fp64", "NCHW", norm=GroupNorm(3), activation="gelu_tanh", **ALL),
    "deep": layer(2, 1096, (2, 2), 16, (2, 2), "fp16", norm=RMSNorm(**AFFINE), activation="silu", **ALL),
    "int8": layer(
        2, 20, (5, 4), 8, (3, 3), "int8", upsample=2, pre_activation="relu", bias_per_image=True, residual=True
    ),
}  # fmt: skip
ARCHS = ("gfx1201", "gfx942", "sm_80")


def plans_of(problem, device, **options):
    return selection.candidates(problem, executor_for(device).device, Options(**options))


@pytest.mark.parametrize("name", FUSED)
def test_every_cpu_solver(name):
    plans = one_of_each(plans_of(FUSED[name], "cpu"), lambda plan: plan.solver, name)
    assert_all_right("cpu", FUSED[name], plans)


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.sweep
def test_every_solver_in_the_simulator(name):
    device = f"sim:{ARCHS[list(FUSED).index(name) % len(ARCHS)]}"
    plans = one_of_each(plans_of(FUSED[name], device), lambda plan: (plan.solver, type(plan.config)), name)
    assert_all_right(device, FUSED[name], plans)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "size"), [("bf16", (13, 15)), ("fp16", (14, 15)), ("fp32", (13, 15))])
def test_wide_tiles_add_a_residual_in_short_vectors(dtype, size):
    problem = layer(2, 64, size, 200, (3, 3), dtype, padding=1, output_layout="NCHW", bias=True, residual=True)
    plans = [plan for plan in plans_of(problem, "gpu") if getattr(tiling_of(plan), "columns", 0) >= 128]
    assert_all_right("gpu", problem, one_of_each(plans, lambda plan: (method_of(plan), tiling_of(plan).columns), dtype))


@pytest.mark.gpu
@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("name", FUSED)
def test_every_method_on_the_gpu(name, prepared):
    plans = plans_of(FUSED[name], "gpu", prepared=prepared)
    chosen = one_of_each(plans, lambda plan: (method_of(plan), type(plan.config)), (name, prepared))
    assert_all_right("gpu", FUSED[name], chosen)


@pytest.mark.gpu
@pytest.mark.parametrize(("layout", "dtype"), [("NHWC", "bf16"), ("NCHW", "fp16"), ("NCHW", "fp32")])
def test_every_tiling_stores_the_whole_epilogue(layout, dtype):
    problem = layer(3, 128, (16, 24), 264, (3, 3), dtype, layout, padding=1, activation="snake", **ALL)
    hopper = [plan for plan in plans_of(problem, "gpu") if method_of(plan)[2]] or plans_of(problem, "gpu")[:8]
    assert_all_right("gpu", problem, one_of_each(hopper, lambda plan: str(plan.config).partition(" s")[0], layout))


@pytest.mark.parametrize("arch", ["sm_90", "gfx942"])
@pytest.mark.parametrize("name", FUSED)
def test_the_solvers_of_the_bare_convolution_apply_and_only_one_pass_touches_x(name, arch):
    problem = FUSED[name]
    plans, bare = (selection.candidates(each, GPUS[arch], Options()) for each in (problem, problem.bare()))
    assert {plan.solver for plan in plans} >= {plan.solver for plan in bare}
    for plan in plans:
        files = [launch.kernel.file for launch in plan.launches()]
        assert files.count("prologue.hip") == bool(problem.prologue)
        copied = [launch.arguments["source"].data for launch in plan.launches() if launch.kernel.file == "copy.hip"]
        assert plan.solver == "gemm" or "staged" not in [pointer.buffer for pointer in copied]
        assert "epilogue.hip" not in files or plan.solver == "transposed(direct)" or problem.out_channels == 1


@pytest.mark.parametrize("device", ["cpu", "sim:gfx1201", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("mean", [100, 10_000])
def test_statistics_repeat_and_lose_nothing_to_a_large_mean_or_an_outlier(device, layout, mean):
    problem = layer(2, 12, (70, 66), 12, (1, 1), "fp32", layout, norm=GroupNorm(2))
    x, w, _ = random_operands(problem)
    x += mean
    x[0, 0, 0, 0] += 50
    plan = selection.choose(problem, executor_for(device).device, Options())
    (_, first), (_, second) = results(device, problem, [plan, plan], (x, w))
    expected = evaluate(problem, x, w)
    assert np.array_equal(first, second)
    assert np.linalg.norm(first - expected) < 1e-6 * np.linalg.norm(expected)


@simulated_and_real("gfx942")
def test_pieces_find_their_own_bias_and_residual(device):
    problem = layer(5, 16, (8, 8), 32, (3, 3), "fp16", "NCHW", groups=2, padding=1, activation="snake", **ALL)
    plans = plans_of(problem, device, workspace_limit=12_000)
    cut = [plan for plan in plans if plan.solver != "naive" and len(plan.steps) > 5]
    assert_all_right(device, problem, one_of_each(cut, lambda plan: plan.solver, 0))
