"""The examples that are first-order recurrences, with their gates computed outside, by PyTorch."""

from __future__ import annotations

import torch
from torch.nn import functional

import scanforge
from scanforge._bench.cases import Array, Case
from scanforge._bench.steps.models import Function

# Its states would take tens of gigabytes.
_MOST_MAMBA_ELEMENTS = 2**25


def _min_gru(gate: Array, candidate: Array) -> tuple[Array, Array]:
    return functional.logsigmoid(-gate), gate.sigmoid() * candidate


def _rg_lru(
    x: Array, input_gate: Array, recurrence_gate: Array, rate: Array
) -> tuple[Array, Array]:
    log_a = (-8 * functional.softplus(rate)).to(x.dtype) * recurrence_gate.sigmoid()
    return log_a, (-torch.expm1(2 * log_a)).sqrt() * input_gate.sigmoid() * x


GATED: dict[str, Function] = {
    "min-gru": _min_gru,
    "min-gru-packed": _min_gru,
    "rg-lru": _rg_lru,
    "rg-lru-packed": _rg_lru,
}


def gated(case: Case, recurrence: Function) -> Function:
    """`recurrence` takes the gates' logarithms, the terms, and offsets or None."""
    gates = GATED[case.model]
    if case.model.endswith("packed"):
        return lambda *arrays: recurrence(*gates(*arrays[:-1]), arrays[-1])
    return lambda *arrays: recurrence(*gates(*arrays), None)


def from_linear_recurrence(case: Case) -> Function:
    if case.model in GATED:
        return gated(case, _recurrence)
    if case.model == "mamba" and case.elements <= _MOST_MAMBA_ELEMENTS:
        return _mamba
    raise NotImplementedError("no first-order recurrence, or too large a one")


def _recurrence(log_a: Array, b: Array, offsets: Array | None) -> Array:
    return scanforge.linear_recurrence(log_a, b, b.ndim - 2, log_a=True, offsets=offsets)


def _mamba(u: Array, delta: Array, A: Array, B: Array, C: Array) -> Array:
    terms = (delta * u)[..., None] * B[:, :, None]
    h = scanforge.linear_recurrence(delta[..., None] * A, terms.float(), 1, log_a=True)
    return (h @ C[..., None].float())[..., 0].to(u.dtype)
