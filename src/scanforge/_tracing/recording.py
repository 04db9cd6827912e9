"""Traces a user's `combine`, and checks what it returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from scanforge._dtypes import BOOL
from scanforge._engine.arrays import CPU, Array, Device, Scalar
from scanforge._layout import broadcasts_to
from scanforge._tracing.dialect import Dialect
from scanforge._tracing.tracer import Graph, Leaf, StandIn, Trace, trace
from scanforge._tracing.type_rules import outranks

# Makes the kind of tuple that `xs` is. None stands for a lone array.
Pack = Callable[[Iterable[Any]], tuple[Any, ...]]


def record(
    combine: Callable[..., Any],
    slots: Sequence[Leaf],
    pack: Pack | None,
    dialect: Dialect,
    device: Device = CPU,
) -> tuple[Graph, list[Array | Scalar]]:
    """As `trace`. The arguments are the earlier slots, then the later ones."""
    count = len(slots)

    def flat_combine(xs: list[Any]) -> Sequence[object]:
        returned = combine(pack(xs[:count]), pack(xs[count:])) if pack else combine(*xs)
        return unpack(returned, count, pack is not None)

    def fitted(record: Trace, index: int, value: Any) -> Any:
        return _fitted(record, value, slots[index], "xs" if pack is None else f"xs[{index}]")

    return trace(flat_combine, [*slots, *slots], dialect.of_combines, "combine", device, fitted)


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
        got = "one value" if hasattr(returned, "shape") else f"a {type(returned).__name__}"
    wanted = f"a tuple of {count}, like xs" if is_tuple else "one value, since xs is one array"
    raise TypeError(f"combine must return {wanted}, but returned {got}")


def _fitted(record: Trace, value: Any, slot: Leaf, name: str) -> Any:
    """`value` with its slot's type and shape."""
    term = record.term(value)
    if outranks(term.dtype, slot.dtype):
        got = term.dtype.kind if term.weak and not isinstance(value, StandIn) else term.dtype
        is_bool = slot.dtype is BOOL
        advice = (
            "take .real" if slot.dtype.is_inexact else "compare" if is_bool else "divide with //"
        )
        raise TypeError(
            f"combine returned {got} for {name}, which is {slot.dtype}; "
            f"pass a dtype that holds the result, or {advice}"
        )
    # An array from outside may differ between lines, and then gives it their dimensions.
    shape = term.shape[: max(len(term.shape) - len(slot.shape), 0)] + slot.shape
    if term.shape != shape and not broadcasts_to(term.shape, shape):
        raise TypeError(
            f"combine returned the shape {term.shape} for {name}, whose elements have the shape "
            f"{slot.shape}"
        )
    if term.dtype is not slot.dtype or not isinstance(value, StandIn):
        value = record.apply("cast", (value,), (slot.dtype.name,))
    return value if term.shape == shape else record.apply("broadcast_to", (value,), shape)
