"""The few things that are written differently for each kind of GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from scanforge._backends.gpu.source import Source, triton_type
from scanforge._dtypes import FLOAT32, UINT16, DType
from scanforge._expr import conversions, elementary
from scanforge._expr.graph import Value, fma, intrinsic, where
from scanforge._expr.overrides import Overrides

_LOG_SERIES = tuple((-1) ** (k + 1) / k for k in range(7, 1, -1))


class Cell(NamedTuple):
    """Words that programs share: tensors of their addresses, and of which ones are wanted."""

    type: DType
    address: str
    mask: str


class Portable:
    """Plain Triton, for AMD and for the interpreter."""

    overrides: ClassVar[Overrides] = {}

    def publish(self, source: Source, cell: Cell, word: str) -> None:
        source.line(f"tl.atomic_xchg({_pointers(cell)}, {word}, mask={cell.mask}, sem='relaxed')")

    def wait(self, source: Source, cells: Sequence[Cell]) -> list[str]:
        """The cells' words, once none that is wanted is 0."""
        loads = [f"tl.load({_pointers(c)}, mask={c.mask}, other=1, volatile=True)" for c in cells]
        missing = source.let("tl.full([], 1, tl.int32)", "missing")
        with source.block(f"while {missing} != 0"):
            empty = " | ".join(f"({load} == 0)" for load in loads)
            source.line(f"{missing} = tl.max(({empty}).to(tl.int32))")
        # Once more, because several threads may hold one element and only one of them was asked.
        return [source.let(load) for load in loads]


def _pointers(cell: Cell) -> str:
    return f"{cell.address}.to(tl.pointer_type({triton_type(cell.type)}))"


def _assembly(text: str, constraints: str, args: str, type: str, pure: bool) -> str:
    return f"tl.inline_asm_elementwise({text!r}, {constraints!r}, [{args}], {type}, {pure}, 1)"


def _instruction(name: str, constraints: str, type: DType, x: Value) -> Value:
    return intrinsic(_assembly(f"{name} $0, $1;", constraints, "{0}", "{type}", True), type, x)


def _decay(x: Value) -> Value | None:
    if x.type is not FLOAT32:
        return None
    return _instruction("ex2.approx.ftz.f32", "=f,f", FLOAT32, x * math.log2(math.e))


def _divide(a: Value, b: Value) -> Value | None:
    return a * _instruction("rcp.approx.ftz.f32", "=f,f", FLOAT32, b) if a.type is FLOAT32 else None


def _log_near_one(x: Value, x_minus_one: Value) -> Value | None:
    if x.type is not FLOAT32:
        return None
    # The hardware's error is absolute, about 2^-22, so close to 1 the series takes over.
    small = x_minus_one
    series = fma(small * small, elementary.horner(small, _LOG_SERIES), small)
    log2 = _instruction("lg2.approx.ftz.f32", "=f,f", FLOAT32, x)
    return where(abs(small) < 0.125, series, log2 * math.log(2))


def _log1p(x: Value) -> Value | None:
    return _log_near_one(x + 1, x)


def _from_float16(bits: Value) -> Value:
    return intrinsic("{0}.to(tl.float16, bitcast=True).to(tl.float32)", FLOAT32, bits)


def _to_float16(x: Value) -> Value:
    return intrinsic("{0}.to(tl.float16).to(tl.uint16, bitcast=True)", UINT16, x)


def _to_bfloat16(x: Value) -> Value:
    return intrinsic("{0}.to(tl.bfloat16).to(tl.uint16, bitcast=True)", UINT16, x)


class Nvidia(Portable):
    """Hardware approximations, and waits in which each thread spins alone, with no barrier."""

    overrides: ClassVar[Overrides] = {
        elementary.decay: _decay,
        elementary.divide: _divide,
        elementary.log1p: _log1p,
        elementary.log_near_one: _log_near_one,
        conversions.from_float16: _from_float16,
        conversions.to_float16: _to_float16,
        conversions.to_bfloat16: _to_bfloat16,
    }

    def publish(self, source: Source, cell: Cell, word: str) -> None:
        store = "@wanted st.relaxed.gpu.global.b{bits} [$1], $3; mov.b{bits} $0, 0;"
        self._access(source, cell, store, word)

    def wait(self, source: Source, cells: Sequence[Cell]) -> list[str]:
        load = "ld.relaxed.gpu.global.b{bits} $0, [$1];"
        spin = "mov.b{bits} $0, $3; again: setp.eq.b{bits} wanted, $0, 0; "
        spin += f"@wanted {load} @wanted bra again;"
        # Ask for all before waiting for any, so that their latencies overlap.
        firsts = [self._access(source, c, f"mov.b{{bits}} $0, 1; @wanted {load}") for c in cells]
        return [
            self._access(source, c, spin, first) for c, first in zip(cells, firsts, strict=True)
        ]

    def _access(self, source: Source, cell: Cell, body: str, *word: str) -> str:
        register = "r" if cell.type.bits == 32 else "l"
        text = "{ .reg .pred wanted; setp.ne.b32 wanted, $2, 0; "
        text += body.format(bits=cell.type.bits) + " }"
        constraints = ",".join([f"=&{register}", "l", "r", *[register] * len(word)])
        args = ", ".join([cell.address, f"{cell.mask}.to(tl.int32)", *word])
        return source.let(_assembly(text, constraints, args, triton_type(cell.type), False))


PORTABLE, NVIDIA = Portable(), Nvidia()
