"""The GPU's `direct` solver: every config, in the simulator and on a GPU."""

import itertools

import numpy as np
import pytest

from tests.sampling import sampled
from tests.solvers.gpu_runs import assert_all_right
from winoconv.backends.compile.arguments import pack
from winoconv.backends.compile.compilers import compile_kernel
from winoconv.backends.device import GPUS, named
from winoconv.backends.executors import executor_for
from winoconv.reference.errors import NotApplicableError
from winoconv.reference.operands import random_operands
from winoconv.reference.oracle import Oracle
from winoconv.reference.problem import DIRECTIONS, Problem, in_layout
from winoconv.solvers.choice.selection import candidates, choose
from winoconv.solvers.gpu import launch
from winoconv.solvers.gpu.direct import common
from winoconv.solvers.gpu.direct.bundle import BundleConfig
from winoconv.solvers.gpu.direct.depthwise import DepthwiseConfig
from winoconv.solvers.gpu.direct.strip import StripConfig
from winoconv.solvers.measure.guards import run_guarded
from winoconv.solvers.solver import Options

# With one compute unit, small images are cut up as large ones are on a whole chip.
SIMULATORS = ("sim:gfx942:1", "sim:gfx1151:1", "sim:gfx1201", "sim:sm_80:1", "sim:gfx950")
GPU = pytest.param("gpu", marks=pytest.mark.gpu)


def layer(size, taps, *, groups, widths=(1, 1), batch=2, layout="NHWC", dtype="fp16", **more):
    """`widths` are a group's channels in x and in y."""
    channels, filters = widths
    weights = (groups * channels, filters) if more.get("transposed") else (groups * filters, channels)
    shapes = (batch, groups * channels, *size), (*weights, *taps)
    more.setdefault("padding", [count // 2 for count in taps])
    return Problem(*(in_layout(shape, layout) for shape in shapes), dtype=dtype, groups=groups, layout=layout, **more)


def directions(*args, **keywords):
    return [layer(*args, **keywords, direction=direction) for direction in DIRECTIONS]


DEPTHWISE = [
    *directions((9, 15), (3, 3), groups=24),
    *directions((10, 9), (7, 7), groups=10, dtype="bf16"),
    *directions((11, 18), (3, 3), groups=148, stride=2),
    *directions((7, 13), (2, 5), groups=9, stride=(3, 2), padding=((3, 4), (0, 1)), dtype="fp32"),
    layer((30,), (4,), groups=8, dtype="fp64", direction="wrw"),
    layer((6, 7), (3, 3), groups=12, dtype="int8", bias=True, activation="relu"),
    layer((5, 6), (4, 4), groups=8, stride=2, padding=1, transposed=True, bias=True, activation="silu"),
]
BUNDLES = [
    *directions((19, 21), (3, 3), groups=9, widths=(8, 8)),
    *directions((13, 14), (3, 3), groups=6, widths=(4, 4), stride=2, dtype="bf16"),
    layer((6, 150), (3, 2), groups=2, widths=(16, 16), dilation=2, bias=True, activation="gelu"),
    layer((700,), (5,), groups=4, widths=(2, 2), direction="wrw"),
]
STRIPS = [
    *directions((10, 20), (3, 3), groups=3, layout="NCHW"),
    *directions((12, 18), (31, 31), groups=2, layout="NCHW", batch=1, dtype="bf16"),
    *directions((15, 17), (7, 7), groups=1, widths=(3, 8), stride=2),
    *directions((4, 5, 6), (3, 2, 3), groups=8, widths=(1, 2), stride=(2, 1, 1), dilation=(1, 3, 2), dtype="fp32"),
    *directions((90,), (37,), groups=2, widths=(2, 3), layout="NCHW", dtype="fp64"),
    layer((2051,), (12,), groups=8, batch=1, layout="NCHW", dtype="bf16", stride=2, padding=1),  # rows start anywhere
    layer((3, 2049), (2, 3), groups=1, widths=(2, 2), batch=1, layout="NCHW", dtype="fp32", dilation=(1, 2)),
    layer((40, 45), (2, 5), groups=1, widths=(3, 6), stride=14, padding=0, layout="NCHW"),
    layer((8, 12), (3, 3), groups=2, widths=(5, 3), layout="NCHW", dtype="int8", bias=True, output_layout="NHWC"),
    layer((4, 8), (3, 3), groups=1, widths=(130, 2), layout="NCHW", dtype="fp32", bias=True, activation="gelu"),
    layer((4, 5), (2, 2), groups=2, widths=(2, 1), stride=3, padding=0, transposed=True, bias=True, activation="relu"),
    # Data gradients with channels first, whose phases across the width share a thread.
    layer((2054,), (12,), groups=4, batch=1, layout="NCHW", dtype="bf16", stride=2, padding=0, transposed=True),
    layer((2051,), (12,), groups=3, layout="NCHW", stride=2, padding=5, transposed=True, bias=True),
    layer((41,), (7,), groups=2, widths=(2, 3), layout="NCHW", dtype="fp32", stride=3, padding=8, direction="bwd"),
    layer((9, 16), (5, 5), groups=3, layout="NCHW", stride=2, direction="bwd"),
    layer((5, 22), (1, 2), groups=2, widths=(3, 1), layout="NCHW", stride=(2, 4), padding=0, direction="bwd"),
    layer((3,), (5,), groups=2, layout="NCHW", dtype="fp32", stride=4, direction="bwd"),
]
FAMILIES = {DepthwiseConfig: DEPTHWISE, BundleConfig: BUNDLES, StripConfig: STRIPS}
CASES = [(family, problem) for family, problems in FAMILIES.items() for problem in problems]


def on_devices(cases):
    """Each case on the GPU, and on the simulated architectures in turn: on all where it uses matrix cores."""
    for (family, problem), simulator in zip(cases, itertools.cycle(SIMULATORS)):
        for name in (*(SIMULATORS if family is BundleConfig else [simulator]), "gpu"):
            marks = [pytest.mark.gpu] * (name == "gpu")
            yield pytest.param(name, family, problem, marks=marks, id=f"{name}-{problem}")


def plans(problem, device, family, **options):
    found = [plan for plan in candidates(problem, device, Options(**options), "direct") if type(plan.config) is family]
    assert found
    return found


def check(name, family, problem, *operand_sets, **options):
    executor = executor_for(name)
    for operands in operand_sets:
        oracle = Oracle(problem, *operands)
        for plan in plans(problem, executor.device, family, **options):
            report = oracle.judge(run_guarded(executor, problem, plan, *operands), plan.arithmetic)
            assert report.ok, f"{plan}\n{report}"


@pytest.mark.parametrize(("name", "family", "problem"), list(on_devices(CASES)))
@pytest.mark.sweep
def test_every_config_matches_the_reference(name, family, problem):
    check(name, family, problem, random_operands(problem), accuracy="strict")


@pytest.mark.parametrize(
    ("name", "family", "problem"),
    list(on_devices([(family, problem) for family, problems in FAMILIES.items() for problem in problems[:3]])),
)
def test_an_infinity_stays_in_its_own_outputs(name, family, problem):
    """In the last corner, it lies next to the idle columns of a partial tile."""
    a, b, _ = random_operands(problem)
    spoilt_a, spoilt_b = a.copy(), b.copy()
    spoilt_a.flat[-1], spoilt_a.flat[a.size // 2], spoilt_b.flat[-1] = np.inf, np.nan, -np.inf
    check(name, family, problem, (spoilt_a, b), (a, spoilt_b))


@pytest.mark.parametrize("name", ["sim:gfx1201", GPU])
@pytest.mark.parametrize(
    ("family", "problem"), [(family, problems[i]) for family, problems in FAMILIES.items() for i in (0, 2)], ids=str
)
def test_long_work_is_cut_into_launches(monkeypatch, name, family, problem):
    device = executor_for(name).device
    whole = plans(problem, device, family)
    monkeypatch.setattr(launch, "LONGEST_LAUNCH_SECONDS", 2e-6)
    assert len(plans(problem, device, family)[0].steps) > len(whole[0].steps)
    check(name, family, problem, random_operands(problem, "integers"))


@pytest.mark.parametrize("name", ["sim:gfx942", GPU])
def test_shifted_strips_add_a_residual(name):
    problem = layer((2051,), (12,), groups=3, layout="NCHW", stride=2, padding=0, transposed=True, residual=True)
    found = plans(problem, executor_for(name).device, StripConfig)
    assert ("SHIFTS_STRIPS", 1) in found[0].steps[0].kernel.defines
    assert_all_right(name, problem, found)


@pytest.mark.parametrize("name", ["sim:gfx942", GPU])
@pytest.mark.parametrize("problem", STRIPS[9:12:2], ids=str)
def test_threads_can_be_counted_in_64_bits(monkeypatch, name, problem):
    monkeypatch.setattr(common, "MOST_ITEMS", 0)
    assert ("INDEX", "i64") in plans(problem, executor_for(name).device, StripConfig)[0].steps[0].kernel.defines
    check(name, StripConfig, problem, random_operands(problem, "integers"))


@pytest.mark.parametrize("name", ["sim:gfx1201", GPU])
def test_a_deep_weight_gradient_keeps_its_accuracy_in_a_small_workspace(name):
    problem = layer((250, 256), (1, 3), groups=1, batch=4, layout="NCHW", dtype="fp32", direction="wrw")
    check(name, StripConfig, problem, random_operands(problem), workspace_limit=12)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("widths", [(1, 1), (8, 8)])
def test_huge_tensors_fit_the_arguments_and_the_watchdog(layout, widths):
    for problem in directions((1024, 1024), (3, 3), groups=64, widths=widths, batch=80, layout=layout):
        for plan in candidates(problem, named("gfx1103"), Options(), "direct"):
            assert max(step.seconds for step in plan.steps) < launch.LONGEST_LAUNCH_SECONDS
            pack(plan.steps[-1])


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(("widths", "stride"), [((1, 1), 1), ((1, 1), 2), ((8, 8), 1)])
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_fifty_image_sizes_share_a_few_kernels(layout, widths, stride, direction):
    geometry = {"groups": 32, "widths": widths, "stride": stride, "layout": layout, "direction": direction}
    problems = (layer((7 + 3 * i, 7 + 5 * i), (3, 3), batch=1 + i % 9, **geometry) for i in range(50))
    chosen = (choose(problem, named("gfx1201"), Options(), "direct") for problem in problems)
    assert len({step.kernel for plan in chosen for step in plan.steps}) <= 6


@pytest.mark.parametrize(
    "arch", sampled((arch for arch, device in GPUS.items() if device.matrix in ("mfma", "wmma")), 3, 1)
)
def test_the_fullest_kernels_do_not_spill(arch):
    device = named(arch)
    for family, problem in (
        *((DepthwiseConfig, problem) for problem in DEPTHWISE[3:6:2]),
        *((BundleConfig, problem) for problem in BUNDLES[0:3:2]),
        *((StripConfig, problem) for problem in STRIPS[3:6:2]),
    ):
        kernel = next(plans(problem, device, family)[0].launches()).kernel
        resources = compile_kernel(kernel, device).resources
        assert (resources.spills, resources.scratch_bytes) == (0, 0), kernel.name
        assert resources.lds_bytes <= 48 << 10


def test_wide_groups_are_refused_with_the_reason():
    with pytest.raises(NotApplicableError, match="at most 16 input or output channels per group, got 32 and 17"):
        choose(layer((8, 8), (3, 3), groups=2, widths=(32, 17)), named("gfx942"), Options(), "direct")
