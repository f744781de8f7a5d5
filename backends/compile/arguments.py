"""Packs a launch's arguments into the kernel's `struct Args`, whose declaration in the source is their only schema.

A field is a number, a pointer (from a `Pointer`, or None), a `Divisor` (from an int), a `TensorMap`, another struct
(from a mapping, or an object with those attributes; None is all zeros) or an array (a short sequence ends in zeros).
"""

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from winoconv.backends.compile.source import inlined
from winoconv.backends.plan import Launch, Pointer, TensorMap
from winoconv.reference.errors import Error

_NUMBERS = {"int": "<i", "u32": "<I", "i64": "<q", "float": "<f", "double": "<d"}
_STRUCT = re.compile(r"^struct (\w+) \{ *(?://[^\n]*)?$(.*?)^\};", re.MULTILINE | re.DOTALL)
_DECLARATION = re.compile(r"(?:const )?(\w+)(\*?) (.+)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class PackedArguments:
    """The bytes of `Args`, and the byte offsets at which the executor must still write addresses and tensor maps."""

    data: bytes
    pointers: tuple[tuple[int, Pointer], ...]
    tensor_maps: tuple[tuple[int, TensorMap], ...]


class _Type(NamedTuple):
    name: str
    size: int
    alignment: int
    fields: tuple[tuple[str, int, "_Type"], ...] = ()  # of a struct: name, offset, type
    element: "_Type | None" = None  # of an array


def pack(launch: Launch) -> PackedArguments:
    """Raises if an argument is missing or unknown, or does not fit its field."""
    layout = _layout(launch.kernel.file, "Args")
    data = bytearray(layout.size)
    pointers: list[tuple[int, Pointer]] = []
    tensor_maps: list[tuple[int, TensorMap]] = []

    def write(kind: _Type, at: int, value: Any, path: str) -> None:
        if value is None:
            return
        if kind.name == "*":
            pointers.append((at, value))
        elif kind.name == "TensorMap":
            tensor_maps.append((at, value))
        elif kind.name == "Divisor":
            struct.pack_into("<3I", data, at, *_divisor(value, path))
        elif kind.element:
            if len(value) * kind.element.size > kind.size:
                raise Error(f"{path} has too many entries: {len(value)}")
            for index, entry in enumerate(value):
                write(kind.element, at + index * kind.element.size, entry, path)
        elif kind.fields:
            is_mapping = isinstance(value, Mapping)
            if is_mapping and (odd := set(value) ^ {name for name, _, _ in kind.fields}):
                raise Error(f"{path} and struct {kind.name} differ in {sorted(odd)}")
            for name, offset, member in kind.fields:
                entry = value[name] if is_mapping else getattr(value, name)
                write(member, at + offset, entry, f"{path}.{name}")
        else:
            try:
                struct.pack_into(_NUMBERS[kind.name], data, at, value)
            except struct.error:
                raise Error(f"{path} = {value!r} does not fit the kernel's {kind.name}") from None

    write(layout, 0, launch.arguments, launch.kernel.name)
    return PackedArguments(bytes(data), tuple(pointers), tuple(tensor_maps))


def _divisor(value: int, path: str) -> tuple[int, int, int]:
    """Granlund and Montgomery's constants: n / value is (high 32 bits of n * magic, plus n) >> shift for n < 2^31."""
    if not 1 <= value < 1 << 31:
        raise Error(f"{path} = {value} does not fit the kernel's Divisor")
    shift = (value - 1).bit_length()
    return value, (((1 << shift) - value) << 32) // value + 1, shift


@cache
def _layout(file: str, name: str) -> _Type:
    if name in _NUMBERS:
        return _Type(name, struct.calcsize(_NUMBERS[name]), struct.calcsize(_NUMBERS[name]))
    if name == "TensorMap":
        return _Type(name, 128, 64)
    body = re.sub(r"//.*", "", dict(_STRUCT.findall(inlined(file)))[name])
    fields, end = [], 0
    for statement in body.split(";")[:-1]:
        declaration = _DECLARATION.fullmatch(statement.strip())
        if not declaration:
            raise Error(f"{file}: cannot read {statement.strip()!r} in struct {name}")
        base, star, declarators = declaration.groups()
        for declarator in declarators.split(","):
            field, *lengths = re.findall(r"\w+", declarator)
            kind = _Type("*", 8, 8) if star else _layout(file, base)
            for length in reversed(lengths):
                kind = _Type("[]", kind.size * int(length), kind.alignment, element=kind)
            end += -end % kind.alignment
            fields.append((field, end, kind))
            end += kind.size
    alignment = max(kind.alignment for _, _, kind in fields)
    return _Type(name, end + -end % alignment, alignment, tuple(fields))
