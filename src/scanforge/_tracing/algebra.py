"""Decides exactly whether results made of `+ - * /` are associative.

Two rational functions that differ do so at nearly every point of a large finite field. So one
random triple, computed modulo a prime, settles it with no rounding to allow for.
"""

from __future__ import annotations

import cmath
import functools
import operator
import random
from collections.abc import Callable, Mapping, Sequence

from scanforge._dtypes import BOOL, DType
from scanforge._expr.graph import Value
from scanforge._tracing.combiner import Combiner

# None stands for a value that is not a rational function of the elements.
_Residue = int | None

PRIME = 2**255 - 19
_IMAGINARY_UNIT = pow(2, PRIME // 4, PRIME)
_OPERATIONS: Mapping[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "div": lambda a, b: a * pow(b, -1, PRIME),
    "cast": operator.pos,
}


def verdicts(combiner: Combiner, constants: Sequence[complex | None]) -> list[bool | None]:
    """For each result, whether both groupings agree; None if it is not a rational function.

    A constant is None if it may be anything.
    """
    source = random.Random(1)
    residues = [source.randrange(PRIME) if x is None else _residue(x) for x in constants]

    def apply(node: Value, args: list[_Residue]) -> _Residue:
        if node.op == "const":
            return _residue(node.attr)
        if node.op not in _OPERATIONS or node.type is BOOL or None in args:
            return None
        if node.op == "cast" and not _keeps_arithmetic(node.args[0].type, node.type):
            return None
        if node.op == "div" and args[1] == 0:
            return None
        return _OPERATIONS[node.op](*args) % PRIME

    def combine(earlier: Sequence[_Residue], later: Sequence[_Residue]) -> list[_Residue]:
        return combiner.evaluate(earlier, later, residues, apply)

    a, b, c = _triple(len(combiner.slots))
    pairs = zip(combine(combine(a, b), c), combine(a, combine(b, c)), strict=True)
    return [None if x is None or y is None else x == y for x, y in pairs]


def _keeps_arithmetic(source: DType, target: DType) -> bool:
    """An integer that has wrapped shows it in a wider type. A count of 32 bits is trusted."""
    if not source.is_integer:
        return source.is_inexact and target.is_inexact
    return source.bits >= (32 if target.is_inexact else target.bits)


def _residue(number: complex) -> _Residue:
    if not cmath.isfinite(number):
        return None
    real, imaginary = (
        numerator * pow(denominator, -1, PRIME)
        for numerator, denominator in (x.as_integer_ratio() for x in (number.real, number.imag))
    )
    return (real + imaginary * _IMAGINARY_UNIT) % PRIME


@functools.cache
def _triple(slots: int) -> list[list[int]]:
    source = random.Random(0)
    return [[source.randrange(PRIME) for _ in range(slots)] for _ in range(3)]
