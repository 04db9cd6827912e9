"""Finds an array's adapter. NumPy's is here, since lists and numbers are read through it."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from scanforge import _first_use
from scanforge._adapters.base import Adapter
from scanforge._adapters.numpy_arrays import NUMPY

__all__ = ["NUMPY", "adapter_of", "imported_adapters", "register"]

_registered: list[tuple[str, Callable[[Any], Any], str]] = []
_by_type: dict[type, Adapter | None] = {np.ndarray: NUMPY}


def register(library: str, array_types: Callable[[Any], Any], module: str) -> None:
    """`module` holds the `ADAPTER` for the types that `array_types` finds in `library`."""
    _registered.append((library, array_types, module))


def adapter_of(value: object) -> Adapter | None:
    """The adapter for this array, or None for anything else."""
    try:
        return _by_type[type(value)]
    except KeyError:
        return _by_type.setdefault(type(value), _find(type(value)))


def _find(kind: type) -> Adapter | None:
    if issubclass(kind, np.ndarray):
        return NUMPY
    for library, array_types, module in _registered:
        imported = sys.modules.get(library)
        if imported and issubclass(kind, array_types(imported)):
            return _loaded(module)
    return None


def imported_adapters() -> Iterator[Adapter]:
    yield NUMPY
    yield from (_loaded(module) for library, _, module in _registered if sys.modules.get(library))


def _loaded(module: str) -> Adapter:
    with _first_use.lock:
        adapter: Adapter = importlib.import_module(module).ADAPTER
    return adapter
