"""Launches as plain data, and the native function that plays them without Python."""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from scanforge._backends.base import Capture, Step
from scanforge._backends.cpu import target
from scanforge._backends.cpu.codegen.ir import WORD, Function, Module, Reader, Word
from scanforge._backends.cpu.runtime import compiler
from scanforge._first_use import once

T = TypeVar("T", int, Word)

# A step and its words. Each word is the place of one of the call's addresses, and an offset.
Placed = tuple[Step, tuple[tuple[int, int], ...]]
# Stand-ins for addresses lie this far apart, so a word tells which one it points into, and a number
# is in none. They are aligned, as the addresses that take their places must be: to 16 bytes.
SPACING = 1 << 80


class _Head(NamedTuple, Generic[T]):
    steps: T
    most_words: T


class _Entry(NamedTuple, Generic[T]):
    """The step's record follows, and then a place and an offset for each word."""

    function: T
    record_bytes: T
    words: T


def placed(capture: Capture, places: Mapping[int, int] | range) -> tuple[Placed, ...]:
    """`places` has the place of each stand-in, by its multiple of `SPACING`."""

    def located(word: int) -> tuple[int, int]:
        multiple = (word + SPACING // 2) // SPACING
        return places[multiple], word - multiple * SPACING

    return tuple((step, tuple(map(located, words))) for step, words in capture.steps)


def packed(steps: Sequence[Placed]) -> bytes:
    """What `play` takes."""
    parts = [_words(*_Head(len(steps), max((len(given) for _, given in steps), default=0)))]
    for step, given in steps:
        record = step.record + bytes(-len(step.record) % WORD)
        entry = _Entry(step.function, len(record), len(given))
        parts += _words(*entry), record, _words(*itertools.chain(*given))
    return b"".join(parts)


def _words(*words: int) -> bytes:
    return struct.pack(f"{len(words)}Q", *(word % 2**64 for word in words))


def write_play(module: Module) -> Function:
    """`play(steps, addresses, stream)` stops at a step that fails, and returns its message."""
    code = Function(module, "play", 3)
    steps, addresses, stream = code.arguments
    reader = Reader(steps)
    head = reader.record(_Head)
    words, position = code.stack_words(head.most_words), code.variable(reader.address)
    with code.loop(0, head.steps):
        reader = Reader(position.get())
        entry = reader.record(_Entry)
        places = reader.address + entry.record_bytes
        with code.loop(0, entry.words) as index:
            place, offset = Reader(places + index * (2 * WORD)).words(2)
            code.store(words + index * WORD, code.load(addresses + place * WORD) + offset)
        message = code.call(entry.function, reader.address, words, stream)
        with code.when(message.differs(0)):
            code.leave(message)
        position.set(places + entry.words * (2 * WORD))
    return code


@once
def player() -> Callable[[bytes, bytes, int], bytes | None]:
    """`play`, for Python."""
    form = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_uint64)
    return form(_functions()["play"])


def failure(message: str) -> Step:
    return Step(_functions()["fail"], message.encode(errors="replace") + b"\0")


def advice(madvise: int, kind: int, size: int, page: int) -> Step:
    """Advises on the whole pages among `size` bytes at its one word."""
    return Step(_functions()["advise"], struct.pack("4Q", madvise, kind, size, page))


@once
def _functions() -> dict[str, int]:
    module = Module(target.host())
    write_play(module)
    code = Function(module, "fail", 3)
    code.leave(code.arguments[0])

    code = Function(module, "advise", 3)
    madvise, kind, size, page = Reader(code.arguments[0]).words(4)
    address = code.load(code.arguments[1])
    start, end = address + page - 1 & -page, address + size & -page
    code.call(madvise, start, end - start, kind)
    return dict(compiler.load(module))
