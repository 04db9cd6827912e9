"""The `fused_recurrent` Triton kernels of flash-linear-attention."""

from __future__ import annotations

import importlib

import torch

from scanforge._bench.cases import Array, Case
from scanforge._bench.contenders.base import Implementation
from scanforge._bench.contenders.torch_peers import OnTensors, differentiated
from scanforge._bench.steps.linear import GATED, gated


class Fla(OnTensors):
    def implement(self, case: Case) -> Implementation:
        if case.model in GATED:
            return differentiated(case, gated(case, _hgrn))
        if case.model not in _OTHERS:
            raise NotImplementedError("no such kernel")
        return differentiated(case, _OTHERS[case.model])


def _kernel(name: str) -> Implementation:
    kernel: Implementation = getattr(
        importlib.import_module(f"fla.ops.{name}"), f"fused_recurrent_{name}"
    )
    return kernel


def _hgrn(log_a: Array, b: Array, offsets: Array | None) -> Array:
    if offsets is None:
        return _kernel("hgrn")(b, log_a)[0]
    return _kernel("hgrn")(b[None], log_a[None], cu_seqlens=offsets)[0][0]


def _rwkv4(keys: Array, values: Array, decay: Array, bonus: Array) -> Array:
    state = keys.new_zeros(len(keys), 3, 1, keys.shape[2])
    state[:, 2] = torch.finfo(keys.dtype).min / 2
    return _kernel("rwkv4")(decay, bonus, keys, values, state)[0]


def _delta_rule(*arrays: Array) -> Array:
    return _kernel("delta_rule")(*arrays, scale=1.0)[0]


_OTHERS: dict[str, Implementation] = {"rwkv4": _rwkv4, "delta-rule": _delta_rule}
