"""`Workload`: a problem as solvers see it. It is never transposed, has three spatial axes, and names its memory."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from winoconv.backends.limits import check_limits
from winoconv.backends.plan import Pointer
from winoconv.backends.support.integers import ceil_div
from winoconv.reference.dtypes import ITEM_BYTES, result_type
from winoconv.reference.fusion import Epilogue
from winoconv.reference.problem import Problem, Shape, channels_first


class Axis(NamedTuple):
    """y[o] = sum over t of x[o * stride + t * dilation - padding] * w[t], where x is zero outside [0, input).

    The sizes are independent: outputs may reach past the input, and a negative padding crops.
    """

    input: int = 1
    output: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0

    @property
    def meets_padding(self) -> bool:
        last = (self.output - 1) * self.stride + (self.taps - 1) * self.dilation - self.padding
        return self.padding > 0 or last >= self.input

    def live_taps(self) -> range:
        """The taps from the first to the last that meet the input. Where none does, one stands for them all."""
        # Only these can be live, and among them the pattern repeats with the stride.
        lowest = max(0, ceil_div(self.padding - (self.output - 1) * self.stride, self.dilation))
        highest = min(self.taps - 1, (self.padding + self.input - 1) // self.dilation)
        taps = range(lowest, highest + 1)

        def is_live(tap: int) -> bool:
            start = tap * self.dilation - self.padding
            first_inside = max(0, -(start // self.stride))
            return first_inside < self.output and start + first_inside * self.stride < self.input

        first = next(filter(is_live, taps[: self.stride]), 0)
        last = next(filter(is_live, taps[::-1][: self.stride]), 0)
        return range(first, last + 1)


class Tensor(NamedTuple):
    """A strided view of a buffer. Strides count elements and may be negative.

    An image's indices are (outer: the batch, group, channel, *spatial); a filter's outer index is its output channel.
    """

    data: Pointer
    outer: int
    group: int
    channel: int
    spatial: tuple[int, ...]

    def shifted(self, elements: int, dtype: str) -> "Tensor":
        return self._replace(data=self.data + elements * ITEM_BYTES[dtype])


class BoundEpilogue(NamedTuple):
    """An epilogue with its memory: its arrays from the workload's first channel on, and the whole result's sizes."""

    steps: Epilogue = Epilogue()
    bias: Pointer | None = None
    alpha: Pointer | None = None
    images: int = 1
    channels: int = 1
    pixels: int = 1

    def with_steps(self, steps: Epilogue) -> "BoundEpilogue":
        bias, alpha = Pointer("bias") if steps.bias else None, Pointer("alpha") if steps.has_alpha else None
        return self._replace(steps=steps, bias=bias, alpha=alpha)

    def shifted(self, channels: int, dtype: str) -> "BoundEpilogue":
        offset = channels * ITEM_BYTES[dtype]
        return self._replace(bias=self.bias and self.bias + offset, alpha=self.alpha and self.alpha + offset)


NO_EPILOGUE = BoundEpilogue()


@dataclass(frozen=True, slots=True)
class Workload:
    """One direction of y = conv(x, w). It writes y ("fwd"), x ("bwd") or w ("wrw") and reads the other two.

    The epilogue applies to the written image: a transposed convolution is a "bwd" workload that may have one.
    """

    direction: str
    dtype: str
    batch: int
    groups: int
    channels: int  # of x, per group
    filters: int  # channels of y, per group
    axes: tuple[Axis, ...]  # depth, height, width
    x: Tensor
    w: Tensor
    y: Tensor
    epilogue: BoundEpilogue = NO_EPILOGUE

    @property
    def bias(self) -> Pointer | None:
        return self.epilogue.bias

    @property
    def activation(self) -> str | None:
        """Its name. With `bias`, this is all of a plain epilogue."""
        activation = self.epilogue.steps.activation
        return activation.name if activation else None

    @property
    def result_dtype(self) -> str:
        return result_type(self.dtype)

    @property
    def input_pixels(self) -> int:
        return math.prod(axis.input for axis in self.axes)

    @property
    def input_elements(self) -> int:
        return self.batch * self.groups * self.channels * self.input_pixels

    @property
    def output_pixels(self) -> int:
        return math.prod(axis.output for axis in self.axes)

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.groups * self.channels * self.filters * self.output_pixels * self.taps

    @property
    def tensor_bytes(self) -> int:
        """The traffic of touching x, w and y once."""
        images = self.batch * (self.channels * self.input_pixels + self.filters * self.output_pixels)
        return self.groups * (images + self.filters * self.channels * self.taps) * ITEM_BYTES[self.dtype]

    def for_any_size(self) -> "Workload":
        """The same, planned without what the sizes of its images happen to allow."""
        is_strided = any(axis.stride > 1 for axis in self.axes)

        def general(image: Tensor) -> Tensor:
            unaligned = image.spatial[2] == 1  # with channels last, only their count decides
            return image._replace(data=replace(image.data, ragged=unaligned or is_strided, unaligned=unaligned))

        return replace(self, x=general(self.x), y=general(self.y))

    def without_dead_taps(self) -> "Workload":
        """Drops the filter's outer taps that only ever meet padding. Their gradient is zero, and is not written."""
        axes, skipped = [], 0
        for axis, stride in zip(self.axes, self.w.spatial, strict=True):
            live = axis.live_taps()
            axes.append(axis._replace(taps=len(live), padding=axis.padding - live.start * axis.dilation))
            skipped += live.start * stride
        return replace(self, axes=tuple(axes), w=self.w.shifted(skipped, self.dtype))


def workload_of(problem: Problem) -> Workload:
    """The workload over packed buffers: "a" and "b" (the operands) and "out". It starts after any prologue."""
    check_limits(problem)
    problem = problem.after_prologue()
    result = (problem.batch, problem.out_channels, math.prod(problem.output_size))
    epilogue = BoundEpilogue(Epilogue(), None, None, *result).with_steps(problem.epilogue)
    x_name, w_name, y_name = {"fwd": ("a", "b", "out"), "bwd": ("out", "b", "a"), "wrw": ("a", "out", "b")}[
        problem.direction
    ]
    groups, direction = problem.groups, problem.direction
    sides = [
        (
            packed_image(Pointer(x_name), problem.input_shape, problem.layout, groups),
            problem.in_channels,
            problem.input_size,
        ),
        (
            packed_image(Pointer(y_name), problem.output_shape, problem.output_layout, groups),
            problem.out_channels,
            problem.output_size,
        ),
    ]
    if problem.transposed:
        sides.reverse()
        direction = {"fwd": "bwd", "bwd": "fwd", "wrw": "wrw"}[direction]
    (x, channels, input_size), (y, filters, output_size) = sides
    outer, channel, *spatial = _packed_strides(problem.weight_shape, problem.weight_layout)
    before = [pads[0] for pads in problem.padding]
    axes = map(Axis, input_size, output_size, problem.filter_size, problem.stride, problem.dilation, before)
    return Workload(
        direction=direction,
        dtype=problem.dtype,
        batch=problem.batch,
        groups=groups,
        channels=channels // groups,
        filters=filters // groups,
        axes=(Axis(),) * (3 - problem.rank) + tuple(axes),
        x=x,
        w=Tensor(Pointer(w_name), outer, outer * (filters // groups), channel, tuple(spatial)),
        y=y,
        epilogue=epilogue,
    )


def packed_image(data: Pointer, shape: Shape, layout: str, groups: int) -> Tensor:
    outer, channel, *spatial = _packed_strides(shape, layout)
    return Tensor(data, outer, channel * (channels_first(shape, layout)[1] // groups), channel, tuple(spatial))


def _packed_strides(shape: Shape, layout: str) -> Shape:
    """Strides in the order outer, channel, depth, height, width; an absent axis gets 0."""
    strides = channels_first(tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))), layout)
    return (*strides[:2], *(0,) * (5 - len(shape)), *strides[2:])
