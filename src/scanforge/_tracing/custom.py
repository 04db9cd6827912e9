"""From a function and an identity to an operator and the scalars to launch it with."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from scanforge._dtypes import DType, at_least_float32
from scanforge._engine.arrays import CACHE_SIZE, Scalar
from scanforge._engine.scalars import to_scalar
from scanforge._operators.scan import ScanOperator
from scanforge._tracing.associativity import warn_unless_associative
from scanforge._tracing.formula import Formula
from scanforge._tracing.operator import CustomOperator
from scanforge._tracing.promotion import holds
from scanforge._tracing.recording import Pack, record


def custom_operator(
    combine: Callable[..., Any],
    dtypes: tuple[DType, ...],
    identity: tuple[complex, ...],
    pack: Pack | None,
) -> tuple[ScanOperator, tuple[Scalar, ...]]:
    """`combine` is traced on every call: only that shows what it reads from its surroundings."""
    slots = tuple(map(at_least_float32, dtypes))
    formula, constants = record(combine, slots, pack)
    scalars = [to_scalar(*constant) for constant in constants]
    scalars += map(_identity_scalar, identity, slots)
    warn_unless_associative(formula, tuple([number for number, _ in constants]))
    return _operator(dtypes, formula), tuple(scalars)


@functools.lru_cache(CACHE_SIZE)
def _operator(dtypes: tuple[DType, ...], formula: Formula) -> CustomOperator:
    """One object for equal formulas, so that the caches of plans compare them by identity."""
    return CustomOperator(dtypes[0], dtypes, formula)


def _identity_scalar(number: complex, slot: DType) -> Scalar:
    if number.imag and slot.kind != "complex":
        raise TypeError(f"identity {number} is complex, but its array is real; pass a real number")
    if not slot.is_inexact and (number.real % 1 != 0 or not holds(slot, int(number.real))):
        advice = "numpy.iinfo gives the lowest and highest" if slot.is_integer else "pass a bool"
        raise ValueError(f"identity {number} is not a value of its array's type {slot}; {advice}")
    return to_scalar(number, slot)
