"""Lets any scan skip elements."""

from __future__ import annotations

from dataclasses import dataclass

from scanforge._dtypes import BOOL, DType
from scanforge._expr.numbers import Number, choose
from scanforge._expr.program import State, Wrapper
from scanforge._operators.scan import ScanOperator


@dataclass(frozen=True)
class Masked(Wrapper, ScanOperator):
    """`inner`, with a last input that is false where an element is to be skipped."""

    inner: ScanOperator

    @property
    def state_type(self) -> DType:
        return self.inner.state_type

    @property
    def input_types(self) -> tuple[DType, ...]:
        return (*self.inner.input_types, BOOL)

    @property
    def initial_types(self) -> tuple[DType, ...]:
        return self.inner.initial_types

    @property
    def stepwise(self) -> ScanOperator:
        return Masked(self.dtype, self.inner.stepwise)

    def lift(self, *inputs: Number) -> State:
        return choose(inputs[-1][0], self.inner.lift(*inputs[:-1]), self.inner.skipped())

    def emit(self, state: State, *inputs: Number) -> tuple[Number, ...]:
        return self.inner.emit(state, *inputs[:-1])

    def start(self, *initial: Number) -> State:
        return self.inner.start(*initial)

    def begin(self, start: State, first: State) -> State:
        return self.inner.begin(start, first)

    def restart(self, earlier: State, later: State) -> State:
        return self.inner.restart(earlier, later)

    def finish(self, state: State) -> tuple[Number, ...]:
        return self.inner.finish(state)

    def end(self, state: State, *initial: Number) -> tuple[Number, ...]:
        return self.inner.end(state, *initial)
