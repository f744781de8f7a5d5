"""1x1 gradients with few channels, whose operands are turned so that the product's narrow side costs least."""

import pytest

from tests.solvers.features import layer
from tests.solvers.gpu_runs import assert_all_right, best_of_each_method, simulated_and_real
from winoconv.backends.device import GPUS
from winoconv.backends.executors import executor_for
from winoconv.solvers.choice import selection
from winoconv.solvers.solver import Options


def data_gradient(layout):
    return layer(2, 24, (184, 184), 72, (1, 1), "fp16", layout, direction="bwd")


@simulated_and_real("gfx942")
@pytest.mark.parametrize(("size", "layout", "groups"), [((1, 1), "NCHW", 1), ((3, 5), "NHWC", 2)])
def test_a_weight_gradients_few_channels_become_its_columns(device, size, layout, groups):
    problem = layer(40, 6 * groups, size, 144 * groups, (1, 1), "fp16", layout, groups=groups, direction="wrw")
    plans = selection.candidates(problem, executor_for(device).device, Options(), "implicit_gemm")
    narrow = [plan for plan in plans if plan.config.columns == 16]
    assert_all_right(device, problem, narrow[:2])


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_gemm_turns_short_filters_only_for_hopper_and_only_with_room(layout):
    def files(arch, **options):
        plan = selection.choose(data_gradient(layout), GPUS[arch], Options(**options), "gemm")
        return [step.kernel.file for step in plan.steps]

    assert files("sm_90") == ["copy.hip", "hopper_product.hip"]
    assert len(files("sm_90", workspace_limit=0)) == len(files("gfx942")) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_turned_filters_give_the_right_gradient(layout):
    assert_all_right("gpu", data_gradient(layout), best_of_each_method(data_gradient(layout), "gpu"))
