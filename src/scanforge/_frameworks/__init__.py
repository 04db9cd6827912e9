"""One adapter for each array library. None is imported before one of its arrays is seen."""

from __future__ import annotations

import sys

import numpy as np

from scanforge._frameworks.base import Framework
from scanforge._frameworks.numpy_arrays import NUMPY

__all__ = ["NUMPY", "framework_of"]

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
    torch = sys.modules.get("torch")
    if torch and issubclass(kind, torch.Tensor):
        from scanforge._frameworks.torch_tensors import TORCH

        return TORCH
    return None
