"""Any recurrence, written as the body of a loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, SupportsIndex

from scanforge._api.capture import capturable
from scanforge._calls.loop import call
from scanforge._calls.loop.arguments import Given


@capturable
def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    initial: Any,
    xs: Any = None,
    /,
    axis: SupportsIndex = 0,
    *,
    dim: SupportsIndex | None = None,
    length: SupportsIndex | None = None,
    reverse: bool = False,
    where: Any = None,
    segments: Any = None,
    offsets: Any = None,
) -> tuple[Any, Any]:
    """Runs `state, ys[t] = step(state, xs[t])` for each t as one kernel; returns (final, ys).

    `initial`, `xs`, the state and y are arrays, or nested tuples, lists, dicts and named tuples of
    them. Gradients reach `xs`, `initial` and the arrays that `step` takes from outside.

    Args:
        step: From (state, x) to (state, y), where y may be None. It is traced, so it cannot branch
            on a value. Dimensions that it never mixes run in parallel.
        initial: The state before the first step. A leaf may be a number, or any array that
            broadcasts to its state.
        xs: What the steps read. Leaves may differ in rank and type, and agree in length.
        axis: Where each leaf of `xs` and `ys` has the time.
        dim: The same as `axis`.
        length: The number of steps. Needed if `xs` is None.
        reverse: Go from the last position to the first. `ys` stay in place.
        where: Bools along the axis, or with the dimensions up to and including it. A false
            position leaves the state as it is, and gives y = 0.
        segments: Integer ids, shaped as `where` is. The state restarts from `initial` wherever the
            id changes, and `final` is the last segment's.
        offsets: The same boundaries as a 1-D array [0, ..., n]. Each leaf of `final` then has an
            entry for each segment at `axis`, and `initial` is shaped likewise or is a number.
    """
    return call.scan(Given(step, initial, xs, axis, dim, length, reverse, where, segments, offsets))
