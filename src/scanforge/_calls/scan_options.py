"""Checks of the options that every scan takes."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from scanforge._adapters.base import Adapter
from scanforge._calls.arguments import integer
from scanforge._dtypes import BY_NAME, DType, Kind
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
    function: str, kinds: Collection[Kind], name: str, source: DType, result: DType
) -> None:
    """That the input called `name` can be cast to `result`, and that `function` has that type."""
    if source.is_float8:
        raise TypeError(
            f"{name} has dtype {source}, which {function} does not take; cast it to float32"
        )
    if source.kind == "complex" and "complex" not in kinds:
        raise TypeError(
            f"{name} has dtype {source}, but {function} needs numbers that have an order; "
            f"pass {name}.real or abs({name})"
        )
    if result.is_float8 or result.kind not in kinds:
        allowed = [
            key for key, type in BY_NAME.items() if type.kind in kinds and not type.is_float8
        ]
        raise TypeError(f"dtype is {result}, but {function} gives one of {', '.join(allowed)}")
    if source.kind == "complex" and result.kind != "complex":
        raise TypeError(
            f"dtype is {result}, which would drop the imaginary part of {source} {name}; "
            f"pass {name}.real, or a complex dtype"
        )
