"""The Triton kernels of the accelerated-scan package, which want dense arrays with time last."""

from __future__ import annotations

import importlib

import torch

from scanforge._bench.cases import Array, Case
from scanforge._bench.contenders.base import Implementation
from scanforge._bench.contenders.recipes import with_flips
from scanforge._bench.contenders.torch_peers import OnTensors, differentiated

_MODULES = {"float32": "accelerated_scan.scalar", "complex64": "accelerated_scan.complex"}
# Its offsets are 32-bit and count real parts.
_MOST_ELEMENTS = 2**29


class AcceleratedScan(OnTensors):
    def implement(self, case: Case) -> Implementation:
        if case.function != "linear_recurrence" or case.marks or case.dtype not in _MODULES:
            raise NotImplementedError("only recurrences in float32 and complex64")
        if case.elements > _MOST_ELEMENTS:
            raise NotImplementedError("too many elements")
        scan = importlib.import_module(_MODULES[case.dtype]).scan
        axis, is_logarithm = case.axis or 0, case.keywords.get("log_a")

        def time_last(a: Array, b: Array) -> Array:
            a = a.exp() if is_logarithm else a
            a, b = (x.expand(case.shape).movedim(axis, -1).contiguous() for x in (a, b))
            # Every line counts as a batch entry: its launch grid holds only 65535 channels.
            lines = (-1, 1, case.shape[axis])
            h = scan(a.view(lines), b.view(lines))
            return h.view(b.shape).movedim(-1, axis).contiguous()

        return differentiated(case, with_flips(torch, case, time_last))
