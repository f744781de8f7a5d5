"""What the accuracy levels and `deterministic` promise, for every GPU solver that they admit."""

import numpy as np
import pytest

from tests.sampling import sampled
from tests.solvers.features import layer
from tests.solvers.gpu_runs import assert_all_right, best_of_each_method, results, simulated_and_real
from tests.solvers.promises import PROMISED_ERRORS
from winoconv.reference.operands import random_operands

everywhere = simulated_and_real("gfx942")
ON_THE_GPU = [pytest.param("gpu", dtype, marks=pytest.mark.gpu) for dtype in ("fp16", "fp32")]


def plain(dtype="fp16", direction="fwd"):
    return layer(2, 64, (12, 12), 32, (3, 3), dtype, padding=1, direction=direction)


def scaled(array, factor):
    return (array.astype(np.float64) * factor).astype(array.dtype)


@everywhere
@pytest.mark.parametrize("accuracy", PROMISED_ERRORS)
@pytest.mark.parametrize("direction", ["fwd", "wrw"])
@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32"])
@pytest.mark.sweep
def test_each_level_keeps_its_promise(device, accuracy, direction, dtype):
    problem = plain(dtype, direction)
    plans = best_of_each_method(problem, device, accuracy=accuracy)
    assert any("winograd" in plan.solver for plan in plans) == (accuracy != "strict")
    plans = plans if device == "gpu" else sampled(plans, 3, f"{accuracy} {direction} {dtype}")
    assert_all_right(device, problem, plans, most_error=PROMISED_ERRORS[accuracy][dtype])


@pytest.mark.parametrize(("device", "dtype"), [("sim:gfx942", "fp16"), *ON_THE_GPU])
def test_the_promise_holds_for_a_deep_sum(device, dtype):
    """The simulator has time only for the solver that takes every geometry."""
    problem = layer(8, 4, (160, 160), 4, (1, 2), dtype, direction="wrw")
    plans = [plan for plan in best_of_each_method(problem, device) if device == "gpu" or plan.solver == "implicit_gemm"]
    assert_all_right(device, problem, plans, most_error=PROMISED_ERRORS["default"][dtype])


@everywhere
@pytest.mark.parametrize("direction", ["fwd", "wrw"])
@pytest.mark.parametrize("signs", ["mixed", "positive"])
def test_fp16_near_its_largest_value_gives_finite_right_results(device, direction, signs):
    problem, rng = plain("fp16", direction), np.random.default_rng(0)
    a, b, _ = random_operands(problem)
    large = rng.uniform(55_000, 65_000, a.shape) * (rng.choice([-1, 1], a.shape) if signs == "mixed" else 1)
    operands = large.astype(np.float16), scaled(b, 0.1), None
    plans = best_of_each_method(problem, device)
    assert all(np.isfinite(out).all() for _, out in results(device, problem, plans, operands))
    assert_all_right(device, problem, plans, operands, PROMISED_ERRORS["default"]["fp16"])


@everywhere
@pytest.mark.parametrize(
    ("dtype", "of_a", "of_b"), [("fp16", 1e-3, 1), ("fp16", 3e3, 3e-4), ("fp32", 1e-25, 1e30), ("fp32", 1e30, 1e-25)]
)
def test_the_promise_holds_for_small_and_large_values(device, dtype, of_a, of_b):
    problem = plain(dtype)
    a, b, _ = random_operands(problem)
    operands = scaled(a, of_a), scaled(b, of_b), None
    assert_all_right(device, problem, best_of_each_method(problem, device), operands, PROMISED_ERRORS["default"][dtype])


@everywhere
@pytest.mark.parametrize("dtype", ["fp16", "fp32"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_input_spoils_its_outputs_and_only_its_tiles(device, dtype, value):
    problem = plain(dtype)
    x, w, _ = random_operands(problem)
    x[1, 1, 1, 7] = value
    for plan, y in results(device, problem, best_of_each_method(problem, device), (x, w, None)):
        spoilt = ~np.isfinite(y)
        assert spoilt[1, :3, :3].all(), plan
        spoilt[1, :4, :4] = False
        assert not spoilt.any(), plan


@everywhere
def test_deterministic_results_repeat_bit_for_bit(device):
    problem = layer(4, 8, (16, 16), 8, (3, 3), "fp32", padding=1, direction="wrw")
    plans, operands = best_of_each_method(problem, device, deterministic=True), random_operands(problem)
    assert any(launch.kernel.file == "reduce.hip" for plan in plans for launch in plan.launches())
    first, second = ([out.tobytes() for _, out in results(device, problem, plans, operands)] for _ in range(2))
    assert first == second
