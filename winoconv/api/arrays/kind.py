"""What a kind of array offers, and NumPy's. A new one needs an `ArrayKind`, a `Reader` and a line in `readers`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from winoconv.backends.executor import Backend
from winoconv.backends.executors import executor_for
from winoconv.backends.support.singletons import Singletons
from winoconv.reference.errors import ProblemError
from winoconv.reference.problem import Shape

DType: TypeAlias = np.dtype[Any]
Run: TypeAlias = Callable[..., None]
Produce: TypeAlias = Callable[..., Any]
BYTE = np.dtype(np.int8)

# Where `winoconv.device` sends arrays that lie in the host's memory.
chosen_executor: ContextVar[Backend | None] = ContextVar("winoconv.device", default=None)


class ForeignArrayError(ProblemError):
    """An array that can only be read through DLPack. Whoever can convert it catches this, and tries again."""


class ArrayKind:
    """Arrays of one kind, and the executor that runs their convolutions. This base class is NumPy's."""

    defers_work = False  # whether a stream or a graph may use an array after the call has returned
    has_autograd = False
    is_always_selected = True  # there is no other device, so `is_selected` need not be asked
    runs_by_address = False  # whether a program takes a packed array with its axes in any order

    def __init__(self, executor: Backend) -> None:
        self.executor = executor
        self._is_remote = not executor.has_host_memory  # the arrays must travel to the executor and back

    def __str__(self) -> str:
        return "a NumPy array"

    @property
    def launches_in_place(self) -> bool:
        """Whether a GPU's kernels, real or simulated, get these arrays' own memory."""
        return self.runs_by_address and self.executor.device.is_gpu and (self.defers_work or not self._is_remote)

    def demands_determinism(self) -> bool:
        """Whether the arrays' library has been told to give the same bits on every run."""
        return False

    def involves_autograd(self, arrays: Mapping[str, Any]) -> bool:
        """Whether a call must be recorded. If not, autograd still learns that "out" is about to change."""
        return False

    def is_selected(self) -> bool:
        """The methods below work only while this holds, as it does within `selected()`."""
        return True

    def selected(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def empty(self, shape: Shape, dtype: DType) -> Any:
        return np.empty(shape, dtype)

    def scratch(self, shape: Shape, dtype: DType) -> Any:
        """Like `empty`, for an array that is dropped before the call returns."""
        return np.empty(shape, dtype)

    def allocator(self, shape: Shape, dtype: DType, order: Shape) -> Callable[[], Any]:
        """Makes results: new arrays that are C-contiguous once transposed by `order`."""
        empty, back = self._packed_allocator(tuple(shape[axis] for axis in order), dtype), inverse(order)
        return empty if order == tuple(sorted(order)) else lambda: empty().transpose(back)

    def _packed_allocator(self, shape: Shape, dtype: DType) -> Callable[[], Any]:
        return partial(np.empty, shape, dtype)

    def transposed(self, array: Any, order: Shape) -> Any:
        return array.transpose(order)

    def copy(self, source: Any, target: Any) -> None:
        np.copyto(target, source)

    def fill_with_ones(self, array: Any) -> None:
        bits = f"u{array.itemsize}"
        array.view(bits).fill(np.ones(1, array.dtype).view(bits)[0])

    def runner(self, program: Any, names: Sequence[str], scratch: Mapping[str, int]) -> Run:
        """Takes packed arrays for the named buffers, of which it writes the last. It borrows the scratch buffers."""
        executor, is_remote = self.executor, self._is_remote

        def run(*arrays: Any) -> None:
            *read, written = arrays
            if is_remote:
                read, written = list(map(executor.upload, read)), executor.empty(written.shape, written.dtype.name)
            lent = {name: executor.empty((size,), BYTE.name) for name, size in scratch.items()}
            program(dict(zip(names, (*read, written), strict=True)) | lent)
            if is_remote:
                np.copyto(arrays[-1], executor.download(written))

        return run

    def producer(
        self, program: Any, names: Sequence[str], scratch: Mapping[str, int], new_result: Callable[[], Any]
    ) -> Produce:
        """A `runner` that makes the last array itself, and returns it."""
        run = self.runner(program, names, scratch)

        def produce(*arrays: Any) -> Any:
            run(*arrays, result := new_result())
            return result

        return produce

    def overlap(self, first: Any, second: Any) -> bool:
        """Whether two packed arrays share memory."""
        return np.may_share_memory(first, second)

    def is_capturing(self) -> bool:
        """Whether work is being recorded in a graph instead of run."""
        return False

    def finish(self) -> None:
        """Waits for the work queued so far, so that any stream may read its results."""


class ArrayInfo(NamedTuple):
    """All that planning needs to know of an array."""

    kind: ArrayKind
    shape: Shape
    strides: Shape  # in bytes
    dtype: DType
    is_usable: bool  # as it lies, if it is packed: aligned, and in the machine's byte order
    is_writable: bool


class Reader(NamedTuple):
    """For the arrays of one library."""

    info: Callable[[Any], ArrayInfo]
    # What settles the infos of a call's arrays, in the quickest form that can be hashed. It may raise for other arrays.
    signature: Callable[[Iterable[Any]], tuple[Any, ...]]


def inverse(order: Shape) -> Shape:
    """The transposition that undoes `order`."""
    return tuple(map(order.index, range(len(order))))


def _info(array: Any) -> ArrayInfo:
    kind, flags, dtype = numpy_kinds[chosen_executor.get() or executor_for("cpu")], array.flags, array.dtype
    return ArrayInfo(kind, array.shape, array.strides, dtype, flags.aligned and dtype.isnative, flags.writeable)


def _signature(arrays: Iterable[Any]) -> tuple[Any, ...]:
    return chosen_executor.get(), *[(type(a), a.shape, a.strides, a.dtype, a.flags.num) for a in arrays]


numpy_kinds = Singletons(ArrayKind)
NUMPY = Reader(_info, _signature)
