import subprocess
import sys
import tomllib
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import winoconv
from tests.winoconv.api.helpers import Example, assert_equal, channels_last, integers, is_channels_last
from winoconv import reference
from winoconv.api import plan_cache

HOST = Example()
EXACT = {"padding": 1, "accuracy": "strict"}


def misaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


VIEWS = {
    "packed": np.copy,
    "channels last": channels_last,
    "channels first": lambda array: np.moveaxis(np.moveaxis(array, -1, 1).copy(), 1, -1),
    "fortran": np.asfortranarray,
    "spaced": lambda array: array.repeat(2, axis=-1)[..., ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "misaligned": misaligned,
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
}
views = st.sampled_from(list(VIEWS)).map(VIEWS.get)


@pytest.fixture(params=["cpu", "sim:gfx1201"])
def anywhere(request):
    with winoconv.device(request.param):
        yield


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("size", [(9,), (7, 6), (5, 4, 6)])
def test_every_function_matches_the_reference(layout, size):
    def arranged(*shape):
        return np.moveaxis(integers(*shape), 1, -1).copy() if layout == "NHWC" else integers(*shape)

    x, w, bias = arranged(2, 4, *size), arranged(6, 2, *[2] * len(size)), integers(6)
    geometry = {"stride": 2, "padding": [[1, 0]] * len(size), "dilation": 2, "groups": 2, "layout": layout}
    y = winoconv.conv(x, w, bias, activation="relu", **geometry)
    assert_equal(y, reference.conv(x, w, bias, activation="relu", **geometry))
    for name, arguments, more in (
        ("conv_backward_data", (y, w, list(x.shape)), {}),
        ("conv_backward_weights", (x, y, w.shape), {}),
        ("conv_transpose", (y, w, bias[:4]), {"output_padding": 1}),
    ):
        ours, theirs = (getattr(module, name)(*arguments, **geometry, **more) for module in (winoconv, reference))
        assert_equal(ours, theirs)
    assert_equal(winoconv.conv_backward_bias(y, layout=layout), reference.conv_backward_bias(y, layout=layout))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int8"])
def test_the_result_has_the_operands_type(dtype):
    host = Example(dtype)
    result_type = np.dtype(np.int32) if dtype == "int8" else host.x.dtype
    y = winoconv.conv(host.x, host.w, host.bias.astype(result_type), **EXACT)
    assert y.dtype == result_type
    assert_equal(y, host.y_with_bias)


@given(st.sampled_from(["NCHW", "NHWC"]), st.sampled_from([1, 3]), st.sampled_from([1, 2]), views, views, views)
def test_any_strides_work_in_every_direction(layout, channels, taps, view_a, view_b, view_out):
    x, w, dy = integers(2, channels, 5, 4), integers(2, channels, taps, taps), integers(2, 2, 6 - taps, 5 - taps)
    if layout == "NHWC":
        x, w, dy = (np.moveaxis(array, 1, -1) for array in (x, w, dy))
    for name, a, b, shape in (
        ("conv", x, w, ()),
        ("conv_backward_data", dy, w, (x.shape,)),
        ("conv_backward_weights", x, dy, (w.shape,)),
    ):
        expected = getattr(reference, name)(a, b, *shape, layout=layout)
        out = view_out(np.full(expected.shape, np.nan, np.float32))
        assert getattr(winoconv, name)(view_a(a), view_b(b), *shape, layout=layout, out=out) is out
        assert_equal(out, expected)
        assert_equal(getattr(winoconv, name)(view_a(a), view_b(b), *shape, layout=layout), expected)


def test_the_result_follows_the_memory_of_the_image(anywhere):
    x, w, dy = map(channels_last, (HOST.x, HOST.w, HOST.dy))
    y = winoconv.conv(x, HOST.w, **EXACT)
    assert_equal(y, HOST.y)
    assert is_channels_last(y)
    assert is_channels_last(winoconv.conv_backward_data(dy, w, x.shape, **EXACT))
    assert is_channels_last(winoconv.conv_backward_weights(x, dy, w.shape, **EXACT))
    assert winoconv.conv(HOST.x, w, **EXACT).flags.c_contiguous
    y = winoconv.conv(np.moveaxis(HOST.x, 1, -1), np.moveaxis(HOST.w, 1, -1), layout="NHWC", **EXACT)
    assert np.moveaxis(y, -1, 1).flags.c_contiguous


def test_views_in_the_other_layout_are_not_copied():
    x, w, out = channels_last(integers(64, 8, 32, 32)), integers(8, 8, 1, 1), channels_last(integers(64, 8, 32, 32))
    winoconv.conv(x, w, out=out, solver="naive")
    tracemalloc.start()
    winoconv.conv(x, w, out=out, solver="naive")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


def test_read_only_and_broadcast_operands_and_subclasses_work(tmp_path):
    np.save(tmp_path / "w.npy", HOST.w)
    x = np.broadcast_to(HOST.x[:1], HOST.x.shape)
    y = winoconv.conv(x, np.load(tmp_path / "w.npy", mmap_mode="r"), np.broadcast_to(np.float32(1), 16), **EXACT)
    assert_equal(y, HOST.y[[0, 0]] + 1)


@pytest.mark.parametrize("shared", ["x", "w", "bias"])
def test_out_may_overlap_any_operand(shared):
    room = np.zeros(2000, np.float32)
    operands = {"x": HOST.x, "w": HOST.w, "bias": HOST.bias}
    inside = room[4 : 4 + operands[shared].size].reshape(operands[shared].shape)
    inside[...] = operands[shared]
    out = room[: HOST.y.size].reshape(HOST.y.shape)
    assert_equal(winoconv.conv(**operands | {shared: inside}, padding=1, solver="naive", out=out), HOST.y_with_bias)


def test_an_empty_batch_has_empty_results_and_zero_gradients(anywhere):
    x, dy = HOST.x[:0], HOST.dy[:0]
    assert winoconv.conv(x, HOST.w, HOST.bias, padding=1).shape == dy.shape
    assert winoconv.conv(x, HOST.w, padding=1, out=np.empty_like(dy)).shape == dy.shape
    assert winoconv.conv_backward_data(dy, HOST.w, x.shape, padding=1).shape == x.shape
    dw = winoconv.conv_backward_weights(x, dy, HOST.w.shape, padding=1, out=np.ones_like(HOST.w))
    assert_equal(dw, np.zeros(HOST.w.shape))
    assert_equal(winoconv.conv_backward_bias(dy), np.zeros(16))


def test_conv_never_remembers_weights():
    w = HOST.w.copy()
    winoconv.conv(HOST.x, w, padding=1)
    w *= 2
    assert_equal(winoconv.conv(HOST.x, w, padding=1), 2 * HOST.y)


@pytest.mark.parametrize(
    "call",
    [
        lambda: winoconv.conv(HOST.x, HOST.w, HOST.bias, padding="same", activation="relu"),
        lambda: winoconv.conv_transpose(HOST.dy, HOST.w, stride=(1, 2)),
        lambda: winoconv.conv_backward_data(HOST.dy, HOST.w, HOST.x.shape, padding=1),
        lambda: winoconv.conv_backward_weights(HOST.x, HOST.dy, HOST.w.shape, padding=1),
    ],
)
def test_a_repeated_call_is_found_at_the_first_look(call, monkeypatch):
    """A second look gives the same result, and costs the host several times as much."""
    first = call()
    monkeypatch.setattr(plan_cache, "info", None)
    assert_equal(call(), first)


def test_lists_and_arrays_of_options_share_one_plan():
    for padding in ((1, 1), [1, 1], np.array([1, 1])):
        assert_equal(winoconv.conv(HOST.x, HOST.w, padding=padding), HOST.y)
    assert len(plan_cache._executables) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": HOST.x.tolist()}, "x must be a NumPy, CuPy, PyTorch or DLPack array, got list"),
        ({"bias": 1.0}, "bias must be a NumPy, CuPy, PyTorch or DLPack array, got float"),
        ({"x": np.ma.masked_less(HOST.x, 0)}, "x is a masked array"),
        ({"x": HOST.x[0, 0]}, "x needs 3 to 5 axes"),
        ({"x": HOST.x[0]}, "differ in their number of axes"),
        ({"x": HOST.x[:, :3]}, r"x \(2, 3, 6, 5\) in NCHW has 3 channels"),
        ({"x": channels_last(HOST.x[:, :3])}, r"x \(2, 3, 6, 5\) in NCHW has 3 channels"),
        ({"x": HOST.x[:, :, :0]}, "only the batch of x may be empty"),
        ({"x": HOST.x.astype(np.float16)}, "x is float16 but w is float32"),
        ({"x": HOST.x.astype(np.int64), "w": HOST.w.astype(np.int64)}, "unsupported type int64"),
        ({"bias": HOST.bias[:3]}, r"bias must be float32 of shape \(16,\), got float32 of shape \(3,\)"),
        ({"bias": HOST.bias[None]}, "bias must be float32 of shape"),
        ({"bias": HOST.bias.astype(np.float64)}, "bias must be float32 .* got float64"),
        ({"out": np.empty((2, 16, 6, 6), np.float32)}, r"out must be float32 of shape \(2, 16, 6, 5\)"),
        ({"out": np.empty((2, 16, 6, 5))}, "out must be float32 .* got float64"),
        ({"out": np.broadcast_to(HOST.dy, HOST.dy.shape)}, "out is read-only"),
        ({"out": np.lib.stride_tricks.as_strided(HOST.dy.copy(), strides=(0, 120, 20, 4))}, "out is a broadcast view"),
        ({"groups": 3}, "groups=3 does not divide"),
        ({"stride": 0}, "stride takes no number below 1"),
        ({"stride": 1.5}, "stride takes whole numbers"),
        ({"stride": {1: 2}}, "stride cannot be"),
        ({"padding": [1, 1, 1]}, "padding needs 1 or 2 entries"),
        ({"padding": "full"}, "padding must be one of"),
        ({"dilation": 9}, "larger than the padded input"),
        ({"layout": "CHWN"}, "layout must be"),
        ({"activation": "tanh"}, "activation must be one of"),
        ({"accuracy": "best"}, "accuracy must be one of strict, default, tf32, fast"),
        ({"deterministic": "no"}, "deterministic must be True or False"),
        ({"solver": "magic"}, "unknown solver 'magic'"),
        ({"workspace_limit": -1}, "workspace_limit must be a whole number of bytes"),
        ({"workspace_limit": "1G"}, "workspace_limit must be a whole number of bytes"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(winoconv.ProblemError, match=message):
        winoconv.conv(**{"x": HOST.x, "w": HOST.w, "padding": 1} | changes)


def test_bad_gradients_name_their_cause():
    with pytest.raises(ValueError, match=r"dy must have the shape \(2, 16, 4, 3\)"):
        winoconv.conv_backward_data(HOST.dy, HOST.w, HOST.x.shape)
    with pytest.raises(ValueError, match=r"dy must have the shape \(1, 16, 6, 5\)"):
        winoconv.conv_backward_weights(HOST.x[:1], HOST.dy, HOST.w.shape, padding=1)
    with pytest.raises(ValueError, match="the weight shape takes whole numbers"):
        winoconv.conv_backward_weights(HOST.x, HOST.dy, None)
    with pytest.raises(ValueError, match=r"input_shape takes numbers, not an array"):
        winoconv.conv_backward_data(HOST.dy, HOST.w, HOST.x)
    with pytest.raises(ValueError, match="dy needs a batch, channels and 1 to 3 spatial axes"):
        winoconv.conv_backward_bias(HOST.dy[0, 0])


@pytest.mark.parametrize("padding", [1 << 22, 1 << 40])
def test_too_little_host_memory_is_named(padding):
    with pytest.raises(winoconv.OutOfMemoryError, match="too little memory on cpu"):
        winoconv.conv(HOST.x, HOST.w, padding=padding)


def test_the_package_loads_its_names_late_and_has_them_all():
    script = (
        "import sys, winoconv; assert 'numpy' not in sys.modules; winoconv.conv, winoconv.prepare, winoconv.find;"
        "assert not {'numba', 'cupy', 'torch'} & set(sys.modules); from winoconv import *"
    )
    root = Path(__file__).parents[3]
    subprocess.run([sys.executable, "-c", script], check=True, cwd=root)
    assert not hasattr(winoconv, "convolve")
    assert winoconv.__version__ == tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"]
