"""Decides whether a combine may be scanned in parallel. In doubt it may not."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from scanforge._engine.arrays import CACHE_SIZE, Scalar
from scanforge._tracing import algebra, search
from scanforge._tracing.combiner import Combiner


@functools.lru_cache(CACHE_SIZE)
def is_associative(combiner: Combiner, constants: tuple[Scalar, ...]) -> bool:
    """Algebra settles the results that are rational functions, and a search the others."""
    numbers = list(map(_number, constants))
    verdicts = algebra.verdicts(combiner, numbers)
    if False in verdicts:
        return False
    undecided = [index for index, verdict in enumerate(verdicts) if verdict is None]
    return not undecided or search.passes(combiner, numbers, undecided)


def _number(constant: Scalar) -> Any:
    """As the kernel sees it: rounded to its type."""
    type = constant.dtype
    return np.array(constant.words, f"u{type.part.itemsize}").view(type.name).item()
