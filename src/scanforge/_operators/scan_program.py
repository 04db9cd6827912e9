"""The program that gives any scan operator its operands and the common options."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from scanforge._dtypes import BOOL, DType
from scanforge._expr.encoding import Encoding, Source
from scanforge._expr.graph import Value, const
from scanforge._expr.numbers import Number
from scanforge._expr.order import Order
from scanforge._expr.program import Element, Operands, ScanProgram, State, Storage, Wrapper
from scanforge._operators.scan import ScanOperator


@dataclass(frozen=True)
class Scan(Wrapper, ScanProgram):
    """The line outputs are `firsts`, then `finals`. Operands that the operator lacks are unused."""

    inner: ScanOperator
    inputs: tuple[Source, ...]
    outputs: tuple[Encoding, ...]
    initial: tuple[Source, ...] = ()
    firsts: tuple[Encoding, ...] = ()
    finals: tuple[Encoding, ...] = ()
    backwards: bool = False
    exclusive: bool = False
    checkpoints: tuple[Encoding, ...] = ()

    @property
    def operands(self) -> Operands:
        return Operands(
            inputs=_arrays(self.inputs),
            outputs=tuple(encoding.storage for encoding in self.outputs),
            line_inputs=_arrays(self.initial),
            line_outputs=tuple(encoding.storage for encoding in self.firsts + self.finals),
            scalars=sum(source.scalars for source in self.inputs + self.initial),
            checkpoints=tuple(encoding.storage for encoding in self.checkpoints),
        )

    @property
    def reverse(self) -> bool:
        return self.backwards

    @property
    def order(self) -> Order | None:
        # A derivative that asks for more digits than the result has wants them as they are.
        is_result = [output.dtype for output in self.outputs] == [self.inner.dtype]
        return self.inner.order if is_result else None

    def start(self, line_inputs: Sequence[Element]) -> State:
        if not self.initial:
            return self.identity()
        return self.inner.start(*self.read_initial(line_inputs))

    def lift(self, inputs: Sequence[Element]) -> State:
        return self.inner.lift(*self.read(inputs))

    def emit(self, before: State, after: State, inputs: Sequence[Element]) -> Sequence[Element]:
        results = self.inner.emit(before if self.exclusive else after, *self.read(inputs))
        return write(self.outputs, results)

    def end(self, state: State, line_inputs: Sequence[Element]) -> Sequence[Element]:
        elements: list[Element] = []
        if self.firsts:
            elements += write(self.firsts, self.inner.finish(self.start(line_inputs)))
        if self.finals:
            initial = self.read_initial(line_inputs)
            elements += write(self.finals, self.inner.end(state, *initial))
        return elements

    def checkpoint(self, state: State) -> Sequence[Element]:
        return write(self.checkpoints, self.inner.finish(state))

    def resume(self, checkpoints: Sequence[Element]) -> State:
        sources = [Source(encoding) for encoding in self.checkpoints]
        return self.inner.start(*_read(sources, self.inner.initial_types, checkpoints, 0))

    def ends_segment(self, inputs: Sequence[Element]) -> Value:
        return const(False, BOOL)

    def read(self, inputs: Sequence[Element]) -> list[Number]:
        return _read(self.inputs, self.inner.input_types, inputs, 0)

    def read_initial(self, elements: Sequence[Element]) -> list[Number]:
        first_scalar = sum(source.scalars for source in self.inputs)
        return _read(self.initial, self.inner.initial_types, elements, first_scalar)


def _arrays(sources: Sequence[Source]) -> tuple[Storage, ...]:
    return tuple(storage for source in sources for storage in source.arrays)


def _read(
    sources: Sequence[Source], types: Sequence[DType], elements: Sequence[Element], scalar: int
) -> list[Number]:
    arrays, scalars = iter(elements), itertools.count(scalar)
    return [
        source.encoding.read(source.take(arrays, scalars), dtype)
        for source, dtype in zip(sources, types, strict=False)
    ]


def write(encodings: Sequence[Encoding], numbers: Sequence[Number]) -> list[Element]:
    return [encoding.write(number) for encoding, number in zip(encodings, numbers, strict=False)]
