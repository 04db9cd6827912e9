"""Mends the lines of a recurrence whose gates grow.

A chunk's map is rounded, and later gates multiply that error. A plain loop's errors grow as well,
but it may make none: h = 2h - 1 stays at 1. So a kernel raises an alarm if the gates of a stretch
multiply to much more than 1, and a second kernel then walks all lines in order. It replaces a
line's results from where that line itself has grown, so its neighbours change none of its bits.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._dtypes import FLOAT64
from scanforge._expr.graph import Value, const, where
from scanforge._expr.numbers import choose
from scanforge._expr.program import Element, Operands, ScanProgram, State, Wrapper
from scanforge._layout import Dim, ScanLayout

# Growth is the square of a factor, which for a complex one takes no root.
NONE = const(1, FLOAT64)
# Single precision has 29 spare bits, and the rounding of a long product takes the other 12.
_HARMFUL = 2.0 ** (2 * 17)
# A kernel sees only aligned stretches. Of any other, one of them covers a quarter.
_ALARMING = 2.0 ** (2 * 4)


def watch(code: VectorFunction, *growths: Value) -> None:
    largest = functools.reduce(lambda most, one: where(one > most, one, most), growths, NONE)
    with code.when(code.any_lane(largest > _ALARMING), is_rare=True):
        code.raise_alarm()


def since_lowest(
    program: ScanProgram, growth: Value, stretch: State, limit: float = _ALARMING
) -> Value:
    """The growth after a further stretch, from wherever that is largest. Past `limit` it stays."""
    grown = program.grown(growth, stretch)
    return where(growth > limit, growth, where(grown > 1, grown, NONE))


@dataclass(frozen=True)
class Mended(Wrapper, ScanProgram):
    """Also reads the results that `inner` has written. Its state ends in the growth so far."""

    inner: ScanProgram
    sequential = True

    @property
    def operands(self) -> Operands:
        own = self.inner.operands
        return own._replace(
            inputs=own.inputs + own.outputs, line_inputs=own.line_inputs + own.line_outputs
        )

    @property
    def places(self) -> tuple[int, ...]:
        """Of its arrays among those of `inner`."""
        own = self.inner.operands
        first, lines, end = len(own.inputs), len(own.inputs + own.outputs), len(own.arrays)
        finals = range(end - len(own.line_outputs), end)
        return (*range(lines), *range(first, end), *finals)

    def layout(self, inner: ScanLayout) -> ScanLayout:
        *batch, axis, lanes = (
            Dim(size, tuple(strides[place] for place in self.places))
            for size, strides in (*inner.batch, inner.axis, inner.lanes)
        )
        return ScanLayout(tuple(batch), axis, lanes)

    @property
    def reverse(self) -> bool:
        return self.inner.reverse

    def identity(self) -> State:
        return (*self.inner.identity(), NONE)

    def start(self, line_inputs: Sequence[Element]) -> State:
        return (*self.inner.start(line_inputs[: len(self.inner.operands.line_inputs)]), NONE)

    def lift(self, inputs: Sequence[Element]) -> State:
        return (*self.inner.lift(inputs[: len(self.inner.operands.inputs)]), NONE)

    def combine(self, earlier: State, later: State) -> State:
        growth = since_lowest(self.inner, earlier[-1], later[:-1], _HARMFUL)
        return (*self.inner.combine(earlier[:-1], later[:-1]), growth)

    def emit(self, before: State, after: State, inputs: Sequence[Element]) -> Sequence[Element]:
        count = len(self.inner.operands.inputs)
        own = self.inner.emit(before[:-1], after[:-1], inputs[:count])
        return choose(after[-1] > _HARMFUL, tuple(own), tuple(inputs[count:]))

    def end(self, state: State, line_inputs: Sequence[Element]) -> Sequence[Element]:
        count = len(self.inner.operands.line_inputs)
        own = self.inner.end(state[:-1], line_inputs[:count])
        return choose(state[-1] > _HARMFUL, tuple(own), tuple(line_inputs[count:]))
