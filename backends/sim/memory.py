"""The simulated device's memory: ranges that a kernel may touch, each with a record of who touched every byte."""

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from winoconv.backends.plan import ALIGNMENT
from winoconv.backends.sim.runtime import WRITTEN_BEFORE, Region
from winoconv.reference.errors import OutOfMemoryError

GAP = 1 << 24  # untouched address space on both sides of a buffer, so that a stray access hits no other


class Range:
    """Bytes at a fixed address. The stamps of a writable range take 16 times its size, once touched."""

    def __init__(
        self,
        name: str,
        start: int,
        size: int,
        *,
        writable: bool = False,
        is_lds: bool = False,
        starts_written: bool = False,
    ) -> None:
        self.name, self.start, self.size, self.is_lds, self._starts_written = name, start, size, is_lds, starts_written
        self._stamps = zeros(16 * size, name).view(np.uint64).reshape(2, size) if writable and size else None

    def region(self) -> Region:
        writers, readers = (None, None) if self._stamps is None else (row.ctypes.data for row in self._stamps)
        return Region(self.start, self.size, writers, readers, self.is_lds, self._starts_written)

    def mark_written(self, part: slice) -> None:
        if self._stamps is not None:
            self._stamps[0, part] = WRITTEN_BEFORE

    def distance(self, address: int) -> int:
        return max(self.start - address, address - (self.start + self.size - 1), 0)


class Buffer(Range):
    """A copy of one of a plan's buffers, no better aligned than a plan may assume."""

    def __init__(self, name: str, array: NDArray[Any], is_filled: bool) -> None:
        self._original = array.reshape(-1).view(np.uint8)
        self.bytes = isolated_bytes(array.nbytes, ALIGNMENT, name)
        self.bytes[:] = self._original
        self.writable = (is_filled or name in ("out", "workspace", "staged", "prepared")) and array.flags.writeable
        super().__init__(f'buffer "{name}"', self.bytes.ctypes.data, array.nbytes, writable=self.writable)
        if name == "prepared":
            self.mark_written(slice(None))

    def copy_back(self) -> None:
        if self.writable:
            self._original[:] = self.bytes


def isolated_bytes(size: int, offset: int, name: str) -> NDArray[np.uint8]:
    """Zeros that start `offset` bytes into a page, far from all other memory."""
    return zeros(size + 2 * GAP, name)[GAP + offset :][:size]


def zeros(size: int, name: str, *, shared: bool = False) -> NDArray[np.uint8]:
    """Pages that take memory only when they are touched. What a child process writes to `shared` ones, we see."""
    try:
        pages = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE)
        return np.frombuffer(pages, np.uint8)[:size]
    except OSError as error:
        raise OutOfMemoryError(f"the simulator needs {size} bytes for {name}; it suits small problems") from error
