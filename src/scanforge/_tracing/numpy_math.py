"""`sf.math` on numbers, on NumPy's arrays, and on those that NumPy's functions defer to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def _inexact(x: Any) -> Any:
    """Of the type that `np.exp` gives."""
    dtype = getattr(x, "dtype", None)
    if dtype is None or dtype.kind not in "biu":
        return x
    return x.astype(np.promote_types(dtype, np.float16))


def _sigmoid(x: Any) -> Any:
    x = _inexact(x)
    is_negative = np.real(x) < 0
    small = np.exp(np.where(is_negative, x, -x))
    return np.where(is_negative, small, 1) / (1 + small)


def _logsumexp(x: Any, axis: Any, keepdims: bool) -> Any:
    x = _inexact(x)
    peak = np.max(x, axis, keepdims=True)
    shift = np.where(np.isfinite(peak), peak, 0)
    total = np.log(np.sum(np.exp(x - shift), axis, keepdims=True)) + shift
    return total if keepdims else np.squeeze(total, axis)


def _stack(parts: list[Any], axis: int) -> Any:
    arrays = [part for part in parts if hasattr(part, "dtype")] or parts
    dtype = np.result_type(*[getattr(part, "dtype", part) for part in parts])
    shape = np.broadcast_shapes(*map(np.shape, parts))
    filled = (x if hasattr(x, "dtype") else np.full_like(arrays[0], x, dtype) for x in parts)
    return np.stack([np.broadcast_to(part, shape) for part in filled], axis)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis, keepdims: function(x, axis, keepdims=keepdims)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _reduction(getattr(np, name)) for name in ("sum", "max", "min", "argmax")},
    "sigmoid": _sigmoid,
    "softplus": lambda x: np.logaddexp(_inexact(x), 0),
    "silu": lambda x: x * _sigmoid(x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "stop_gradient": lambda x: x,
    "astype": lambda x, dtype: (x if hasattr(x, "astype") else np.asarray(x)).astype(dtype),
    "matrix_transpose": lambda x: np.swapaxes(x, -1, -2),
    "logsumexp": _logsumexp,
    "stack": _stack,
}


def function(name: str) -> Callable[..., Any]:
    return _FUNCTIONS.get(name) or getattr(np, name)


def compute(name: str, *arguments: Any) -> Any:
    with np.errstate(all="ignore"):
        result = function(name)(*arguments)
    return result[()] if type(result) is np.ndarray and not result.ndim else result
