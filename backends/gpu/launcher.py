"""What loads kernels and queues them on a stream. Programs know no more of a GPU's runtime than this."""

import ctypes
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from winoconv.backends.device import Device
from winoconv.backends.plan import Kernel, Launch

# Puts one step on its stream, while its GPU is the current one. If that fails, it raises or returns a status.
Queue: TypeAlias = Callable[[], int | None]

ADDRESS_BYTES = 8
EMPTY_KERNEL = 'extern "C" __global__ void empty() {}'


class Launcher(Protocol):
    def __init__(self, device: Device, gpu: int) -> None: ...

    @staticmethod
    def suits(device: Device) -> bool: ...

    def load(self, kernel: Kernel) -> Any:
        """Compiles it, and returns the `function` that `bind` takes. Any thread may call this, with the GPU current."""

    def bind(self, launch: Launch, function: Any, arguments: bytearray, stream: int) -> Queue:
        """`arguments` holds the kernel's one struct. The queue takes it as it is at each call."""

    def bind_clear(self, address: bytearray, size: int, stream: int) -> Queue:
        """The same goes for `address`."""

    def recover(self, status: int, queue: Queue) -> None:
        """Tries again where that can help, and otherwise raises."""

    def attach_thread(self) -> None:
        """Gives this thread the GPU's context, which encoding a tensor map needs."""


class RuntimeLauncher(Launcher, Protocol):
    """One that calls the runtime itself, with a compiler that it has found itself."""

    def check(self) -> None:
        """Raises unless `EMPTY_KERNEL` compiles and loads."""


def as_parameters(arguments: bytearray) -> Any:
    """The `void**` that a runtime takes: a list of one, which keeps the struct alive."""
    return ctypes.byref(ctypes.pointer(ctypes.c_char.from_buffer(arguments)))
