"""The public scans."""

from __future__ import annotations

import math
from typing import Any, SupportsIndex

from scanforge._api.scan_call import ScanFunction, call_scan
from scanforge._derivatives.logcumsumexp import LogSumExpRule
from scanforge._derivatives.scan import SumRule
from scanforge._operators.cumsum import Sum
from scanforge._operators.logcumsumexp import log_sum_exp

_CUMSUM = ScanFunction("cumsum", Sum, SumRule, identity=0, takes_integers=True)
_LOGCUMSUMEXP = ScanFunction(
    "logcumsumexp", log_sum_exp, LogSumExpRule, identity=-math.inf, takes_integers=False
)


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
        out: An array of the result's shape and type to write to. It may be `x`.

    Returns:
        An array of the library and device of `x`; with `return_final`, (values, final).
    """
    flags = (reverse, exclusive, include_initial, return_final)
    return call_scan(_CUMSUM, x, axis, dim, dtype, flags, initial, out)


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
    out: Any = None,
) -> Any:
    """log(cumsum(exp(x))) without overflow or lost small terms, for real or complex `x`.

    A complex result's phase follows the largest term so far. Integers become the library's
    default float. The arguments are those of `cumsum`; the identity is -inf.
    """
    flags = (reverse, exclusive, include_initial, return_final)
    return call_scan(_LOGCUMSUMEXP, x, axis, dim, dtype, flags, initial, out)
