"""A converted layer remembers its last plan, and must notice whatever makes that the wrong one."""

import copy
import weakref
from contextlib import nullcontext
from itertools import permutations

import pytest
import torch
from torch import nn

import winoconv.torch
from tests.winoconv.torch.helpers import assert_close, assert_same_with_gradients, channels_last
from winoconv.api import plan_cache
from winoconv.api.executable import Executable
from winoconv.solvers import registry


@pytest.fixture
def executables(monkeypatch):
    """Those that have run, held weakly, since a layer remembers one for as long as it lives."""
    seen, run = [], Executable.run
    monkeypatch.setattr(Executable, "run", lambda self, arrays: seen.append(weakref.ref(self)) or run(self, arrays))
    return seen


@pytest.fixture
def layers(monkeypatch):
    """A converted layer and PyTorch's. One solver is enough, and the least to compile."""
    others = [solver.name for solver in registry.solvers() if solver.name != "gemm"]
    monkeypatch.setenv("WINOCONV_DISABLE", ",".join(others))
    theirs = nn.Conv2d(4, 4, 3, padding=1)
    return winoconv.torch.convert(copy.deepcopy(theirs)), theirs


def misaligned(x):
    moved = torch.frombuffer(bytearray(x.nbytes + 1), dtype=x.dtype, offset=1).view(x.shape)
    moved.numpy()[...] = x.numpy()
    return moved


def with_attribute(name, value):
    def change(x, layers):
        for layer in layers:
            setattr(layer, name, value)
        return x

    return change


def in_double(x, layers):
    for layer in layers:
        layer.double()
    return x.double()


CHANGES = {
    "shape": lambda x, _: x[:1],  # with the same strides and address
    "channels last": lambda x, _: channels_last(x),
    "strides": lambda x, _: x.transpose(2, 3),
    "storage offset": lambda x, _: torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape),
    "misaligned elements": lambda x, _: misaligned(x),
    "dtype": in_double,
    "stride": with_attribute("stride", (2, 1)),
    "padding": with_attribute("padding", (0, 2)),
    "bias": with_attribute("bias", None),
    "forgotten plans": lambda x, _: plan_cache.forget() or x,
}


@pytest.mark.parametrize("change", CHANGES)
def test_after_a_change_a_layer_runs_what_a_new_one_would(change, layers, executables):
    ours, theirs = layers
    x = torch.randn(2, 4, 6, 6)
    for _ in range(2):
        assert_same_with_gradients(ours, theirs, x)
    x = CHANGES[change](x, layers)
    runs = []
    for layer in (ours, copy.deepcopy(ours)):  # a copy remembers nothing
        executables.clear()
        assert_same_with_gradients(layer, lambda x: theirs(x.clone()), x)
        runs.append([each() for each in executables])
    assert runs[0] == runs[1]


STATES = {
    "plain": nullcontext,
    "no gradients": torch.no_grad,
    "inference": torch.inference_mode,
    "bf16": lambda: torch.autocast("cpu", torch.bfloat16),
    "fp16": lambda: torch.autocast("cpu", torch.float16),
}


@pytest.mark.parametrize(("before", "after"), list(permutations(STATES, 2)))
def test_a_change_of_pytorchs_state_is_noticed(before, after, layers):
    x = torch.randn(2, 4, 6, 6)
    with STATES[before]():
        layers[0](x), layers[0](x)
    with STATES[after]():
        y, expected = (layer(x) for layer in layers)
    assert y.requires_grad == expected.requires_grad
    assert_close(y, expected)


def test_a_list_that_is_edited_in_place_is_noticed(layers):
    x, padding = torch.randn(2, 4, 6, 6), [1, 1]
    with_attribute("padding", padding)(x, layers)
    for padding[0] in (1, 1, 1, 2):
        assert_close(*(layer(x) for layer in layers))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_nested_tensor_after_a_plain_one_gets_pytorchs_error(layers):
    ours, x = layers[0], torch.randn(2, 4, 6, 6)
    ours(x), ours(x)
    with pytest.raises(RuntimeError, match="Nested"):
        ours(torch.nested.nested_tensor([x[0], x[1]]))


def test_a_changed_setting_applies_from_the_next_call(layers, executables, monkeypatch):
    x = torch.randn(2, 4, 6, 6)
    layers[0](x), layers[0](x)
    monkeypatch.setenv("WINOCONV_DISABLE", "gemm")
    assert_close(*(layer(x) for layer in layers))
    assert [each().plan.solver == "gemm" for each in executables] == [True, True, False]


def test_a_repeated_call_does_not_ask_the_plan_cache(layers, monkeypatch):
    x = torch.randn(2, 4, 6, 6)
    layers[0](x)
    monkeypatch.delattr(plan_cache, "executable_for")
    assert_close(*(layer(x + 1) for layer in layers))
