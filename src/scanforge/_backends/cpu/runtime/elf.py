"""Loads a self-contained x86-64 object file: importing LLVM to do it takes 50 ms."""

from __future__ import annotations

import ctypes
import mmap
import struct
from typing import NamedTuple

from scanforge._backends.cpu.runtime.system import libc

_MAGIC, _X86_64 = b"\x7fELF\x02\x01", 62
_SYMBOL_TABLE, _RELOCATIONS = 2, 4
_ALLOCATED = 2
_FUNCTION = 2
_RELATIVE_32 = (2, 4)  # R_X86_64_PC32 and R_X86_64_PLT32


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    def content(self, file: bytes) -> bytes:
        return file[self.offset : self.offset + self.size]


def load(file: bytes) -> dict[str, int] | None:
    """Each function's address, or None if this file or this system needs a real linker."""
    if not file.startswith(_MAGIC) or struct.unpack_from("<H", file, 18)[0] != _X86_64:
        return None
    table, count = struct.unpack_from("<Q12xH", file, 40)
    headers = struct.iter_unpack("<IIQQQQIIQQ", file[table : table + 64 * count])
    sections = [_Section(*header) for header in headers]

    image, places = bytearray(), {}
    for index, section in enumerate(sections):
        if section.flags & _ALLOCATED:
            image += bytes(-len(image) % max(section.alignment, 1))
            places[index] = len(image)
            image += section.content(file)

    symbol_table = next(section for section in sections if section.type == _SYMBOL_TABLE)
    symbols = list(struct.iter_unpack("<IBxHQ8x", symbol_table.content(file)))
    for section in sections:
        if section.type != _RELOCATIONS or section.info not in places:
            continue
        for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", section.content(file)):
            _, _, home, value = symbols[symbol]
            if kind not in _RELATIVE_32 or home not in places:
                return None
            site = places[section.info] + offset
            struct.pack_into("<i", image, site, places[home] + value + addend - site)

    base = _map_executable(bytes(image))
    if base is None:
        return None
    names = sections[symbol_table.link].content(file)
    return {
        names[name : names.index(0, name)].decode(): base + places[home] + value
        for name, info, home, value in symbols
        if info & 0xF == _FUNCTION
    }


def _map_executable(image: bytes) -> int | None:
    """Not an `mmap` object, which Python would unmap at exit, under the workers' feet."""
    size, flags = ctypes.c_size_t(len(image)), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    base = ctypes.c_void_p(libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, None))
    if base.value == ctypes.c_void_p(-1).value:
        return None
    ctypes.memmove(base, image, len(image))
    return None if libc.mprotect(base, size, mmap.PROT_READ | mmap.PROT_EXEC) else base.value
