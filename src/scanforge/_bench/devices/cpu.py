"""NumPy arrays and the wall clock."""

from __future__ import annotations

import importlib
import time

import ml_dtypes  # noqa: F401  (teaches NumPy the names of the narrow floats)
import numpy as np

from scanforge._bench.cases import Array
from scanforge._bench.devices.base import Call, Device, Stopwatch
from scanforge._dtypes import BY_NAME, DType
from scanforge._engine.elementwise import copy
from scanforge._frameworks import framework_of

_WIDEST = {"float": np.float64, "complex": np.complex128}


class Cpu(Device):
    name = "cpu"
    xp = np
    default_budget = 0.2

    def __init__(self) -> None:
        # On NumPy's single thread, checking would take longer than all the timing.
        try:
            self.wide_xp = importlib.import_module("torch")
        except ImportError:
            self.wide_xp = np

    def normal(self, count: int) -> Array:
        return np.random.default_rng(0).standard_normal(count, dtype=np.float32)

    def cast(self, array: Array, dtype: DType) -> Array:
        return array.astype(dtype.name, copy=False)

    def widen(self, array: Array) -> Array:
        widest = _WIDEST.get(BY_NAME[array.dtype.name].kind, np.int64)
        return self.wide_xp.asarray(np.array(array, widest, order="C"))

    def copier(self, size: int) -> Call:
        # Not zeros: all their pages would be one page, which stays in the cache.
        source = np.ones(-(-size // 4), np.float32)
        framework = framework_of(source)
        assert framework is not None
        return lambda: copy(source, framework.describe(source, "source"))

    def stopwatch(self, call: Call) -> Stopwatch:
        def run() -> float:
            start = time.perf_counter()
            result = call()
            elapsed = time.perf_counter() - start
            del result  # only now: freeing it is no part of the call
            return elapsed

        return run

    def wait(self) -> None:
        pass

    def peak_bytes(self, call: Call) -> None:
        return None

    def free_memory(self) -> None:
        pass
