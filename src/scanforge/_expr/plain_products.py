"""Combining scaled products without their exponents, and what must hold for that to be right."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from scanforge._expr import infinite_gates, scaled
from scanforge._expr.graph import Value, leaf
from scanforge._expr.numbers import Number
from scanforge._expr.overrides import overriding
from scanforge._expr.program import ScanProgram, State
from scanforge._expr.scaled import Scaled
from scanforge._expr.wide import Wide


class Range(NamedTuple):
    """2^-`narrowing` of a type's exponents. It starts `depth` of the way from 1 to underflow."""

    narrowing: int
    depth: float


# A carry's mantissa times a number from each is still exact to scale, so that needs no check.
# Gates shrink far more often than they grow.
JOINED, FEW = Range(2, 3 / 8), Range(2, 3 / 8)


class Check(NamedTuple):
    """`number` must lie within `range`, unless one of its factors is 0."""

    number: Number
    factors: tuple[Number, ...]
    range: Range

    def moved(self) -> Value:
        """Its bits, with the range moved to where the exponent starts with `narrowing` ones."""
        real, *imaginary = self.number
        size = abs(real) + abs(imaginary[0]) if imaginary else real
        shift = size.type.format.fraction_bits
        exponents = 1 << size.type.bits - 1 - shift
        lowest = int(exponents // 2 * (1 - self.range.depth)) - 1
        distance = exponents - (exponents >> self.range.narrowing) - lowest
        return size.bitcast(size.type.unsigned) + (distance << shift)


def in_range(checks: Sequence[Check]) -> list[Value]:
    """Words whose sign bits are all set if all checks pass. Each costs two instructions."""
    return [
        all_of([check.moved() for check in checks if check.range.narrowing > bit]) << bit + 1
        for bit in range(max((check.range.narrowing for check in checks), default=0))
    ]


def all_of(signs: Sequence[Value]) -> Value:
    return functools.reduce(operator.and_, signs)


def combine_plainly(
    program: ScanProgram, earlier: State, later: State
) -> tuple[State, list[tuple[Number, ...]]]:
    """The state, and each product in it as (factor, factor, product)."""
    products: list[tuple[Number, ...]] = []

    def multiply(a: Wide, b: Wide) -> Scaled:
        product = a.times(b)
        products.append((a.high, b.high, product.high))
        return Scaled.of(product)

    with overriding({scaled.multiply: multiply, infinite_gates.prepared: lambda *maps: maps}):
        return program.combine(earlier, later), products


def has_products(program: ScanProgram) -> bool:
    state = tuple(leaf(None, part.type) for part in program.identity())
    return bool(combine_plainly(program, state, state)[1])
