"""A data gradient that is strided across the width, by way of dense planes: `kernels/passes/interleave.hip`.

With channels first, each phase would store every few values of a line, and so touch each of its sectors again.
Each phase down the height has planes of its own too, since short lines end in the middle of a sector.
"""

import math
from dataclasses import replace

from winoconv.backends.device import Device
from winoconv.backends.plan import Launch, Pointer
from winoconv.backends.support.integers import ceil_div, round_up
from winoconv.backends.workload import Tensor, Workload
from winoconv.reference.dtypes import ITEM_BYTES
from winoconv.solvers.forward import as_forward, phases_of
from winoconv.solvers.gpu.epilogue import epilogue_argument, epilogue_defines
from winoconv.solvers.gpu.launch import SECTOR_BYTES, Arena, kernel, launches, memory_seconds
from winoconv.solvers.gpu.views.matrix import MOST_INDICES
from winoconv.solvers.solver import Task

THREADS, AT_ONCE = 256, 4
MOST_PHASES = 16
FEWEST_BYTES = 2 << 20  # below these, the launch costs more than the stores


class Interleaving:
    """The planes lie in the workspace, after what the task has reserved."""

    def __init__(self, task: Task) -> None:
        self._work = work = task.work
        self._item, (_, height, width) = ITEM_BYTES[work.result_dtype], work.axes
        pieces = list(zip(phases_of(work), as_forward(work), strict=True))
        is_zero_without_taps = not (work.bias or work.activation)
        live = [phase for phase, piece in pieces if piece.taps or not is_zero_without_taps] or [(0, 0, 0)]
        self._live_lines, self._live = ({phase[index] for phase in live} for index in (1, 2))
        self._line_phases = min(height.stride, height.input)
        self._lines, self._pitch = ceil_div(height.input, height.stride), ceil_div(width.input, width.stride)
        self._plane = round_up(work.input_elements // (height.input * width.input) * self._lines * self._pitch, 16)
        self.arena = Arena(used=task.reserved)
        self._planes = self.arena.take((max(self._live_lines) + 1) * width.stride * self._plane * self._item)
        self.pieces = [
            self._into_plane(piece, phase)
            for phase, piece in pieces
            if phase[1] in self._live_lines and phase[2] in self._live
        ]
        woven, read = work.input_elements, len(self._live_lines) * len(self._live) * self._plane
        self.seconds = memory_seconds(task.device, woven * self._item, read * self._item)

    @staticmethod
    def pays(task: Task) -> bool:
        work, width = task.work, task.work.axes[2]
        size = work.input_elements * ITEM_BYTES[work.result_dtype]
        is_strided = work.direction == "bwd" and 1 < width.stride <= min(MOST_PHASES, width.input) and width.output > 1
        is_strided = is_strided and work.axes[1].stride <= MOST_PHASES
        is_whole = work.x.data == Pointer("out") and work.x.spatial[2] == 1 and work.x.channel == work.input_pixels
        has_room = 2 * size <= task.options.workspace_limit - task.reserved and work.input_elements <= MOST_INDICES
        return is_strided and is_whole and has_room and size >= FEWEST_BYTES and not work.epilogue.steps.bias_per_image

    def launches(self) -> list[Launch]:
        work, width = self._work, self._work.axes[2]
        vector = math.gcd(16 // self._item, width.input)
        defines = epilogue_defines(work.epilogue, work.result_dtype)
        defines |= {"PHASES": width.stride, "LIVE_PHASES": sum(1 << phase for phase in self._live)}
        defines |= {"LINE_PHASES": self._line_phases, "LIVE_LINE_PHASES": sum(1 << phase for phase in self._live_lines)}
        code = kernel("interleave.hip", work.dtype, "", THREADS, VECTOR=vector, AT_ONCE=AT_ONCE, **defines)
        vectors = work.input_elements // vector
        arguments = {
            "planes": self._planes,
            "result": work.x.data,
            "epilogue": epilogue_argument(work.epilogue),
            "line_vectors": width.input // vector,
            "height": work.axes[1].input,
            "vectors": vectors,
            "lines": self._lines,
            "pitch": self._pitch,
            "plane": self._plane,
        }
        return launches(code, ceil_div(vectors, THREADS * AT_ONCE), self.seconds, arguments)

    def _into_plane(self, piece: Workload, phase: tuple[int, ...]) -> Workload:
        """It applies the epilogue, but for the residual, which lies as the result does."""
        work, y = self._work, piece.y

        def packed(stride: int) -> int:
            return stride // (work.axes[1].input * work.axes[2].input) * self._lines * self._pitch

        start = (phase[1] * work.axes[2].stride + phase[2]) * self._plane + packed(phase[0] * work.x.spatial[0])
        spatial = packed(y.spatial[0]), self._pitch if y.spatial[1] else 0, 1
        planes = Tensor(self._planes + start * self._item, packed(y.outer), packed(y.group), packed(y.channel), spatial)
        return replace(piece, y=planes, epilogue=work.epilogue.with_steps(work.epilogue.steps._replace(residual=False)))


def scattering_seconds(work: Workload, device: Device) -> float:
    """What a kernel loses that stores the phases in place: each reads and writes every sector of the result."""
    stride = work.axes[2].stride
    if work.direction != "bwd" or stride == 1 or work.x.spatial[2] != 1:
        return 0.0
    item = ITEM_BYTES[work.result_dtype]
    return 2 * work.input_elements * min(stride * item, SECTOR_BYTES) / device.bandwidth
