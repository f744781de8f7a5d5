"""Tensors on a GPU, with CPU tensors as their memory and stand-ins for CuPy and for PyTorch's CUDA calls."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import winoconv.torch
from tests.solvers import planted
from tests.winoconv.api.helpers import Example, assert_equal
from winoconv.api.arrays import tensors, torch_private

HOST = Example()


class Cuda:
    """The bindings of `torch._C` that are used, and a record of their use."""

    def __init__(self, cupy):
        self._cupy, self.stream, self.workspaces, self.allocated_on = cupy, 0, {}, []
        self._dynamo = SimpleNamespace(guards=SimpleNamespace(_empty_strided_cuda=self._empty_strided))
        self._memory, self.current = [], 0

    def tensor(self, values):
        return torch.from_numpy(self._array(values).host)

    def _array(self, values):
        self._memory.append(self._cupy.asarray(values))
        assert self._memory[-1].data.ptr  # asking makes the address known to the stand-in
        return self._memory[-1]

    def _empty_strided(self, shape, strides, dtype):
        like = torch._C._dynamo.guards._empty_strided_cpu(shape, strides, dtype)
        return self.tensor(np.zeros(like.nbytes, np.int8)).view(dtype).as_strided(shape, strides)

    def _cuda_getDevice(self):
        return self.current

    def _cuda_getCurrentRawStream(self, gpu):
        return self.stream

    def _cuda_cudaCachingAllocator_raw_alloc(self, size, stream):
        address = self._array(np.zeros(size, np.int8)).data.ptr
        self.workspaces[address] = size
        self.allocated_on.append(stream)
        return address

    def _cuda_cudaCachingAllocator_raw_delete(self, address):
        del self.workspaces[address]


@pytest.mark.parametrize("arch", ["gfx1201", "sm_80"])
def test_a_frozen_layer_uses_pytorchs_stream_and_allocator(arch, stand_in, monkeypatch):
    cupy = stand_in(arch)
    cuda, waits = Cuda(cupy), []
    planted.plant(monkeypatch, {planted.staged: [1]})
    with monkeypatch.context() as patch:
        patch.setattr(torch_private, "_core", cuda)
        kind = tensors.GpuTensorKind(0)
    kind.selected, kind.is_capturing, kind.finish = nullcontext, lambda: False, lambda: waits.append(cuda.stream)
    kind.empty = lambda shape, dtype: cuda.tensor(np.zeros(shape, dtype))
    monkeypatch.setattr(tensors, "kind_on", lambda *_: kind)
    layer = winoconv.torch.convert(torch.nn.Conv2d(8, 16, 3, padding=1, bias=False), freeze=True, strict=True)
    layer.weight.data = cuda.tensor(HOST.w)
    for cuda.stream in (7, 0):
        with torch.no_grad(), cupy.cuda.Stream():
            assert_equal(layer(cuda.tensor(HOST.x)).numpy(), HOST.y)
    assert [stream for _, _, stream in cupy.launched] == [7, 7, 7, 0, 0]
    assert (cuda.allocated_on, cuda.workspaces, waits) == ([7, 0], {}, [7])


def test_a_result_is_allocated_on_its_own_gpu_while_another_is_current(stand_in, monkeypatch):
    cuda = Cuda(stand_in("sm_80"))
    with monkeypatch.context() as patch:
        patch.setattr(torch_private, "_core", cuda)
        patch.setattr(torch.cuda, "device_count", lambda: 2)
        kind = tensors.GpuTensorKind(0)
    kind.device = torch.device("meta")  # the stand-in's quick allocator gives CPU tensors
    allocate = kind.strided_allocator((2, 3), (1, 2), torch.float16)
    assert allocate().device.type == "cpu"
    cuda.current = 1
    assert (allocate().device, allocate().stride()) == (kind.device, (1, 2))
