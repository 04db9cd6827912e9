"""Composes affine maps whose real gates may be infinite.

An infinite gate does not distribute: (h + 1) * inf is inf for h = 0, but h * inf + inf is NaN. So
the map up to the first such gate is kept as it is. From there on only signs matter.
"""

from __future__ import annotations

from math import inf, nan
from typing import NamedTuple

from scanforge._expr.graph import Value, is_constant, nodes_in, rarely, where, with_nodes
from scanforge._expr.numbers import Number, choose
from scanforge._expr.scaled import Scaled
from scanforge._expr.wide import Wide


class Affine(NamedTuple):
    """h -> gate * h + term or, if the tail is not 0, h -> (gate * h + term) * inf + tail.

    The tail has a part for each of the term's, in which 1 stands for any finite number. It is
    empty where infinite gates get no such care. Only a single element's gate is ever infinite.
    """

    gate: Scaled
    term: Wide
    tail: Number


def prepared(first: Affine, second: Affine) -> tuple[Affine, Affine]:
    """Two maps with finite gates that compose by the usual rule, and the tail of the second."""
    is_special = _is_infinite(second)
    earlier, later = first, _opened(second)
    if not (first.gate.is_one and is_constant(first.tail[0], 0)):
        is_special = is_special | _is_infinite(first) | first.tail[0].differs(0)
        earlier = _opened(first)
        sign = _sign(later)
        sums = (
            sign * own.cast(sign.type) + term + tail.cast(sign.type)
            for own, term, tail in zip(earlier.tail, later.term.high, later.tail, strict=True)
        )
        later = choose(earlier.tail[0].differs(0), _only_sign(later, tuple(sums)), later)
    return choose(is_special, (earlier, later), (first, second), rarely)


def result(term: Number, tail: Number) -> Number:
    """What a map makes of 0, given its term in the type in which a loop would have it."""
    if not tail or is_constant(tail[0], 0):
        return term
    has_tail = tail[0].differs(0)
    pairs = zip(term, tail, strict=True)
    return tuple(rarely(has_tail, x * inf + t.cast(x.type), x) for x, t in pairs)


def _is_infinite(map: Affine) -> Value:
    return abs(map.gate.mantissa.high[0]).equals(inf)


def _opened(map: Affine) -> Affine:
    """With an element's infinite gate moved into the tail."""
    return choose(_is_infinite(map), _only_sign(map, map.term.high), map)


def _sign(map: Affine) -> Value:
    """What the gate does to an infinity."""
    (gate,) = map.gate.mantissa.high
    return where(gate > 0, 1, where(gate < 0, -1, gate.like(nan)))


def _only_sign(map: Affine, tail: Number) -> Affine:
    mantissa, exponent = map.gate
    gate = Scaled(Wide((_sign(map),), tuple(x.like(0) for x in mantissa.low)), exponent.like(0))
    tail = tuple(where(abs(x) < inf, 1, x).cast(map.tail[0].type) for x in tail)
    return Affine(gate, with_nodes(map.term, [x.like(0) for x in nodes_in(map.term)]), tail)
