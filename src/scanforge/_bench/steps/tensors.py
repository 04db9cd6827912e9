"""The examples in PyTorch: their gradients, and the plain loop that checks them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from scanforge._bench.cases import Array, Case
from scanforge._bench.devices.base import Device
from scanforge._bench.expectation import Check, Expectation, Several
from scanforge._bench.steps import models
from scanforge._bench.steps.models import Function

# The share of an element's size, and of its array's root mean square, that it may be off by.
_TOLERANCE = 2**-11


def with_gradients(case: Case, forward: Function) -> Function:
    """From the arguments and a cotangent to the result and the gradients."""

    def forward_and_backward(*arrays: Array) -> Array:
        *arguments, cotangent = arrays
        places = models.learned(case, len(arguments))
        for place in places:
            arguments[place] = arguments[place].detach().requires_grad_()
        result = forward(*arguments)
        gradients = torch.autograd.grad(result, [arguments[place] for place in places], cotangent)
        return result.detach(), *gradients

    return forward_and_backward


def loop(
    step: Function, initial: Any, xs: Any, axis: int, *, reverse: bool = False, offsets: Any = None
) -> tuple[Any, Any]:
    """`sf.scan` for tensors and their tuples. With `offsets`, the state is the last segment's."""
    first = xs[0] if isinstance(xs, tuple) else xs
    slices = _each(lambda x: x.unbind(axis), xs)
    steps = list(zip(*slices, strict=True)) if isinstance(xs, tuple) else slices
    starts = set() if offsets is None else set(offsets.tolist())
    state = initial = _each(
        lambda x: torch.as_tensor(x, dtype=first.dtype, device=first.device), initial
    )
    ys: list[Any] = [None] * len(steps)
    for time in range(len(steps))[:: -1 if reverse else 1]:
        state, ys[time] = step(initial if time in starts else state, steps[time])
    if isinstance(ys[0], tuple):
        return state, tuple(torch.stack(part, axis) for part in zip(*ys, strict=True))
    return state, torch.stack(ys, axis)


def _each(function: Function, arrays: Any) -> Any:
    return tuple(map(function, arrays)) if isinstance(arrays, tuple) else function(arrays)


def looped(device: Device, case: Case, inputs: Sequence[Array]) -> Array:
    """What the loop gives in float32, the type of the state.

    In a wider one, a step that compares would now and then take the other branch.
    """
    function = models.in_loop(case, loop, torch.cumsum)
    if case.method == "gradient":
        function = with_gradients(case, function)
    return function(*(x.float() if x.is_floating_point() else x for x in map(device.widen, inputs)))


def expectation(device: Device, case: Case, results: Array) -> Check:
    """Of `looped`'s results."""
    rounding = torch.finfo(getattr(torch, case.dtype)).eps

    def expect(values: torch.Tensor) -> Expectation:
        if not values.is_floating_point():
            return Expectation(device, values)
        floor = _TOLERANCE * values.square().mean().sqrt()
        return Expectation(device, values, max(_TOLERANCE, rounding) * values.abs() + floor)

    if not isinstance(results, tuple):
        return expect(results)
    names = ["the result", *(f"gradient {number}" for number in range(len(results) - 1))]
    return Several(dict(zip(names, map(expect, results), strict=True)))
