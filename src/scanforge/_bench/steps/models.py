"""What is timed: each example's function, and the arrays that it gets."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import scanforge
from scanforge import math
from scanforge._bench.cases import Array, Case, Shape
from scanforge._bench.devices.base import Device
from scanforge._bench.steps import inputs
from scanforge._bench.steps.sources import example

Function = Callable[..., Array]


class Model(NamedTuple):
    file: str
    inputs: Callable[[inputs.Draw], list[Array]]
    # From the example's module and the inputs to one result, through `sf.scan`.
    in_order: Function
    # What scanforge runs instead, and the public function that is then timed.
    ours: Function | None = None
    function: str = "scan"
    # The inputs without a gradient. A covariance's is not unique, as it is symmetric.
    fixed: tuple[int, ...] = ()
    # From the case's shape. None for a result without a gradient.
    cotangent_shape: Callable[[Shape], Shape] | None = tuple


def transposed(function: Function, *arrays: Array) -> Array:
    """`function` on views in which time and channels have changed places."""
    return function(*(x.mT if x.ndim == 3 else x for x in arrays)).mT


def _around_mamba(module: Any, *arrays: Array) -> Array:
    """The selective scan with channels last, from its core."""
    u, delta, A, B, C, D, z, bias = arrays
    wide_u, wide_z = math.astype(u, D.dtype), math.astype(z, D.dtype)
    _, core = module.mamba(wide_u, math.softplus(delta + bias), A, B, C)
    return math.astype((core + D * wide_u) * math.silu(wide_z), u.dtype)


_selective_scan = functools.partial(scanforge.selective_scan, delta_softplus=True)


def _layer(name: str, **fields: Any) -> Model:
    """An example whose file, function and inputs have one name."""
    return Model(name, getattr(inputs, name), lambda m, *x: getattr(m, name)(*x)[1], **fields)


def _packed(name: str) -> Model:
    def run(module: Any, *arrays: Array) -> Array:
        return getattr(module, name)(*arrays[:-1], offsets=arrays[-1])[1]

    return Model(name, inputs.packed(getattr(inputs, name)), run, fixed=(-1,))


def _parallel(model: Model, ours: Function) -> Model:
    return model._replace(ours=ours, function="associative_scan")


_HMM = Model("hidden_markov", inputs.hidden_markov, lambda m, *x: m.log_likelihoods(*x))
_VITERBI = _HMM._replace(in_order=lambda m, *x: m.viterbi(*x), cotangent_shape=None)
_KALMAN = Model(
    "kalman",
    inputs.kalman,
    lambda m, *x: m.kalman(*x)[0],
    fixed=(2, 4, 6),
    cotangent_shape=lambda shape: (*shape, 4, 1),
)

MODELS = {
    "min-gru": _layer("min_gru"),
    "min-gru-packed": _packed("min_gru"),
    "rg-lru": _layer("rg_lru"),
    "rg-lru-packed": _packed("rg_lru"),
    "sru": _layer("sru"),
    "mamba": _layer("mamba"),
    "selective": Model(
        "mamba",
        inputs.selective_scan,
        _around_mamba,
        lambda _, *x: transposed(_selective_scan, *x),
        "selective_scan",
    ),
    "selective-time-last": Model(
        "mamba",
        inputs.time_last,
        lambda m, *x: transposed(functools.partial(_around_mamba, m), *x),
        lambda _, *x: _selective_scan(*x),
        "selective_scan",
        cotangent_shape=lambda shape: (shape[0], shape[2], shape[1]),
    ),
    "rwkv4": _layer("rwkv4"),
    "delta-rule": _layer("delta_rule", cotangent_shape=inputs.in_heads),
    "spiking": _layer("spiking_neuron"),
    "envelope": _layer("envelope"),
    "all-pole": _layer("all_pole"),
    "hmm": _HMM,
    "hmm-parallel": _parallel(_HMM, lambda m, *x: m.parallel_log_likelihoods(*x)),
    "viterbi": _VITERBI,
    "viterbi-parallel": _parallel(_VITERBI, lambda m, *x: m.parallel_viterbi(*x)),
    "kalman": _KALMAN,
    "kalman-parallel": _parallel(_KALMAN, lambda m, *x: m.parallel_kalman(*x)[0]),
}


def inputs_of(device: Device, case: Case) -> list[Array]:
    """The arguments, and then any cotangent."""
    model, draw = MODELS[case.model], inputs.Draw(device, case)
    arrays = model.inputs(draw)
    if model.cotangent_shape and case.method in ("gradient", "startup"):
        arrays.append(draw.sequence(model.cotangent_shape(case.shape)))
    return arrays


def learned(case: Case, count: int) -> list[int]:
    """Which of so many arguments get a gradient."""
    fixed = {place % count for place in MODELS[case.model].fixed}
    return [place for place in range(count) if place not in fixed]


def our_call(case: Case) -> Function:
    model = MODELS[case.model]
    return functools.partial(model.ours or model.in_order, example(model.file))


def in_loop(case: Case, scan: Function, cumsum: Function) -> Function:
    """The example with another library's functions in place of scanforge's."""
    model = MODELS[case.model]
    return functools.partial(model.in_order, example(model.file, scan=scan, cumsum=cumsum))
