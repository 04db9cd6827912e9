"""The native code that launches a kernel, so that all of a launch is one foreign call."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from scanforge._backends.cpu import target
from scanforge._backends.cpu.codegen.ir import WORD, Function, Integer, Module, Reader, Word
from scanforge._backends.cpu.runtime import compiler
from scanforge._first_use import once

T = TypeVar("T", int, Word)

_Launch = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_uint64)


class Services(NamedTuple, Generic[T]):
    """The head of a record: the driver's functions, and what is the same for all its launches."""

    get_context: T
    set_context: T
    memset: T
    launch_kernel: T
    get_error_string: T
    unknown_error: T
    context: T


class Shape(NamedTuple, Generic[T]):
    """In a record: the `Services`, this, and the constants."""

    function: T
    blocks: T
    threads: T
    shared_bytes: T
    cleared_bytes: T
    words: T
    constant_words: T


class Launcher(NamedTuple):
    # Takes a record, the packed words and a stream, and returns the driver's status.
    launch: Callable[[bytes, bytes, int], int]
    # The address of the same as a `Step`'s function.
    step: int


@once
def launcher() -> Launcher:
    module = Module(target.host())
    _write_step(Function(module, "step", 3), _write_launch(Function(module, "launch", 3)))
    functions = compiler.load(module)
    return Launcher(_Launch(functions["launch"]), functions["step"])


def _write_launch(code: Function) -> Function:
    """The device is current while it runs, and the caller's own choice is left as it was."""
    record, words, stream = code.arguments
    reader = Reader(record)
    driver, shape = reader.record(Services), reader.record(Shape)
    arguments = code.stack_words(shape.words + shape.constant_words)
    _copy(words, arguments, shape.words)
    _copy(reader.address, arguments + shape.words * WORD, shape.constant_words)
    pointers, found = code.stack_memory(WORD), code.stack_memory(WORD)
    code.store(pointers, arguments)
    code.store(found, 0)
    status = code.variable(0)

    def attempt(function: Word, *given: Integer) -> None:
        with code.when(status.get().equals(0)):
            status.set(code.call(function, *given) & 0xFFFFFFFF)  # it returns an `int`

    attempt(driver.get_context, found)
    previous = code.load(found)
    switches = status.get().equals(0) & previous.differs(driver.context)
    with code.when(switches):
        attempt(driver.set_context, driver.context)  # HIP's pop would not undo a push
    with code.when(shape.cleared_bytes > 0):
        scratch = code.load(words + (shape.words - 1) * WORD)
        attempt(driver.memset, scratch, 0, shape.cleared_bytes, stream)
    sizes = shape.blocks, 1, 1, shape.threads, 1, 1, shape.shared_bytes
    attempt(driver.launch_kernel, shape.function, *sizes, stream, pointers, 0)
    with code.when(switches):
        code.call(driver.set_context, previous)
    code.leave(status.get())
    return code


def _write_step(code: Function, launch: Function) -> None:
    status = code.call(launch, *code.arguments)
    with code.when(status.differs(0)):
        driver, found = Reader(code.arguments[0]).record(Services), code.stack_memory(WORD)
        code.store(found, 0)
        code.call(driver.get_error_string, status, found)
        text = code.load(found)
        code.leave(text.equals(0).choose(driver.unknown_error, text))


def _copy(source: Word, destination: Word, words: Word) -> None:
    code = source.code
    with code.loop(0, words * WORD, WORD) as offset:
        code.store(destination + offset, code.load(source + offset))
