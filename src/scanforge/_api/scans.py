"""The signatures of the public scans. Each body names the arguments for `bind`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

from scanforge._api.capture import public_scan
from scanforge._definitions.associative import ASSOCIATIVE_SCAN
from scanforge._definitions.recurrence import LINEAR_RECURRENCE
from scanforge._definitions.unary import CUMMAX, CUMMIN, CUMPROD, CUMSUM, LOGCUMSUMEXP


@public_scan(CUMSUM)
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
    return locals()


@public_scan(LOGCUMSUMEXP)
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
    return locals()


@public_scan(CUMPROD)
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
    return locals()


@public_scan(CUMMAX)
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
    return locals()


@public_scan(CUMMIN)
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
    return locals()


@public_scan(LINEAR_RECURRENCE)
def linear_recurrence(
    a: Any,
    b: Any,
    /,
    axis: SupportsIndex | None = None,
    *,
    log_a: bool = False,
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
    """h[t] = a[t] * h[t-1] + b[t], real or complex; reversed, h[t+1] takes the place of h[t-1].

    Args:
        a: The gates. They broadcast against `b` without a copy, may be real while `b` is complex,
            and are converted straight to the state type, whatever `dtype` is.
        b: The terms.
        axis: The axis of the broadcast shape to run along. Needed above one dimension.
        log_a: Whether `a` holds the logarithms of the gates.

    The other arguments are those of `cumsum`; without `initial` the state starts at 0.
    """
    return locals()


@public_scan(ASSOCIATIVE_SCAN)
def associative_scan(
    combine: Callable[[Any, Any], Any],
    xs: Any,
    /,
    axis: SupportsIndex | None = None,
    *,
    identity: Any,
    core_ndim: int | Sequence[int] = 0,
    assume_associative: bool = False,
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
    """The scan of `xs` under `combine`, which is traced into the same kernels as the other scans.

    Gradients reach `xs`, `initial`, `identity` and the arrays that `combine` takes from outside.

    Args:
        combine: A function of (earlier, later), in scan order, written with Python's operators and
            `scanforge.math`. If it is associative, each line is scanned in parallel; otherwise in
            order, as by `itertools.accumulate`. It need not commute.
        xs: An array, or a tuple of arrays that broadcast. Each keeps its type.
        axis: The axis of the broadcast shape to run along. Needed above one dimension.
        identity: What fills a result that has seen no element: a number, or an element.
        core_ndim: How many trailing dimensions make up one element, such as 2 for matrices: for
            all arrays, or for each. `axis` counts among the other dimensions.
        assume_associative: Scan in parallel without checking `combine`, for one that is associative
            only on the data that it will get.

    The other arguments are those of `cumsum`. If `xs` is a tuple, so are the arguments and the
    result of `combine`, `identity`, `initial`, `dtype`, `out`, the values and the final value.
    """
    return locals()
