"""With `array.query-planning`, Dask's arrays are expressions. The code here works on graphs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dask.array as da
from dask.array.core import Array as GraphArray
from dask.core import flatten
from dask.utils import key_split


def lazy_types() -> tuple[type, ...]:
    return GraphArray, da.Array


def as_graphs(value: Any) -> Any:
    """An argument, with each expression in it lowered to its graph."""
    return value if da.Array is GraphArray else _mapped(_lowered, da.Array, value)


def as_configured(value: Any) -> Any:
    """A result, with arrays of the class that `dask.array` itself returns."""
    return value if da.Array is GraphArray else _mapped(_wrapped, GraphArray, value)


def _mapped(function: Callable[[Any], Any], kind: type, value: Any) -> Any:
    if isinstance(value, list | tuple):
        members = (_mapped(function, kind, member) for member in value)
        return getattr(value, "_make", type(value))(members)
    return function(value) if isinstance(value, kind) else value


def _lowered(array: Any) -> Any:
    name = next(flatten(array.__dask_keys__()))[0]
    return GraphArray(dict(array.__dask_graph__()), name, array.chunks, meta=array._meta)


def _wrapped(array: Any) -> Any:
    from dask.array._array_expr._collection import from_graph

    keys = list(flatten(array.__dask_keys__()))
    return from_graph(dict(array.dask), array._meta, array.chunks, keys, key_split(array.name))
