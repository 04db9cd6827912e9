"""What the bodies of scanforge's PyTorch operators share."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from scanforge._calls.restrictions import unpadded
from scanforge._libraries.torch.autograd import is_inexact

# Under a dispatch mode PyTorch turns off the last three too, and then ignores a lazy conjugation.
_AUTOGRAD_KEYS = ("AutogradFunctionality", "ADInplaceOrView", "Conjugate", "Negative", "ZeroTensor")
_LIBRARY: Any = torch.library.Library("scanforge", "IMPL")  # type: ignore[no-untyped-call]


def empty(
    device: torch.device, shape: Sequence[int], dtype: torch.dtype, like: Tensor | None
) -> Tensor:
    """A graph must know each result's strides: those of `like`, or else C order."""
    if like is None:
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.empty_like(like, dtype=dtype)


def arranged(result: Tensor, like: Tensor | None) -> Tensor:
    """`result` with the strides that `empty` promises. It nearly always has them."""
    if like is None or like.is_contiguous():
        return result.contiguous()
    if result.stride() == torch.empty_like(like, device="meta").stride():
        return result
    return torch.empty_like(like, dtype=result.dtype).copy_(result)


def same_shape(first: Sequence[int], second: Sequence[int]) -> bool:
    return len(first) == len(second) and all(a == b for a, b in zip(first, second, strict=True))


def scan_shapes(
    given: list[int], axis: int | None, include_initial: bool, offsets: Tensor | None
) -> tuple[list[int], list[int]]:
    """Of the values, and of the final value."""
    line = [math.prod(given)] if axis is None or not given else given
    dim = (axis or 0) % len(line)
    before, after = line[:dim], line[dim + 1 :]
    values = [*before, line[dim] + int(include_initial), *after]
    segments = [] if offsets is None else [offsets.numel() - 1]
    return values if given or include_initial else [], [*before, *segments, *after]


def limits(where: Any, segments: Any, offsets: Any) -> dict[str, Any]:
    """A graph's offsets may be padded to its fixed shape, also on the CPU."""
    if isinstance(offsets, Tensor) and offsets.is_cpu and not is_inexact(offsets.dtype):
        offsets = unpadded(offsets.numpy(force=True))
    return {"where": where, "segments": segments, "offsets": offsets}


@contextlib.contextmanager
def with_autograd() -> Iterator[None]:
    internals: Any = torch._C
    with torch.inference_mode(False), contextlib.ExitStack() as stack:
        for name in _AUTOGRAD_KEYS:
            key = getattr(internals.DispatchKey, name)
            stack.enter_context(internals._SetExcludeDispatchKeyGuard(key, False))
        with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
            yield


def without_gradients() -> contextlib.ExitStack:
    """Where an operator runs. A loaded program may be given dual tensors: keep their tangents."""
    stack = contextlib.ExitStack()
    if forward_ad._current_level >= 0:
        stack.enter_context(with_autograd())
    stack.enter_context(torch.no_grad())
    return stack


def leaves_of(tensors: Sequence[Tensor | None], wanted: Sequence[bool]) -> list[Any]:
    pairs = zip(tensors, wanted, strict=True)
    return [x if x is None else x.detach().requires_grad_(is_wanted) for x, is_wanted in pairs]


def pulled(
    run: Callable[[list[Any]], list[Tensor]],
    tensors: Sequence[Tensor | None],
    wanted: Sequence[bool],
    cotangents: Sequence[Tensor],
) -> list[Tensor]:
    """The wanted gradients, from those of the inexact results, by an eager call's rules."""
    with with_autograd():
        inputs = leaves_of(tensors, wanted)
        floating = [result for result in run(inputs) if is_inexact(result.dtype)]
        pairs = [pair for pair in zip(floating, cotangents, strict=True) if pair[0].requires_grad]
        leaves = [x for x, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
        results, seeds = [x for x, _ in pairs], [g for _, g in pairs]
        gradients = torch.autograd.grad(results, leaves, seeds, materialize_grads=True)
    # A gradient may be a view of a cotangent, which no operator may return.
    owned = (g.clone() if g._is_view() else g.detach() for g in gradients)
    return [arranged(g, x) for g, x in zip(owned, leaves, strict=True)]


def _refuse_transform(*arguments: Any) -> None:
    raise RuntimeError(
        "torch.func cannot transform a recorded graph that calls scanforge, such as an exported "
        "program; transform the original function"
    )


def refuse_transforms(*names: str) -> None:
    """Left to PyTorch, `torch.func.jvp` would give these operators the derivative 0."""
    for name in names:
        _LIBRARY.impl(name, _refuse_transform, "FuncTorchDynamicLayerFrontMode")
        # Kernels read a lazy negation. PyTorch would copy it, which Inductor gets wrong.
        _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Negative")
