"""Translates public calls into scanforge's PyTorch operators. `torch.compile` traces this code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch._dynamo.eval_frame import skip_code
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import statically_known_true

from scanforge._calls import trees
from scanforge._calls.call import DEFINITIONS, FLAGS, Definition
from scanforge._dtypes import BY_NAME
from scanforge._libraries.torch import operators, traced_calls
from scanforge._libraries.torch.autograd import untraced

_NUMBERS = (bool, int, float, complex, torch.SymInt, torch.SymFloat)
_STORED = (*_NUMBERS, torch.Tensor, np.ndarray, np.generic)
_eval_frame_callback = torch._C._dynamo.eval_frame.get_eval_frame_callback
_OPTIONS = ("where", "segments", "offsets", "axis")


def record(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    if not torch.compiler.is_compiling() and _eval_frame_callback() and not _is_recording():
        return untraced(_plain_call, function, args, kwargs)
    options = dict(kwargs)
    has_out = name not in ("all_finite", "ulp_distance")
    out = options.pop("out", None) if has_out else None
    # An operator would drop tangents in silence.
    is_plain = forward_ad._current_level < 0 and not torch._C._are_functorch_transforms_active()
    if is_plain and name in ("scan", "associative_scan"):
        structured = _loop(args, kwargs) if name == "scan" else _custom_scan(args, options, out)
        if structured is not None:
            return structured
    results = _through_operator(name, args, options) if is_plain else None
    if results is not None and out is not None:
        results = [out.copy_(results[0]), *results[1:]] if _fits(out, results[0]) else None
    if results is not None:
        return results[0] if len(results) == 1 else tuple(results)
    # The plain call runs behind a graph break, or says what is wrong.
    if torch.compiler.is_dynamo_compiling():
        return untraced(_plain_call, function, args, kwargs)
    if _holds_tensor([*args, *kwargs.values()]) and _is_recording():
        raise TypeError(
            f"this call of {name} cannot be recorded in a graph: forward mode and torch.func never "
            "can, and other calls need valid arguments, with tensors and Python's own numbers "
            "in place of lists and NumPy's scalars"
        )
    return function(*args, **kwargs)


# No graph may end inside a user's step. After a break there, `record` runs as plain Python.
skip_code(record.__code__)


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
    if isinstance(values, list | tuple | dict):
        return any(map(_holds_tensor, values.values() if isinstance(values, dict) else values))
    return isinstance(values, torch.Tensor)


def _fits(out: Any, values: torch.Tensor) -> bool:
    return (
        isinstance(out, torch.Tensor)
        and (out.shape, out.dtype, out.device) == (values.shape, values.dtype, values.device)
        and not (torch.is_grad_enabled() and (out.requires_grad or values.requires_grad))
    )


def _through_operator(name: str, args: Any, options: dict[str, Any]) -> Any:
    """A list of results, or None if no operator takes these arguments."""
    if name in DEFINITIONS:
        return _scan(DEFINITIONS[name], args, options)
    if name in ("nextafter", "ulp_distance") and len(args) == 2 and _are_operands(args):
        steps = options.pop("steps", 1) if name == "nextafter" else 1
        if _is_integer(steps) and not options:
            return [operators.spacing(name, *_split(args[0]), *_split(args[1]), steps)]
    if len(args) != 1 or options:
        return None
    if name in ("isnan", "isinf", "isfinite") and isinstance(args[0], torch.Tensor):
        return [operators.predicate(name, args[0])]
    tensors: list[Any] = []
    trees.flatten(args[0], tensors)
    if name == "all_finite" and tensors and all(isinstance(x, torch.Tensor) for x in tensors):
        return [operators.all_finite(tensors)]
    return None


def _scan(definition: Definition, args: Any, options: dict[str, Any]) -> Any:
    count = len(definition.operands)
    if definition.leading or count > 2 or not count <= len(args) <= count + 1:
        return None
    a, b, axes = args[0] if count == 2 else None, args[count - 1], args[count:]
    dtype, initial = _torch_dtype(options.pop("dtype", None)), options.pop("initial", None)
    known = (*FLAGS, *definition.flags)
    flags = [options.pop(flag, False) if flag in known else False for flag in operators.FLAGS]
    if (
        not _are_operands(args[:count])
        or not (initial is None or _is_operand(initial))
        or not (dtype is None or isinstance(dtype, torch.dtype))
        or not all(isinstance(flag, bool) for flag in flags)
    ):
        return None
    rest = _limits_and_axis(axes, options, b if isinstance(b, torch.Tensor) else a)
    if rest is None:
        return None
    tensors, numbers = zip(_split(a), _split(b), _split(initial), strict=True)
    return operators.scan(definition.name, *tensors, *rest[:3], *numbers, rest[3], dtype, *flags)


def _torch_dtype(dtype: Any) -> Any:
    return getattr(torch, dtype, dtype) if isinstance(dtype, str) and dtype in BY_NAME else dtype


def _limits_and_axis(axes: Any, options: dict[str, Any], like: Any) -> Any:
    """`where`, `segments`, `offsets` and the axis; None if one is unfit or an option is left."""
    axes = [
        x for x in (*axes, options.pop("axis", None), options.pop("dim", None)) if x is not None
    ]
    limits = [options.pop(limit, None) for limit in ("where", "segments", "offsets")]
    if _exceeds(_extreme(max, limits[1]), 2**63 - 1) and _extreme(min, limits[1]) >= 0:
        limits[1] = _shifted(limits[1])
    if (
        options
        or len(axes) > 1
        or not all(_is_integer(axis) for axis in axes)
        or not all(x is None or isinstance(x, (torch.Tensor, list, tuple, int)) for x in limits)
        or any(_exceeds(_extreme(end, x), 2**63 - 1) for x in limits for end in (min, max))
    ):
        return None
    limits = [
        x if x is None or isinstance(x, torch.Tensor) else torch.tensor(x, device=place)
        for x, place in zip(limits, (like.device, like.device, "cpu"), strict=True)
    ]
    return *limits, axes[0] if axes else None


def _extreme(end: Callable[..., Any], values: Any) -> Any:
    """The `min` or `max` of an integer, or of nested lists of them. Of anything else, 0."""
    if not isinstance(values, list | tuple):
        return values if isinstance(values, int) else 0
    if values and isinstance(values[0], int):
        return end(values)
    return end([_extreme(end, row) for row in values] or [0])


def _shifted(ids: Any) -> Any:
    """From the range of uint64 to that of int64. It matters only which are equal."""
    return [_shifted(x) for x in ids] if isinstance(ids, list | tuple) else ids - 2**63


def _custom_scan(args: Any, given_options: dict[str, Any], out: Any) -> Any:
    """What `associative_scan` returns, or None if the operator does not take these arguments."""
    options = dict(given_options)
    if not 2 <= len(args) <= 3 or "identity" not in options:
        return None
    combine, given = args[:2]
    mirrored = [options.pop(name, None) for name in ("identity", "initial", "dtype")]
    xs, identity, initial, dtypes, outs = (_members(x, given) for x in (given, *mirrored, out))
    arguments = {flag: options.pop(flag, False) for flag in (*FLAGS, "assume_associative")}
    dtypes = [_torch_dtype(dtype) for dtype in dtypes] if dtypes else [None] * len(xs)
    ranks = options.pop("core_ndim", 0)
    ranks = list(ranks) if isinstance(ranks, tuple | list) else [ranks] * len(xs)
    if (
        not (xs and identity and callable(combine))
        or any(len(members) not in (0, len(xs)) for members in (identity, initial, dtypes, outs))
        or not all(isinstance(x, torch.Tensor) for x in xs)
        or not all(isinstance(x, _STORED) for x in (*identity, *initial))
        or not all(dtype is None or isinstance(dtype, torch.dtype) for dtype in dtypes)
        or not all(isinstance(flag, bool) for flag in arguments.values())
        or len(ranks) != len(xs)
        or not all(_is_integer(n) and 0 <= n <= x.ndim for n, x in zip(ranks, xs, strict=True))
    ):
        return None
    rest = _limits_and_axis(args[2:], options, xs[0])
    if rest is None:
        return None
    arguments.update(zip(_OPTIONS, rest, strict=True))
    arguments.update(xs=xs, identity=identity, initial=initial or None, dtype=dtypes)
    if any(ranks):
        arguments["core_ndim"] = ranks

    def pack(members: Any) -> Any:
        if not isinstance(given, tuple):
            return members[0]
        return type(given)(*members) if hasattr(given, "_fields") else tuple(members)

    results = traced_calls.custom_scan(combine, pack, arguments)
    values, finals = results[: len(xs)], results[len(xs) :]
    if not all(_fits(*pair) for pair in zip(outs, values, strict=False)):
        return None
    values = [x.copy_(y) for x, y in zip(outs, values, strict=False)] or values
    return (pack(values), pack(finals)) if finals else pack(values)


def _loop(args: Any, given_options: dict[str, Any]) -> Any:
    """What `scan` returns, or None if the operator does not take these arguments."""
    options = dict(given_options)
    if not 2 <= len(args) <= 4 or not callable(args[0]):
        return None
    initial: list[Any] = []
    xs: list[Any] = []
    nests = trees.flatten(args[1], initial), trees.flatten(args[2] if args[2:] else None, xs)
    length, reverse = options.pop("length", None), options.pop("reverse", False)
    tensors = [x for x in (*xs, *initial) if isinstance(x, torch.Tensor)]
    if (
        not tensors
        or not all(isinstance(x, torch.Tensor) for x in xs)
        or not all(_is_operand(x) for x in initial)
        or not (_is_integer(length) or (length is None and xs))
        or not isinstance(reverse, bool)
    ):
        return None
    rest = _limits_and_axis(args[3:], options, tensors[0])
    if rest is None:
        return None
    arguments = dict(zip(_OPTIONS, rest, strict=True))
    arguments.update(initial=initial, xs=xs, axis=rest[3] or 0, length=length, reverse=reverse)
    return traced_calls.loop(args[0], *nests, arguments, tensors[0].device)


def _members(value: Any, xs: Any) -> list[Any]:
    """The parts of an argument that mirrors `xs`. If it does not, there are too many."""
    if value is None:
        return []
    if not isinstance(xs, tuple):
        return [value]
    return list(value) if isinstance(value, tuple | list) and value else [value] * (len(xs) + 1)


def _are_operands(values: Any) -> bool:
    """Tensors and numbers, but not numbers alone."""
    tensors = [isinstance(x, torch.Tensor) for x in values]
    return any(tensors) and all(_is_operand(x) for x in values)


def _is_operand(x: Any) -> bool:
    return isinstance(x, (*_NUMBERS, torch.Tensor)) and not _exceeds(x, 2**64 - 1)


def _is_integer(x: Any) -> bool:
    return (
        isinstance(x, int | torch.SymInt) and not isinstance(x, bool) and not _exceeds(x, 2**63 - 1)
    )


def _exceeds(x: Any, highest: int) -> bool:
    """Whether this is an integer too wide for an operator's argument."""
    return isinstance(x, int) and (
        statically_known_true(x > highest) or statically_known_true(x < -(2**63))
    )


def _split(operand: Any) -> tuple[Any, Any]:
    return (operand, None) if isinstance(operand, torch.Tensor) else (None, operand)
