"""The driver's functions that depend on a type."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from scanforge._backends.cpu.codegen.ir import Module, Word
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.runtime import compiler
from scanforge._backends.cpu.target import Target
from scanforge._backends.cpu.walks.places import Form, Memory, Position, positions
from scanforge._dtypes import INT32, INT64, DType
from scanforge._expr import numbers
from scanforge._expr.encoding import Encoding
from scanforge._expr.lowering import lower
from scanforge._expr.numbers import Number

# Summing more vectors side by side would not fit the registers.
_MOST_AT_ONCE = 16


@functools.cache
def entry_reader(encoding: Encoding, host: Target) -> int:
    module = Module(host)
    code = VectorFunction(module, "read", 1, 1)
    (entry,) = Memory(code, Form(encoding, (), 1), code.arguments[0], type=INT64).load(())
    code.leave(code.word(f"bitcast <1 x i64> {code.name(entry)} to i64"))
    return compiler.load(module)["read"]


@functools.cache
def for_tallies(type: DType, width: int, output: Encoding, host: Target) -> Mapping[str, int]:
    return compiler.load(build_for_tallies(type, width, output, host))


def build_for_tallies(type: DType, width: int, output: Encoding, host: Target) -> Module:
    module, form = Module(host), Form(Encoding(type), (), width)

    code = VectorFunction(module, "drop_idle", 3, width)
    tally, vectors, lanes = code.arguments
    is_idle = positions(code, Position(lanes, -1, step=1), INT32) >= 0
    with code.loop(0, vectors) as vector:
        sums = Memory(code, form, tally + vector * form.size)
        sums.store((), numbers.zero_where(is_idle, sums.load(())))

    # It leaves zeros behind.
    code = VectorFunction(module, "add_up", 5, width)
    tally, vectors, rows, address, pitch = code.arguments

    def add_up(row: Word, first: Word, count: int) -> None:
        start = tally + (row * vectors + first) * form.size
        tallies = [Memory(code, form, start, i * form.size) for i in range(count)]
        totals = _summed_lanes(code, type, [one.load(()) for one in tallies])
        place = address + row * pitch + first * output.storage.itemsize
        Memory(code, Form(output, (), count), place, type=type).store((), totals)
        for one in tallies:
            one.store((), numbers.constant(0, type))

    at_once = width if width <= _MOST_AT_ONCE else 1
    whole = vectors // at_once * at_once
    with code.loop(0, rows) as row:
        with code.loop(0, whole, at_once) as first:
            add_up(row, first, at_once)
        with code.loop(whole, vectors) as first:
            add_up(row, first, 1)
    return module


def _summed_lanes(code: VectorFunction, type: DType, vectors: Sequence[Number]) -> Number:
    """Lane i is the sum of vector i. Upper halves go onto lower ones, two vectors at a time."""
    half = code.width
    while half := half // 2:
        low = [i // half * 2 * half + i % half for i in range(code.width)]
        halves = low, [i + half for i in low]
        vectors = [
            lower("add", type, [code.permute(a, picks, b) for picks in halves])
            for a, b in zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        ]
    return vectors[0]
