"""Computes a combine's nodes with NumPy, and bounds how far rounding has moved each value."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from scanforge._dtypes import BOOL
from scanforge._expr.graph import Value
from scanforge._tracing import numpy_math
from scanforge._tracing.samples import Samples, host_type

# The error of one operation: a few ulp, and all that is lost near underflow.
_RELATIVE, _ABSOLUTE = 2.0**-50, 2.0**-1000
_EXACT = frozenset({"neg", "conjugate", "real", "imag", "maximum", "minimum", "abs"})
_ACTIVATIONS = ("expm1", "tanh", "sigmoid", "softplus", "logaddexp")
# Over an interval, the others may stray far from their values at its ends.
_MONOTONE = _EXACT | {"add", "sub", "mul", "cast", "sqrt", "exp", "complex", *_ACTIVATIONS}
_PERIODIC = frozenset({"sin", "cos", "remainder"})
_COMPARISONS = {"lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal}
# Where NumPy's function has another name.
_FUNCTIONS: dict[str, Callable[..., Samples]] = {
    **_COMPARISONS,
    **{op: getattr(operator, op) for op in ("sub", "mul", "neg", "xor")},
    "div": np.divide,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "select": np.where,
    "complex": lambda real, imag: np.stack(np.broadcast_arrays(real, imag), -1).view(complex)[
        ..., 0
    ],
}


class Bounded(NamedTuple):
    """The exact value lies within `error` of `value`. None is no error."""

    value: Samples
    error: Samples | None = None


def evaluate(node: Value, args: Sequence[Bounded]) -> tuple[Bounded, Samples | None]:
    """The result, and where it means nothing: it overflowed, or rounding may have decided it."""
    if node.op == "const":
        return Bounded(computed(node, ())), None
    values, errors = zip(*args, strict=True)
    is_exact = all(error is None for error in errors)
    function = _function(node)
    result = function(*values)
    if node.op == "select":
        error = None if is_exact else np.where(values[0], *map(_or_zero, errors[1:]))
        return Bounded(result, error), None
    is_truncated = node.op == "cast" and node.type.is_integer and node.args[0].type.is_inexact
    if is_truncated or (node.op in ("floor", "sign") and node.type.is_inexact):
        is_void = np.zeros(result.shape, bool) if is_exact else _spread(function, args, result) != 0
        return Bounded(result), is_void | (is_truncated and ~(abs(values[0] - result) < 1))
    if not node.type.is_inexact:
        if is_exact or node.op == "isnan" or node.args == node.args[:1] * 2:  # x != x
            return Bounded(result), None
        assert node.type is BOOL
        gap = abs(values[0] - values[1] if node.op in _COMPARISONS else values[0])
        slack = sum(map(_or_zero, errors))
        return Bounded(result), (gap <= slack) & (slack > 0)

    error = None if is_exact else _spread(function, args, result)
    if node.op in _EXACT and (node.op != "abs" or values[0].dtype.kind != "c"):
        return Bounded(result, error), None
    is_void = np.isinf(result)
    for value in values:  # an infinity that was given, or a pole, is no overflow
        is_void &= np.isfinite(value) & (value != 0)
    is_unrounded = _is_unrounded(node.op, values, result) | ~np.isfinite(result)
    if error is not None:
        is_void |= ~np.isfinite(error)
        if node.op in _PERIODIC:
            error = error + _or_zero(errors[0])
        if node.op not in _MONOTONE:
            is_void |= error > abs(result) / 1024 + 2.0**-30 * (node.op != "div") + _ABSOLUTE
        is_unrounded &= (sum(map(_or_zero, errors)) == 0) | ~np.isfinite(result)
    rounding = np.where(is_unrounded, 0, abs(result) * _RELATIVE + _ABSOLUTE)
    return Bounded(result, rounding + _or_zero(error)), is_void


def computed(node: Value, args: Sequence[Samples]) -> Samples:
    """The result alone."""
    if node.op == "const":
        return np.full((1, 1), node.attr, host_type(node.type))
    return _function(node)(*args)


def _function(node: Value) -> Callable[..., Samples]:
    if node.op == "cast":
        return lambda x: x.astype(host_type(node.type))
    if node.op == "power" and node.type.is_integer:
        return lambda a, b: np.where(b >= 0, a ** np.maximum(b, 0), (abs(a) == 1) * a ** (b & 1))
    return _FUNCTIONS.get(node.op) or numpy_math.function(node.op)


def _or_zero(error: Samples | None) -> Samples:
    return np.zeros(()) if error is None else error


def _spread(function: Callable[..., Samples], args: Sequence[Bounded], result: Samples) -> Samples:
    """How far the result moves as the arguments go to the ends of their errors."""

    def ends(value: Samples, error: Samples | None) -> list[Samples]:
        if error is None:
            return [value]
        ways = (1, -1, 1j, -1j) if value.dtype.kind == "c" else (1, -1)
        return [value + way * error for way in ways]

    corners = [function(*corner) for corner in itertools.product(*itertools.starmap(ends, args))]
    spread = functools.reduce(np.maximum, (abs(corner - result) for corner in corners))
    is_nan = np.isnan(result)
    stays = (np.where(is_nan, np.isnan(corner), corner == result) for corner in corners)
    return np.where(functools.reduce(operator.and_, stays), 0, spread)


def _is_unrounded(op: str, values: Sequence[Samples], result: Samples) -> Samples:
    """Ties between values that are known to be exact can be tried; others cannot."""
    a, b = values[0], values[-1]
    is_unrounded: Samples
    if op in ("add", "sub"):
        b = b if op == "add" else -b
        is_unrounded = (result - a == b) & (result - b == a)
    elif op == "cast":
        is_unrounded = (abs(result) < 2.0**53) | (a.dtype.kind in "fc")
    elif op in ("mul", "div", "sqrt") and result.dtype.kind == "f":
        is_short = _is_short(a) & _is_short(b) & _is_short(result) & (abs(result) > _ABSOLUTE)
        is_unrounded = is_short | (a == 0) | (b == 0)
    elif op == "floor_divide":
        is_unrounded = abs(result) < 2.0**50
    elif op == "remainder":
        is_unrounded = (result == np.fmod(a, b)) | (b - result == -np.fmod(a, b))
    else:
        is_unrounded = np.zeros(result.shape, bool)
    return is_unrounded


def _is_short(x: Samples) -> Samples:
    """Whether it has at most 26 digits."""
    is_short: Samples = x.view(np.uint64) % 2**27 == 0
    return is_short
