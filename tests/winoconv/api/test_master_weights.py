"""A layer that repeats a call under autocast casts its own parameters, and must do it as PyTorch would."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import winoconv
import winoconv.torch
from tests.winoconv.torch.helpers import assert_close

LAYERS = {
    "odd sizes": lambda: nn.Conv2d(5, 7, 3),
    "several blocks": lambda: nn.Conv2d(5, 1030, 1),
    "channels last": lambda: nn.Conv2d(5, 8, 3, bias=False).to(memory_format=torch.channels_last),
    "transposed": lambda: nn.ConvTranspose2d(5, 3, 2),
}


@pytest.fixture(params=["sim:gfx942", pytest.param("gpu", marks=pytest.mark.gpu)])
def place(request):
    torch.manual_seed(0)
    with winoconv.device(request.param):
        yield "cuda" if request.param == "gpu" else "cpu"


def forward(layer, x, dtype=torch.bfloat16):
    with torch.autocast(x.device.type, dtype):
        return layer(x)


def step(layer, x, run=forward):
    y = run(layer, x)
    leaves = [each for each in (x, *layer.parameters()) if each.requires_grad]
    return y, *torch.autograd.grad(y, leaves, torch.arange(y.numel()).view(y.shape).to(y).sin())


def warm(place, make=LAYERS["odd sizes"], dtype=torch.bfloat16, needs_gradient=True):
    theirs, x = make().to(place), torch.randn(2, 5, 4, 3, device=place, dtype=dtype, requires_grad=needs_gradient)
    ours = winoconv.torch.convert(copy.deepcopy(theirs), strict=True)
    for _ in range(2):
        forward(ours, x)
    return ours, theirs, x


def assert_all_close(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted, torch.bfloat16)


@pytest.mark.parametrize("kind", LAYERS)
def test_a_step_needs_no_cast_by_pytorch_and_rounds_as_those_do(place, kind):
    ours, theirs, x = warm(place, LAYERS[kind])
    y = forward(ours, x)
    dy, leaves = torch.randn_like(y), [x, *ours.parameters()]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        found = torch.autograd.grad(forward(ours, x), leaves, dy)
    assert "aten::_to_copy" not in {event.name for event in profile.events()}
    new = copy.deepcopy(ours)  # its first call goes through PyTorch's casts
    expected = torch.autograd.grad(first := forward(new, x), [x, *new.parameters()], dy)
    assert torch.equal(y, first)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, check_stride=True)
    assert_all_close(step(ours, x), step(theirs, x))


@pytest.mark.parametrize("frozen", ["input", "weight"])
def test_only_what_needs_a_gradient_gets_one(place, frozen):
    def make():
        layer = LAYERS["odd sizes"]()
        layer.weight.requires_grad_(frozen != "weight")
        return layer

    ours, theirs, x = warm(place, make, torch.float32, needs_gradient=frozen != "input")
    assert_all_close(step(ours, x), step(theirs, x))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_reads_the_weights_of_the_day(place, mode):
    with mode():
        ours, theirs, x = warm(place, needs_gradient=False)
        for layer in (ours, theirs):
            layer.weight.neg_()
        assert_close(forward(ours, x), forward(theirs, x))


def test_second_gradients_reach_a_master_that_has_changed_since(place):
    ours, theirs, x = warm(place)
    results = []
    for layer in (ours, theirs):
        y = forward(layer, x)
        with torch.no_grad():
            layer.weight.mul_(-3)
        (dx,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        results.append((dx, *torch.autograd.grad(dx.square().sum(), layer.weight)))
    assert_all_close(*results)


def test_a_checkpoint_may_recompute_by_the_other_way(place):
    ours, theirs, x = warm(place)
    ours, run = copy.deepcopy(ours), partial(checkpoint, forward, use_reentrant=False)
    forward(ours, x)
    assert_all_close(step(ours, x, run), step(theirs, x))


def test_a_gradient_that_overflows_fp16_shows_a_loss_scaler_its_infinity(place):
    layer, x = winoconv.torch.convert(nn.Conv2d(8, 8, 1).to(place)), torch.ones(1, 8, 4, 4, device=place).half()
    for _ in range(3):
        y = forward(layer, x, torch.float16)
    assert torch.autograd.grad(y, layer.weight, torch.full_like(y, 30000))[0].isinf().all()
