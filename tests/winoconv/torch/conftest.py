import warnings

import pytest
import torch

import winoconv.torch
from winoconv.api import plan_cache
from winoconv.api.executable import Executable
from winoconv.solvers import registry
from winoconv.torch.deferral.playback import Playback


@pytest.fixture(autouse=True)
def nothing_stays_with_pytorch():
    """Otherwise a comparison with PyTorch could pass by running PyTorch twice."""
    torch.manual_seed(0)
    winoconv.torch.fallbacks(clear=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error", winoconv.torch.FallbackWarning)
        yield


@pytest.fixture(autouse=True)
def one_thread():
    """On tensors this small, PyTorch's other threads would only spin."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def backend_flags_stay_writable():
    """Importing PyTorch's test helpers would lock flags such as `cudnn.benchmark` for all later tests."""
    with torch.backends.__allow_nonbracketed_mutation():
        yield


@pytest.fixture
def ran(monkeypatch):
    """The problems that winoconv has run, in order."""
    problems, run = [], Executable.run
    monkeypatch.setattr(Executable, "run", lambda self, *arrays: problems.append(self.problem) or run(self, *arrays))
    return problems


@pytest.fixture
def departures(monkeypatch):
    """For each call that had a tape, how many events that had left when the call left it; None if it followed all."""
    found, start, catch_up = [], Playback.__init__, Playback.catch_up

    def leave(self):
        found[-1] = len(self.plays) - self.position
        return catch_up(self)

    monkeypatch.setattr(Playback, "__init__", lambda *given: found.append(None) or start(*given))
    monkeypatch.setattr(Playback, "catch_up", leave)
    return found


@pytest.fixture
def transforms(monkeypatch):
    """Leaves Winograd as the only solver, since its plans keep a filter. Lists the plans whose preparation ran."""
    others = [solver.name for solver in registry.solvers() if solver.name != "winograd_multipass"]
    monkeypatch.setenv("WINOCONV_DISABLE", ",".join(others))
    plans, prepare = [], Executable.prepare
    monkeypatch.setattr(Executable, "prepare", lambda self, *arrays: plans.append(self.plan) or prepare(self, *arrays))
    return plans


@pytest.fixture
def fresh_plans():
    plan_cache.forget()


@pytest.fixture
def x():
    """An input for `blocks.Block`."""
    return torch.randn(2, 8, 6, 5)
