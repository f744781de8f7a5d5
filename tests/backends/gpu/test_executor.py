import threading
from dataclasses import replace

import numpy as np
import pytest

from tests.solvers import planted
from winoconv.backends.executors import executor_for
from winoconv.backends.gpu.launchers import CUPY_LAUNCHERS
from winoconv.backends.gpu.program import MOST_BINDINGS, RUNS_TO_SETTLE, GpuProgram, MisalignedError
from winoconv.backends.plan import Clear, HostCall, Plan, Pointer
from winoconv.backends.workload import workload_of
from winoconv.reference import evaluate
from winoconv.reference.errors import DeviceError, OutOfMemoryError
from winoconv.reference.operands import random_operands
from winoconv.reference.problem import Problem
from winoconv.solvers.measure.guards import run_guarded
from winoconv.solvers.solver import Options, Task

PROBLEM = Problem((2, 8, 6, 5), (16, 8, 3, 3), dtype="float32", padding=1, bias=True)


@pytest.fixture
def executor(cupy):
    return executor_for("gpu")


@pytest.fixture
def task(executor):
    return Task(workload_of(PROBLEM), executor.device, Options(prepared=True))


def test_every_buffer_reaches_the_kernels(executor, task):
    operands = random_operands(PROBLEM, "integers")
    result = run_guarded(executor, PROBLEM, planted.staged(task), *operands)
    np.testing.assert_array_equal(result, evaluate(PROBLEM, *operands))


def test_one_program_serves_any_number_of_addresses(executor, task):
    program = executor.load(planted.copy_steps(task, Pointer("a", 4), Pointer("out"), 1))
    sets = [{"a": executor.upload(np.float32([0, n])), "out": executor.empty([2], "float32")} for n in range(3)]
    for buffers in sets * 2:
        program(buffers)
    assert [executor.download(buffers["out"])[0] for buffers in sets] == [0, 1, 2]


def test_clear_zeroes_its_bytes_alone(executor):
    program = executor.load([Clear(Pointer("out", 1), 3)])
    for out in [executor.upload(np.ones(6, np.int8)) for _ in range(2)]:
        program({"out": out})
        assert executor.download(out).tolist() == [1, 0, 0, 0, 1, 1]


def test_a_thread_that_overtakes_another_leaves_its_addresses_alone():
    cleared = []

    class Overtaken:
        recover = None

        def bind_clear(self, address, size, stream):
            def queue():
                if threading.current_thread() is threading.main_thread():
                    other = threading.Thread(target=launch, args=(0, 0, 512))
                    other.start()
                    other.join()
                cleared.append(int.from_bytes(address, "little"))

            return queue

    launch = GpuProgram([Clear(Pointer("out"), 4)], None, Overtaken(), None).by_address(["out"], {})
    launch(0, 0, 256)
    assert cleared == [512, 256]


def test_recurring_addresses_get_arguments_of_their_own_and_others_share_theirs():
    cleared, bound = [], []

    class Launcher:
        recover = None

        def bind_clear(self, address, size, stream):
            bound.append(stream)
            return lambda: cleared.append((stream, int.from_bytes(address, "little")))

    launch = GpuProgram([Clear(Pointer("out"), 4)], None, Launcher(), None).by_address(["out"], {})
    recurring = [(0, 256), (0, 512), (7, 256)] * 3 * RUNS_TO_SETTLE
    places = [*recurring, *((0, 1024 + 16 * index) for index in range(3 * MOST_BINDINGS)), *recurring]
    for stream, address in places:
        launch(stream, 0, address)
    assert cleared == places
    assert bound == [0, 7, 0, 0, 7]
    for _ in range(2 * RUNS_TO_SETTLE):
        with pytest.raises(MisalignedError, match="'out' does not start"):
            launch(0, 0, 258)


def test_what_cupy_would_launch_wrongly_is_refused(executor, task):
    [launch] = planted.naive_steps(task)
    for step in (replace(launch, blocks=0), replace(launch, blocks=1 << 24), HostCall("gemm", {})):
        with pytest.raises(DeviceError, match=r"empty or too large|made for the CPU"):
            executor.load([step])
    array = executor.empty([4096], "float32")
    with pytest.raises(DeviceError, match="'a' does not start at a multiple of 16"):
        executor.load([launch])({"a": array[1:], "b": array, "bias": array, "out": array})


def test_too_little_memory_is_named(executor):
    with pytest.raises(OutOfMemoryError, match=f"too little memory on {executor.device}"):
        executor.empty([1 << 45], "int8")


def test_precompiling_spares_loading_and_outlives_a_bad_kernel(stand_in):
    cupy, executor = stand_in("gfx1201"), executor_for("gpu")
    task = Task(workload_of(PROBLEM), executor.device, Options())
    epilogues = [workload_of(replace(PROBLEM, activation=name)).epilogue for name in ("relu", "gelu", "relu")]
    plans = [Plan(planted.naive_steps(task, epilogue=epilogue)) for epilogue in epilogues]
    executor.precompile([planted.does_not_compile(task), *plans])
    assert len(cupy.compiled) == 2
    cupy.disk_cache.clear()
    executor.load(plans[0].steps)
    assert len(cupy.compiled) == 2
    with pytest.raises(DeviceError, match="hipRTC cannot compile"):
        executor.load(planted.does_not_compile(task).steps)


def test_a_program_runs_on_its_own_gpu(stand_in):
    cupy = stand_in("gfx1201", "gfx90a")
    with cupy.cuda.Device(1):
        executor = executor_for("gpu")
    operands = random_operands(PROBLEM, "integers")
    plan = planted.right(Task(workload_of(PROBLEM), executor.device, Options()))
    np.testing.assert_array_equal(run_guarded(executor, PROBLEM, plan, *operands), evaluate(PROBLEM, *operands))
    assert ([gpu for _, gpu, _ in cupy.launched], cupy.cuda.runtime.getDevice()) == ([1], 0)


@pytest.mark.gpu
@pytest.mark.parametrize("launcher", CUPY_LAUNCHERS)
def test_each_launcher_queues_on_the_stream_that_it_is_given(launcher):
    executor = executor_for("gpu")
    if executor.library != "cupy" or not launcher.suits(executor.device):
        pytest.skip("not for this GPU")
    own, cupy = launcher(executor.device, executor.index), executor.cupy
    task = Task(workload_of(PROBLEM), executor.device, Options())
    program = GpuProgram(planted.copy_steps(task, Pointer("a"), Pointer("out"), 4), executor, own, own.load)
    arrays, stream = {"a": cupy.ones(4, "f"), "out": cupy.zeros(4, "f")}, cupy.cuda.Stream(non_blocking=True)
    stream.begin_capture()
    program.by_address(list(arrays), {})(stream.ptr, 0, *[array.data.ptr for array in arrays.values()])
    graph = stream.end_capture()
    assert not arrays["out"].get().any()
    graph.launch()
    assert arrays["out"].get().all()
