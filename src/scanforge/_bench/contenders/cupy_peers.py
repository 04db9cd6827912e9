"""CuPy, and the CUB that it ships. Both use the default stream, as PyTorch and its events do."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import cupy
import numpy as np

from scanforge._bench.cases import Array, Case
from scanforge._bench.contenders.base import Contender, Implementation, sum_type
from scanforge._bench.contenders.ours import public_call
from scanforge._bench.contenders.recipes import spell, with_flips

# CUPY_CUB_CUMSUM. Where the name can be found depends on the Cython that built CuPy.
_CUB_INCLUSIVE_SUM = 5
_CUB_TYPES = ("float16", "float32", "float64", "complex64", "complex128", "int64", "uint64")


class CuPy(Contender):
    def implement(self, case: Case) -> Implementation:
        # Without an axis CuPy takes its much faster path through CUB.
        axis = case.axis if len(case.shape) > 1 else None
        scans = {
            name: functools.partial(getattr(cupy, name), axis=axis, dtype=np.dtype(sum_type(case)))
            for name in ("cumsum", "cumprod")
        }
        return with_flips(cupy, case, spell(cupy, case, **scans))

    def adopt(self, array: Array) -> Array:
        return cupy.from_dlpack(array)

    def hand_back(self, result: Array) -> Array:
        return self.device.xp.from_dlpack(cupy.ascontiguousarray(result))

    def prepare(self, case: Case, inputs: Sequence[Array]) -> None:
        try:
            self.hand_back(self.bind(case, inputs)())
        finally:
            cupy.get_default_memory_pool().free_all_blocks()


class ScanforgeOnCuPy(CuPy):
    def implement(self, case: Case) -> Implementation:
        return public_call(case)


class Cub(CuPy):
    """`cub::DeviceScan::InclusiveSum`, which CuPy only runs in place: the same bytes move."""

    def implement(self, case: Case) -> Implementation:
        is_flat_sum = case.function == "cumsum" and len(case.shape) == 1 and not case.options
        if not is_flat_sum or case.variant or case.dtype not in _CUB_TYPES:
            raise NotImplementedError("only sums one whole line, in its own type")
        from cupy.cuda import cub

        return lambda x: cub.device_scan(x, _CUB_INCLUSIVE_SUM)

    def adopt(self, array: Array) -> Array:
        return super().adopt(array.clone())
