"""Paddle on the CPU, and scanforge on its tensors."""

from __future__ import annotations

import paddle

from scanforge._bench.cases import Array, Case
from scanforge._bench.contenders.base import Implementation, Precompiled, sum_type
from scanforge._bench.contenders.ours import public_call


class Paddle(Precompiled):
    def implement(self, case: Case) -> Implementation:
        if case.suite != "libraries" or case.function not in ("cumsum", "logcumsumexp"):
            raise NotImplementedError("only a host for scanforge's own two main scans")
        scan, dtype = getattr(paddle, case.function), sum_type(case)
        return lambda x: scan(x, case.axis, dtype=dtype)

    def adopt(self, array: Array) -> Array:
        return paddle.to_tensor(array, place="cpu")

    def hand_back(self, result: Array) -> Array:
        return result.numpy()


class ScanforgeOnPaddle(Paddle):
    def implement(self, case: Case) -> Implementation:
        return public_call(case)
