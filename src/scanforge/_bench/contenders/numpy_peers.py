"""NumPy."""

from __future__ import annotations

import functools

import numpy as np

from scanforge._bench.cases import Case
from scanforge._bench.contenders.base import Contender, Implementation, spell, sum_type, with_flips


class NumPy(Contender):
    def implement(self, case: Case) -> Implementation:
        forward = spell(
            np,
            case,
            cumsum=functools.partial(np.cumsum, axis=case.axis, dtype=np.dtype(sum_type(case))),
            logcumsumexp=functools.partial(np.logaddexp.accumulate, axis=case.axis or 0),
        )
        return with_flips(np, case, forward)
