"""A sparing call takes kernels that the process has, unless they are much slower than its best."""

from contextvars import copy_context

import pytest

from tests.solvers.features import layer
from winoconv.backends.device import GPUS
from winoconv.solvers.choice import selection, sparing, variants
from winoconv.solvers.solver import Options

SIZES = [(96, 160), (104, 152), (144, 112), (135, 240), (90, 160), (112, 144), (80, 192), (100, 100)]
LAYERS = [(16, 512), (512, 512), (512, 256), (128, 3)]
USUAL = Options()


def adopted(problem, is_sparing, arch="sm_90", options=USUAL):
    def adopt():
        sparing.is_sparing.set(is_sparing)
        asked = selection.Selection(problem, GPUS[arch], options)
        return variants.adopted_plan(asked, asked.choose())

    return copy_context().run(adopt)


def model_at(size):
    return [layer(1, channels, size, filters, (3, 3), "bf16", "NHWC", padding=1) for channels, filters in LAYERS]


def kernels(plans):
    return {launch.kernel for plan in plans for launch in plan.launches()}


@pytest.mark.parametrize("arch", ["sm_90", "gfx1201"])
def test_new_sizes_seldom_compile_and_lose_little(arch):
    compiled, compiling = kernels(adopted(each, False, arch) for each in model_at((128, 128))), 0
    of_the_best = set(compiled)
    for size in SIZES:
        plans = [adopted(each, True, arch) for each in model_at(size)]
        best = [selection.choose(each, GPUS[arch], USUAL) for each in model_at(size)]
        assert sum(plan.seconds for plan in plans) < 1.2 * sum(plan.seconds for plan in best)
        compiling += not kernels(plans) <= compiled
        compiled |= kernels(plans)
        of_the_best |= kernels(best)
    assert compiling <= 2
    assert len(compiled) < len(of_the_best)


def test_the_kernels_of_a_tiny_warm_up_do_not_slow_a_large_image():
    tiny, large = model_at((2, 2))[1], model_at((256, 256))[1]
    adopted(tiny, False)
    assert adopted(large, True) == selection.choose(large, GPUS["sm_90"], USUAL)


def test_a_deterministic_call_ignores_what_came_before():
    options, problems = Options(deterministic=True), [model_at(size)[0] for size in SIZES]
    best = [selection.choose(each, GPUS["sm_90"], options) for each in problems]
    assert [adopted(each, True, options=options) for each in problems] == best
