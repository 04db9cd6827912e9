"""Decides exactly whether results made of `+ - * /` are associative.

Two rational functions that differ do so at nearly every point of a large finite field. So one
random triple, computed modulo a prime, settles it with no rounding to allow for.
"""

from __future__ import annotations

import cmath
import functools
import math
import operator
import random
from collections.abc import Callable, Mapping, Sequence

from scanforge._dtypes import BOOL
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
    degrees = _degrees(combiner)

    def apply(node: Value, args: list[_Residue]) -> _Residue:
        if node.op == "const":
            return _residue(node.attr)
        if node.op not in _OPERATIONS or node.type is BOOL or None in args:
            return None
        if node.op == "cast" and not _keeps_arithmetic(node, degrees[node.args[0]]):
            return None
        if node.op == "div" and args[1] == 0:
            return None
        return _OPERATIONS[node.op](*args) % PRIME

    def combine(earlier: Sequence[_Residue], later: Sequence[_Residue]) -> list[_Residue]:
        return combiner.evaluate(earlier, later, residues, apply)

    a, b, c = _triple(len(combiner.slots))
    pairs = zip(combine(combine(a, b), c), combine(a, combine(b, c)), strict=True)
    return [None if x is None or y is None else x == y for x, y in pairs]


def _degrees(combiner: Combiner) -> dict[Value, float]:
    """How many counts an integer is the product of. A slot that multiplies has no limit."""
    count = len(combiner.slots)
    slots = [1.0] * count
    while True:
        degrees: dict[Value, float] = {}
        for node in combiner.nodes:
            own = [degrees[x] for x in node.args]
            if node.op == "argument":
                own = [slots[node.attr % count] if node.attr < 2 * count else 0]
            degree = sum(own) if node.op == "mul" else max(own, default=0)
            degrees[node] = degree if node.type.is_integer else 0
        grown = [
            math.inf if degrees[x] > 1 else old
            for x, old in zip(combiner.results, slots, strict=True)
        ]
        if grown == slots:
            return degrees
        slots = grown


def _keeps_arithmetic(cast: Value, degree: float) -> bool:
    """An integer that has wrapped shows it in a wider type. A count is trusted to fit 32 bits."""
    source, target = cast.args[0].type, cast.type
    if not source.is_integer:
        return source.is_inexact and target.is_inexact
    return source.bits >= (32 * max(degree, 1) if target.is_inexact else target.bits)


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
