"""States as 64-bit words that are never 0, so that in zeroed memory each is its own ready flag."""

from __future__ import annotations

from collections.abc import Iterable

from scanforge._dtypes import FLOAT32, UINT32, UINT64
from scanforge._expr.graph import State, Value, const, where


def encode(state: State) -> list[Value]:
    wide, singles, others = _kinds(state)
    halves = [half for k in others for half in _halves(state[k])]
    words = [_not_zero(state[k]) for k in wide]
    # A float32 is the flag of its word, and leaves room for any 32 bits.
    flags = [_not_zero(state[k]) for k in singles]
    while flags or halves:
        flag = flags.pop(0) if flags else const(1, UINT32)
        rest = halves.pop(0) if halves else flags.pop(0) if flags else const(0, UINT32)
        words.append(flag.cast(UINT64) << 32 | rest.cast(UINT64))
    return words


def decode(words: Iterable[Value], like: State) -> State:
    wide, singles, others = _kinds(like)
    given = iter(words)
    parts = {k: ~next(given) for k in wide}
    halves: list[Value] = []
    wanted = sum(len(_halves(like[k])) for k in others)
    for word in given:
        if singles:
            parts[singles.pop(0)] = ~(word >> 32).cast(UINT32)
        if len(halves) < wanted:
            halves.append(word.cast(UINT32))
        elif singles:
            parts[singles.pop(0)] = ~word.cast(UINT32)
    for k in others:
        parts[k] = halves.pop(0).cast(like[k].type.unsigned)
        if like[k].type.bits == 64:
            parts[k] = parts[k] | halves.pop(0).cast(UINT64) << 32
    return tuple(parts[k].bitcast(model.type) for k, model in enumerate(like))


def _kinds(state: State) -> tuple[list[int], list[int], list[int]]:
    """The places of the float64s, the float32s and the integers."""
    kinds: tuple[list[int], list[int], list[int]] = [], [], []
    for k, part in enumerate(state):
        kinds[2 if part.type.is_integer else part.type is FLOAT32].append(k)
    return kinds


def _not_zero(x: Value) -> Value:
    """Its bits, inverted. Only a NaN has all bits set, and another NaN stands in for it."""
    bits = x.bitcast(x.type.unsigned)
    return where(bits.equals(-1), 1, ~bits)


def _halves(x: Value) -> list[Value]:
    bits = x.bitcast(x.type.unsigned)
    return [half.cast(UINT32) for half in ([bits, bits >> 32] if x.type.bits == 64 else [bits])]
