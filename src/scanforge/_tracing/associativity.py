"""Warns of an operator that is plainly not associative, by trying it on the host."""

from __future__ import annotations

import functools
import inspect
import random
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from scanforge._dtypes import BOOL, DType
from scanforge._engine.arrays import CACHE_SIZE
from scanforge._tracing.formula import Formula, Step

Samples = np.ndarray[Any, Any]

_TRIALS = 64
# A few trials may fall on either side of a jump, through rounding alone.
_EXCUSED_TRIALS = 2
# Far above rounding, to allow for the small terms that guard a division.
_TOLERANCE = 1e-5
_CAN_WRAP = {
    **{op: getattr(np, op) for op in ("add", "subtract", "multiply", "negative", "power")},
    "left_shift": lambda a, count: a * 2.0**count,
    "cast": lambda a: a,
}


def warn_unless_associative(formula: Formula, constants: tuple[complex, ...]) -> None:
    if not _seems_associative(formula, constants):
        warnings.warn(
            "combine is not associative: combine(combine(a, b), c) differs from "
            "combine(a, combine(b, c)), so the result will not be that of a plain loop. "
            "For h[t] = a[t] * h[t-1] + b[t], use linear_recurrence(a, b)",
            UserWarning,
            stacklevel=_frames_to_user(),
        )


def _frames_to_user() -> int:
    frame, count = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "scanforge":
        frame, count = frame.f_back, count + 1
    return count


@functools.lru_cache(CACHE_SIZE)
def _seems_associative(formula: Formula, constants: tuple[complex, ...]) -> bool:
    """A slot of a tuple may be a flag, for which only 0 and 1 have to work."""
    count = len(formula.slots)
    flags = [None, *range(count)] if count > 1 else [None]
    with np.errstate(all="ignore"):
        typed = list(map(_constant, constants, formula.constant_types))
        return any(_Trial(formula, typed).passes(*_samples(formula.slots, flag)) for flag in flags)


class _Trial:
    """Many triples at once. Those in which an integer wraps or a result is not finite are void."""

    def __init__(self, formula: Formula, constants: Sequence[Samples]):
        self._formula, self._constants = formula, constants
        self._is_void = np.zeros(_TRIALS, bool)

    def passes(self, a: Sequence[Samples], b: Sequence[Samples], c: Sequence[Samples]) -> bool:
        combine, differs = self._combine, np.zeros(_TRIALS, bool)
        for x, y in zip(combine(combine(a, b), c), combine(a, combine(b, c)), strict=True):
            if x.dtype.kind in "fc":
                scale = np.maximum(np.maximum(abs(x), abs(y)), 1)
                differs |= abs(x - y) > _TOLERANCE * scale  # false for NaN and for inf
            else:
                differs |= x != y
        return int(np.count_nonzero(differs & ~self._is_void)) <= _EXCUSED_TRIALS

    def _combine(self, earlier: Sequence[Samples], later: Sequence[Samples]) -> list[Samples]:
        return self._formula.replay(earlier, later, self._constants, self._apply)

    def _apply(self, step: Step, args: list[Samples]) -> Samples:
        result: Samples
        if step.op == "cast":
            result = args[0].astype(_host_type(step.type))
        elif step.op == "power" and step.type.is_integer:
            self._is_void |= args[1] < 0
            result = args[0] ** np.maximum(args[1], 0)
        else:
            result = getattr(np, step.op)(*args)
        if step.type.is_integer and step.op in _CAN_WRAP:
            unwrapped = _CAN_WRAP[step.op](*(arg.astype(float) for arg in args))
            self._is_void |= abs(unwrapped - result) > 2.0 ** (step.type.bits - 1)
        return result


def _host_type(type: DType) -> str:
    """Floats are tried at their widest, so that rounding stays far below the tolerance."""
    return {"float": "float64", "complex": "complex128"}.get(type.kind, type.name)


def _constant(number: complex, type: DType) -> Samples:
    try:
        return np.full(1, number, _host_type(type))
    except OverflowError:  # an int beyond the floats
        return np.full(1, np.inf if number.real > 0 else -np.inf, _host_type(type))


@functools.lru_cache(CACHE_SIZE)
def _samples(slots: tuple[DType, ...], flag: int | None) -> list[list[Samples]]:
    """Three elements of small positive numbers, which nearly every operator is meant for."""
    source = random.Random(0)

    def draw(type: DType, is_flag: bool) -> complex:
        if is_flag or type is BOOL:
            return source.randint(0, 1)
        if type.is_integer:
            return source.randint(1, 7)
        size = source.uniform(1, 3)
        return complex(size, source.uniform(0.1, 0.6)) if type.kind == "complex" else size

    return [
        [
            np.array([draw(type, index == flag) for _ in range(_TRIALS)], _host_type(type))
            for index, type in enumerate(slots)
        ]
        for _ in range(3)
    ]
