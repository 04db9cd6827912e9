"""The part of a kernel's arguments that is the same for every launch of one plan."""

from __future__ import annotations

import struct

# Fields by their C++ names, and their values.
Constants = tuple[tuple[str, int], ...]


class Arguments:
    """Fields are added in the order of the C++ struct.

    A `fixed` field also becomes a constant of the code. That spares each thread some arithmetic,
    but every further value is another kernel to compile.
    """

    def __init__(self) -> None:
        self._format = ""
        self._values: list[int] = []
        self._constants: list[tuple[str, int]] = []

    def int32(self, name: str, value: int, fixed: bool = False) -> None:
        self._add("I", name, value, fixed)

    def int64(self, name: str, value: int, fixed: bool = False) -> None:
        self._add("q", name, value, fixed)

    def divisor(self, name: str, by: int, fixed: bool = False) -> None:
        """A `Divisor` of `basics.cuh`."""
        shift = (by - 1).bit_length()
        magic, shift = (1, shift) if by == 1 << shift else ((1 << 31 + shift) // by + 1, 31 + shift)
        for field, value in (("by", by), ("magic", magic), ("shift", shift)):
            self.int32(f"{name}.{field}", value, fixed)

    def end_struct(self) -> None:
        """After one that holds an int64."""
        self._format += "0q"

    @property
    def packed(self) -> bytes:
        return struct.pack(f"{self._format}0q", *self._values)

    @property
    def constants(self) -> Constants:
        return tuple(self._constants)

    def _add(self, code: str, name: str, value: int, fixed: bool) -> None:
        self._format += code
        self._values.append(value)
        if fixed:
            self._constants.append((name, value))


def with_constants(constants: Constants) -> str:
    """A C++ function that returns the arguments, with what the compiler may know of them."""
    lines = (f"  args.{name} = {value:d};\n" for name, value in constants)
    return f"DEVICE Arguments with_constants(Arguments args) {{\n{''.join(lines)}  return args;\n}}"
