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
from scanforge._tracing.formula import Formula
from scanforge._tracing.operator import CustomOperator
from scanforge._tracing.promotion import holds
from scanforge._tracing.recording import Pack, record


def custom_operator(
    combine: Callable[..., Any],
    dtypes: tuple[DType, ...],
    identity: tuple[complex, ...],
    pack: Pack | None,
    assume_associative: bool = False,
) -> tuple[ScanOperator, tuple[Scalar, ...]]:
    """`combine` is traced on every call: only that shows what it reads from its surroundings."""
    slots = tuple(map(at_least_float32, dtypes))
    formula, constants = record(combine, slots, pack)
    scalars = tuple([to_scalar(*constant) for constant in constants])
    identities = tuple(map(_identity_scalar, identity, slots))
    in_order = not (assume_associative or is_associative(formula, scalars))
    return _operator(dtypes, formula, in_order), scalars + identities


@functools.lru_cache(CACHE_SIZE)
def _operator(dtypes: tuple[DType, ...], formula: Formula, in_order: bool) -> CustomOperator:
    """One object for equal formulas, so that the caches of plans compare them by identity."""
    return CustomOperator(dtypes[0], dtypes, formula, in_order)


def _identity_scalar(number: complex, slot: DType) -> Scalar:
    if number.imag and slot.kind != "complex":
        raise TypeError(f"identity {number} is complex, but its array is real; pass a real number")
    if not slot.is_inexact and (number.real % 1 != 0 or not holds(slot, int(number.real))):
        advice = "numpy.iinfo gives the lowest and highest" if slot.is_integer else "pass a bool"
        raise ValueError(f"identity {number} is not a value of its array's type {slot}; {advice}")
    return to_scalar(number, slot)
