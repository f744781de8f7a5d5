"""Whatever a program does, `optimize` gives it eager PyTorch's values."""

import copy
import os
from functools import partial

import pytest
import torch
from torch import nn

from tests.winoconv.torch.programs import IMAGE, Program
from winoconv.api import torch_fusion
from winoconv.reference.problem import Problem
from winoconv.torch import optimize
from winoconv.torch.deferral import evaluation

PROGRAMS = 3000 if os.environ.get("WINOCONV_TEST_ALL_VARIANTS") else 120


def stage_by_pytorch(call, names, part, *tensors):
    arrays, x, target = dict(zip(names, tensors, strict=False)), tensors[0], tensors[-1].narrow(*part)
    steps = {name: getattr(call, name) for name in ("norm", "pre_activation", "upsample", "padding", "padding_mode")}
    problem = Problem(x.shape, (1, x.shape[1], *(1,) * (x.ndim - 2)), dtype="float64", **steps)
    target.copy_(torch_fusion.prologue(problem, "NCHW", arrays) if problem.prologue else x)


@pytest.fixture(params=["as on the CPU", "as on a GPU"])
def either_way(request, monkeypatch):
    """A GPU's way keeps values channels last, and lets them share a concatenation's memory."""
    if request.param == "as on a GPU":
        monkeypatch.setattr(evaluation, "_is_on_gpu", lambda node: True)
        monkeypatch.setattr(evaluation, "staging", lambda *how: partial(stage_by_pytorch, *how))
        monkeypatch.setattr(evaluation, "concatenation", lambda axis: lambda *parts: torch.cat(parts, axis))


def sharing(tensors):
    return [[(a is b, a.data_ptr() == b.data_ptr()) for b in tensors] for a in tensors]


@torch.no_grad()
def test_frames_that_pytorch_would_copy_do_not_share_a_channels_last_video(either_way):
    class Model(nn.Sequential):
        def forward(self, x):
            videos = self[0](x)
            frames = videos.transpose(1, 2).flatten(0, 1)
            return self[1](frames), frames.sub_(1), videos

    theirs, x = Model(nn.Conv3d(8, 8, 1), nn.Conv2d(8, 8, 1)).double(), torch.randn(2, 8, 3, 1, 1).double()
    torch.testing.assert_close(optimize(copy.deepcopy(theirs))(x), theirs(x))


@torch.no_grad()
def test_revealing_a_pending_convolutions_input_is_no_write(either_way):
    class Model(nn.Sequential):
        def forward(self, x):
            h = self[0](x)
            return self[1](h), h.sum()

    theirs, x = Model(nn.Conv2d(8, 8, 3), nn.Conv2d(8, 8, 1)), torch.randn(2, 8, 3, 3)
    torch.testing.assert_close(optimize(copy.deepcopy(theirs))(x), theirs(x))


def assert_runs_alike(ours, theirs, seed, batch):
    x = torch.randn(batch, *IMAGE).double()
    with torch.inference_mode() if seed % 2 else torch.no_grad():
        results, expected = ours(x.clone()), theirs(x.clone())
    story = f"seed {seed}: {theirs.steps}"
    assert [type(each) for each in results] == [torch.Tensor] * len(expected), story
    for result, wanted in zip(results, expected, strict=True):
        torch.testing.assert_close(result, wanted, rtol=1e-9, atol=1e-9, check_stride=True, msg=story)
    assert sharing(results) == sharing(expected), story


def test_random_programs_give_eager_values_strides_and_aliases(either_way, ran, departures):
    """Each runs as it is recorded, then from its tape, and then with a change that leaves the tape somewhere."""
    followed = changed = 0
    for seed in range(PROGRAMS):
        torch.manual_seed(seed)
        theirs = Program(seed, batch := 1 + seed // 2 % 2).double().requires_grad_(False)
        ours = optimize(copy.deepcopy(theirs), accuracy="strict")
        assert_runs_alike(ours, theirs, seed, batch)
        departures.clear()
        assert_runs_alike(ours, theirs, seed, batch)
        if departures == [None]:
            followed += 1
            ours.change(seed), theirs.change(seed)
            assert_runs_alike(ours, theirs, seed, batch)
            changed += bool(departures[-1])
    assert sum(bool(problem.prologue) for problem in ran) > 2 * PROGRAMS
    assert sum(problem.epilogue.residual for problem in ran) > PROGRAMS / 2
    assert followed > PROGRAMS / 2
    assert changed > followed / 2
