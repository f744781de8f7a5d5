"""The example package, installed by pip into a folder of its own."""

import runpy
import shutil
import subprocess
import sys
from dataclasses import make_dataclass, replace
from pathlib import Path

import pytest

import winoconv
from tests.winoconv.cli.running import winoconv as command_line
from tests.winoconv.plugin.helpers import PROBLEM, W, X, is_right, leave_only, plugin_warnings
from winoconv.backends.gpu.executor import gpu_executors
from winoconv.plugin import check_solver, from_function
from winoconv.solvers import registry

EXAMPLE = Path(__file__).parents[3] / "examples" / "plugin_package"
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index", "--no-compile", "--disable-pip-version-check")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    source = shutil.copytree(EXAMPLE, folder / "source")  # building writes into it
    words = [sys.executable, "-m", "pip", "install", *OFFLINE, "--target", folder / "site", source]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder / "site"


@pytest.fixture
def edit(installed, site):
    """With the example installed, `edit(old, new)` changes its kernel."""
    shutil.copytree(installed, site.folder, dirs_exist_ok=True)
    site.restart()

    def change(old, new):
        file = site.folder / "winoconv_example" / "pointwise.hip"
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
        sys.modules["winoconv.backends.sim.library"].load_kernel.cache_clear()
        for executor in gpu_executors.values():
            executor._functions.clear()
        site.restart()

    return change


@pytest.mark.parametrize("name", ["example_matmul", "example_pointwise"])
def test_its_own_tests_pass(edit, name):
    runpy.run_path(str(EXAMPLE / "test_solvers.py"))["test_the_solver_is_fit_for_the_registry"](name)


def test_the_commands_list_it_and_run_its_kernel(edit):
    assert "2001 example_matmul (cpu)" in command_line("solvers").out
    done = command_line("conv -n 2 -c 4 -H 3 -W 50 -k 6 -y 1 -x 1 -F 1 --device sim:gfx1201 -S example_pointwise")
    assert (done.status, "Verifies OK" in done.out) == (0, True)


@pytest.mark.parametrize("cupy", [pytest.param("gpu", marks=pytest.mark.gpu), "gfx1201"], indirect=True)
def test_find_records_its_kernel_until_that_is_edited(edit, cupy, monkeypatch, warned):
    leave_only(monkeypatch, "naive")
    assert [each.solver for each in winoconv.find(PROBLEM, "gpu")] == ["example_pointwise"] * 2
    assert is_right(winoconv.conv(cupy.asarray(X), cupy.asarray(W)).get())
    assert command_line("db check").out.count("stale-kernel") == 0
    assert not [str(each.message) for each in warned]
    edit("KERNEL(1) {", "#error planted\nKERNEL(1) {")
    assert "stale-kernel" in command_line("db check").out
    assert is_right(winoconv.conv(cupy.asarray(X), cupy.asarray(W)).get())
    [message] = plugin_warnings(warned)
    assert "the plugin example_pointwise failed" in message
    assert "planted" in message


def test_a_config_may_hold_a_tuple(edit, monkeypatch, warned):
    leave_only(monkeypatch, "naive")
    module = sys.modules[type(registry.plugin("example_pointwise").original.gpu).__module__]
    config = make_dataclass("Tiled", ["filters", "tile"], frozen=True)(4, (2, 2))
    monkeypatch.setattr(module.Pointwise, "configs", lambda self, task: [config])
    with winoconv.device("sim:gfx1201"):
        assert is_right(winoconv.conv(X, W))
    assert not [str(each.message) for each in warned]


def test_the_helper_names_the_line_of_an_overrun_and_takes_a_header_from_beside_the_file(edit, site):
    (site.folder / "winoconv_example" / "own.h").write_text('#include "prelude.h"\n#define SLACK 1\n')
    edit('#include "prelude.h"', '#include "own.h"  // and ours through it')
    edit("pixel >= args.pixels", "pixel >= args.pixels + SLACK")
    with pytest.raises(AssertionError, match=r"(?s)on gfx1201.*pointwise.hip:\d+"):
        check_solver("example_pointwise", [PROBLEM], archs=["gfx1201"], runs=1)


def test_the_helper_reports_each_kind_of_fault(edit):
    matmul, pointwise = (registry.plugin(f"example_{name}").original for name in ("matmul", "pointwise"))

    class SizeInTheSource(type(pointwise.gpu)):
        def plan(self, task, config):
            [launch] = super().plan(task, config).steps
            kernel = replace(launch.kernel, defines=(("BATCH", task.problem.batch),))
            return winoconv.plugin.Plan((replace(launch, kernel=kernel),))

    def new(function=print, **keywords):
        return from_function(function, id=2100, name="new", **keywords)

    for solver, words in (
        ("missing", "unknown solver 'missing'"),
        (replace(matmul, name="other"), "more than one solver answers to 2001"),
        (replace(matmul, id=1500, name="other"), "other packages' ids start at 2000"),
        (new(objections=lambda problem: "never"), "a plan for none of the 1 problems"),
        (new(objections=lambda problem: problem.channels), "failed in objections: AttributeError"),
        (new(lambda problem, a, b, out: out.fill(0)), "FAILED"),
    ):
        with pytest.raises(AssertionError, match=words):
            check_solver(solver, [PROBLEM])
    with pytest.raises(AssertionError, match="claims to take sizes at run time"):
        check_solver(replace(pointwise, id=2100, name="new", gpu=SizeInTheSource()), [PROBLEM], runs=0)
