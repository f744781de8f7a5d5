"""What is pending stays right for code that the scope cannot see: foreign code, threads, streams and exceptions."""

import copy
import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional

import winoconv
from tests.winoconv.torch.blocks import Block, pair
from tests.winoconv.torch.helpers import assert_close
from winoconv.torch import optimize
from winoconv.torch.deferral import agenda, arguments, circumstances
from winoconv.torch.deferral.circumstances import Circumstances


@torch.no_grad()
def test_ctrl_c_does_not_leave_function_modes_switched_off(x, monkeypatch):
    def interrupt(device):
        raise KeyboardInterrupt

    monkeypatch.setattr(circumstances, "present", interrupt)
    with pytest.raises(KeyboardInterrupt):
        pair()[0](x)
    with torch.device("meta"):
        assert torch.empty(1).is_meta


@torch.no_grad()
def test_a_call_that_convolves_on_another_stream_is_waited_for_once_and_then_left_alone(x, monkeypatch, ran):
    def fork(h):
        streams.append((3, 0, 1))
        return h

    streams, waits, (ours, theirs) = [None], [], pair(fork)
    monkeypatch.setattr(arguments, "present", lambda device: Circumstances(device, False, streams[-1], None))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: waits.append(len(ran)))
    for _ in range(2):
        streams.append(None)
        assert_close(ours(x), theirs(x))
    assert (waits, [bool(problem.prologue) for problem in ran]) == ([1], [True, False, False, False])


def by_address(h):
    ctypes.c_float.from_address(h.data_ptr()).value = 5
    return h


def in_another_thread(h):
    def write():
        with torch.no_grad():
            h.mul_(2)

    thread = threading.Thread(target=write)
    thread.start()
    thread.join()
    return h


def softly(h):
    return functional.softplus(h) * 2


FOREIGN = {
    "address": lambda: by_address,
    "capsule": lambda: lambda h: torch.from_dlpack(torch.utils.dlpack.to_dlpack(h)),
    "thread": lambda: in_another_thread,
    "TorchScript": lambda: torch.jit.script(softly),
    "Dynamo": lambda: torch.compile(softly, backend="eager"),
    "winoconv.conv": lambda: lambda h: winoconv.conv(h, torch.ones(8, 8, 1, 1)),
    "pickle": lambda: lambda h: copy.deepcopy(copy.copy(h)),
    "constructor": lambda: lambda h: nn.Parameter(h, requires_grad=False).as_subclass(torch.Tensor),
    "subclass": lambda: lambda h: h.as_subclass(type("Image", (torch.Tensor,), {})).as_subclass(torch.Tensor),
    "lists": lambda: lambda h: torch.tensor(h.tolist()),
    "printing": lambda: lambda h: h * len(repr(h).split("(")[0]),
    "checkpoint": lambda: lambda h: torch.utils.checkpoint.checkpoint(softly, h, use_reentrant=True),
    "vmap": lambda: torch.vmap(softly),
}


@pytest.mark.parametrize("kind", FOREIGN)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:None of the inputs")
@torch.no_grad()
def test_foreign_code_gets_real_values(kind, x):
    theirs = Block(FOREIGN[kind]())
    expected = theirs(x)
    assert_close(optimize(theirs)(x), expected)


@torch.no_grad()
def test_an_unseen_write_to_a_pending_operations_input_is_an_error(x):
    def overwrite(h):
        in_another_thread(x)
        return h

    with pytest.raises(winoconv.Error, match="overwritten by another thread"):
        optimize(Block(overwrite))(x)


@torch.no_grad()
def test_after_an_exception_kept_values_are_tensors_and_no_mode_is_left(x):
    def fail(h):
        kept.append(h)
        raise KeyError("mine")

    kept = []
    for model in pair(fail):
        with pytest.raises(KeyError, match="mine"):
            model(x)
    assert type(kept[0]) is torch.Tensor
    assert_close(*kept)
    assert not torch.overrides._get_current_function_mode_stack()


def test_threads_share_a_model(x):
    ours, theirs = pair()
    inputs = [x * scale for scale in range(1, 13)]
    with ThreadPoolExecutor(4) as pool:
        for y, each in zip(pool.map(torch.no_grad()(ours), inputs), inputs, strict=True):
            assert_close(y, theirs(each).detach())


@torch.no_grad()
def test_threads_may_read_one_placeholder_at_once(x, monkeypatch):
    def fan_out(h):
        return sum(pool.map(torch.tanh, [h] * 3))

    reveal, (ours, theirs) = agenda.Agenda.revealed, pair(fan_out)
    monkeypatch.setattr(agenda.Agenda, "revealed", lambda *given: time.sleep(0.02) or reveal(*given))
    with ThreadPoolExecutor(3) as pool:
        assert_close(ours(x), theirs(x))
