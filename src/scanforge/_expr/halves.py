"""Arithmetic on real or complex nodes of any shape, each whole or as the halves of a `Pair`."""

from __future__ import annotations

import functools

from scanforge._dtypes import DType
from scanforge._expr import core
from scanforge._expr.graph import Value, const, fma, is_constant
from scanforge._expr.pairs import Pair

# One node, or two in double precision whose sum is meant.
Halves = tuple[Value, ...]


def shaped(x: Halves, like: Value) -> Halves:
    return tuple(core.broadcast(half, like.shape) for half in x)


def rounded(x: Halves, type: DType) -> Value:
    return functools.reduce(Value.__add__, x).cast(type)


def balanced(x: Halves) -> Halves:
    """Or the low half would grow with each step's error, and in the end lose digits itself."""
    return x if len(x) == 1 else _pair(x).balanced()


def negated(x: Halves) -> Halves:
    return tuple(half if _is_zero(half) else -half for half in x)


def scaled(x: Halves, factor: float) -> Halves:
    """By a power of two. `plus` does not fuse this product, so it can fuse the other summand's."""

    def one(half: Value) -> Value:
        parts = [Value("stop_gradient", x.type, (x * factor,)) for x in parts_of(half)]
        return Value("complex", half.type, (*parts,)) if len(parts) == 2 else parts[0]

    return tuple(half if factor == 1 or _is_zero(half) else one(half) for half in x)


def plus(a: Halves, b: Halves) -> Halves:
    if len(a) == 2:
        return _pair(a).plus(_pair(b))
    for (x,), (other,) in (a, b), (b, a):
        product = x.args[0] if x.op == "neg" else x
        if product.op == "mul":
            factor, rest = product.args
            return (fma(factor if product is x else -factor, rest, other),)
    return (a[0] + b[0],)


def times(a: Halves, b: Halves) -> Halves:
    if len(a) == 1:
        return (a[0] * b[0],)
    if a[0].type.kind == "complex":
        (p, q), (r, s) = (zip(*map(parts_of, x), strict=True) for x in (a, b))
        real, imag = plus(times(p, r), negated(times(q, s))), plus(times(p, s), times(q, r))
        return tuple(Value("complex", a[0].type, half) for half in zip(real, imag, strict=True))
    high = a[0] * b[0]
    low = Value("product_error", high.type, (a[0], b[0], high))
    for x, other in (a[1], b[0]), (b[1], a[0]):
        low = low if _is_zero(x) else fma(x, other, low)
    return high, low


def divided(x: Halves, divisor: Halves) -> Halves:
    quotient = x[0] / divisor[0]
    if len(x) == 1:
        return (quotient,)
    rest = plus(x, negated(times(Pair.of(quotient), divisor)))
    return quotient, rounded(rest, quotient.type) / divisor[0]


def summed(x: Halves, dim: int) -> Halves:
    if len(x) == 1:
        return (core.reduce("sum", x[0], dim),)
    terms = (tuple(core.entry(half, dim, i) for half in x) for i in range(x[0].shape[dim]))
    return functools.reduce(plus, terms)


def parts_of(z: Value) -> tuple[Value, ...]:
    """The real part, and the imaginary one if there is one."""
    if z.type.kind != "complex":
        return (z,)
    type = z.type.part
    return tuple(const(0, type) if _is_zero(z) else Value(x, type, (z,)) for x in ("real", "imag"))


def _is_zero(x: Value) -> bool:
    return is_constant(x.args[0] if x.op == "expand" else x, 0)


def _pair(x: Halves) -> Pair:
    high, low = x
    return Pair.of(high) if _is_zero(low) else Pair(high, low)
