"""The convolutions. Each spells out its keywords for editors and `help`, and hands them on as a `Call`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

from winoconv.api.arrays.dlpack import is_foreign, through_dlpack
from winoconv.api.arrays.readers import info
from winoconv.api.bias_gradient import bias_gradient_for
from winoconv.api.call import Call
from winoconv.api.dispatch import dispatch
from winoconv.backends.support.memory import memory_errors_named
from winoconv.reference.activations import Spelling
from winoconv.reference.dtypes import dtype_name, numpy_dtype
from winoconv.reference.errors import ProblemError
from winoconv.reference.fusion import GroupNorm, RMSNorm, without_arrays
from winoconv.reference.problem import Padding, PerAxis, channels_first, in_layout, layout_name

Array = TypeVar("Array")
# `Call(...)` with keywords would cost `conv` a tenth of its time. The others are not called as often.
_call_of_fields: Callable[[tuple[Any, ...]], Call] = partial(tuple.__new__, Call)


def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    layout: str = "NCHW",
    norm: GroupNorm | RMSNorm | None = None,
    pre_activation: Spelling | None = None,
    upsample: PerAxis = 1,
    padding_mode: str = "zeros",
    activation: Spelling | None = None,
    scale: float = 1.0,
    residual: Array | None = None,
    accuracy: str = "default",
    deterministic: bool = False,
    solver: str | int | None = None,
    workspace_limit: int | None = None,
    out: Array | None = None,
) -> Array:
    """scale * activation(conv(pad(upsample(pre_activation(norm(x)))), w) + bias) + residual.

    The convolution is PyTorch's, in 1 to 3 dimensions by the rank of x.

    Args:
        x: (N, C, ...), or (N, ..., C) in the layout "NHWC". A NumPy, CuPy, PyTorch or DLPack array with any strides.
        w: (K, C / groups, ...), or (K, ..., C / groups), of the same kind and type.
        bias: (K,), or (N, K) for one per image; of the result's type, as all the arrays below are.
        padding: a number, one number or one (before, after) pair for each axis, "same" or "valid".
        norm: a `GroupNorm` or an `RMSNorm`.
        pre_activation: as `activation`.
        upsample: nearest neighbour; a whole number, or one for each axis.
        padding_mode: "zeros", "replicate", "reflect" or "circular".
        activation: "relu", "silu", "gelu", "gelu_tanh", ("leaky_relu", slope), ("clamp", low, high), or
            ("snake", alpha) with an alpha for each channel.
        residual: an array of the result's shape.
        accuracy: "strict", "default", "tf32" or "fast".
        deterministic: whether every run must give the same bits.
        solver: a name or an id; by default the fastest on record, else the one predicted to be.
        workspace_limit: bytes; by default WINOCONV_WORKSPACE_LIMIT, else 1 GiB.
        out: receives the result, and is returned. It may have any strides, and overlap an operand.

    Returns:
        y, of the kind, device and type of x (int32 for int8), with its memory in the order of x's.
    """
    arrays = _present(x, w, bias, residual, out)
    if norm is not None or pre_activation is not None or activation is not None:
        norm, pre_activation, activation = without_arrays(norm, pre_activation, activation, arrays)
    call = _call_of_fields((
        stride, padding, dilation, groups, accuracy, None, layout, deterministic, solver, workspace_limit,
        norm, pre_activation, upsample, padding_mode, activation, scale, False, 0, "fwd", None, False, None,
    ))  # fmt: skip
    y: Array = dispatch(call, arrays)
    return y


def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    layout: str = "NCHW",
    norm: GroupNorm | RMSNorm | None = None,
    pre_activation: Spelling | None = None,
    activation: Spelling | None = None,
    scale: float = 1.0,
    residual: Array | None = None,
    accuracy: str = "default",
    deterministic: bool = False,
    solver: str | int | None = None,
    workspace_limit: int | None = None,
    out: Array | None = None,
) -> Array:
    """The transposed convolution. w is (C, K / groups, ...) or (C, ..., K / groups); the rest is as for `conv`."""
    arrays = _present(x, w, bias, residual, out)
    if norm is not None or pre_activation is not None or activation is not None:
        norm, pre_activation, activation = without_arrays(norm, pre_activation, activation, arrays)
    call = Call(
        stride, padding, dilation, groups, layout=layout, transposed=True, output_padding=output_padding,
        norm=norm, pre_activation=pre_activation, activation=activation, scale=scale,
        accuracy=accuracy, deterministic=deterministic, solver=solver, workspace_limit=workspace_limit,
    )  # fmt: skip
    y: Array = dispatch(call, arrays)
    return y


def conv_backward_data(
    dy: Array,
    w: Array,
    input_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    layout: str = "NCHW",
    accuracy: str = "default",
    deterministic: bool = False,
    solver: str | int | None = None,
    workspace_limit: int | None = None,
    out: Array | None = None,
) -> Array:
    """The gradient of `conv` with respect to x, whose shape in `layout` is `input_shape`."""
    call = Call(
        stride, padding, dilation, groups, layout=layout, direction="bwd", result_shape=input_shape,
        accuracy=accuracy, deterministic=deterministic, solver=solver, workspace_limit=workspace_limit,
    )  # fmt: skip
    dx: Array = dispatch(call, _present(dy, w, None, None, out))
    return dx


def conv_backward_weights(
    x: Array,
    dy: Array,
    weight_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    layout: str = "NCHW",
    accuracy: str = "default",
    deterministic: bool = False,
    solver: str | int | None = None,
    workspace_limit: int | None = None,
    out: Array | None = None,
) -> Array:
    """The gradient of `conv` with respect to w, whose shape in `layout` is `weight_shape`."""
    call = Call(
        stride, padding, dilation, groups, layout=layout, direction="wrw", result_shape=weight_shape,
        accuracy=accuracy, deterministic=deterministic, solver=solver, workspace_limit=workspace_limit,
    )  # fmt: skip
    dw: Array = dispatch(call, _present(x, dy, None, None, out))
    return dw


def conv_backward_bias(dy: Array, *, layout: str = "NCHW") -> Array:
    """The gradient of `conv` with respect to the bias: dy summed over all but its channels, the same on every run."""
    if is_foreign(dy):
        return cast(Array, through_dlpack(lambda arrays: conv_backward_bias(arrays["a"], layout=layout), {"a": dy}))
    given, layout = info(dy, "dy"), layout_name(layout)
    if not 3 <= len(given.shape) <= 5 or 0 in given.shape[1:]:
        raise ProblemError(
            f"dy needs a batch, channels and 1 to 3 spatial axes, and only the batch may be empty; "
            f"got shape {given.shape}"
        )
    batch, channels, *size = channels_first(given.shape, layout)
    kind, dtype = given.kind, numpy_dtype(dtype_name(given.dtype))
    with kind.selected(), memory_errors_named(kind.executor.device):
        is_recorded = kind.involves_autograd({"a": dy})
        if not is_recorded and (own_kernel := bias_gradient_for(given, layout, dtype.name)):
            return cast(Array, own_kernel(dy))
        # It is the weight gradient of a 1x1 convolution of one channel of ones.
        ones = kind.scratch(in_layout((batch, 1, *size), layout), dtype)
        kind.fill_with_ones(ones)
        weight_shape = in_layout((channels, 1, *(1 for _ in size)), layout)
        db: Any = conv_backward_weights(ones, dy, weight_shape, layout=layout, accuracy="strict", deterministic=True)
    return cast(Array, db.reshape(channels))


def _present(a: Any, b: Any, bias: Any, residual: Any, out: Any) -> dict[str, Any]:
    arrays = {"a": a, "b": b}
    if bias is not None:
        arrays["bias"] = bias
    if residual is not None:
        arrays["residual"] = residual
    if out is not None:
        arrays["out"] = out
    return arrays
