"""Translates PyTorch's calls into ours, with the results that PyTorch would give."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from scanforge._calls.cache import function_of
from scanforge._calls.predicates import isfinite, isinf, isnan
from scanforge._calls.spacing import nextafter
from scanforge._definitions.unary import CUMMAX, CUMMIN, CUMPROD, CUMSUM, LOGCUMSUMEXP
from scanforge._libraries.torch.autograd import _frame_tracer, untraced

Function = Callable[..., Any]
_internals: Any = torch._C
_logcumsumexp = function_of(LOGCUMSUMEXP)


def _accumulate(scan: Function, input: Any, dim: int, *, dtype: Any = None) -> Any:
    if dtype is not None and not isinstance(dtype, torch.dtype):
        raise TypeError("PyTorch takes only its own dtypes")
    is_discrete = dtype is not None and not (dtype.is_floating_point or dtype.is_complex)
    if dtype is torch.bool or (is_discrete and input.requires_grad):
        raise TypeError("PyTorch refuses bool results, and gradients of integer ones")
    is_narrow = input.dtype in (torch.float16, torch.bfloat16)
    if dtype is None and is_narrow and input.is_cuda and torch.is_autocast_enabled("cuda"):
        dtype = torch.float32
    # PyTorch's scans return C order, and programs count on it when they call `view`.
    return scan(input, _required(dim), dtype=dtype).contiguous()


def _log_accumulate(input: Any, dim: int) -> Any:
    if not (input.is_floating_point() or input.is_complex()):
        raise TypeError("PyTorch refuses integers")
    return _logcumsumexp(input, _required(dim)).contiguous()


def _extreme(name: str, scan: Function, input: Any, dim: int) -> Any:
    results = scan(input, _required(dim), return_indices=True)
    return getattr(torch.return_types, name)([part.contiguous() for part in results])


def _test(predicate: Function, input: Any) -> Any:
    return predicate(input)


def _step(input: Any, other: Any) -> Any:
    if not isinstance(other, torch.Tensor):
        raise TypeError("PyTorch takes only tensors")
    if input.shape != other.shape and (_is_permuted(input) or _is_permuted(other)):
        raise ValueError("PyTorch may choose another memory order")
    return nextafter(input, other)


def _is_permuted(x: torch.Tensor) -> bool:
    strides = [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1]
    return strides != sorted(strides, reverse=True)


def _required(dim: int | None) -> int:
    if dim is None:
        raise TypeError("PyTorch does not flatten")
    return dim


_BY_NAME: dict[str, Function] = {
    **{d.name: functools.partial(_accumulate, function_of(d)) for d in (CUMSUM, CUMPROD)},
    **{d.name: functools.partial(_extreme, d.name, function_of(d)) for d in (CUMMAX, CUMMIN)},
    **{test.__name__: functools.partial(_test, test) for test in (isnan, isinf, isfinite)},
    "logcumsumexp": _log_accumulate,
    "nextafter": _step,
}
_OURS = {
    getattr(owner, name): ours for name, ours in _BY_NAME.items() for owner in (torch, torch.Tensor)
}


def _can_run(arguments: Sequence[Any]) -> bool:
    """False wherever PyTorch has to see the operation itself."""
    tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
    return not (
        not isinstance(arguments[0], torch.Tensor)
        or any(type(x) not in (torch.Tensor, torch.nn.Parameter) or x.is_meta for x in tensors)
        or _internals._is_tracing()
        or _internals._are_functorch_transforms_active()
        or _internals._len_torch_dispatch_stack()
        # A checkpoint is recomputed outside this mode, and must then save the same tensors.
        or (any(x.requires_grad for x in tensors) and _saved_tensors_are_watched())
    )


def _saved_tensors_are_watched() -> bool:
    return _internals._autograd._top_saved_tensors_default_hooks(True) is not None


class Accelerate(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Function,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if torch.compiler.is_compiling() or func not in _OURS:
            return func(*args, **kwargs) if kwargs else func(*args)
        kwargs = kwargs or {}
        named = {"dim" if name == "axis" else name: value for name, value in kwargs.items()}
        leading = args or [named.get("input")]
        if len(named) == len(kwargs) and _can_run([*leading, *named.values()]):
            try:
                if _frame_tracer():  # `torch.compile` gave up on the caller, but would trace ours
                    return untraced(_OURS[func], *args, **named)
                return _OURS[func](*args, **named)
            except (TypeError, ValueError):
                pass  # nothing was written; PyTorch runs the call or raises its own error
        return func(*args, **kwargs)
