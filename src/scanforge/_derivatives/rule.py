"""What a derivative rule is, and what it needs from an array library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from scanforge._dtypes import DType
from scanforge._engine import elementwise
from scanforge._engine.arrays import Array, Library, Scalar
from scanforge._engine.scalars import to_scalar
from scanforge._layout import Shape, padded

# An entry is an array, or None for an absent operand or a zero derivative. Operands may be Scalars.
Arrays = Sequence[Array]


class Rule(ABC):
    """A holomorphic function with real coefficients, and its derivatives.

    `vjp` multiplies by the plain transpose. A library that wants the conjugate transpose passes
    conjugated operands. The library casts each derivative to the type that it must have.
    """

    # Which arrays the derivatives look at; the library keeps no others alive.
    needed_inputs: ClassVar[slice] = slice(0)
    needs_outputs: ClassVar[bool] = False

    @abstractmethod
    def run(self, library: Library, inputs: Arrays) -> Arrays: ...

    @abstractmethod
    def vjp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays: ...

    @abstractmethod
    def jvp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays: ...

    @abstractmethod
    def batch(self, ops: Calculus, size: int, inputs: Arrays) -> Arrays:
        """Many calls at once. Each array has a further, first dimension, of `size` or of 1."""


class Discrete(Rule):
    """A step with one result and no derivative."""

    def vjp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        return (None,) * len(inputs)

    def jvp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        return (None,)


@dataclass(frozen=True)
class Unbatched(Discrete):
    function: Callable[..., Array]
    # What to tell a user whose arrays differ across a batch.
    refusal: str = ""

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        return (self.function(*inputs),)

    def batch(self, ops: Calculus, size: int, inputs: Arrays) -> Arrays:
        raise ValueError(self.refusal)


class Calculus(ABC):
    """Differentiable operations, beyond the arrays' own arithmetic and indexing."""

    def __init__(self, library: Library):
        self.library = library

    @abstractmethod
    def records(self, *values: object) -> bool:
        """Whether derivatives of what is computed from these values may be asked for."""

    def traces(self, *values: object) -> bool:
        """Whether arrays may be stand-ins without memory, which only `apply` can run kernels on."""
        return False

    @abstractmethod
    def apply(self, rule: Rule, *inputs: Array) -> Arrays: ...

    @abstractmethod
    def reshape(self, array: Array, shape: Shape) -> Array: ...

    @abstractmethod
    def broadcast(self, array: Array, shape: Shape) -> Array: ...

    @abstractmethod
    def cast(self, array: Array, dtype: DType) -> Array: ...

    @abstractmethod
    def concatenate(self, arrays: Arrays, axis: int) -> Array: ...

    @abstractmethod
    def where(self, condition: Array, if_true: Array, if_false: Array | float) -> Array: ...

    @abstractmethod
    def take(self, array: Array, indices: Array, axis: int) -> Array: ...

    @abstractmethod
    def place(self, array: Array, indices: Array, axis: int, length: int) -> Array:
        """Zeros with `length` slices along the axis, but for those of `array` at `indices`."""

    def array(self, value: Array | Scalar, like: Array) -> Array:
        """`value`, which if it is a Scalar becomes a 0-d array on the device of `like`."""
        if not isinstance(value, Scalar):
            return value
        device = self.library.describe(like, "array").device
        fill = Unbatched(lambda: elementwise.full((), value, self.library, device)[0])
        return self.apply(fill)[0]

    def aligned(self, arrays: Arrays, rank: int | None = None) -> Arrays:
        """The operands of `Rule.batch`, with `rank` dimensions each after the first."""
        shapes = [None if x is None or isinstance(x, Scalar) else tuple(x.shape) for x in arrays]
        if rank is None:
            rank = max(len(shape) - 1 for shape in shapes if shape)
        return [
            self.reshape(x, (shape[0], *padded(shape[1:], rank))) if shape else x
            for x, shape in zip(arrays, shapes, strict=True)
        ]

    def zeros(self, shape: Shape, dtype: DType, like: Array) -> Array:
        return self.broadcast(self.array(to_scalar(0, dtype), like), shape)
