"""What the user of a NumPy-like library writes around its scans to get the rest."""

from __future__ import annotations

import math
from typing import Any

from scanforge._bench.cases import Array, Case
from scanforge._bench.contenders.base import Implementation

_IDENTITIES = {"cumsum": 0.0, "logcumsumexp": -math.inf}


def spell(xp: Any, case: Case, **particular: Implementation) -> Implementation:
    """The case's function, given the calls that are the library's own."""
    if case.function in particular:
        return _with_marks(xp, case, particular[case.function])
    if case.function == "all_finite":
        return lambda x: xp.isfinite(x).all()
    if case.axis is not None or not hasattr(xp, case.function):
        raise NotImplementedError(f"no {case.function}")
    common: Implementation = getattr(xp, case.function)
    return common


def _with_marks(xp: Any, case: Case, scan: Implementation) -> Implementation:
    def continued(x: Array, initial: Array) -> Array:
        values = scan(x) + initial[..., None]
        return values, values[..., -1]

    if case.marks is None:
        return continued if case.variant == "initial and final" else scan
    if case.marks == "where" and case.function in _IDENTITIES:
        return lambda x, kept: scan(xp.where(kept, x, _IDENTITIES[case.function]))
    if not is_segmented_exclusive_sum(case):
        raise NotImplementedError(f"no {case.marks}")

    def minus_segment_starts(x: Array, sorted_ids: Array) -> Array:
        before = scan(x) - x
        return before - before[xp.searchsorted(sorted_ids, sorted_ids)]

    return minus_segment_starts


def is_segmented_exclusive_sum(case: Case) -> bool:
    is_flat_sum = case.function == "cumsum" and len(case.shape) == 1
    return is_flat_sum and case.marks == "segments" and case.options == (("exclusive", True),)


def with_flips(xp: Any, case: Case, forward: Implementation) -> Implementation:
    """Supplies `reverse` for a library whose scans only run forward."""
    if not case.keywords.get("reverse"):
        return forward
    axes = (case.axis,)
    return lambda *arrays: xp.flip(forward(*(xp.flip(x, axes) for x in arrays)), axes)


def refuse_indices(case: Case) -> None:
    if case.keywords.get("return_indices"):
        raise NotImplementedError("no indices")
