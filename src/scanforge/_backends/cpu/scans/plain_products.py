"""Combining scaled products without their exponents, and what must hold for that to be right."""

from __future__ import annotations

import functools
from typing import NamedTuple

from scanforge._dtypes import FLOAT64, UINT64
from scanforge._expr import affine, scaled
from scanforge._expr.composite import Instructions, expanded
from scanforge._expr.graph import Value, leaf
from scanforge._expr.program import ScanProgram, State
from scanforge._expr.scaled import Scaled
from scanforge._expr.wide import Wide

# A plain product lies within 2^_LOWEST and 2^(_LOWEST + 512), so that two of them and a carry's
# mantissa can be multiplied without a check. Gates shrink far more often than they grow.
_LOWEST = -448
# A recurrence's results need no such product. Its gates may not grow far without being watched.
_LOWEST_WATCHED = -504
_FINITE: Instructions = {affine.compose: affine.compose_finite}


class Multiplication(NamedTuple):
    a: Wide
    b: Wide
    product: Wide


def range_bits(program: ScanProgram, number: Wide) -> Value:
    """A word whose exponent field starts with two ones if `number` is in range."""
    real, *imaginary = number.high
    size = abs(real) + abs(imaginary[0]) if imaginary else real
    lowest = _LOWEST_WATCHED if program.may_grow else _LOWEST
    return size.bitcast(UINT64) + (0x600 - (1023 + lowest) << FLOAT64.format.fraction_bits)


def signed_if_in_range(bits: Value) -> Value:
    """For one result of `range_bits`, or the AND of several."""
    return bits << 1 & bits << 2


def combine_finite(program: ScanProgram, earlier: State, later: State) -> State:
    """For states in which no gate was infinite."""
    return expanded(program.combine(earlier, later), earlier + later, _FINITE)


def combine_plainly(
    program: ScanProgram, earlier: State, later: State
) -> tuple[State, list[Multiplication]]:
    done: list[Multiplication] = []

    def multiply(a: Wide, b: Wide) -> Scaled:
        done.append(Multiplication(a, b, a.times(b)))
        return Scaled.of(done[-1].product)

    forms: Instructions = {
        **_FINITE,
        scaled.product: functools.partial(scaled.product_by, multiply),
    }
    return expanded(program.combine(earlier, later), earlier + later, forms), done


def has_products(program: ScanProgram) -> bool:
    state = tuple(leaf(None, part.type) for part in program.identity())
    return bool(combine_plainly(program, state, state)[1])
