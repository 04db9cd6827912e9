"""Decides whether a combine may be scanned in parallel. In doubt it may not."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from scanforge._engine.arrays import CACHE_SIZE, Array, Scalar
from scanforge._engine.scalars import numpy_dtype
from scanforge._operators.combine import Combine, Outside
from scanforge._tracing import algebra, empty_elements, search, semirings
from scanforge._tracing.combiner import Combiner, combiner_of

# Of operations on single numbers: past these, a proof or a search would take many seconds.
_MOST_PROVEN, _MOST_SEARCHED = 200_000, 25_000


def parallel_form(combine: Combine, outside: Sequence[Array | Scalar]) -> Combine | None:
    """If it is associative, for all values of any array that may differ by line or be trained."""
    return _parallel_form(combine, tuple(map(_known, outside, combine.outside)))


def _known(x: Array | Scalar, how: Outside) -> Scalar | bytes | None:
    if isinstance(x, np.ndarray) and x.size == math.prod(how.core):
        return x.astype(numpy_dtype(how.type)).tobytes()
    return x if type(x) is Scalar else None


@functools.lru_cache(CACHE_SIZE)
def _parallel_form(combine: Combine, outside: tuple[Scalar | bytes | None, ...]) -> Combine | None:
    if combine.operations > _MOST_PROVEN:
        return None
    numbers = [x for pair in zip(outside, combine.outside, strict=True) for x in _numbers(*pair)]
    is_associative = _is_associative(combiner_of(combine), numbers)
    return empty_elements.guarded(combine, numbers) if is_associative else None


def _is_associative(combiner: Combiner, numbers: Sequence[Any]) -> bool:
    """Algebra settles the results that it can, and a search the others."""
    verdicts = algebra.verdicts(combiner, numbers)
    if False in verdicts:
        return False
    undecided = {index for index, verdict in enumerate(verdicts) if verdict is None}
    if semirings.proves(combiner, numbers, undecided):
        return True
    # A search cannot see whether both groupings would stop the same gradients.
    if len(combiner.nodes) > _MOST_SEARCHED or any(x.op == "stop_gradient" for x in combiner.nodes):
        return False
    return search.passes(combiner, numbers, sorted(undecided))


def _numbers(known: Scalar | bytes | None, how: Outside) -> list[Any]:
    """As the kernel sees them: rounded to their type."""
    if known is None:
        return [None] * math.prod(how.core)
    if isinstance(known, Scalar):
        known = np.array(known.words, f"u{how.type.part.itemsize}").tobytes()
    numbers: list[Any] = np.frombuffer(known, how.type.name).tolist()
    return numbers
