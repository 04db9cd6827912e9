"""Translates public calls into scanforge's PyTorch operators. `torch.compile` traces this code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import statically_known_true

from scanforge._api import torch_ops
from scanforge._dtypes import BY_NAME

_NUMBERS = (bool, int, float, complex, torch.SymInt, torch.SymFloat)
_UNARY_SCANS = ("cumsum", "logcumsumexp", "cumprod", "cummax", "cummin")
_OWN_FLAG = {"cummax": "return_indices", "cummin": "return_indices", "linear_recurrence": "log_a"}
_COMMON_FLAGS = torch_ops.FLAGS[:4]


def record(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    options = dict(kwargs)
    has_out = name not in ("all_finite", "ulp_distance")
    out = options.pop("out", None) if has_out else None
    # An operator would drop tangents in silence.
    is_plain = forward_ad._current_level < 0 and not torch._C._are_functorch_transforms_active()
    results = _through_operator(name, args, options) if is_plain else None
    if results is not None and out is not None:
        results = [out.copy_(results[0]), *results[1:]] if _fits(out, results[0]) else None
    if results is not None:
        return results[0] if len(results) == 1 else tuple(results)
    # The plain call runs behind a graph break, or says what is wrong.
    if torch.compiler.is_dynamo_compiling():
        disable: Any = torch.compiler.disable
        return disable(_plain_call)(function, args, kwargs)
    if _holds_tensor([*args, *kwargs.values()]) and _is_recording():
        raise TypeError(
            f"this call of {name} cannot be recorded in a graph: associative_scan, forward mode "
            "and torch.func never can, and other calls need valid options and tensors, not lists"
        )
    return function(*args, **kwargs)


def _plain_call(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """`torch.compile` turns NumPy's scalars into 0-d arrays, which do not mix with tensors."""

    def restored(x: Any) -> Any:
        return x[()] if isinstance(x, np.ndarray) and not x.ndim else x

    if _holds_tensor([*args, *kwargs.values()]):
        args, kwargs = map(restored, args), {name: restored(x) for name, x in kwargs.items()}
    return function(*args, **kwargs)


def _is_recording() -> bool:
    internals: Any = torch._C
    proxy_mode = internals._get_dispatch_mode(internals._TorchDispatchModeKey.PROXY)
    return bool(proxy_mode is not None or internals._is_tracing())


def _holds_tensor(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return any(map(_holds_tensor, values))
    return isinstance(values, torch.Tensor)


def _fits(out: Any, values: torch.Tensor) -> bool:
    return (
        isinstance(out, torch.Tensor)
        and (out.shape, out.dtype, out.device) == (values.shape, values.dtype, values.device)
        and not (torch.is_grad_enabled() and (out.requires_grad or values.requires_grad))
    )


def _through_operator(name: str, args: Any, options: dict[str, Any]) -> Any:
    """A list of results, or None if no operator takes these arguments."""
    if name in _UNARY_SCANS and 1 <= len(args) <= 2:
        return _scan(name, None, args[0], args[1:], options)
    if name == "linear_recurrence" and 2 <= len(args) <= 3:
        return _scan(name, args[0], args[1], args[2:], options)
    if name in ("nextafter", "ulp_distance") and len(args) == 2 and _are_operands(args):
        steps = options.pop("steps", 1) if name == "nextafter" else 1
        if _is_integer(steps) and not options:
            return [torch_ops.spacing(name, *_split(args[0]), *_split(args[1]), steps)]
    if len(args) != 1 or options:
        return None
    if name in ("isnan", "isinf", "isfinite") and isinstance(args[0], torch.Tensor):
        return [torch_ops.predicate(name, args[0])]
    tensors = list(args[0]) if isinstance(args[0], list | tuple) else [args[0]]
    if name == "all_finite" and tensors and all(isinstance(x, torch.Tensor) for x in tensors):
        return [torch_ops.all_finite(tensors)]
    return None


def _scan(name: str, a: Any, b: Any, axes: Any, options: dict[str, Any]) -> Any:
    axes = [
        x for x in (*axes, options.pop("axis", None), options.pop("dim", None)) if x is not None
    ]
    dtype, initial = options.pop("dtype", None), options.pop("initial", None)
    if isinstance(dtype, str) and dtype in BY_NAME:
        dtype = getattr(torch, dtype)
    known = (*_COMMON_FLAGS, _OWN_FLAG.get(name))
    flags = [options.pop(flag, False) if flag in known else False for flag in torch_ops.FLAGS]
    limits = [options.pop(limit, None) for limit in ("where", "segments", "offsets")]
    operands = [b] if name in _UNARY_SCANS else [a, b]
    if (
        options
        or len(axes) > 1
        or not _are_operands(operands)
        or not (initial is None or _is_operand(initial))
        or not (dtype is None or isinstance(dtype, torch.dtype))
        or not all(isinstance(flag, bool) for flag in flags)
        or not all(_is_integer(axis) for axis in axes)
        or not all(x is None or isinstance(x, (torch.Tensor, list, tuple, int)) for x in limits)
    ):
        return None
    device = (b if isinstance(b, torch.Tensor) else a).device
    limits = [
        x if x is None or isinstance(x, torch.Tensor) else torch.tensor(x, device=place)
        for x, place in zip(limits, (device, device, "cpu"), strict=True)
    ]
    tensors, numbers = zip(_split(a), _split(b), _split(initial), strict=True)
    return torch_ops.scan(
        name, *tensors, *limits, *numbers, axes[0] if axes else None, dtype, *flags
    )


def _are_operands(values: Any) -> bool:
    """Tensors and numbers, but not numbers alone."""
    tensors = [isinstance(x, torch.Tensor) for x in values]
    return any(tensors) and all(_is_operand(x) for x in values)


def _is_operand(x: Any) -> bool:
    return isinstance(x, (*_NUMBERS, torch.Tensor)) and not _exceeds(x, 2**64 - 1)


def _is_integer(x: Any) -> bool:
    return isinstance(x, int) and not isinstance(x, bool) and not _exceeds(x, 2**63 - 1)


def _exceeds(x: Any, highest: int) -> bool:
    """Whether this is an integer too wide for an operator's argument."""
    return isinstance(x, int) and (
        statically_known_true(x > highest) or statically_known_true(x < -(2**63))
    )


def _split(operand: Any) -> tuple[Any, Any]:
    return (operand, None) if isinstance(operand, torch.Tensor) else (None, operand)
