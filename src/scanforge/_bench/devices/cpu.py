"""NumPy arrays and the wall clock."""

from __future__ import annotations

import importlib
import time

import ml_dtypes  # noqa: F401  (teaches NumPy the names of the narrow floats)
import numpy as np

from scanforge import _platform
from scanforge._adapters import NUMPY
from scanforge._bench.cases import Array
from scanforge._bench.devices.base import Call, Device, Stopwatch
from scanforge._dtypes import BY_NAME, DType
from scanforge._engine.elementwise import copy

_WIDEST = {"float": np.float64, "complex": np.complex128}
# On all its threads.
_TORCH_WIDENS = ("float16", "float32", "float64", "complex64", "complex128", "int64")
# Every seed reads the same noise, each from this much further on.
_SEED_STRIDE = 1009


class Cpu(Device):
    name = "cpu"
    xp = np
    default_budget = 0.2

    def __init__(self) -> None:
        self._generator = np.random.default_rng(0)
        self._noise = np.empty(0, np.float32)
        # On NumPy's single thread, checking would take longer than all the timing.
        try:
            self.wide_xp = importlib.import_module("torch")
        except ImportError:
            self.wide_xp = np

    def normal(self, count: int, seed: int) -> Array:
        # Drawing takes ten times as long as copying.
        start = seed * _SEED_STRIDE
        if (missing := start + count - len(self._noise)) > 0:
            drawn = self._generator.standard_normal(missing, dtype=np.float32)
            self._noise = np.concatenate([self._noise, drawn])
        return self._noise[start : start + count].copy()

    def arange(self, count: int) -> Array:
        return np.arange(count, dtype=np.int64)

    def from_host(self, array: Array) -> Array:
        return array

    def cast(self, array: Array, dtype: DType) -> Array:
        return array.astype(dtype.name, copy=False)

    def widen(self, array: Array) -> Array:
        widest = _WIDEST.get(BY_NAME[array.dtype.name].kind, np.int64)
        if self.wide_xp is not np and array.dtype in _TORCH_WIDENS and array.flags.c_contiguous:
            return self.wide_xp.from_numpy(array).to(getattr(self.wide_xp, widest.__name__))
        return self.wide_xp.asarray(np.array(array, widest, order="C"))

    def copier(self, size: int) -> Call:
        # Not zeros: all their pages would be one page, which stays in the cache.
        source = np.ones(-(-size // 4), np.float32)
        return lambda: copy(source, NUMPY.describe(source, "source"))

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

    def peak_bytes(self, call: Call) -> int | None:
        return _platform.peak_bytes(call)

    def free_memory(self) -> None:
        pass
