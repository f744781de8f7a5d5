import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import winoconv
from tests.backends.gpu.stand_in_torch import gpu_torch, needs_hiprtc  # noqa: F401
from tests.winoconv.plugin.helpers import PROBLEM, W, X, is_right, leave_only, plugin_warnings
from winoconv.backends.executors import executor_for

ON_A_GPU = """
import cupy
import winoconv.plugin

streams, is_broken = [], False

def function(problem, a, b, out):
    streams.append(cupy.cuda.get_current_stream().ptr)
    a.get()  # which waits, as no graph may
    assert not is_broken
    return cupy.einsum("nchw,kc->nkhw", a, b[:, :, 0, 0])

SOLVER = winoconv.plugin.from_function(function, id=2100, name="mine", device="gpu")
"""


@pytest.fixture
def gpu(cupy, site, monkeypatch):
    """CuPy, whose stand-in here learns to show memory that it does not own."""
    if hasattr(cupy, "allocation_at"):

        def pointer(memory, offset):
            whole, start = cupy.allocation_at(memory.address + offset)
            return SimpleNamespace(memory=whole[start : start + memory.size])

        cupy.cuda.UnownedMemory = lambda address, size, owner, gpu: SimpleNamespace(address=address, size=size)
        cupy.cuda.MemoryPointer = pointer
    site.install("mine", ON_A_GPU)
    leave_only(monkeypatch, "naive")
    return cupy


def test_on_a_gpu_find_times_it_without_a_graph_and_calls_run_on_their_stream(gpu, warned):
    [only] = winoconv.find(PROBLEM, "gpu")
    assert (only.solver, only.timed) == ("mine", True)
    module, bias = sys.modules["mine"], np.arange(6, dtype=np.float32)
    arrays = [gpu.asarray(each) for each in (X, W, bias)]
    with gpu.cuda.Stream() as stream:
        y = winoconv.conv(*arrays, activation="relu").get()
    assert module.streams[-1] == stream.ptr
    assert is_right(y, bias=bias, activation="relu")
    assert not [str(each.message) for each in warned]
    module.is_broken = True
    assert is_right(winoconv.conv(*arrays[:2]).get())
    [message] = plugin_warnings(warned)
    assert "AssertionError" in message


@pytest.mark.parametrize("cupy", ["gfx1201"], indirect=True)
def test_the_simulator_passes_over_a_gpus_function(gpu, warned):
    assert [each.solver for each in winoconv.find(PROBLEM, "sim:gfx1201")] == ["naive"]
    assert not plugin_warnings(warned)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_on_a_gpu_it_gets_its_own_librarys_arrays_whoever_calls(site, library):
    cupy = pytest.importorskip("cupy")
    text = ON_A_GPU.replace('device="gpu"', f'device="gpu", xp="{library}"').replace("a.get()", "a.sum()")
    site.install("mine", f"import {library}\n" + text.replace("cupy.einsum", f"{library}.einsum"))
    with cupy.cuda.Stream():
        assert is_right(winoconv.conv(cupy.asarray(X), cupy.asarray(W), solver="mine").get())
    with torch.cuda.stream(torch.cuda.Stream()):
        assert is_right(winoconv.conv(torch.tensor(X).cuda(), torch.tensor(W).cuda(), solver="mine").cpu())


@pytest.mark.parametrize("cupy", [pytest.param("gpu", marks=pytest.mark.gpu), "sm_80"], indirect=True)
def test_another_librarys_stream_becomes_cupys_current_one(gpu):
    theirs = gpu.cuda.Stream()
    if hasattr(gpu, "allocation_at"):
        gpu.cuda.Stream.from_external = lambda stream: {(0, theirs.ptr): theirs}[stream.__cuda_stream__()]
    program = executor_for("gpu").load(winoconv.plan(PROBLEM, "gpu", solver="mine").steps)
    arrays = [gpu.asarray(each) for each in (X, W, np.zeros(PROBLEM.output_shape, np.float32))]
    program.by_address(["a", "b", "out"], {})(theirs.ptr, 0, *(array.data.ptr for array in arrays))
    theirs.synchronize()
    assert sys.modules["mine"].streams == [theirs.ptr]
    assert is_right(arrays[2].get())


ON_TENSORS = """
import torch
import winoconv.plugin

streams = []

def function(problem, a, b, out):
    streams.append(torch.cuda.current_stream().cuda_stream)
    torch.cuda.current_stream().synchronize()  # as no graph may
    out.copy_(torch.conv2d(a, b))

SOLVER = winoconv.plugin.from_function(function, id=2100, name="mine", device="gpu", xp=torch)
OTHER = winoconv.plugin.from_function(function, id=2101, name="other", device="gpu")
"""


@needs_hiprtc
def test_with_pytorch_alone_it_gets_tensors_and_cupy_is_never_loaded(gpu_torch, site, warned, monkeypatch):  # noqa: F811
    def as_tensor(values, device=None):
        if not device:
            return torch.asarray(values)
        interface = values.__cuda_array_interface__
        memory = (ctypes.c_uint8 * interface["shape"][0]).from_address(interface["data"][0])
        return torch.frombuffer(memory, dtype=torch.uint8)

    gpus = gpu_torch("gfx1201")
    monkeypatch.setattr(torch, "as_tensor", as_tensor)
    site.install("mine", ON_TENSORS, mine="SOLVER", other="OTHER")
    leave_only(monkeypatch, "naive")
    assert [each.solver for each in winoconv.find(PROBLEM, "gpu")] == ["mine"]
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert is_right(winoconv.conv(gpus.tensor(X), gpus.tensor(W)))
    assert sys.modules["mine"].streams[-1] == stream.cuda_stream
    [message] = plugin_warnings(warned)
    assert "second HIP runtime" in message
