"""`sf.math` on real tensors. `torch.compile` traces this code."""

from __future__ import annotations

from typing import Any

import torch

from scanforge._libraries.torch.elements import Element, unwrapped, wrapped

# These take no Python numbers.
_PAIRS = ("maximum", "minimum", "arctan2", "logaddexp")
_REDUCTIONS = {"sum": "sum", "max": "amax", "min": "amin", "logsumexp": "logsumexp"}


def compute(name: str, *arguments: Any) -> Any:
    if any(isinstance(x, Element) for x in arguments):
        return wrapped(compute(name, *unwrapped(arguments)))
    x = arguments[0]
    if name in _PAIRS:
        a, b = _tensors(arguments)
        if name == "logaddexp":
            a, b = _inexact(a), _inexact(b)
        return getattr(torch, name)(a, b)
    if name in _REDUCTIONS:
        dims = tuple(range(x.ndim)) if arguments[1] is None else arguments[1]
        return getattr(torch, _REDUCTIONS[name])(x, dims, arguments[2])
    if name == "where":
        condition = _tensors(arguments)[0] if not isinstance(x, torch.Tensor) else x
        return torch.where(condition.bool(), *arguments[1:])
    if name == "clip":
        if not isinstance(x, torch.Tensor):
            x = _tensors([given for given in arguments if given is not None])[0]
        x = x if arguments[1] is None else torch.clamp(x, arguments[1])
        return x if arguments[2] is None else torch.clamp(x, None, arguments[2])
    if name == "softplus":
        return torch.nn.functional.softplus(_inexact(x), threshold=40)
    if name == "silu":
        return x * torch.sigmoid(x)
    if name == "stop_gradient":
        return x.detach()
    if name == "astype":
        return x.to(getattr(torch, arguments[1]) if isinstance(arguments[1], str) else arguments[1])
    if name == "stack":
        return torch.stack(torch.broadcast_tensors(*_tensors(x)), arguments[1])  # type: ignore[no-untyped-call]
    if name == "matrix_transpose":
        return x.mT
    return getattr(torch, name)(*arguments)


def _inexact(x: torch.Tensor) -> torch.Tensor:
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


def _tensors(values: Any) -> list[torch.Tensor]:
    """Numbers become 0-d tensors, of the type that they take beside the first tensor."""
    first = next(iter([x for x in values if isinstance(x, torch.Tensor)]))
    return [x if isinstance(x, torch.Tensor) else first.new_ones(()) * x for x in values]
