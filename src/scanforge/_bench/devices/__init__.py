"""Where the benchmark runs."""

from __future__ import annotations

import importlib

from scanforge._bench.devices.base import Device
from scanforge._dtypes import BY_NAME
from scanforge._engine.scalars import numpy_has

# A grid array has 2^size elements.
DEFAULT_SIZES = {"cpu": 24, "cuda": 26}


def open_device(name: str) -> Device:
    if name == "cuda":
        from scanforge._bench.devices.cuda import Cuda

        return Cuda()
    from scanforge._bench.devices.cpu import Cpu

    return Cpu()


def has_type(device: str, dtype: str) -> bool:
    """Whether the library that makes the device's inputs has that type."""
    if device == "cuda":
        return hasattr(importlib.import_module("torch"), dtype)
    return numpy_has(BY_NAME[dtype])
