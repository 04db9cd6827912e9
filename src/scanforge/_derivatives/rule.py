"""What a derivative rule is, and what it needs from an array library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from scanforge._dtypes import DType
from scanforge._engine.arrays import Array, Library
from scanforge._layout import Shape

# An entry is an array, or None for an absent operand or a zero derivative. Operands may be Scalars.
Arrays = Sequence[Array]


class Rule(ABC):
    """A holomorphic function with real coefficients, and its derivatives.

    `vjp` multiplies by the plain transpose. A library that wants the conjugate transpose passes
    conjugated operands. The library casts each derivative to the type that it must have.
    """

    # Which arrays the derivatives look at; the library keeps no others alive.
    needs_inputs: ClassVar[bool] = False
    needs_outputs: ClassVar[bool] = False

    @abstractmethod
    def run(self, library: Library, inputs: Arrays) -> Arrays: ...

    @abstractmethod
    def vjp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays: ...

    @abstractmethod
    def jvp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays: ...


class Calculus(ABC):
    """Differentiable operations, beyond the arrays' own arithmetic, indexing and `reshape`."""

    @abstractmethod
    def apply(self, rule: Rule, *inputs: Array) -> Arrays: ...

    @abstractmethod
    def zeros(self, shape: Shape, dtype: DType, like: Array) -> Array:
        """A broadcast zero on the device of `like`."""

    @abstractmethod
    def broadcast(self, array: Array, shape: Shape) -> Array: ...

    @abstractmethod
    def cast(self, array: Array, dtype: DType) -> Array: ...

    @abstractmethod
    def concatenate(self, arrays: Arrays, axis: int) -> Array: ...
