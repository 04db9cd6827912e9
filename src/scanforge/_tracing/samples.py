"""The triples of elements on which a combine is tried. They are the same in every process."""

from __future__ import annotations

import cmath
import functools
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from scanforge._dtypes import BOOL, FLOAT32, DType

Samples = np.ndarray[Any, Any]

_BIT, _SMALL, _MODERATE, _SCALED, _WIDE, _NEAR_ONE_CONSTANT, _NEAR_ANY_CONSTANT = range(7)
# A triple draws all its numbers from one row, so that ties and coincidences are common.
_MIXES = np.array(
    [
        [_BIT] * 4,
        [_BIT, _SMALL, _SMALL, _SMALL],
        [_SMALL] * 4,
        [_MODERATE] * 4,
        [_BIT, _SMALL, _MODERATE, _MODERATE],
        [_SCALED] * 4,
        [_BIT, _SMALL, _SCALED, _SCALED],
        [_WIDE] * 4,
        [_BIT, _SMALL, _WIDE, _NEAR_ANY_CONSTANT],
        [_NEAR_ONE_CONSTANT] * 4,
        [_BIT, _SMALL, _NEAR_ONE_CONSTANT, _NEAR_ONE_CONSTANT],
        [_BIT, _MODERATE, _NEAR_ANY_CONSTANT, _NEAR_ANY_CONSTANT],
    ]
)
_POSITIVE_SHARE, _NAN_SHARE = 0.25, 0.2
# Three elements, and a few of their parts, add up without wrapping.
_HEADROOM_BITS = 4


class _Draft(NamedTuple):
    """One slot of the triples, as (3, count), before the constants are known."""

    numbers: Samples
    # The flat places that take a number near a constant, and two fractions that choose it.
    places: Samples
    constants: Samples
    neighbours: Samples


def triples(
    slots: tuple[DType, ...], constants: Sequence[complex], count: int, with_headroom: bool
) -> list[Samples]:
    """A (3, count) array for each slot. `with_headroom` keeps int32 and int64 off their ends."""
    distinct = list(dict.fromkeys(constants))
    tables = {type: _neighbourhoods(distinct, type) for type in set(slots)} if distinct else {}
    result = []
    for type, draft in zip(slots, _drafts(slots, count, with_headroom), strict=True):
        numbers = draft.numbers.copy()
        if distinct and type is not BOOL:
            rows, columns = tables[type].shape
            picks = (draft.constants * rows).astype(int), (draft.neighbours * columns).astype(int)
            numbers.put(draft.places, tables[type][picks])
        result.append(numbers)
    return result


def host_type(type: DType) -> str:
    """Floats are tried at their widest, where rounding hides the least."""
    return {"float": "float64", "complex": "complex128"}.get(type.kind, type.name)


def _neighbourhoods(constants: Sequence[complex], type: DType) -> Samples:
    """A row for each constant."""
    others = zip([*constants[1:], 1], [1, *constants[:-1]], strict=True)
    rows = [list(_near(c, pair, type)) for c, pair in zip(constants, others, strict=True)]
    if type.kind == "complex":
        return np.array(rows, type.name).astype(host_type(type))
    if type.kind == "float":
        return np.array(rows, complex).real.astype(type.name).astype(host_type(type))
    words = [[int(x.real) % 2**64 if cmath.isfinite(x) else 0 for x in row] for row in rows]
    return np.array(words, np.uint64).astype(type.name)


def _near(c: complex, others: Sequence[complex], type: DType) -> Iterator[complex]:
    """Elements that bring themselves, a sum or a product to the constant, or just past it."""
    step = 2.0 ** -(23 if type.part is FLOAT32 else 52)
    half = c // 2 if isinstance(c, int) else c / 2
    yield from (c, c, c, c, -c, c + 1, c - 1, c * (1 + step), c * (1 - step))
    yield from (half, half + 1, c * 0.75, c * 2, math.sqrt(abs(c.real)), 1 / (c or 1))
    for other in others:
        yield from (c + other, c - other, c * other, c / (other or 1))


@functools.lru_cache(16)
def _drafts(slots: tuple[DType, ...], count: int, with_headroom: bool) -> list[_Draft]:
    source = random.Random(count)

    def uniform(rows: int = 3) -> Samples:
        words = np.frombuffer(source.randbytes(4 * rows * count), "<u4")
        return np.reshape(words / 2**32, (rows, count))

    mix, scale, constant, sign, nan = uniform(5)
    mix = (mix * len(_MIXES)).astype(int)

    def draw(type: DType, kinds: Samples) -> Samples:
        if type is BOOL:
            return uniform() < 0.5
        place = np.where(kinds == _SCALED, scale, uniform())
        is_negative = (uniform() < 0.5) & (kinds != _BIT) & (sign > _POSITIVE_SHARE)
        plain = np.floor(uniform() * np.where(kinds == _BIT, 2, 5))
        is_plain, is_far = kinds <= _SMALL, (kinds == _SCALED) | (kinds == _WIDE)
        if type.is_integer:
            bits = type.bits - (type.kind == "int")
            bits -= _HEADROOM_BITS * (with_headroom and type.kind == "int" and type.bits >= 32)
            widths = np.where(is_far, np.minimum(1 + place * bits * 1.2, bits), 6).astype(np.uint64)
            high, low = ((uniform() * 2**32).astype(np.uint64) for _ in range(2))
            words = np.where(is_plain, plain.astype(np.uint64), (high << 32 | low) >> 64 - widths)
            return np.array(np.where(is_negative & (type.kind == "int"), -words, words), type.name)
        # Few digits, so that most sums and products are exact. Most exponents are small too.
        limit = 124 if type.part is FLOAT32 else 1000
        exponents = np.where(is_far, (2 * place - 1) ** 3 * limit, place * 6 - 3).round()
        sizes = np.where(is_plain, plain, np.ceil(uniform() * 64) / 32 * 2**exponents)
        is_nan = (nan < _NAN_SHARE) & (uniform() * 3 * len(slots) < 1)
        return np.where(is_nan, np.nan, np.where(is_negative, -sizes, sizes))

    def draft(type: DType) -> _Draft:
        kinds = _MIXES[mix, (uniform() * _MIXES.shape[1]).astype(int)]
        numbers = draw(type, kinds)
        if type.kind == "complex":
            numbers = numbers + 1j * draw(type, kinds)
        places = np.flatnonzero((kinds >= _NEAR_ONE_CONSTANT) & (numbers == numbers))
        constants = np.where(kinds == _NEAR_ONE_CONSTANT, constant, uniform())
        return _Draft(numbers, places, constants.take(places), uniform().take(places))

    return list(map(draft, slots))
