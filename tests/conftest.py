import gc
import os
import shutil
import sys
import tempfile
import uuid

import pytest
from hypothesis import HealthCheck, settings

from tests.sampling import mark_the_rest_of_sweeps
from winoconv.backends.executors import has_gpu
from winoconv.solvers.choice import remembering, sparing, variants

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    max_examples=30,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_configure(config):
    """Keeps the tests out of the user's own folders. Workers of pytest-xdist start later and inherit the variable."""
    if not os.environ.get("WINOCONV_HOME"):
        home = os.environ["WINOCONV_HOME"] = tempfile.mkdtemp(prefix="winoconv-tests-")
        config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))


def pytest_collection_modifyitems(items):
    mark_the_rest_of_sweeps(items)
    needing = [item for item in items if item.get_closest_marker("gpu")]
    if needing and not has_gpu():
        for item in needing:
            item.add_marker(pytest.mark.skip(reason="needs a GPU and CuPy"))


def pytest_collection_finish():
    """The imports leave so many objects that each full collection would take half a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    """`stand_in(ARCH, ...)` installs a stand-in for CuPy that has those GPUs, and returns it."""
    from tests.backends.gpu.stand_in import StandIn
    from winoconv.api import plan_cache
    from winoconv.api.arrays import cupy_arrays
    from winoconv.backends.compile import arguments
    from winoconv.backends.gpu import compiler, cupy_launcher, executor, runtime
    from winoconv.backends.sim import executor as simulator

    def forget_cupy():
        has_gpu.cache_clear()
        runtime.load_cupy.cache_clear()
        executor.gpu_executors.clear()
        cupy_arrays.cupy_kinds.clear()
        plan_cache.forget()

    def load_function(kernel, device):
        function = compiler.load_function(kernel, device)
        function.kernel, function.device = kernel, device
        return function

    def pack(launch):
        return launch.arguments if isinstance(launch.arguments, arguments.PackedArguments) else arguments.pack(launch)

    def install(*archs):
        cupy = StandIn(*archs)
        monkeypatch.setitem(sys.modules, "cupy", cupy)
        forget_cupy()
        return cupy

    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "hipcc").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "0")
    monkeypatch.setattr(cupy_launcher, "load_function", load_function)
    monkeypatch.setattr(simulator, "pack", pack)
    monkeypatch.setattr("winoconv.backends.timing.MOST_INPUT_SETS", 2)
    yield install
    forget_cupy()


@pytest.fixture(params=[pytest.param("gpu", marks=pytest.mark.gpu), "gfx1201", "sm_80"])
def cupy(request):
    """CuPy on the real GPU, then its stand-in for ROCm and for CUDA."""
    if request.param == "gpu":
        return pytest.importorskip("cupy")
    return request.getfixturevalue("stand_in")(request.param, request.param)


@pytest.fixture(autouse=True)
def own_database(monkeypatch, tmp_path_factory):
    """Tests share compiled kernels, but not what one of them has measured or planned."""
    variants._layers.clear()
    sparing.stocks.clear()
    own = uuid.uuid4().hex
    monkeypatch.setattr(remembering, "_code_stamp", lambda: own)
    file = tmp_path_factory.getbasetemp() / "databases" / f"{own}.sqlite"
    monkeypatch.setenv("WINOCONV_DATABASE", str(file))
    return file
