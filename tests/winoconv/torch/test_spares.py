"""On a tape a placeholder serves several results, which the program must not be able to tell."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn

from tests.winoconv.torch.helpers import assert_close
from winoconv.api.arrays import torch_private
from winoconv.torch import optimize
from winoconv.torch.deferral.placeholder import Placeholder


class Chain(nn.ModuleList):
    def __init__(self):
        super().__init__(nn.Conv2d(8, 8, 3, padding=1) for _ in range(6))

    def forward(self, x, visit=id):
        for conv in self:
            x = conv(x)
            visit(x)
            x = x.relu()
        return x


@pytest.fixture
def models(x):
    theirs = Chain()
    ours = optimize(copy.deepcopy(theirs))
    with torch.no_grad():
        ours(x)
        yield ours, theirs


def test_a_long_chain_needs_few_and_none_outlasts_the_call(models, x, departures, monkeypatch):
    (ours, theirs), made, make = models, [], torch_private.tensor_without_memory
    monkeypatch.setattr(torch_private, "tensor_without_memory", lambda *given: made.append(0) or make(*given))
    gc.collect()
    before = sum(type(each) is Placeholder for each in gc.get_objects())
    assert_close(ours(x), theirs(x))
    assert (len(made), departures) == (2, [None])
    assert sum(type(each) is Placeholder for each in gc.get_objects()) == before


def test_an_attribute_does_not_pass_to_a_later_result(models, x, departures):
    def mark(h):
        assert not hasattr(h, "mark")
        h.mark = 1

    ours, theirs = models
    assert_close(ours(x, mark), theirs(x, mark))
    assert departures == [None]


def test_a_weak_reference_does_not_come_to_mean_a_later_result(models, x, departures):
    def refer(h):
        assert all(each() is None for each in references)
        references.append(weakref.ref(h))

    (ours, theirs), references = models, []
    assert_close(ours(x, refer), theirs(x, refer))
    assert departures == [None]


def test_results_that_the_program_keeps_this_time_keep_their_values(models, x):
    (ours, theirs), kept, expected = models, [], []
    assert_close(ours(x, kept.append), theirs(x, expected.append))
    for each, wanted in zip(kept, expected, strict=True):
        assert_close(each, wanted)
