"""fp32 problems on fp16 matrix instructions: every geometry, and any range."""

from dataclasses import replace

import numpy as np
import pytest

from tests.sampling import sampled
from tests.solvers.features import CORNERS, FEATURES, layer
from tests.solvers.gpu_runs import assert_all_right, method_of, one_of_each, results, simulated_and_real
from winoconv import reference
from winoconv.backends.compile.compilers import compile_kernel
from winoconv.backends.device import GPUS
from winoconv.backends.executors import executor_for
from winoconv.reference.operands import random_operands
from winoconv.solvers.choice import selection
from winoconv.solvers.records.records import record_of
from winoconv.solvers.solver import Options

PROMISED = {"narrowed": 8e-4, "tf32": 8e-4, "split": 4e-6}
# Hopper reads these in place, from any offset.
SHIFTED = {
    "planar": layer(2, 72, (9, 12), 24, (3, 3), "fp32", "NCHW", padding=1, bias=True, residual=True),
    "planar-unpadded": layer(2, 40, (10, 14), 136, (3, 2), "fp32", "NCHW", stride=(2, 1)),
    "planar-line": layer(3, 136, (332,), 200, (7,), "fp32", "NCHW", padding=[(11, 4)], dilation=3),
    "planar-volume": layer(1, 32, (3, 4, 7), 16, (2, 3, 3), "fp32", "NCHW", padding=1, groups=2),
    "planar-transposed": layer(2, 24, (68,), 16, (4,), "fp32", "NCHW", stride=2, padding=1, transposed=True),
    "exchanged-weight-gradient": layer(3, 24, (6, 8), 80, (1, 1), "fp32", "NCHW", direction="wrw"),
    "long-weight-gradient": layer(3, 8, (120, 100), 8, (1, 1), "fp32", "NCHW", direction="wrw"),
}
PROBLEMS = SHIFTED | {name: replace(each, dtype="float32") for name, each in (FEATURES | CORNERS).items()}


def narrowing_plans(problem, device, seed):
    plans = selection.candidates(problem, executor_for(device).device, Options("tf32"))
    narrowing = [plan for plan in plans if plan.arithmetic.operand_type and plan.solver != "winograd_multipass"]
    return one_of_each(narrowing, lambda plan: (method_of(plan), plan.arithmetic), seed)


def assert_promises_kept(device, problem, plans, operands=None):
    for name, most_error in PROMISED.items():
        if own := [plan for plan in plans if plan.arithmetic.operand_type == name]:
            assert_all_right(device, problem, own, operands, most_error)


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        ("planar", "gfx1100"),
        ("planar-volume", "gfx1201"),
        ("long-weight-gradient", "gfx942"),
        ("exchanged-weight-gradient", "gfx90a"),
        ("strided-data-gradient", "gfx950"),
        ("pointwise-data-gradient", "sm_80"),
    ],
)
def test_it_is_right_on_every_kind_of_matrix_instruction(name, arch):
    plans = sampled(narrowing_plans(PROBLEMS[name], f"sim:{arch}", name), 2, name)
    assert plans
    assert_promises_kept(f"sim:{arch}", PROBLEMS[name], plans)


@pytest.mark.gpu
@pytest.mark.parametrize("name", PROBLEMS)
def test_it_is_right_in_every_geometry_on_the_gpu(name):
    plans = narrowing_plans(PROBLEMS[name], "gpu", name)
    on_hopper = [plan for plan in plans if plan.config.loop == "hopper"]
    as_tf32 = [plan for plan in on_hopper if plan.arithmetic.operand_type == "tf32"]
    chosen = sampled(on_hopper, 3, name) + sampled(as_tf32, 1, name) + sampled(plans, 1, name)
    assert_promises_kept("gpu", PROBLEMS[name], chosen)


@pytest.mark.gpu
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_tf32_is_rounded_and_not_cut_off(scale):
    """Cutting would make a sum of positive products 7e-4 too small."""
    problem = layer(2, 72, (20, 18), 40, (1, 1), "fp32", "NCHW", direction="wrw")
    x, dy = (np.abs(each) * np.float32(scale) for each in random_operands(problem)[:2])
    plans = [plan for plan in narrowing_plans(problem, "gpu", 0) if plan.arithmetic.operand_type == "tf32"]
    if not plans:
        pytest.skip("only Hopper multiplies TF32")
    assert_all_right("gpu", problem, plans[:1], (x, dy, None), 1e-4)


@simulated_and_real("gfx942")
@pytest.mark.parametrize("case", ["tiny", "huge", "one filter", "one image", "one pixel", "growing channels"])
def test_range_costs_no_accuracy(device, case):
    problem = layer(2, 136, (4, 12), 16, (1, 3), "fp32", "NCHW", padding=(0, 1))
    x, w, _ = random_operands(problem)
    x *= {"tiny": 1e-12, "huge": 1e12}.get(case, 1)
    w *= {"tiny": 1e-12, "huge": 1e12}.get(case, 1)
    w[3] *= 1e9 if case == "one filter" else 1
    x[1] *= 1e20 if case == "one image" else 1
    x[0, 5, 2, 7] *= 1e25 if case == "one pixel" else 1
    x *= np.logspace(-8, 8, 136, dtype=np.float32)[:, None, None] if case == "growing channels" else 1
    plans = [plan for plan in narrowing_plans(problem, device, 0) if plan.solver == "implicit_gemm"]
    assert {plan.arithmetic.operand_type for plan in plans} >= {"narrowed", "split"}
    # Each output against its own products, so that a large one cannot hide the others.
    exact, spread = reference.conv(x, w, padding=(0, 1)), np.sqrt(reference.conv(*squares(x, w), padding=(0, 1)))
    for plan, y in results(device, problem, plans, (x, w, None)):
        assert np.sqrt(np.mean(((y - exact) / spread) ** 2)) < PROMISED[plan.arithmetic.operand_type] / 2, plan


@simulated_and_real("gfx942")
@pytest.mark.parametrize(("layout", "pixels"), [("NHWC", 4500), ("NCHW", 7000)])
def test_a_weight_gradient_is_scaled_by_the_largest_of_all_its_spans(device, layout, pixels):
    problem = layer(1, 8, (pixels,), 8, (1,), "fp32", layout, direction="wrw")
    x, dy, _ = random_operands(problem)
    by_filter = np.moveaxis(dy[0], -1, 0) if layout == "NHWC" else dy[0]
    by_filter[np.arange(8), np.linspace(0, pixels - 1, 8, dtype=int)] = 1e9
    plans = [plan for plan in narrowing_plans(problem, device, 0) if plan.solver == "implicit_gemm"]
    plans = [plan for plan in plans if plan.arithmetic.operand_type != "tf32"][:1]
    assert plans[0].steps[1].arguments["spans"] > 64  # more than the lanes that share them out
    assert_promises_kept(device, problem, plans, (x, dy, None))


def squares(*arrays):
    return [array.astype(np.float64) ** 2 for array in arrays]


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201", "sm_80", "sm_90"])
def test_each_level_admits_its_formats_and_takes_the_quickest(arch):
    problem = layer(8, 512, (28, 28), 256, (1, 1), "fp32", "NCHW")
    admitted = {
        accuracy: {
            plan.arithmetic.operand_type for plan in selection.candidates(problem, GPUS[arch], Options(accuracy))
        }
        for accuracy in ("strict", "default", "tf32")
    }
    rounded = {"narrowed", "tf32"} if arch == "sm_90" else {"narrowed"}
    assert admitted == {"strict": {None}, "default": {None, "split"}, "tf32": {None, "split", *rounded}}
    assert selection.choose(problem, GPUS[arch], Options("tf32")).arithmetic.operand_type == "narrowed"


def test_hopper_takes_tf32_where_a_pass_would_cost_as_much_as_the_product():
    plan = selection.choose(
        layer(64, 64, (56, 56), 256, (1, 1), "fp32", "NCHW", direction="wrw"), GPUS["sm_90"], Options("tf32")
    )
    assert plan.arithmetic.operand_type == "tf32"
    assert compile_kernel(plan.steps[0].kernel, GPUS["sm_90"]).resources.spills == 0


def test_tf32_is_the_default_for_other_types_and_finds_their_records():
    problem = layer(64, 64, (56, 56), 64, (3, 3), "bf16", padding=1)
    default, tf32 = (
        selection.Selection(problem, GPUS["sm_90"], Options(each)).choose() for each in ("default", "tf32")
    )
    assert (tf32.plan, tf32.by) == (default.plan, default.by)
    assert record_of(problem, GPUS["sm_90"], Options("tf32"), tf32.plan).key == default.record.key
