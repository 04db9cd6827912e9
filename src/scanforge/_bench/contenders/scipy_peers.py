"""`scipy.signal.sosfilt`, and `lfilter` for gates that are constant in time."""

from __future__ import annotations

import importlib

import numpy as np

from scanforge._bench.cases import Array, Case
from scanforge._bench.contenders.base import Implementation, Precompiled
from scanforge._bench.contenders.recipes import with_flips


class SciPy(Precompiled):
    def implement(self, case: Case) -> Implementation:
        if case.function == "sosfilt" and case.method != "gradient":
            sosfilt = importlib.import_module("scipy.signal").sosfilt
            return lambda x, sos: sosfilt(sos, x)
        if case.variant not in ("constant gate", "channel gates"):
            raise NotImplementedError("only filters")
        lfilter = importlib.import_module("scipy.signal").lfilter

        def one_filter(a: Array, b: Array) -> Array:
            # Coefficients of another type would widen the whole computation.
            denominator = np.array([1, -a.item()], b.dtype)
            return lfilter(denominator[:1], denominator, b, axis=case.axis)

        def filter_per_channel(a: Array, b: Array) -> Array:
            h = np.empty_like(b)
            for channel, gate in enumerate(a):
                h[..., channel] = one_filter(gate, b[..., channel])
            return h

        is_one_filter = case.variant == "constant gate"
        return with_flips(np, case, one_filter if is_one_filter else filter_per_channel)
