"""What a scan operator is, and the program that gives any of them the common options."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from scanforge._dtypes import DType
from scanforge._expr.numbers import Number
from scanforge._expr.program import Element, Operands, ScanProgram, State
from scanforge._operators.encoding import Encoding, Source


@dataclass(frozen=True)
class ScanOperator(ABC):
    """The scalar mathematics of a scan whose inputs are cast to `dtype`."""

    dtype: DType
    heavy: ClassVar[bool] = False

    @property
    @abstractmethod
    def state_type(self) -> DType:
        """The type of the initial and final values."""

    @property
    def input_types(self) -> tuple[DType, ...]:
        return (self.dtype,)

    @property
    def initial_types(self) -> tuple[DType, ...]:
        return (self.state_type,)

    @abstractmethod
    def identity(self) -> State: ...

    @abstractmethod
    def lift(self, *inputs: Number) -> State: ...

    @abstractmethod
    def combine(self, earlier: State, later: State) -> State: ...

    @abstractmethod
    def finish(self, state: State) -> tuple[Number, ...]:
        """The results that a state stands for."""

    def start(self, *initial: Number) -> State:
        return self.lift(*initial)

    def emit(self, state: State, *inputs: Number) -> tuple[Number, ...]:
        """The results at a position, for operators that look at its inputs again."""
        return self.finish(state)

    def end(self, state: State, *initial: Number) -> tuple[Number, ...]:
        """The final values, for operators that look at the initial ones again."""
        return self.finish(state)


@dataclass(frozen=True)
class Scan(ScanProgram):
    """An operator with its operands' encodings. The line outputs are `firsts`, then `finals`."""

    operator: ScanOperator
    inputs: tuple[Encoding, ...]
    outputs: tuple[Encoding, ...]
    initial: tuple[Source, ...] = ()
    firsts: tuple[Encoding, ...] = ()
    finals: tuple[Encoding, ...] = ()
    backwards: bool = False
    exclusive: bool = False

    @property
    def operands(self) -> Operands:
        return Operands(
            inputs=tuple(encoding.storage for encoding in self.inputs),
            outputs=tuple(encoding.storage for encoding in self.outputs),
            line_inputs=tuple(storage for source in self.initial for storage in source.arrays),
            line_outputs=tuple(encoding.storage for encoding in self.firsts + self.finals),
            scalars=sum(source.scalars for source in self.initial),
        )

    @property
    def reverse(self) -> bool:
        return self.backwards

    @property
    def heavy(self) -> bool:
        return self.operator.heavy

    def identity(self) -> State:
        return self.operator.identity()

    def start(self, line_inputs: Sequence[Element]) -> State:
        if not self.initial:
            return self.identity()
        return self.operator.start(*self._read_initial(line_inputs))

    def lift(self, inputs: Sequence[Element]) -> State:
        return self.operator.lift(*self._read(inputs))

    def combine(self, earlier: State, later: State) -> State:
        return self.operator.combine(earlier, later)

    def emit(self, before: State, after: State, inputs: Sequence[Element]) -> Sequence[Element]:
        results = self.operator.emit(before if self.exclusive else after, *self._read(inputs))
        return _write(self.outputs, results)

    def end(self, state: State, line_inputs: Sequence[Element]) -> Sequence[Element]:
        elements: list[Element] = []
        if self.firsts:
            elements += _write(self.firsts, self.operator.finish(self.start(line_inputs)))
        if self.finals:
            initial = self._read_initial(line_inputs)
            elements += _write(self.finals, self.operator.end(state, *initial))
        return elements

    def _read(self, inputs: Sequence[Element]) -> list[Number]:
        described = zip(self.inputs, inputs, self.operator.input_types, strict=True)
        return [encoding.read(element, dtype) for encoding, element, dtype in described]

    def _read_initial(self, line_inputs: Sequence[Element]) -> list[Number]:
        elements, scalars = iter(line_inputs), itertools.count()
        return [
            source.encoding.read(source.take(elements, scalars), dtype)
            for source, dtype in zip(self.initial, self.operator.initial_types, strict=False)
        ]


def _write(encodings: Sequence[Encoding], numbers: Sequence[Number]) -> list[Element]:
    return [encoding.write(number) for encoding, number in zip(encodings, numbers, strict=False)]
