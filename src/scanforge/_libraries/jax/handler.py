"""The native handler of our XLA custom call: it finds the call's plan and plays it.

The records are those of `xla/ffi/api/c_api.h`, as words, up to the last field in use. Each begins
with its size and an extension.
"""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from scanforge._backends import plans
from scanforge._backends.cpu.codegen import atomics
from scanforge._backends.cpu.codegen.ir import WORD, Function, Integer, Module, Reader, Word
from scanforge._backends.cpu.target import Target

T = TypeVar("T", int, Word)

# There is a handler of each of these names.
KINDS = ("cpu", "cuda", "hip")
BUCKETS = 4096

_MAJOR_VERSION, _MINOR_VERSION = 0, 3
_METADATA_EXTENSION = 1
_INTERNAL_ERROR = 13
# Where these functions are in `XLA_FFI_Api`, and the address in `XLA_FFI_Buffer`.
_CREATE_ERROR, _GET_STREAM, _GET_DEVICE = 6 * WORD, 10 * WORD, 23 * WORD
_DATA = 3 * WORD
_MESSAGE_BYTES = 1024


class Table(NamedTuple, Generic[T]):
    """The function `table` returns its address. The address of each bucket's first node follows."""

    # The start of every message, and the rest of it if there is no plan.
    prefix: T
    no_plan: T


class Node(NamedTuple, Generic[T]):
    next: T
    key: T
    kind: T
    device: T
    steps: T


class _Frame(NamedTuple):
    size: Word
    extension: Word
    api: Word
    context: Word
    stage: Word


class _Buffers(NamedTuple):
    size: Word
    extension: Word
    length: Word
    types: Word
    items: Word


def bucket_address(table: T, key: T) -> T:
    return table + (key % BUCKETS + len(Table._fields)) * WORD


def build(target: Target) -> Module:
    module, words = Module(target), len(Table._fields) + BUCKETS
    module.declarations["plans"] = f"@plans = hidden global [{words} x i64] zeroinitializer"
    table = Function(module, "table", 0)
    table.leave(table.word("ptrtoint ptr @plans to i64"))
    execute = _write_execute(Function(module, "execute", 4), table, plans.write_play(module))
    for kind in KINDS:
        _write_handler(Function(module, kind, 1), execute)
    return module


def _write_handler(code: Function, execute: Function) -> None:
    """Returns an error of XLA's, or 0."""
    frame = Reader(code.arguments[0]).record(_Frame)
    with code.when(frame.extension.differs(0)):
        _, type = Reader(frame.extension).words(2)
        with code.when((type & 0xFFFFFFFF).equals(_METADATA_EXTENSION)):
            metadata = code.load(frame.extension + 3 * WORD)
            code.store(metadata + WORD, 3 * WORD, 0, _MAJOR_VERSION | _MINOR_VERSION << 32)
            code.write_memory("i32", metadata + 4 * WORD, 0)  # no traits
            code.leave()

    def ask(service: int) -> Word:
        query = code.stack_memory(4 * WORD)
        code.store(query, 4 * WORD, 0, frame.context, 0)
        error = code.call(code.load(frame.api + service), query)
        with code.when(error.differs(0)):
            code.leave(error)
        return code.load(query + 3 * WORD)

    place: tuple[Integer, Integer] = 0, 0
    if code.symbol != "cpu":
        place = ask(_GET_DEVICE) & 0xFFFFFFFF, ask(_GET_STREAM)
    code.leave(code.call(execute, code.arguments[0], KINDS.index(code.symbol), *place))


def _write_execute(code: Function, find_table: Function, play: Function) -> Function:
    address, kind, device, stream = code.arguments
    reader, table = Reader(address), code.call(find_table)
    frame, texts = reader.record(_Frame), Reader(table).record(Table)
    inputs, results = reader.record(_Buffers), reader.record(_Buffers)
    *_, attributes = reader.words(6)
    key = code.load(code.load(code.load(attributes) + WORD))  # the value of the one scalar

    addresses = code.stack_words(inputs.length + results.length + 1)
    code.store(addresses, 0)
    for buffers, first in (inputs, code.constant(1)), (results, inputs.length + 1):
        with code.loop(0, buffers.length) as index:
            buffer = code.load(buffers.items + index * WORD)
            code.store(addresses + (first + index) * WORD, code.load(buffer + _DATA))

    message, link = (
        code.variable(texts.no_plan),
        code.variable(atomics.acquire(bucket_address(table, key))),
    )
    with code.repeat_while(lambda: link.get().differs(0)):
        node = Reader(link.get()).record(Node)
        link.set(atomics.acquire(link.get()))  # `next`, which Python may be setting
        with code.when(node.key.equals(key) & node.kind.equals(kind) & node.device.equals(device)):
            message.set(code.call(play, node.steps, addresses, stream))
            link.set(0)
    with code.when(message.get().differs(0)):
        details = code.stack_memory(4 * WORD)
        code.store(details, 4 * WORD, 0, _joined(texts.prefix, message.get()), _INTERNAL_ERROR)
        code.leave(code.call(code.load(frame.api + _CREATE_ERROR), details))
    return code


def _joined(*texts: Word) -> Word:
    """C strings as one, on the stack."""
    code = texts[0].code
    joined, length = code.stack_memory(_MESSAGE_BYTES), code.variable(0)

    def append(text: Word) -> None:
        start = text - length.get()

        def letter() -> Word:
            return Word(code, code.read_memory("i8", start + length.get()), "i8")

        with code.repeat_while(lambda: letter().differs(0) & (length.get() < _MESSAGE_BYTES - 1)):
            code.write_memory("i8", joined + length.get(), letter())
            length.set(length.get() + 1)

    for text in texts:
        append(text)
    code.write_memory("i8", joined + length.get(), 0)
    return joined
