"""A graph's node, with the type that it has in the user's loop."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from scanforge._dtypes import DType, at_least_float32
from scanforge._expr import core
from scanforge._expr.graph import Value
from scanforge._expr.walk import argument
from scanforge._layout import Shape
from scanforge._tracing.errors import InvalidError


class Term:
    """`value` has the type `dtype`, but float32 for a narrower float.

    A weak term is, or was computed from, Python's numbers alone: it takes other operands' types.
    """

    __slots__ = ("dtype", "value", "weak")

    def __init__(self, value: Value, dtype: DType, weak: bool = False):
        self.value = value
        self.dtype = dtype
        self.weak = weak

    @property
    def shape(self) -> Shape:
        return self.value.shape

    def like(self, value: Value) -> Term:
        return Term(value, self.dtype, self.weak)

    def cast(self, dtype: DType) -> Value:
        value, type = self.value, at_least_float32(dtype)
        if value.type.kind == "complex" and type.kind not in ("complex", "bool"):
            value = Value("real", value.type.part, (value,))
        return value if value.type is type else Value("cast", type, (value,))


class PythonFlag(Term):
    """A comparison of Python's numbers. It has a type of its own, but adds as an integer."""

    __slots__ = ()


class TooWideError(Exception):
    """With the number of an argument, and the integer type that does not hold it."""


class NumberTerm(Term):
    """A number from outside. It is used once, and the host converts it to the type of that use."""

    __slots__ = ("extreme",)

    def __init__(self, number: int, dtype: DType, weak: bool, extreme: int):
        super().__init__(argument(number, at_least_float32(dtype)), dtype, weak)
        # For a Python integer, the largest or lowest one with as many bits.
        self.extreme = extreme

    def cast(self, dtype: DType) -> Value:
        if dtype.is_integer and not holds(dtype, self.extreme):
            raise TooWideError(self.value.attr, dtype)
        return argument(self.value.attr, at_least_float32(dtype))


def holds(type: DType, number: int) -> bool:
    """Whether an integer type or bool has this value."""
    lowest, highest = type.bounds
    return lowest <= number <= highest


def common_shape(shapes: Sequence[Shape]) -> Shape:
    sizes = [1] * max(map(len, shapes))
    for shape in shapes:
        for place, size in enumerate(shape, len(sizes) - len(shape)):
            if sizes[place] == 1:
                sizes[place] = size
            elif size != 1 and size != sizes[place]:
                listed = " and ".join(map(str, shapes))
                raise InvalidError(f"computes with the shapes {listed}, which do not broadcast")
    return tuple(sizes)


def aligned(*values: Value) -> tuple[Value, ...]:
    """As the arguments of an elementwise node."""
    shapes = [value.shape for value in values if value.shape]
    # Tuples of unequal lengths would compare their sizes too, which fixes symbolic ones.
    if all(len(shape) == len(shapes[0]) and shape == shapes[0] for shape in shapes[1:]):
        return values
    shape = common_shape(shapes)
    return tuple([core.broadcast(value, shape) if value.shape else value for value in values])


def dimension(dim: int, rank: int) -> int:
    dim = operator.index(dim)
    if not -rank <= dim < rank:
        raise InvalidError(f"names dimension {dim} of a value that has {rank}")
    return dim % rank
