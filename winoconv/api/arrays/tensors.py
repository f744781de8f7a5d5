"""PyTorch's tensors. Programs get their addresses, and on a GPU PyTorch's stream and memory."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from winoconv.api.arrays import torch_private as private
from winoconv.api.arrays.kind import ArrayInfo, ArrayKind, DType, Produce, Reader, Run, chosen_executor, inverse
from winoconv.backends.executors import executor_for
from winoconv.backends.gpu.executor import executor_for_tensors
from winoconv.backends.gpu.program import GpuProgram, scratch_bytes
from winoconv.backends.plan import ALIGNMENT
from winoconv.backends.support.singletons import Singletons
from winoconv.reference.dtypes import dtype_name, numpy_dtype
from winoconv.reference.errors import ProblemError
from winoconv.reference.problem import Shape

address_of = Tensor.data_ptr


class TensorKind(ArrayKind):
    """Tensors on the CPU."""

    runs_by_address = has_autograd = True
    device = torch.device("cpu")

    def __str__(self) -> str:
        return f"a PyTorch tensor on {self.device}"

    def demands_determinism(self) -> bool:
        return private.is_deterministic()

    def involves_autograd(self, arrays: Mapping[str, Any]) -> bool:
        if private.is_tracing() or (private.is_transformed() and any(map(private.has_tangent, arrays.values()))):
            raise ProblemError(
                "torch.jit.trace and forward-mode differentiation cannot see this call; "
                "use winoconv.torch.conv2d and its relatives"
            )
        if private.records_gradients(*arrays.values()):
            return True
        if "out" in arrays:
            torch.autograd.graph.increment_version(arrays["out"])
        return False

    def empty(self, shape: Shape, dtype: DType) -> Tensor:
        return torch.empty(shape, dtype=getattr(torch, dtype.name), device=self.device)

    def scratch(self, shape: Shape, dtype: DType) -> Tensor:
        return self.empty(shape, dtype)

    def allocator(self, shape: Shape, dtype: DType, order: Shape) -> Callable[[], Tensor]:
        strides = tuple(math.prod(shape[inner] for inner in order[position + 1 :]) for position in inverse(order))
        return self.strided_allocator(shape, strides, getattr(torch, dtype.name))

    def strided_allocator(self, shape: Shape, strides: Shape, dtype: torch.dtype) -> Callable[[], Tensor]:
        return partial(torch.empty_strided, shape, strides, dtype=dtype, device=self.device)

    def transposed(self, array: Tensor, order: Shape) -> Tensor:
        return array.permute(order)

    def copy(self, source: Tensor, target: Tensor) -> None:
        target.copy_(source.detach())

    def fill_with_ones(self, array: Tensor) -> None:
        array.fill_(1)

    def runner(self, program: Any, names: Sequence[str], scratch: Mapping[str, int]) -> Run:
        run = super().runner(program, names, scratch)
        return lambda *tensors: run(*map(_memory, tensors))

    def overlap(self, first: Tensor, second: Tensor) -> bool:
        return -second.nbytes < second.data_ptr() - first.data_ptr() < first.nbytes


class GpuTensorKind(TensorKind):
    """Tensors on a CUDA or ROCm GPU."""

    defers_work = True

    def __init__(self, gpu: int) -> None:
        super().__init__(executor_for_tensors(gpu))
        self.device, self._gpu, self._cuda = torch.device("cuda", gpu), gpu, private.Cuda()
        self.is_always_selected = torch.cuda.device_count() == 1

    def is_selected(self) -> bool:
        return self._cuda.current_device() == self._gpu

    def selected(self) -> AbstractContextManager[Any]:
        return torch.cuda.device(self._gpu)

    def strided_allocator(self, shape: Shape, strides: Shape, dtype: torch.dtype) -> Callable[[], Tensor]:
        here = partial(self._cuda.empty_strided, shape, strides, dtype)  # on the current device
        anywhere = super().strided_allocator(shape, strides, dtype)
        return here if self.is_always_selected else lambda: here() if self.is_selected() else anywhere()

    def runner(self, program: GpuProgram, names: Sequence[str], scratch: Mapping[str, int]) -> Run:
        return self.producer(program, names, scratch, None)

    def producer(
        self,
        program: GpuProgram,
        names: Sequence[str],
        scratch: Mapping[str, int],
        new_result: Callable[[], Any] | None,
    ) -> Produce:
        launch, size, gpu = program.by_address(names, scratch), scratch_bytes(scratch), self._gpu
        current_stream, allocate, free = self._cuda.current_stream, self._cuda.allocate, self._cuda.free

        def produce(*tensors: Tensor) -> Tensor:
            if new_result:
                tensors += (new_result(),)
            stream = current_stream(gpu)
            lent = size and allocate(size, stream)
            try:
                launch(stream, lent, *map(address_of, tensors))
            finally:
                if lent:  # only later work on this stream can get it
                    free(lent)
            return tensors[-1]

        return produce

    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    def finish(self) -> None:
        torch.cuda.current_stream(self._gpu).synchronize()


host_kinds = Singletons(TensorKind)  # by executor
gpu_kinds = Singletons(GpuTensorKind)  # by index


def _signature(tensors: Iterable[Tensor]) -> tuple[Any, ...]:
    found: tuple[Any, ...] = (chosen_executor.get(), private.is_deterministic())
    for t in tensors:
        found += (type(t), t.shape, t.stride(), t.dtype, t.device, t.data_ptr() % ALIGNMENT, t.is_neg())
    return found


def are_aligned(tensors: Iterable[Tensor]) -> bool:
    return math.gcd(ALIGNMENT, *map(address_of, tensors)) == ALIGNMENT


def tensor_info(tensor: Tensor, kind: TensorKind | None = None) -> ArrayInfo:
    """`kind` replaces that of the tensor's device."""
    try:
        address = tensor.data_ptr()  # first, because a placeholder of `optimize` then turns into a plain tensor
        if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            raise RuntimeError("it has its own __torch_dispatch__")
        shape, strides = tuple(tensor.shape), tensor.stride()
    except RuntimeError as error:
        raise ProblemError(f"this {type(tensor).__name__} is not a dense tensor in memory: {error}") from None
    kind, dtype = kind or kind_on(tensor.device), tensor.dtype
    is_usable = address % (ALIGNMENT if kind.defers_work else dtype.itemsize) == 0 and not tensor.is_neg()
    numpy_type = numpy_dtype("int32" if dtype == torch.int32 else dtype_name(dtype))  # int32 is int8's bias and result
    return ArrayInfo(kind, shape, tuple(stride * dtype.itemsize for stride in strides), numpy_type, is_usable, True)


def allocator_like(info: ArrayInfo) -> Callable[[], Tensor]:
    assert isinstance(info.kind, TensorKind)
    strides = tuple(stride // info.dtype.itemsize for stride in info.strides)
    return info.kind.strided_allocator(info.shape, strides, getattr(torch, info.dtype.name))


def infos_on_the_cpu(tensors: dict[str, Tensor]) -> dict[str, ArrayInfo]:
    """A problem does not depend on the device, so tensors on any stand for ones on the CPU, even with no memory."""
    kind = kind_on(torch.device("cpu"))
    return {name: tensor_info(tensor, kind) for name, tensor in tensors.items()}


def kind_on(device: torch.device) -> TensorKind:
    if device.type == "cuda":
        return gpu_kinds[device.index]
    if device.type != "cpu":
        raise ProblemError(f"tensors must be on the CPU or on a CUDA or ROCm GPU, not on {device}")
    return host_kinds[chosen_executor.get() or executor_for("cpu")]


TORCH = Reader(tensor_info, _signature)


def _memory(tensor: Tensor) -> Any:
    """A packed tensor's bytes. `Tensor.numpy` would forbid resizing its storage for good."""
    if not tensor.nbytes:
        return np.empty(0, np.int8)
    interface = {"version": 3, "shape": (tensor.nbytes,), "typestr": "|i1", "data": (tensor.data_ptr(), False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor))
