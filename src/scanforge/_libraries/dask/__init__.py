"""The public functions on Dask arrays: they check a call as usual, and then build a graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from scanforge._calls.call import DEFINITIONS
from scanforge._calls.loop.arguments import Given
from scanforge._libraries.dask import ieee, loop, scans
from scanforge._libraries.dask.planning import as_configured, as_graphs

__all__ = ["lazily"]


def lazily(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name}() {error}") from None
    bound.apply_defaults()
    if name == "scan":
        return loop.scan(Given(**bound.arguments))
    given = {key: as_graphs(value) for key, value in bound.arguments.items()}
    if given.get("out") is not None:
        raise TypeError(
            "out cannot be used with Dask arrays, whose results are lazy; "
            "write the result with dask.array.store(result, target)"
        )
    if name in DEFINITIONS:
        return as_configured(DEFINITIONS[name].run(given, scans.scan))
    if name == "all_finite":
        return ieee.all_finite(given["arrays"])
    return as_configured(ieee.elementwise(function, given))
