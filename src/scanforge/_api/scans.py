"""The public scans of one array."""

from __future__ import annotations

import math
from typing import Any, SupportsIndex

from scanforge._api.capture import capturable
from scanforge._api.scan_options import EVERY_KIND, INEXACT_KINDS, REAL_KINDS
from scanforge._api.unary_scan import ScanFunction, call_unary
from scanforge._derivatives.extremes import ExtremeRule
from scanforge._derivatives.logcumsumexp import LogSumExpRule
from scanforge._derivatives.recurrence import RecurrenceRule
from scanforge._derivatives.scan import SumRule
from scanforge._dtypes import DType
from scanforge._frameworks.base import Framework
from scanforge._operators.cumprod import product
from scanforge._operators.cumsum import Sum
from scanforge._operators.extremes import Extreme
from scanforge._operators.logcumsumexp import log_sum_exp


def _widened(framework: Framework, dtype: DType) -> DType:
    return framework.integer_sum_type(dtype)


def _floating(framework: Framework, dtype: DType) -> DType:
    return framework.default_float()


def _extreme(name: str, highest: bool) -> ScanFunction:
    return ScanFunction(
        name,
        lambda dtype: Extreme(dtype, highest),
        ExtremeRule,
        REAL_KINDS,
        lambda _, own: own,
        None,
    )


_CUMSUM = ScanFunction("cumsum", Sum, SumRule, EVERY_KIND, _widened, identity=0)
_CUMPROD = ScanFunction("cumprod", product, RecurrenceRule, EVERY_KIND, _widened, identity=1)
_LOGCUMSUMEXP = ScanFunction(
    "logcumsumexp", log_sum_exp, LogSumExpRule, INEXACT_KINDS, _floating, identity=-math.inf
)
_CUMMAX, _CUMMIN = _extreme("cummax", highest=True), _extreme("cummin", highest=False)


@capturable
def cumsum(
    x: Any,
    /,
    axis: SupportsIndex | None = None,
    *,
    dim: SupportsIndex | None = None,
    dtype: Any = None,
    reverse: bool = False,
    exclusive: bool = False,
    include_initial: bool = False,
    initial: Any = None,
    return_final: bool = False,
    where: Any = None,
    segments: Any = None,
    offsets: Any = None,
    out: Any = None,
) -> Any:
    """The running sum of `x`, with the same bits on every run.

    32- and 64-bit floats are summed in float64 and 16-bit floats in float32. Integers widen to
    64 bits unless `dtype` says otherwise, and wrap.

    Args:
        x: A NumPy array, a PyTorch tensor, a number or a list.
        axis: The axis to scan. None flattens `x` in C order.
        dim: Another name for `axis`.
        dtype: The type that `x` is cast to first, and the type of the result.
        reverse: Scan from the last element to the first.
        exclusive: Leave each element out of its own result.
        include_initial: Grow the axis by one, with the initial value first in scan order.
        initial: The value before the first element: a number, or an array that broadcasts to
            the shape of `x` without the axis.
        return_final: Also return the value after the last element, in the accumulator's type.
            Pass it as `initial` to continue the scan.
        where: Bools; a false element is skipped. A scalar, a 1-D array along the axis, or an
            array of the rank of `x` that broadcasts.
        segments: Integer ids, shaped like `where`. The scan restarts wherever the id changes.
        offsets: The segments as boundaries `[0, ..., n]`. `initial` and the final value then have
            one entry along the axis for each segment.
        out: An array of the result's shape and type to write to. It may be `x`.

    Returns:
        An array of the library and device of `x`; with `return_final`, (values, final).
    """
    flags = (reverse, exclusive, include_initial, return_final)
    return call_unary(_CUMSUM, x, axis, dim, dtype, flags, initial, where, segments, offsets, out)


@capturable
def logcumsumexp(
    x: Any,
    /,
    axis: SupportsIndex | None = None,
    *,
    dim: SupportsIndex | None = None,
    dtype: Any = None,
    reverse: bool = False,
    exclusive: bool = False,
    include_initial: bool = False,
    initial: Any = None,
    return_final: bool = False,
    where: Any = None,
    segments: Any = None,
    offsets: Any = None,
    out: Any = None,
) -> Any:
    """log(cumsum(exp(x))) without overflow or lost small terms, for real or complex `x`.

    A complex result's phase follows the largest term so far. Integers become the library's
    default float. The arguments are those of `cumsum`; the identity is -inf.
    """
    flags = (reverse, exclusive, include_initial, return_final)
    return call_unary(
        _LOGCUMSUMEXP, x, axis, dim, dtype, flags, initial, where, segments, offsets, out
    )


@capturable
def cumprod(
    x: Any,
    /,
    axis: SupportsIndex | None = None,
    *,
    dim: SupportsIndex | None = None,
    dtype: Any = None,
    reverse: bool = False,
    exclusive: bool = False,
    include_initial: bool = False,
    initial: Any = None,
    return_final: bool = False,
    where: Any = None,
    segments: Any = None,
    offsets: Any = None,
    out: Any = None,
) -> Any:
    """The running product of `x`. Its gradient is exact at zeros too.

    Integers widen and wrap as in `cumsum`, whose arguments these are; the identity is 1.
    """
    flags = (reverse, exclusive, include_initial, return_final)
    return call_unary(_CUMPROD, x, axis, dim, dtype, flags, initial, where, segments, offsets, out)


@capturable
def cummax(
    x: Any,
    /,
    axis: SupportsIndex | None = None,
    *,
    return_indices: bool = False,
    dim: SupportsIndex | None = None,
    dtype: Any = None,
    reverse: bool = False,
    exclusive: bool = False,
    include_initial: bool = False,
    initial: Any = None,
    return_final: bool = False,
    where: Any = None,
    segments: Any = None,
    offsets: Any = None,
    out: Any = None,
) -> Any:
    """The running maximum of real `x`. A NaN stays.

    With `return_indices` the result is (values, indices): the int64 position along the axis of each
    maximum, the later one on a tie, or -1 if no element is the maximum. The other arguments are
    those of `cumsum`; the identity is the type's lowest value.
    """
    flags = (reverse, exclusive, include_initial, return_final)
    return call_unary(
        _CUMMAX, x, axis, dim, dtype, flags, initial, where, segments, offsets, out, return_indices
    )


@capturable
def cummin(
    x: Any,
    /,
    axis: SupportsIndex | None = None,
    *,
    return_indices: bool = False,
    dim: SupportsIndex | None = None,
    dtype: Any = None,
    reverse: bool = False,
    exclusive: bool = False,
    include_initial: bool = False,
    initial: Any = None,
    return_final: bool = False,
    where: Any = None,
    segments: Any = None,
    offsets: Any = None,
    out: Any = None,
) -> Any:
    """The running minimum of real `x`. A NaN stays.

    The arguments are those of `cummax`; the identity is the type's highest value.
    """
    flags = (reverse, exclusive, include_initial, return_final)
    return call_unary(
        _CUMMIN, x, axis, dim, dtype, flags, initial, where, segments, offsets, out, return_indices
    )
