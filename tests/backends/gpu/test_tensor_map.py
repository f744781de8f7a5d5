import ctypes
from ctypes import CFUNCTYPE, POINTER, c_int, c_uint32, c_uint64, c_void_p
from dataclasses import replace
from types import SimpleNamespace

import pytest

import winoconv
from winoconv.backends.compile.arguments import pack
from winoconv.backends.device import named
from winoconv.backends.executors import executor_for
from winoconv.backends.gpu import tensor_map
from winoconv.backends.gpu.cupy_launcher import CupyLauncher
from winoconv.backends.gpu.program import GpuProgram
from winoconv.backends.gpu.tensor_map import Encoder
from winoconv.backends.plan import Pointer, TensorMap
from winoconv.reference.errors import DeviceError
from winoconv.solvers.choice import selection
from winoconv.solvers.solver import Options

TILED = TensorMap(Pointer("a", 32), (64, 10, 3), (128, 1280), (64, 8, 1), (1, 1, 1))
IM2COL = TensorMap(Pointer("a"), (64, 9, 7, 2), (128, 1152, 8064), (64, 128), (1, 2, 2, 1), ((-1, -2), (-3, 0)))
ADDRESS = 0x7F12_3400_0000


@pytest.fixture
def driver(monkeypatch):
    """Takes calls through the C signatures in cuda.h, and writes a map of ones."""
    head = (c_int, c_void_p, c_int, c_uint32, c_void_p, POINTER(c_uint64), POINTER(c_uint64))
    tail = (POINTER(c_uint32), c_int, c_int, c_int, c_int)

    def encode(target, kind, rank, address, sizes, strides, box, steps, modes):
        fake.seen = (target % 64, kind, address, sizes[:rank], strides[: rank - 1], box, steps[:rank], modes)
        ctypes.memset(target, 0xFF, 128)
        return fake.status

    @CFUNCTYPE(*head, POINTER(c_uint32), *tail)
    def tiled(*arguments):
        return encode(*arguments[:6], arguments[6][: arguments[2]], arguments[7], arguments[8:])

    @CFUNCTYPE(*head, POINTER(c_int), POINTER(c_int), c_uint32, c_uint32, *tail)
    def im2col(*arguments):
        corners = [corner[: arguments[2] - 2] for corner in arguments[6:8]]
        return encode(*arguments[:6], [*corners, *arguments[8:10]], arguments[10], arguments[11:])

    @CFUNCTYPE(c_int, POINTER(c_int))
    def version(target):
        target[0] = fake.version
        return 0

    fake = SimpleNamespace(status=0, version=13020, cuDriverGetVersion=version)
    fake.cuTensorMapEncodeTiled, fake.cuTensorMapEncodeIm2col = tiled, im2col
    monkeypatch.setattr(tensor_map, "driver", lambda: fake)
    return fake


def test_both_kinds_reach_the_driver_whole(driver):
    Encoder(TILED)(ADDRESS)
    assert driver.seen == (0, 1, ADDRESS + 32, [64, 10, 3], [128, 1280], [64, 8, 1], [1, 1, 1], (0, 3, 2, 0))
    Encoder(IM2COL)(ADDRESS)
    box = [[-1, -2], [-3, 0], 64, 128]
    assert driver.seen == (0, 1, ADDRESS, [64, 9, 7, 2], [128, 1152, 8064], box, [1, 2, 2, 1], (0, 3, 2, 0))


@pytest.mark.parametrize(
    ("version", "each", "is_cleared"),
    [
        (13010, TILED, True),
        (13010, IM2COL, True),
        (13020, TILED, False),
        (13010, replace(TILED, sizes=(64, 1023, 1)), True),
        (13010, replace(TILED, sizes=(64, 1024, 1)), False),  # exactly 128 KiB
        (13010, replace(TILED, sizes=(64, 500, 500), strides=(128, 128)), True),  # overlapping axes
        (13010, replace(TILED, sizes=(64, 2000, 3), strides=(128, 128)), False),
    ],
)
def test_older_drivers_maps_of_small_tensors_are_mended(driver, version, each, is_cleared):
    driver.version = version
    words = list(memoryview(Encoder(each)(ADDRESS)).cast("Q"))
    assert words == [2**64 - 1, 2**64 - 1 - (is_cleared << 21), *[2**64 - 1] * 14]


def test_a_launch_carries_the_maps_of_its_own_buffers(driver, stand_in):
    cupy, structs = stand_in("sm_80"), []
    problem = winoconv.Problem((2, 32, 32, 256), (256, 1, 1, 256), dtype="float16", layout="NHWC")
    plans = selection.candidates(problem, named("sm_90"), Options())
    launch = next(launch for plan in plans for launch in plan.launches() if pack(launch).tensor_maps)
    launcher = CupyLauncher(named("sm_90"), 0)
    program = GpuProgram(
        [launch],
        executor_for("gpu"),
        launcher,
        lambda _: lambda grid, block, args, *_: structs.append(args[0].tobytes()),
    )
    buffers = {name: cupy.empty((16,), "int8") for name in ("a", "b", "out", "workspace")}
    moved = {name: cupy.empty((16,), "int8") for name in buffers}
    program(buffers)
    program(moved)
    *_, (_, last) = maps = pack(launch).tensor_maps
    for struct, given in zip(structs, (buffers, moved), strict=True):
        for at, each in maps:
            address = given[each.data.buffer].data.ptr + each.data.offset
            assert struct[at : at + 128] == address.to_bytes(8, "little") + b"\xff" * 120
    assert driver.seen[2] == buffers[last.data.buffer].data.ptr + last.data.offset  # and no second time


def test_a_refusal_shows_the_map(driver):
    driver.status = 1
    with pytest.raises(DeviceError, match=r"refuses TensorMap.*\(64, 10, 3\).*error 1"):
        Encoder(TILED)(ADDRESS)


@pytest.mark.gpu
def test_the_real_drivers_maps_of_both_kinds_hold_their_address_in_front_and_nowhere_else():
    executor = executor_for("gpu")
    if executor.device.arch != "sm_90":
        pytest.skip("only Hopper's plans have tensor maps")
    arrays = [executor.empty([size], "int8") for size in (1 << 16, 1 << 30)]
    executor.launcher.attach_thread()
    addresses = [executor.address_of(array) + offset for array in arrays for offset in (0, 16, 96, 4096)]
    for each in (TILED, IM2COL, replace(TILED, sizes=(64, 10, 3000))):
        maps = [bytes(Encoder(each)(address)) for address in addresses]
        assert [int.from_bytes(found[:8], "little") - each.data.offset for found in maps] == addresses
        assert len({found[8:] for found in maps}) == 1
