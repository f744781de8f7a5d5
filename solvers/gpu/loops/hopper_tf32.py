"""Hopper's main loop on fp32 operands as TF32, to which the copy engine rounds them.

It has half the rate of the narrowing loop but needs no pass, so it serves products that wait for memory.
"""

from dataclasses import replace
from functools import cached_property

from winoconv.backends.device import Device
from winoconv.solvers.gpu.loops.hopper import HopperLoop, StageShape
from winoconv.solvers.gpu.loops.hopper_boxes import Boxes
from winoconv.solvers.gpu.loops.loop import Tiling
from winoconv.solvers.gpu.views.product import Product


class HopperTf32Loop(HopperLoop):
    offered = (
        *(Tiling("hopper", 128, columns) for columns in (128, 96, 64, 32, 16)),
        *(Tiling("hopper", 64, columns) for columns in (128, 64)),
    )

    def __init__(self, product: Product, device: Device) -> None:
        super().__init__(product, device)
        self.extent = self.extent._replace(deepest=self.extent.deepest // 2)  # it truncates its sums twice as often

    def _boxes(self) -> tuple[Boxes, Boxes] | None:
        """The instruction cannot transpose."""
        boxes = super()._boxes()
        if not (boxes and all(each.along_depth for each in boxes)):
            return None
        a, b = (each._replace(map=replace(each.map, rounds_to_tf32=True)) for each in boxes)
        return a, b

    def _stage_shape(self) -> StageShape:
        return super()._stage_shape()._replace(a_parts=2, b_parts=2, outputs=1)

    @cached_property
    def _line_costs(self) -> list[float]:
        a, b = super()._line_costs
        return [a, 2 * b]

    def _step_clocks(self, tiling: Tiling) -> float:
        return 2 * super()._step_clocks(tiling)
