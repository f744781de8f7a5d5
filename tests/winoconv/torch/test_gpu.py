"""Tensors on a real GPU. The tests share two small layers, so that few kernels compile."""

import copy
import gc
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

import winoconv
from tests.winoconv.torch.helpers import assert_close, assert_same_with_gradients, channels_last
from winoconv.torch import conv2d, convert, enable, precompile

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch for a GPU")]
BUSY_CYCLES = 50_000_000  # long enough that work on the wrong stream would run too early


@pytest.fixture
def layer():
    return nn.Conv2d(64, 64, 3, padding=1).to("cuda", torch.float16)


@pytest.fixture
def x():
    return torch.randn(2, 64, 16, 16, device="cuda", dtype=torch.float16)


def expected(layer, x):
    return functional.conv2d(x.double(), layer.weight.double(), layer.bias.double(), padding=1).to(x.dtype)


def test_autocast_and_channels_last_train_like_pytorch(layer, x, ran):
    ours, theirs = partial(conv2d, padding=1), partial(functional.conv2d, padding=1)
    tensors = channels_last(x.float()), channels_last(layer.weight.float()), layer.bias.float()
    with torch.autocast("cuda", torch.float16):
        precompile(convert(layer.to(memory_format=torch.channels_last)), tensors[0].requires_grad_(), backward=True)
        assert_same_with_gradients(ours, theirs, *tensors, dtype=torch.float16)
        y = ours(*tensors)
    assert (y.dtype, y.is_contiguous(memory_format=torch.channels_last)) == (torch.float16, True)
    assert [problem.direction for problem in ran] == ["fwd", "bwd", "wrw", "fwd"]


def test_enable_takes_all_directions_and_gives_them_back(layer, x, ran):
    def convolve(*tensors):
        return functional.conv2d(*tensors, padding=1)

    leaves = [each.detach().requires_grad_() for each in (channels_last(x), channels_last(layer.weight), layer.bias)]
    with enable():
        y = convolve(*leaves)
        ours = (y, *torch.autograd.grad(y, leaves, y))
    y = convolve(*leaves)
    for result, wanted in zip(ours, (y, *torch.autograd.grad(y, leaves, y)), strict=True):
        assert_close(result, wanted)
        assert result.stride() == wanted.stride()
    assert len(ran) == 3


@torch.no_grad()
def test_calls_queue_on_pytorchs_current_stream(layer, x):
    convert(layer)(x)
    stream, late = torch.cuda.Stream(), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY_CYCLES)
        late.copy_(x)
        results = [layer(late), winoconv.conv(late, layer.weight, layer.bias, padding=1)]
    stream.synchronize()
    for y in results:
        assert_close(y, expected(layer, x))


@torch.no_grad()
def test_a_frozen_layer_follows_its_weight_in_and_out_of_a_graph(layer, x, transforms):
    convert(layer, freeze=True)(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = layer(x)
    for count in (1, 2):
        x.neg_()
        assert_close(layer(x), expected(layer, x))
        graph.replay()
        assert_close(y, expected(layer, x))
        assert len(transforms) == count
        layer.weight.data += 0.01


@torch.no_grad()
def test_workspace_and_kept_filters_are_pytorchs_memory(layer, x, transforms):
    def requested(which="current"):
        return torch.cuda.memory_stats()[f"requested_bytes.all.{which}"]

    gc.collect()
    pool = pytest.importorskip("cupy").get_default_memory_pool()
    pool_bytes, before = pool.total_bytes(), requested()
    convert(layer, freeze=True)(x)
    [plan], kept = transforms, requested()
    assert kept - before == plan.prepared_bytes
    torch.cuda.reset_peak_memory_stats()
    y = layer(x)
    assert (requested("peak") - kept, requested() - kept) == (y.nbytes + plan.workspace_bytes, y.nbytes)
    assert pool.total_bytes() == pool_bytes


@pytest.mark.parametrize("warm_ups", [1, 2, 3])
def test_a_training_step_under_autocast_is_captured(warm_ups, x):
    theirs, dtype = nn.Conv2d(64, 8 * warm_ups, 3).cuda(), torch.bfloat16
    ours, graph, stream = convert(copy.deepcopy(theirs)), torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def gradients(layer):
        with torch.autocast("cuda", dtype, cache_enabled=False):
            y = layer(x)
        return torch.autograd.grad(y, [*layer.parameters()], y)

    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(warm_ups):
            gradients(ours)
    with torch.cuda.graph(graph, stream=stream):
        found = gradients(ours)
    for layer in (ours, theirs):
        layer.weight.data.mul_(-2)
    graph.replay()
    for pair in zip(found, gradients(theirs), strict=True):
        assert_close(*pair, dtype)


def test_a_compiled_training_step_is_captured(layer, x):
    theirs = layer.to(memory_format=torch.channels_last)
    ours, x = convert(copy.deepcopy(theirs)), channels_last(x)
    compiled, graph = torch.compile(ours, fullgraph=True, backend="aot_eager"), torch.cuda.CUDAGraph()

    def gradient(model, owner):
        y = model(x)
        return torch.autograd.grad(y, owner.weight, y)[0]

    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        gradient(compiled, ours)
    with torch.cuda.graph(graph, stream=stream):
        dw = gradient(compiled, ours)
    x.mul_(0.5)
    graph.replay()
    assert_close(dw, gradient(theirs, theirs))
