"""The functions of the Python array API standard that scanforge has, with the standard's rules."""

import typing as _typing

from scanforge._adapters import adapter_of as _adapter_of
from scanforge._api import elementwise as _elementwise
from scanforge._api import scans as _scans
from scanforge._calls import scan_options as _scan_options
from scanforge._calls.arguments import type_name as _type_name
from scanforge._libraries.paddle.static import left_alone as _left_alone

__all__ = ["cumulative_prod", "cumulative_sum", "isfinite", "isinf", "isnan", "nextafter"]

_Array: _typing.TypeAlias = _typing.Any
# How the unsigned types of PyTorch and Paddle print; the other libraries keep the sign unasked.
# `torch.compile` could not trace a question to the adapter.
_UNSIGNED = ("torch.uint", "<DataType.UINT")
# The second admits NumPy's scalars, which it returns where the standard has 0-d arrays.
_ARRAY_MARKS = ("__dlpack__", "__array_namespace__", "__dask_graph__")


@_left_alone
def cumulative_sum(
    x: _Array,
    /,
    *,
    axis: int | None = None,
    dtype: _typing.Any = None,
    include_initial: bool = False,
) -> _Array:
    """The running sum. Above one dimension it needs an axis; unsigned integers stay unsigned."""
    return _scan("cumulative_sum", _scans.cumsum, x, axis, dtype, include_initial)


@_left_alone
def cumulative_prod(
    x: _Array,
    /,
    *,
    axis: int | None = None,
    dtype: _typing.Any = None,
    include_initial: bool = False,
) -> _Array:
    """The running product, with the rules of `cumulative_sum`."""
    return _scan("cumulative_prod", _scans.cumprod, x, axis, dtype, include_initial)


@_left_alone
def isnan(x: _Array, /) -> _Array:
    """Which elements are NaN. A complex number is if either part is."""
    return _elementwise.isnan(_checked(x))


@_left_alone
def isinf(x: _Array, /) -> _Array:
    """Which elements are infinite. A complex number is if either part is."""
    return _elementwise.isinf(_checked(x))


@_left_alone
def isfinite(x: _Array, /) -> _Array:
    """Which elements are neither NaN nor infinite."""
    return _elementwise.isfinite(_checked(x))


@_left_alone
def nextafter(x1: _Array, x2: _Array, /) -> _Array:
    """The float next to `x1` in the direction of `x2`. One of them may be a Python number."""
    if type(x1) in (int, float):
        return _elementwise.nextafter(x1, _checked(x2, "x2"))
    toward = x2 if type(x2) in (int, float) else _checked(x2, "x2")
    return _elementwise.nextafter(_checked(x1, "x1"), toward)


def _checked(x: _Array, name: str = "x") -> _Array:
    if not (any(hasattr(x, mark) for mark in _ARRAY_MARKS) or _adapter_of(x)):
        raise TypeError(f"{name} must be an array, not {_type_name(x)}; convert it with asarray")
    return x


def _scan(
    name: str,
    scan: _typing.Callable[..., _Array],
    x: _Array,
    axis: int | None,
    dtype: _typing.Any,
    include_initial: bool,
) -> _Array:
    _scan_options.require_axis(name, axis, tuple(_checked(x).shape))
    if dtype is None and f"{x.dtype!r}".startswith(_UNSIGNED):
        dtype = "uint64"
    return scan(x, axis, dtype=dtype, include_initial=include_initial)
