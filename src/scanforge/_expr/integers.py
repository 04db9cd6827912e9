"""Integer operations that, unlike the graph's own, are defined for all operands."""

from __future__ import annotations

from scanforge._expr.graph import Value, where


def floor_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """As Python's `divmod`, and (0, 0) for a zero divisor."""
    is_signed, by_zero = a.type.kind == "int", b.equals(0)
    divisor = where(by_zero | b.equals(-1) if is_signed else by_zero, 1, b)
    quotient = a / divisor
    rest = a - quotient * divisor
    if is_signed:
        rounded_up = rest.differs(0) & ((rest ^ b) < 0)
        quotient = where(b.equals(-1), -a, where(rounded_up, quotient - 1, quotient))
        rest = where(rounded_up, rest + b, rest)
    return where(by_zero, 0, quotient), rest


def shift_left(a: Value, count: Value) -> Value:
    return where(_is_within_width(count), a << (count & a.type.bits - 1), 0)


def shift_right(a: Value, count: Value) -> Value:
    last = a.type.bits - 1
    if a.type.kind == "int":
        return a >> where(_is_within_width(count), count, last)
    return where(_is_within_width(count), a >> (count & last), 0)


def _is_within_width(count: Value) -> Value:
    """A negative count is too wide, as in NumPy."""
    return count.bitcast(count.type.unsigned) < count.type.bits


def power(base: Value, exponent: Value) -> Value:
    """Wraps. A negative exponent truncates: 0, unless the base is 1 or -1."""
    result, square = base.like(1), base
    for bit in range(base.type.bits):
        result = where((exponent & 1 << bit).differs(0), result * square, result)
        square = square * square
    if base.type.kind == "uint":
        return result
    return where((exponent < 0) & base.differs(1) & base.differs(-1), 0, result)
