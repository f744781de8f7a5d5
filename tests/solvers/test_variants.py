"""A layer that meets many sizes compiles few variants, and stays near its best plans."""

import random
import statistics

import pytest

import winoconv
from tests.sampling import sampled
from tests.solvers.features import layer
from winoconv.backends.device import GPUS
from winoconv.solvers.choice import selection, variants
from winoconv.solvers.solver import Options

LAYERS = {
    "3x3": (256, 256, (3, 3), "fp16", {"padding": 1}),
    "3x3-fp32": (128, 192, (3, 3), "fp32", {"padding": 1}),
    "strided": (64, 128, (3, 3), "bf16", {"padding": 1, "stride": 2}),
    "1x1": (256, 512, (1, 1), "fp16", {}),
}


def fifty_sizes(name, layout, direction):
    channels, filters, taps, dtype, geometry = LAYERS[name]
    draw = random.Random(0).randint
    sizes = [(draw(1, 16), (draw(7, 96), draw(7, 96))) for _ in range(50)]
    return [
        layer(n, channels, size, filters, taps, dtype, layout, direction=direction, **geometry) for n, size in sizes
    ]


def adopted(problem, arch):
    """The plan that a call would run."""
    asked = selection.Selection(problem, GPUS[arch], Options())
    return variants.adopted_plan(asked, asked.choose())


def test_asking_for_plans_changes_no_later_plan():
    problems = fifty_sizes("3x3", "NCHW", "fwd")[:12]
    best = [selection.choose(problem, GPUS["gfx942"], Options()) for problem in problems]
    assert [winoconv.plan(problem, "gfx942") for problem in problems] == best
    assert not variants._layers


TARGETS = [("sm_90", "NCHW"), ("sm_90", "NHWC"), ("gfx1201", "NCHW")]
SWEEP = [(name, *target, direction) for name in LAYERS for target in TARGETS for direction in ("fwd", "bwd", "wrw")]


@pytest.mark.parametrize(("name", "arch", "layout", "direction"), sampled(SWEEP, 18, seed=0))
@pytest.mark.sweep
def test_fifty_sizes_compile_at_most_six_variants(name, arch, layout, direction):
    compiled, count = set(), 0
    for problem in fifty_sizes(name, layout, direction):
        kernels = {launch.kernel for launch in adopted(problem, arch).launches()}
        count += not kernels <= compiled
        compiled |= kernels
    assert count <= 6


def test_the_budget_costs_little_and_a_deterministic_call_ignores_what_came_before():
    problems = fifty_sizes("3x3", "NCHW", "fwd")
    best = [selection.choose(problem, GPUS["gfx942"], Options()) for problem in problems]
    budgeted = [adopted(problem, "gfx942") for problem in problems]
    assert budgeted != best
    assert winoconv.plan(problems[-1], "gfx942") == adopted(problems[-1], "gfx942")
    assert statistics.geometric_mean(a.seconds / b.seconds for a, b in zip(budgeted, best, strict=True)) < 1.2
    assert [winoconv.plan(problem, "gfx942", deterministic=True) for problem in problems] == best
