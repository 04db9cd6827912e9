"""Launches as plain data, and the native function that plays them without Python."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from scanforge._backends.base import Step
from scanforge._backends.cpu import target
from scanforge._backends.cpu.codegen.ir import WORD, Function, Module, Reader, Word
from scanforge._backends.cpu.runtime import compiler
from scanforge._backends.cpu.runtime.system import kept
from scanforge._first_use import once

T = TypeVar("T", int, Word)

# A step and its words. Each word is the place of one of the call's addresses, and an offset.
Placed = tuple[Step, tuple[tuple[int, int], ...]]


class _Head(NamedTuple, Generic[T]):
    steps: T
    most_words: T


class _Entry(NamedTuple, Generic[T]):
    """A place and an offset follow for each word."""

    function: T
    record: T
    words: T


def stored(steps: Sequence[Placed]) -> int:
    """The address that `play` takes."""
    words = [*_Head(len(steps), max((len(given) for _, given in steps), default=0))]
    for step, given in steps:
        words += _Entry(step.function, kept(step.record), len(given))
        words += itertools.chain(*given)
    return kept(struct.pack(f"{len(words)}Q", *(word % 2**64 for word in words)))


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
        with code.loop(0, entry.words) as index:
            place, offset = Reader(reader.address + index * (2 * WORD)).words(2)
            code.store(words + index * WORD, code.load(addresses + place * WORD) + offset)
        message = code.call(entry.function, entry.record, words, stream)
        with code.when(message.differs(0)):
            code.leave(message)
        position.set(reader.address + entry.words * (2 * WORD))
    return code


def failure(message: str) -> Step:
    return Step(_functions()["fail"], message.encode(errors="replace"))


def advice(madvise: int, kind: int, size: int, page: int) -> Step:
    """Advises on the whole pages among `size` bytes at its one word."""
    return Step(_functions()["advise"], struct.pack("4Q", madvise, kind, size, page))


@once
def _functions() -> dict[str, int]:
    module = Module(target.host())
    code = Function(module, "fail", 3)
    code.leave(code.arguments[0])

    code = Function(module, "advise", 3)
    madvise, kind, size, page = Reader(code.arguments[0]).words(4)
    address = code.load(code.arguments[1])
    start, end = address + page - 1 & -page, address + size & -page
    code.call(madvise, start, end - start, kind)
    return dict(compiler.load(module))
