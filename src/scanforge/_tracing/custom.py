"""From a function and an identity to an operator and the scalars to launch it with."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from scanforge._dtypes import DType, at_least_float32
from scanforge._engine.arrays import CACHE_SIZE, Scalar
from scanforge._engine.scalars import to_scalar
from scanforge._operators.scan import ScanOperator
from scanforge._tracing.associativity import is_associative
from scanforge._tracing.combiner import Combiner, combiner_of
from scanforge._tracing.dialect import Dialect
from scanforge._tracing.operator import CustomOperator
from scanforge._tracing.recording import Pack, record
from scanforge._tracing.terms import holds
from scanforge._tracing.tracer import Leaf


def custom_operator(
    combine: Callable[..., Any],
    dtypes: tuple[DType, ...],
    identity: tuple[complex, ...],
    pack: Pack | None,
    dialect: Dialect,
    assume_associative: bool = False,
) -> tuple[ScanOperator, tuple[Scalar, ...]]:
    slots = tuple(map(at_least_float32, dtypes))
    graph, outside = record(combine, [Leaf((), slot) for slot in slots], pack, dialect)
    combiner, used = combiner_of(graph)
    scalars = tuple([outside[place] for place in used])
    if not all(type(scalar) is Scalar for scalar in scalars):
        raise TypeError("combine uses an array from outside. Pass it in xs, where it broadcasts")
    identities = tuple(map(_identity_scalar, identity, slots))
    in_order = not (assume_associative or is_associative(combiner, scalars))
    return _operator(dtypes, combiner, in_order), scalars + identities


@functools.lru_cache(CACHE_SIZE)
def _operator(dtypes: tuple[DType, ...], combiner: Combiner, in_order: bool) -> CustomOperator:
    """One object for equal combiners, so that the caches of plans compare them by identity."""
    return CustomOperator(dtypes[0], dtypes, combiner, in_order)


def _identity_scalar(number: complex, slot: DType) -> Scalar:
    if number.imag and slot.kind != "complex":
        raise TypeError(f"identity {number} is complex, but its array is real; pass a real number")
    if not slot.is_inexact and (number.real % 1 != 0 or not holds(slot, int(number.real))):
        advice = "numpy.iinfo gives the lowest and highest" if slot.is_integer else "pass a bool"
        raise ValueError(f"identity {number} is not a value of its array's type {slot}; {advice}")
    return to_scalar(number, slot)
