"""Numbers that pass between the threads of a warp."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from scanforge._dtypes import BOOL, INT32, UINT32, UINT64
from scanforge._expr import numbers
from scanforge._expr.graph import Value, const, intrinsic, leaf
from scanforge._expr.numbers import Number

Fold = Callable[[Number, Number], Number]


def bits_below(end: int, start: int = 1) -> list[int]:
    return [1 << k for k in range(start.bit_length() - 1, end.bit_length() - 1)]


def has_bit(bit: int) -> Value:
    return leaf(f"(bool)(threadIdx.x & {bit:d})", BOOL)


def from_member(number: Number, member: int, team: int) -> Number:
    return tuple(_shuffled("team_word", part, member, team) for part in number)


def swapped(number: Number, bit: int) -> Number:
    """That of the thread whose number differs in this bit."""
    return tuple(_shuffled("swap_word", part, bit) for part in number)


def folded(fold: Fold, number: Number, bits: Iterable[int]) -> Number:
    """Each thread gets the total over those that differ from it only in these bits."""
    for bit in bits:
        number = fold(number, swapped(number, bit))
    return number


def traded(fold: Fold, low: Number, high: Number, bit: int) -> Number:
    """Two totals for one shuffle: the thread with this bit gets `high`'s, and the other `low`'s."""
    is_high = has_bit(bit)
    kept, sent = numbers.choose(is_high, high, low), numbers.choose(is_high, low, high)
    return fold(kept, swapped(sent, bit))


def _shuffled(name: str, x: Value, *where: int) -> Value:
    def move(word: Value) -> Value:
        return intrinsic(name, UINT32, word, *(const(number, INT32) for number in where))

    if x.op == "const":
        return x
    if x.type.bits == 32:
        return move(x.bitcast(UINT32)).bitcast(x.type)
    if x.type.bits < 32:
        return move(x.cast(UINT32)).cast(x.type)
    bits = x.bitcast(UINT64)
    low, high = (move(word.cast(UINT32)).cast(UINT64) for word in (bits, bits >> 32))
    return (high << 32 | low).bitcast(x.type)
