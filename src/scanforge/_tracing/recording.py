"""Calls a user's `combine` on stand-ins, and checks what it returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from scanforge._dtypes import BOOL, DType
from scanforge._tracing import refusals
from scanforge._tracing.formula import Formula
from scanforge._tracing.promotion import loses_data
from scanforge._tracing.trace import Trace, Traced, kind_of

# Makes the kind of tuple that `xs` is. None stands for a lone array.
Pack = Callable[[Iterable[Any]], tuple[Any, ...]]


def record(
    combine: Callable[..., Any], slots: tuple[DType, ...], pack: Pack | None
) -> tuple[Formula, list[tuple[complex, DType]]]:
    """The formula of `combine`, and the values that its constants have now."""
    count, is_tuple = len(slots), pack is not None
    trace = Trace(2 * count)
    inputs = tuple([Traced(trace, number, type) for number, type in enumerate(slots * 2)])
    try:
        returned = combine(pack(inputs[:count]), pack(inputs[count:])) if pack else combine(*inputs)
        results = [
            _fit(trace, value, slot, index if is_tuple else None)
            for index, (value, slot) in enumerate(
                zip(unpack(returned, count, is_tuple), slots, strict=True)
            )
        ]
    except (TypeError, ValueError) as error:
        if library := refusals.library_that_raised(error):
            raise refusals.foreign_call(library) from error
        raise
    finally:
        trace.is_open = False
    return Formula(slots, tuple(trace.steps), tuple(results)), trace.constants


def unpack(returned: object, count: int, is_tuple: bool) -> Sequence[object]:
    if isinstance(returned, (tuple, list)):
        if is_tuple and len(returned) == count:
            return returned
        got = f"a {type(returned).__name__} of {len(returned)}"
    elif returned is None:
        got = "None"
    elif not is_tuple:
        return (returned,)
    else:
        got = "one value" if isinstance(returned, Traced) else f"a {type(returned).__name__}"
    wanted = f"a tuple of {count}, like xs" if is_tuple else "one value, since xs is one array"
    raise TypeError(f"combine must return {wanted}, but returned {got}")


def _fit(trace: Trace, value: object, slot: DType, index: int | None) -> int:
    """The number of `value` cast to its slot's type."""
    kind = kind_of(value)
    if kind is not slot and loses_data(kind, slot):
        got = kind.name if isinstance(kind, DType) else kind.__name__
        array = "xs" if index is None else f"xs[{index}]"
        advice = (
            "take .real" if slot.is_inexact else "compare" if slot is BOOL else "divide with //"
        )
        raise TypeError(
            f"combine returned {got} for {array}, which is {slot}; "
            f"pass a dtype that holds the result, or {advice}"
        )
    return trace.typed(value, slot)._number
