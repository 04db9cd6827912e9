"""The driver's functions that depend on a type."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from scanforge._backends.cpu.codegen.ir import Module
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.runtime import compiler
from scanforge._backends.cpu.target import Target
from scanforge._backends.cpu.walks.places import Form, Memory, Position, positions
from scanforge._dtypes import INT32, INT64, DType
from scanforge._expr import numbers
from scanforge._expr.encoding import Encoding
from scanforge._expr.lowering import lower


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
    element = Form(output, (), 1)
    with code.loop(0, rows) as row, code.loop(0, vectors) as vector:
        sums = Memory(code, form, tally + (row * vectors + vector) * form.size)
        total, count = sums.load(()), width
        while count := count // 2:
            upper = code.permute(total, [i % count + count for i in range(width)])
            total = lower("add", type, (total, upper))
        place = address + row * pitch + vector * element.size
        Memory(code, element, place, type=type).store((), total)
        sums.store((), numbers.constant(0, type))
    return module
