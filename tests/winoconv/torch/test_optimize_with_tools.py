"""An optimized model under PyTorch's own tools: autograd, autocast, the profiler, FX and the compiler."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tests.winoconv.torch.blocks import Block, pair
from tests.winoconv.torch.helpers import assert_close, assert_same_with_gradients
from winoconv.torch import optimize, route


def test_gradients_are_pytorchs(x, ran):
    ours, theirs = pair()
    assert_same_with_gradients(ours, theirs, x)
    assert [problem.direction for problem in ran] == ["fwd", "fwd", "bwd", "wrw", "bwd", "wrw"]


@pytest.mark.parametrize("settings", [{}, {"workspace_limit": 1 << 20}])
def test_a_repeated_training_step_is_right_by_the_short_way(settings, x, monkeypatch):
    ours, theirs = pair(**settings)
    for _ in range(2):
        assert_same_with_gradients(ours, theirs, x)
    monkeypatch.delattr(route, "dispatch")
    assert_same_with_gradients(ours, theirs, x * 2)


def test_a_trained_tensor_can_be_written_into_a_frozen_layers_result(x):
    def adapt(h):
        h[:, :2] += shift
        return h

    shift, gradients = torch.ones(1, requires_grad=True), []
    for model in pair(adapt):
        gradients += torch.autograd.grad(model.requires_grad_(False)(x).square().sum(), shift)
    assert_close(*gradients)


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, h):
        context.save_for_backward(h)
        return h * torch.sigmoid(h)

    @staticmethod
    def backward(context, gradient):
        return torch.ops.aten.silu_backward(gradient, *context.saved_tensors)


class Stepping(Block):
    def forward(self, x):
        with torch.no_grad():
            pending = self.first(x)
        return self.middle(self.second, x, pending)


STEPS_WITH_GRADIENTS = {
    "reentrant checkpoint": lambda layer, x, pending: checkpoint(layer, x, use_reentrant=True),
    "checkpoint of what is pending": lambda layer, x, pending: checkpoint(layer, pending, use_reentrant=False) + x,
    "function": lambda layer, x, pending: Swish.apply(layer(x)),
    "torch.func": lambda layer, x, pending: torch.func.grad(lambda h: functional.silu(h).sum())(pending) * layer(x),
}


@pytest.mark.parametrize("step", STEPS_WITH_GRADIENTS)
def test_gradients_pass_through_functions_and_checkpoints(step, x):
    theirs, gradients = Stepping(STEPS_WITH_GRADIENTS[step]), []
    for model in (optimize(copy.deepcopy(theirs)), theirs):
        leaf = x.clone().requires_grad_()
        model(leaf).square().sum().backward()
        gradients.append(torch.cat([leaf.grad.flatten(), model.second.weight.grad.flatten()]))
    assert_close(*gradients)


@torch.no_grad()
def test_a_profiler_may_record_a_placeholder(x):
    ours, theirs = pair(Swish.apply)
    with torch.autograd.profiler.profile(record_shapes=True):
        y = ours(x)
    assert_close(y, theirs(x))


@torch.no_grad()
def test_a_graph_module_can_be_edited_and_pickled(x, ran):
    ours, theirs = Block(), Block()
    theirs.load_state_dict(ours.state_dict())
    ours = optimize(torch.fx.symbolic_trace(ours))
    ours.recompile()
    assert_close(pickle.loads(pickle.dumps(ours))(x), theirs(x))
    assert len(ran) == 2


def test_a_registry_of_subclasses_does_not_hear_of_ours():
    class Registered(nn.Sequential):
        def __init_subclass__(cls):
            known.append(cls)

    known = []
    assert isinstance(optimize(Registered(nn.Conv1d(1, 1, 1))), Registered)
    assert not known


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@torch.no_grad()
def test_an_argument_may_be_a_nested_tensor(x):
    class Padding(Block):
        def forward(self, images):
            return super().forward(images.to_padded_tensor(0))

    theirs, images = Padding(), torch.nested.nested_tensor([x[0], x[1, :, :3]])
    assert_close(optimize(copy.deepcopy(theirs))(images), theirs(images))


@torch.no_grad()
def test_it_compiles_whole_and_exports(x, ran):
    ours, theirs = pair()
    assert_close(torch.compile(ours, fullgraph=True, backend="aot_eager")(x), theirs(x))
    assert_close(torch.export.export(ours, (x,)).module()(x), theirs(x))
    assert len(ran) == 4


@torch.no_grad()
def test_autocast_gives_pytorchs_types(x, ran):
    ours, theirs = pair()
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(ours(x), theirs(x), torch.bfloat16)
    assert [problem.dtype for problem in ran] == ["bfloat16"] * 2


@torch.no_grad()
def test_a_compiled_part_is_traced_once_more_at_most(x):
    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    graphs, (ours, theirs) = [], pair()
    ours.second = torch.compile(ours.second, backend=backend, fullgraph=True)
    for _ in range(4):
        assert_close(ours(x), theirs(x))
    assert len(graphs) <= 2
