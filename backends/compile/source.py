"""Assembles a kernel's whole text, so that every compiler and the simulator see the same self-contained source."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from winoconv.backends.device import Device
from winoconv.backends.plan import Kernel

_INCLUDE = re.compile(r'^ *# *include *"([\w./-]+)"\s*(?://.*)?$')


def kernel_source(kernel: Kernel, device: Device, headers: Mapping[str, str] | None = None) -> str:
    """Macros, then the kernel's file with its includes inlined. `headers` replaces files by name.

    Macros go into the text because CuPy pays a dummy compilation for every new tuple of options.
    """
    defines = {
        f"TARGET_{device.vendor.upper()}": 1,
        f"MATRIX_{(device.matrix or 'none').upper()}": 1,
        "WAVE_SIZE": device.wave_size,
        "KERNEL_NAME": kernel.name,
        "THREADS": kernel.threads,
        **dict(kernel.defines),
    }
    return "".join(f"#define {name} {value}\n" for name, value in defines.items()) + inlined(kernel.file, headers)


def inlined(file: str, headers: Mapping[str, str] | None = None) -> str:
    """A file with each header put in place of its first include, whatever `#if` surrounds that.

    A plugin's file is named by its absolute path, and its headers are looked for beside it before among ours.
    """
    seen = set()

    def expand(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        path = Path(name)
        lines, includes = _parsed((headers or {}).get(name) or _read(name))
        expanded = [f'#line 1 "{path.name}"', *lines]
        for number, header in includes:
            expanded[number] = f'{expand(_header(header, path))}#line {number + 1} "{path.name}"'
        return "\n".join(expanded) + "\n"

    return expand(file)


@lru_cache(maxsize=256)
def _parsed(text: str) -> tuple[list[str], list[tuple[int, str]]]:
    """Its lines, and the number and header of each include."""
    lines = text.splitlines()
    return lines, [(number, found[1]) for number, line in enumerate(lines, start=1) if (found := _INCLUDE.match(line))]


def _header(name: str, includer: Path) -> str:
    return str(beside) if includer.is_absolute() and (beside := includer.parent / name).is_file() else name


@cache
def _read(name: str) -> str:
    if Path(name).is_absolute():
        return Path(name).read_text(encoding="utf-8-sig")
    if name not in kernel_files():
        raise FileNotFoundError(f"no kernel file is called {name}")
    return kernel_files()[name].read_text(encoding="utf-8")


@cache
def kernel_files() -> dict[str, Traversable]:
    """By name, which is unique over the folders of `backends/kernels`."""
    folders = (entry for entry in files("winoconv.backends.kernels").iterdir() if entry.is_dir())
    return {file.name: file for folder in folders for file in folder.iterdir() if file.name.endswith((".hip", ".h"))}
