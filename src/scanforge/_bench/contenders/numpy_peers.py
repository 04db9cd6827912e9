"""NumPy."""

from __future__ import annotations

import functools

import numpy as np

from scanforge._bench.cases import Array, Case
from scanforge._bench.contenders.base import Implementation, Precompiled, sum_type
from scanforge._bench.contenders.recipes import refuse_indices, spell, with_flips

# Nobody would write the loop over time for steps that are narrower than this.
_NARROWEST_STEP = 128


class NumPy(Precompiled):
    def implement(self, case: Case) -> Implementation:
        refuse_indices(case)
        axis, dtype = case.axis or 0, np.dtype(sum_type(case))
        scans: dict[str, Implementation] = {
            "cumsum": functools.partial(np.cumsum, axis=axis, dtype=dtype),
            "cumprod": functools.partial(np.cumprod, axis=axis, dtype=dtype),
            "logcumsumexp": functools.partial(np.logaddexp.accumulate, axis=axis),
            "cummax": functools.partial(np.maximum.accumulate, axis=axis),
            "cummin": functools.partial(np.minimum.accumulate, axis=axis),
        }
        if axis < len(case.shape) - 1 and case.elements >= _NARROWEST_STEP * case.shape[axis]:
            scans["linear_recurrence"] = functools.partial(_loop_over_time, axis=axis)
        return with_flips(np, case, spell(np, case, **scans))


def _loop_over_time(a: Array, b: Array, axis: int) -> Array:
    h = np.empty_like(b)
    state = 0
    steps = (np.moveaxis(array, axis, 0) for array in (np.broadcast_to(a, b.shape), b, h))
    for gate, term, output in zip(*steps, strict=True):
        state = np.add(gate * state, term, out=output)
    return h
