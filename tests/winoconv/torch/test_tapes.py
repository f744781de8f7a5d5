"""A call follows the tape of the one before, and must notice whatever makes that the wrong thing to do."""

import copy
import gc
import weakref
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import winoconv
from tests.winoconv.torch.blocks import Block, pair
from tests.winoconv.torch.helpers import assert_close, channels_last
from tests.winoconv.torch.test_placeholders import FOREIGN, in_another_thread
from winoconv.api.executable import Executable
from winoconv.torch import optimize, report
from winoconv.torch.deferral import chains, rules
from winoconv.torch.deferral.recorder import Recorder
from winoconv.torch.optimized_route import OptimizedRoute


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


class Switched:
    """A middle that a test changes between calls."""

    def __init__(self):
        self.function = functional.silu

    def __call__(self, h):
        return self.function(h)

    def __deepcopy__(self, memo):
        return self


def test_a_repeated_call_decides_nothing_and_reads_the_weights_of_the_day(x, departures, monkeypatch):
    ours, theirs = pair()
    ours(x)
    before = report(ours)
    ours(x[:1].expand(3, -1, -1, -1).requires_grad_())
    for model in (ours, theirs):
        model.first.weight = nn.Parameter(model.first.weight.flip(0))
        model.norm.bias.add_(1)
    monkeypatch.delattr(rules, "apply")
    monkeypatch.delattr(chains, "prologue_of")
    assert_close(ours(x * 2), theirs(x * 2))
    assert departures == [None]
    assert report(ours) == before


PAIRS = {
    "slope": (lambda h: functional.leaky_relu(h, 0.1), lambda h: functional.leaky_relu(h, 0.3)),
    "keyword": (lambda h: h.clamp(min=-1, max=1), lambda h: h.clamp(max=-1, min=1)),
    "sign of zero": tuple(lambda h, zero=zero: (h.clamp(1, 2) * zero).signbit() * 1.0 for zero in (0.0, -0.0)),
    "slice": (lambda h: h[:1].repeat(2, 1, 1, 1), lambda h: h[1:].repeat(2, 1, 1, 1)),
    "operand": (lambda h: (g := h * 2) + g, lambda h: h * 2 + h),
    "same tensor": (lambda h: (g := h.exp()) * g.sigmoid(), lambda h: h.exp() * h.exp().neg_().sigmoid()),
    "write": (lambda h: functional.softplus(h), lambda h: h.sub_(1)),
    "nothing": (functional.silu, lambda h: h),
    **{name: (functional.silu, name) for name in ("address", "capsule", "thread", "subclass", "vmap")},
}


@pytest.mark.parametrize("change", PAIRS)
def test_a_program_that_changes_gets_its_new_values(change, x, departures):
    middle, (before, after) = Switched(), PAIRS[change]
    ours, theirs = pair(middle)
    for middle.function in (before, before, FOREIGN[after]() if isinstance(after, str) else after):
        assert_close(ours(x), theirs(x))
    assert departures[0] is None
    assert departures[1]


def from_numpy(x):
    return torch.from_numpy(x.numpy().copy())


@pytest.mark.parametrize("change", [channels_last, from_numpy])
def test_an_argument_with_other_memory_leaves_the_tape(change, x, departures):
    ours, theirs = pair()
    ours(x)
    y, expected = ours(change(x)), theirs(change(x))
    assert_close(y, expected)
    assert y.stride() == expected.stride()
    assert departures[0]


@pytest.mark.parametrize(
    "state", [lambda: torch.autocast("cpu"), torch.inference_mode, lambda: FlopCounterMode(display=False)]
)
def test_so_does_a_change_of_pytorchs_state(state, x, departures):
    class Model(nn.Sequential):
        def forward(self, x):
            h = functional.silu(self[0](x))
            with context():
                return self[1](h)

    theirs = Model(nn.Conv2d(8, 8, 3), nn.Conv2d(8, 8, 1))
    ours = optimize(copy.deepcopy(theirs))
    for context in (nullcontext, state):  # noqa: B007
        torch.testing.assert_close(ours(x), theirs(x))
    assert departures[0]


def test_so_does_the_switch_for_tf32(x, departures):
    ours, _ = pair()
    for allowed in (True, True, False):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed):
            ours(x)
    assert [bool(each) for each in departures] == [False, True]


@pytest.mark.parametrize("is_revealed_first", [False, True])
def test_a_pending_convolution_keeps_an_input_that_turns_into_a_tensor(is_revealed_first, x, departures):
    class Model(nn.Sequential):
        def forward(self, x):
            h = self[0](x)
            g = functional.silu(h)
            if is_revealed_first:
                h.permute(0, 2, 3, 1).amax()
            y = self[1](g)
            return h.amax() * y.relu()

    theirs = Model(nn.Conv2d(8, 8, 3), nn.Conv2d(8, 8, 1))
    ours = optimize(copy.deepcopy(theirs))
    for _ in range(2):
        assert_close(ours(x), theirs(x))
    assert departures == [None]


def after_its_view_was_read(h):
    return h * h.permute(0, 2, 3, 1).amax()


def after_a_view_of_its_view_was_read(h):
    moved = h.unflatten(0, (1, -1)).permute(0, 2, 1, 3, 4)
    return (moved * moved[:, :, :1].amax()).sum(2).expand_as(h)


def with_one_tensor_twice(h):
    return torch.cat([h[:1].exp()] * 2) + h


@pytest.mark.parametrize("middle", [after_its_view_was_read, after_a_view_of_its_view_was_read, with_one_tensor_twice])
def test_the_tape_is_followed_with_aliases(middle, x, departures):
    ours, theirs = pair(middle)
    for _ in range(2):
        assert_close(ours(x), theirs(x))
    assert departures == [None]


def test_a_layer_whose_input_is_its_residual_is_looked_up_once(x, monkeypatch):
    class Model(nn.Sequential):
        def forward(self, x):
            return self[0](x) + x

    theirs = Model(nn.Conv2d(8, 8, 1))
    ours = optimize(copy.deepcopy(theirs))
    ours(x)
    monkeypatch.delattr(OptimizedRoute, "_run_fused")
    assert_close(ours(x), theirs(x))


def test_autocast_is_followed_with_its_type(x, departures):
    ours, theirs = pair()
    for dtype in (torch.bfloat16, torch.bfloat16, torch.float16):
        with torch.autocast("cpu", dtype):
            torch.testing.assert_close(ours(x), theirs(x), rtol=0, atol=4 * torch.finfo(dtype).eps)
    assert [bool(each) for each in departures] == [False, True]


def test_a_value_that_was_fused_away_can_be_kept_the_next_time(x):
    def keep(h):
        kept.append(h)
        return functional.silu(h)

    middle, kept = Switched(), []
    ours, theirs = pair(middle)
    ours(x)
    middle.function = keep
    assert_close(ours(x), theirs(x))
    assert type(kept[0]) is torch.Tensor
    assert_close(*kept)


def test_an_unseen_write_is_an_error_on_a_tape_too(x):
    middle = Switched()
    ours = optimize(Block(middle))
    ours(x)
    middle.function = lambda h: in_another_thread(x) is None or functional.silu(h)
    with pytest.raises(winoconv.Error, match="overwritten by another thread"):
        ours(x)


@pytest.mark.parametrize("failing", range(3))
def test_a_program_may_go_on_after_an_error_in_the_middle_of_an_event(failing, x, monkeypatch, departures):
    class Model(nn.Sequential):
        def forward(self, x):
            h = self[0](x).relu() + self[1](x)
            h = h * self[2](x)
            try:
                return h.sum(0)
            except KeyError:
                return h.sum(0)

    def faulty(self, arrays):
        if next(runs) == failing:
            raise KeyError
        return run(self, arrays)

    theirs, run, runs = Model(*(nn.Conv2d(8, 8, 3) for _ in range(3))), Executable.run, iter(range(9))
    ours = optimize(copy.deepcopy(theirs))
    ours(x)
    monkeypatch.setattr(Executable, "run", faulty)
    assert_close(ours(x), theirs(x))
    assert next(runs) == 4
    assert departures[0]


def test_a_tape_holds_memory_no_longer_than_the_call_that_made_it(x, monkeypatch, departures):
    def counting(self, arrays):
        alive.append(sum(each() is not None for each in results))
        results.append(weakref.ref((y := run(self, arrays)).untyped_storage()))
        return y

    model, run, counts = optimize(nn.Sequential(*(Block() for _ in range(4)))), Executable.run, []
    monkeypatch.setattr(Executable, "run", counting)
    gc.disable()
    try:
        for _ in range(2):
            alive, results = [], []
            model(x)
            counts.append([*alive, sum(each() is not None for each in results)])
    finally:
        gc.enable()
    assert departures == [None]
    assert counts[0] == counts[1]
    assert (max(counts[1]), counts[1][-1]) == (2, 0)


@pytest.mark.parametrize("is_watched", [False, True])
def test_a_model_with_nothing_to_fuse_goes_unwatched_after_its_first_call(is_watched, x, departures):
    between = [] if is_watched else [nn.BatchNorm2d(8), nn.ReLU(inplace=True)]
    model = optimize(nn.Sequential(nn.Conv2d(8, 8, 3), *between, nn.Conv2d(8, 8, 3)).eval())
    assert torch.equal(model(x), model(x))
    assert departures == [None] * is_watched


def test_a_program_that_never_repeats_is_seldom_recorded_and_one_that_settles_gets_a_tape(x, monkeypatch, departures):
    middle, recordings, tape = Switched(), [], Recorder.tape
    monkeypatch.setattr(Recorder, "tape", lambda self: recordings.append(None) or tape(self))
    ours = optimize(Block(middle))
    for factor in range(2, 42):
        middle.function = lambda h, factor=factor: h * factor
        ours(x)
    assert len(recordings) <= 6
    for _ in range(40):
        ours(x)
    assert departures[-1] is None
