"""Every private name of PyTorch that winoconv uses, so that a new release is checked in one place.

A call has a few microseconds to spend, so it uses the bindings that PyTorch's own generated code uses, and not their
public wrappers.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter, is_
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.nn import Parameter
from torch.overrides import _pop_mode_temporarily
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map as tree_map

Mode = TypeVar("Mode")

_core: Any = torch._C
_torch: Any = torch
_make_wrapper_subclass = _torch.Tensor._make_wrapper_subclass
_PLAIN = (Tensor, Parameter)
_has_deterministic_algorithms: Callable[[], bool] = _core._get_deterministic_algorithms
_has_deterministic_cudnn: Callable[[], bool] = _core._get_cudnn_deterministic
_dispatch_modes: Callable[[], int] = _core._len_torch_dispatch_stack
_function_modes: Callable[[], int] = _core._len_torch_function_stack
_function_mode_at: Callable[[int], object] = _core._get_function_stack_at
_has_transforms: Callable[[], bool] = _core._are_functorch_transforms_active

TRACING_TENSORS = (FakeTensor, FunctionalTensor)  # they stand for plain ones while PyTorch traces
PARAMETER_DATA: Any = vars(_core.TensorBase)["data"]
VERSION = "_version"  # a tensor's writes; an inference tensor counts none
version: Callable[[Tensor], int] = attrgetter(VERSION)
use_count: Callable[[Tensor], int] = _core.TensorBase._use_count  # its holders in C++, of which its object is one
is_any_autocast_enabled: Callable[[], bool] = _core._is_any_autocast_enabled
is_tracing: Callable[[], bool] = _core._is_tracing
# What `is_watched` goes by.
WATCHERS = (_dispatch_modes, is_tracing, _has_transforms, partial(getattr, forward_ad, "_current_level"))
has_forward_gradients: Callable[[], bool] = _core._is_fwd_grad_enabled  # not in inference mode or a `Function.forward`
has_function_modes: Callable[[], bool] = _core._is_torch_function_mode_enabled
without_functions: Callable[[], Any] = _core.DisableTorchFunction  # no mode and no subclass hears of an operation
without_innermost_function_mode: Callable[[], Any] = _pop_mode_temporarily
without_subclass_functions: Callable[[], Any] = _core.DisableTorchFunctionSubclass
without_dispatch_modes: Callable[[], Any] = _disable_current_modes
without_transforms: Callable[[], Any] = _core._DisableFuncTorch
without_autocast: Callable[[], Any] = _core._DisableAutocast
parse_to: Callable[..., tuple[Any, Any, bool, Any]] = _core._nn._parse_to  # device, type, non_blocking, format
without_dynamo: Callable[[Any], Any] = _torch._disable_dynamo
convolution: Callable[..., Tensor] = _torch._convolution  # below the operator that `enable` replaces


class Cuda:
    """The bindings that only a GPU build has. They act on the current device."""

    def __init__(self) -> None:
        self.current_device: Callable[[], int] = _core._cuda_getDevice
        self.current_stream: Callable[[int], int] = _core._cuda_getCurrentRawStream
        self.allocate: Callable[[int, int], int] = _core._cuda_cudaCachingAllocator_raw_alloc
        self.free: Callable[[int], None] = _core._cuda_cudaCachingAllocator_raw_delete
        self.empty_strided: Callable[..., Tensor] = _core._dynamo.guards._empty_strided_cuda


def is_deterministic() -> bool:
    return _has_deterministic_algorithms() or _has_deterministic_cudnn()


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return bool(_has_transforms() or forward_ad._current_level >= 0)


def has_tangent(tensor: Tensor) -> bool:
    return forward_ad._current_level >= 0 and _torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


def is_watched() -> bool:
    """Whether a dispatch mode, a tracer or a transform must see each operation."""
    return bool(_dispatch_modes() or is_tracing() or _has_transforms() or forward_ad._current_level >= 0)


def are_plain(a: Any, b: Any, c: Any) -> bool:
    """Whether the dispatcher would do nothing with these but record gradients. It costs more than all the rest."""
    return (
        not torch.compiler.is_compiling()
        and type(a) in _PLAIN
        and type(b) in _PLAIN
        and (c is None or type(c) in _PLAIN)
        and not (a.is_meta or a.is_nested or b.is_nested or (c is not None and c.is_nested))
        and not is_watched()
    )


def likeness_test(*tensors: Tensor) -> Callable[..., bool]:
    """Whether as many others have these ones' classes, types, devices, flags, shapes and strides.

    The same ones among them must be one object. A nested tensor among them would abort the process.
    """
    ids = [*map(id, tensors)]
    firsts = [*map(ids.index, ids)]
    distinct = sorted(set(firsts))  # PyTorch's test fails for an object that it meets twice
    test: Callable[..., bool] = _core._dynamo.guards.TensorGuards(
        *(tensors[index] for index in distinct), dynamic_dims_sizes=None, dynamic_dims_strides=None
    ).check

    def with_repeats(*others: Tensor) -> bool:
        pick = others.__getitem__
        return len(others) == len(firsts) and all(map(is_, others, map(pick, firsts))) and test(*map(pick, distinct))

    return test if distinct == firsts else with_repeats


def records_gradients(*tensors: Tensor | None) -> bool:
    """Whether autograd would record an operation on these."""
    return torch.is_grad_enabled() and bool(_core._any_requires_grad(*tensors))


def state_test() -> Callable[[], bool]:
    """Whether gradient mode and autocast, among other switches, are as they are now."""
    test: Callable[[], bool] = _core._dynamo.guards.GlobalStateGuard().check
    return test


def is_in_memory(gradient: Tensor) -> bool:
    return bool(_core._has_storage(gradient) and not gradient._is_zerotensor())


def has_aliases(tensor: Tensor) -> bool:
    """Whether another tensor shares its memory, which the storage's Python object also holds."""
    return bool(_core._storage_Use_Count(tensor.untyped_storage()._cdata) > 2)


def is_dense(tensor: Tensor) -> bool:
    """Whether its values lie in memory, at its strides."""
    return is_in_memory(tensor) and not (tensor.is_nested or tensor.is_neg())


def is_compiled(module: torch.nn.Module) -> bool:
    return "_orig_mod" in module._modules


def is_exporting() -> bool:
    """While Dynamo traces, PyTorch 2.11's `torch.compiler.is_exporting` always says yes."""
    return bool(_torch.compiler._is_exporting_flag)


def compile_callbacks() -> list[Callable[[Any], None]]:
    """What Dynamo calls before it traces a function. It is slow to import, and compiles nothing until it is."""
    handler = getattr(sys.modules.get("torch._dynamo"), "callback_handler", None)
    return handler.start_callbacks if handler else []


def storage_id(storage: Any) -> int:
    return int(storage._cdata)


def shares_memory(first: Tensor, second: Tensor) -> bool:
    """It also knows of tensors on the meta device, which have no address."""
    return bool(_core._is_alias_of(first, second))


def allows_tf32() -> bool:
    """For convolutions, whether it was set through `cudnn.allow_tf32` or through `fp32_precision`."""
    return bool(_core._get_fp32_precision_getter("cuda", "conv") == "tf32")


def function_mode(kind: type[Mode]) -> Mode | None:
    """The outermost of this class."""
    index, count = 0, _function_modes()
    while index < count:
        if type(mode := _function_mode_at(index)) is kind:
            return mode
        index += 1
    return None


def innermost_function_mode() -> object:
    count = _function_modes()
    return _function_mode_at(count - 1) if count else None


def function_state_restorer() -> Callable[[], object]:
    """It undoes any `without_functions` that was entered since, and not left."""
    guard = without_functions()
    with guard:
        restorer: Callable[[], object] = guard.__exit__
    return restorer


def stream_gauge(gpu: int) -> Callable[[], tuple[int, int, int]]:
    """It gives the current stream, as numbers that `stream_from` takes."""
    return partial(_core._cuda_getCurrentStream, gpu)


def stream_from(numbers: tuple[int, int, int]) -> Any:
    return _torch.cuda.Stream(stream_id=numbers[0], device_index=numbers[1], device_type=numbers[2])


def description_of(like: Tensor, device: torch.device) -> tuple[Any, ...]:
    """For `tensor_without_memory`. Keywords would double its time; the last two send questions to Python."""
    return tuple(like.shape), like.stride(), None, None, like.dtype, torch.strided, device, False, False, "sizes", True


def tensor_without_memory(kind: Any, description: tuple[Any, ...]) -> Any:
    """Asked for its address, it raises. Asked by C++ for its device or sizes, it calls `__torch_dispatch__`."""
    tensor = _make_wrapper_subclass(kind, *description)
    _core._set_throw_on_mutable_data_ptr(tensor)
    return tensor


def lend_memory(source: Tensor, target: Any) -> None:
    """Gives one from `tensor_without_memory` an address."""
    with _core._DisableTorchDispatch():
        target.set_(source.untyped_storage(), source.storage_offset(), source.shape, source.stride())


def swap(first: Tensor, second: Tensor) -> None:
    """Exchanges two objects' tensors and classes. `torch.utils.swap_tensors` refuses any that are referred to."""
    _core._swap_tensor_impl(first, second)
    first.__class__, second.__class__ = type(second), type(first)


def versions_of(*tensors: Tensor) -> list[int]:
    return [*map(version, tensors)]


def unchecked_apply(function: Any) -> Callable[..., Tensor]:
    """`function.apply` without its Python wrapper, which only serves `torch.func`."""
    apply: Callable[..., Tensor] = super(torch.autograd.Function, function).apply
    return apply


def check(condition: bool, message: Callable[[], str]) -> None:
    """An assertion about sizes that may be symbols."""
    _torch._check(condition, message)


def mark_constant(function: Any) -> None:
    """What `torch.compiler.assume_constant_result` does, without its slow import."""
    function._dynamo_marked_constant = True


def without_dispatch_key(key: str) -> Any:
    return _core._ExcludeDispatchKeyGuard(_core.DispatchKeySet(getattr(_core.DispatchKey, key)))


def unregister(library: Any) -> None:
    library._destroy()


def gives_channels_last(x: Tensor, w: Tensor, arguments: Sequence[Any]) -> bool:
    """Whether PyTorch's own convolution would, given the arguments after its bias."""
    if x.ndim == 3:  # it runs as an image of one row, and only the weight's layout counts
        stride, padding, dilation, transposed, extra, groups = arguments
        arguments = ([1, *stride], [0, *padding], [1, *dilation], transposed, [0, *extra], groups)
        x, w = x.contiguous().unsqueeze(2), w.unsqueeze(2)
    backend = _core._select_conv_backend(x, w, None, *arguments)
    return bool(_core._conv_determine_backend_memory_format(x, w, backend) != torch.contiguous_format)
