"""What `torch.nn`'s cells, norms and other layers call, for stand-ins."""

from __future__ import annotations

import functools
from typing import Any

import torch

from scanforge._tracing import compounds, errors, functions
from scanforge._tracing.functions import Operand, along
from scanforge._tracing.stand_in import Function


def _linear(input: Operand, weight: Operand, bias: Operand = None) -> Operand:
    operands = input, weight, bias
    product = functions.traced(input, operands) @ functions.traced(weight, operands).t()
    return product if bias is None else product + bias


def _projections(
    x: Operand, h: Operand, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None, *, gates: int
) -> list[tuple[Operand, Operand]]:
    """Of the input and of the state, for each gate."""
    sides = [
        _linear(functions.traced(v, (x, h)), *w) for v, *w in ((x, w_ih, b_ih), (h, w_hh, b_hh))
    ]
    return list(zip(*[side.chunk(gates, -1) for side in sides], strict=True))


def _rnn_cell(activation: str, input: Operand, hx: Operand, *weights: Any) -> Operand:
    ((new, old),) = _projections(input, hx, *weights, gates=1)
    return getattr(new + old, activation)()


def _gru_cell(input: Operand, hx: Operand, *weights: Any) -> Operand:
    reset, update, (new, old) = _projections(input, hx, *weights, gates=3)
    candidate = (new + old * (reset[0] + reset[1]).sigmoid()).tanh()
    return (hx - candidate) * (update[0] + update[1]).sigmoid() + candidate


def _lstm_cell(input: Operand, hx: Any, *weights: Any) -> tuple[Operand, Operand]:
    pairs = _projections(functions.traced(input, hx), hx[0], *weights, gates=4)
    write, keep, candidate, show = (new + old for new, old in pairs)
    cell = keep.sigmoid() * hx[1] + write.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def _last_dimensions(input: Operand, shape: Any) -> list[int]:
    shape = functions.sizes_of(shape)
    if tuple(input.shape[-len(shape) :]) != shape:
        raise errors.InvalidError(
            f"cannot normalize the dimensions {shape} of {tuple(input.shape)}"
        )
    return list(range(-len(shape), 0))


def _layer_norm(
    input: Operand, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Operand:
    x = functions.traced(input, (weight, bias))
    dims = _last_dimensions(x, normalized_shape)
    y = (x - x.mean(dims, True)) * (compounds.var(x, dims, keepdims=True) + eps).rsqrt()
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).to(x.dtype)


def _rms_norm(
    input: Operand, normalized_shape: Any, weight: Any = None, eps: float | None = None
) -> Operand:
    x = functions.traced(input, [weight])
    if eps is None:
        eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
    y = x * ((x * x).mean(_last_dimensions(x, normalized_shape), True) + eps).rsqrt()
    return (y if weight is None else y * weight).to(x.dtype)


def _dropout(input: Operand, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    if training and p:
        raise errors.unsteady()
    return input


def _glu(input: Operand, dim: int = -1) -> Operand:
    value, gate = functions.split(input, 2, dim)
    return value * gate.sigmoid()


def _pad(input: Operand, pad: Any, mode: str = "constant", value: Any = None) -> Operand:
    if mode != "constant":
        raise errors.option("pad", f"mode={mode!r}")
    for count, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        dim, shape = input.ndim - count, input.shape
        first, last = (
            input.new_full((*shape[:dim], max(size, 0), *shape[dim + 1 :]), value or 0)
            for size in (before, after)
        )
        kept = along(input, dim, slice(max(-before, 0), shape[dim] + min(after, 0)))
        input = functions.concatenate([first, kept, last], dim)
    return input


LAYERS: dict[str, Function] = {
    **{f"rnn_{name}_cell": functools.partial(_rnn_cell, name) for name in ("tanh", "relu")},
    "gru_cell": _gru_cell,
    "lstm_cell": _lstm_cell,
    "linear": _linear,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "dropout": _dropout,
    "glu": _glu,
    "pad": _pad,
}
