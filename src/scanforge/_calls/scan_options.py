"""Checks of the options that every scan takes."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from scanforge._adapters.base import Adapter
from scanforge._calls.arguments import integer
from scanforge._dtypes import BY_NAME, DType, Kind, at_least_float32
from scanforge._layout import Shape

EVERY_KIND: Collection[Kind] = ("bool", "int", "uint", "float", "complex")
REAL_KINDS: Collection[Kind] = ("bool", "int", "uint", "float")
INEXACT_KINDS: Collection[Kind] = ("float", "complex")


def given_axis(axis: Any, dim: Any) -> int | None:
    if dim is None:
        return None if axis is None else integer(axis, "axis")
    if axis is not None:
        raise TypeError(f"axis={axis!r} and dim={dim!r} are the same argument; give only one")
    return integer(dim, "dim")


def axis_within(name: str, axis: int | None, shape: Shape) -> int | None:
    """From the front. None flattens, as a 0-d array always needs."""
    if axis is None:
        return 0 if len(shape) == 1 else None
    rank = max(len(shape), 1)
    if not -rank <= axis < rank:
        raise np.exceptions.AxisError(axis, len(shape), name)
    return axis % rank if shape else None


def require_axis(name: str, axis: int | None, shape: Shape) -> None:
    if axis is None and len(shape) > 1:
        raise ValueError(
            f"axis is None, but {name} does not flatten arrays of shape {shape}; "
            "pass the axis to run along, such as axis=1 for [batch, time, channel]"
        )


def check_combination(
    exclusive: bool, include_initial: bool, return_final: bool, segments: Any, offsets: Any
) -> None:
    if exclusive and include_initial:
        raise ValueError(
            "exclusive and include_initial cannot both be set; "
            "include_initial alone gives the exclusive scan and then the total"
        )
    if segments is not None and offsets is not None:
        raise ValueError("segments and offsets both give the boundaries; pass only one")
    if include_initial and not (segments is None and offsets is None):
        raise ValueError(
            f"include_initial cannot be used with {'offsets' if segments is None else 'segments'}; "
            "use exclusive, with offsets and return_final for each segment's total"
        )
    if return_final and segments is not None:
        raise ValueError(
            "return_final cannot be used with segments, whose number is not known; "
            "pass the boundaries as offsets instead"
        )


def named_type(function: str, adapter: Adapter, dtype: object) -> DType:
    chosen = adapter.to_dtype(dtype)
    if chosen is None:
        raise TypeError(
            f"dtype must be a {adapter.name} dtype or its name, such as 'float32', "
            f"that {function} supports, not {dtype!r}"
        )
    return chosen


def check_types(
    function: str,
    kinds: Collection[Kind],
    name: str,
    source: DType,
    result: DType,
    narrow_kind: Kind | None = None,
) -> None:
    """That the input called `name` can be cast to `result`, and that `function` has that type.

    With a `narrow_kind` it reads every type, and has results in all the types of that kind.
    """

    def gives(dtype: DType) -> bool:
        # Libraries disagree on how to round to a minifloat.
        is_castable = dtype is source or not dtype.is_minifloat
        is_narrow = dtype.kind == narrow_kind and is_castable
        return dtype.kind in kinds and (dtype.is_ordinary or is_narrow)

    wide = at_least_float32(source)
    if not (source.is_ordinary or narrow_kind):
        raise TypeError(
            f"{name} has dtype {source}, which {function} does not take; cast it to {wide}"
        )
    if source.kind == "complex" and "complex" not in kinds:
        raise TypeError(
            f"{name} has dtype {source}, but {function} needs numbers that have an order; "
            f"pass {name}.real or abs({name})"
        )
    if result is source and source.is_minifloat and not gives(result):
        raise TypeError(
            f"{name} has dtype {source}, which is too narrow for the results of {function}; "
            f"pass a wider dtype, such as dtype='{wide}'"
        )
    if not gives(result):
        allowed = [key for key, type in BY_NAME.items() if gives(type)]
        raise TypeError(f"dtype is {result}, but {function} gives one of {', '.join(allowed)}")
    if source.kind == "complex" and result.kind != "complex":
        raise TypeError(
            f"dtype is {result}, which would drop the imaginary part of {source} {name}; "
            f"pass {name}.real, or a complex dtype"
        )
