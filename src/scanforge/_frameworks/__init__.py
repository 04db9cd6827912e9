"""One adapter for each array library. None is imported before one of its arrays is seen."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from scanforge import _first_use
from scanforge._frameworks.base import Framework
from scanforge._frameworks.numpy_arrays import NUMPY

__all__ = ["NUMPY", "framework_of"]

# A library, its array types, and the module here that holds its `ADAPTER`.
_ADAPTERS: tuple[tuple[str, Callable[[Any], Any], str], ...] = (
    ("torch", lambda torch: torch.Tensor, "torch_tensors"),
    ("jax", lambda jax: (jax.Array, jax.core.Tracer), "jax_arrays"),
    ("cupy", lambda cupy: cupy.ndarray, "cupy_arrays"),
    ("paddle", lambda paddle: (paddle.Tensor, paddle.pir.Value), "paddle_tensors"),
)

_by_type: dict[type, Framework | None] = {np.ndarray: NUMPY}


def framework_of(value: object) -> Framework | None:
    """The adapter for this array, or None for anything else."""
    try:
        return _by_type[type(value)]
    except KeyError:
        return _by_type.setdefault(type(value), _find(type(value)))


def _find(kind: type) -> Framework | None:
    if issubclass(kind, np.ndarray):
        return NUMPY
    for library, array_types, module in _ADAPTERS:
        imported = sys.modules.get(library)
        if imported and issubclass(kind, array_types(imported)):
            with _first_use.lock:
                adapter: Framework = importlib.import_module(f"{__name__}.{module}").ADAPTER
            return adapter
    return None
