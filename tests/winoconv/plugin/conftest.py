import importlib
import sys
import textwrap
import warnings

import pytest

from winoconv.api import plan_cache
from winoconv.backends.compile import arguments, source
from winoconv.solvers import registry
from winoconv.solvers.records import checks, digests


class Site:
    """A folder of installed packages, on the path of this process and of those that it starts."""

    def __init__(self, folder):
        self.folder = folder

    def install(self, name, text, **entry_points):
        """A distribution of one module, with these solvers."""
        (self.folder / f"{name}.py").write_text(textwrap.dedent(text))
        metadata = self.folder / f"{name}-1.dist-info"
        metadata.mkdir(exist_ok=True)
        (metadata / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        lines = [f"{key} = {name}:{value}\n" for key, value in (entry_points or {name: "SOLVER"}).items()]
        (metadata / "entry_points.txt").write_text("".join(["[winoconv.solvers]\n", *lines]))
        self.restart()

    def restart(self):
        """Forgets what a new process would not know."""
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(self.folder)):
                del sys.modules[name]
        importlib.invalidate_caches()
        for cached in (registry.solvers, checks._request, digests._digest, source._read, arguments._layout):
            cached.cache_clear()
        plan_cache.forget()


@pytest.fixture
def site(tmp_path, monkeypatch):
    folder = tmp_path / "site packages"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # it would hide an edit within the same second
    monkeypatch.setattr("winoconv.backends.timing.HOST_BUDGET_SECONDS", 0.002)
    yield Site(folder)
    sys.path.remove(str(folder))
    Site(folder).restart()
    registry.solvers()


@pytest.fixture
def warned():
    """The warnings so far, repeated ones too."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught
