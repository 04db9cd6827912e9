"""The CUDA kernels of mamba-ssm."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence

from scanforge._bench.cases import Array, Case
from scanforge._bench.contenders.base import Implementation
from scanforge._bench.contenders.torch_peers import OnTensors, differentiated
from scanforge._bench.devices.base import Call
from scanforge._bench.steps.models import transposed

_CHANNELS_LAST = ("mamba", "selective")


class MambaSsm(OnTensors):
    def implement(self, case: Case) -> Implementation:
        if case.model not in (*_CHANNELS_LAST, "selective-time-last"):
            raise NotImplementedError("only Mamba")
        interface = importlib.import_module("mamba_ssm.ops.selective_scan_interface")
        scan = functools.partial(interface.selective_scan_fn, delta_softplus=case.model != "mamba")
        return differentiated(
            case, functools.partial(transposed, scan) if case.model in _CHANNELS_LAST else scan
        )

    def bind(self, case: Case, inputs: Sequence[Array]) -> Call:
        # It always gets its own memory order, and so is not charged for the copies into that.
        if case.model in _CHANNELS_LAST:
            inputs = [x.mT.contiguous().mT if x.ndim == 3 else x for x in inputs]
        return super().bind(case, inputs)
