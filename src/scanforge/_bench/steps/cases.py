"""The shapes on which the examples run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from scanforge._bench.cases import Case, Shape, shrunk
from scanforge._bench.devices import DEFAULT_SIZES
from scanforge._bench.steps.models import MODELS

HOST_CALL = "mamba-host"
_LAYER = (8, 2048, 2560)
_MAMBA: dict[str, Shape] = {
    "": (8, 2048, 1536),
    "-wide": (4, 4096, 4096),
    "-single": (1, 8192, 2048),
}
# For each model, the shapes by the ending of their names: [batch, time] and any channels.
_ON_A_GPU: dict[str, dict[str, Shape]] = {
    "min-gru": {"": _LAYER, "-single": (1, 8192, 2560)},
    **{name: {"": (16384, 2560)} for name in ("min-gru-packed", "rg-lru-packed")},
    **{name: {"": _LAYER} for name in ("rg-lru", "sru", "rwkv4", "spiking")},
    **dict.fromkeys(("mamba", "selective", "selective-time-last"), _MAMBA),
    "delta-rule": {"": (8, 2048, 512)},
    **{name: {"": (256, 4096)} for name in ("envelope", "all-pole")},
    **{name: {"": (256, 1024)} for name in ("hmm", "viterbi", "kalman")},
    **{f"{name}-parallel": {"": (4, 2048)} for name in ("hmm", "viterbi", "kalman")},
}
_SMALL_LAYER: dict[str, Shape] = {"": (1, 2048, 768), "-one-lane": (1, 32768, 1)}
_ON_A_CPU: dict[str, dict[str, Shape]] = {
    **dict.fromkeys(("min-gru", "rg-lru", "sru", "rwkv4", "spiking", "mamba"), _SMALL_LAYER),
    **{name: {"": (2048, 768)} for name in ("min-gru-packed", "rg-lru-packed")},
    **{name: {"": (1, 2048, 768)} for name in ("selective", "selective-time-last")},
    "delta-rule": {"": (1, 2048, 256)},
    **{name: {"": (64, 4096), "-one-lane": (1, 32768)} for name in ("envelope", "all-pole")},
    **{name: {"": (64, 1024), "-one-lane": (1, 8192)} for name in ("hmm", "viterbi", "kalman")},
    **{f"{name}-parallel": {"": (1, 8192)} for name in ("hmm", "viterbi", "kalman")},
}
_NEVER_NARROW = ("envelope", "all-pole", "hmm", "viterbi", "kalman")


def steps(size: int) -> Iterator[Case]:
    """From a GPU's default size on, its shapes; and the layers are then in bfloat16."""
    is_large = size >= DEFAULT_SIZES["cuda"]
    for name, model in MODELS.items():
        dtype = "bfloat16" if is_large and not name.startswith(_NEVER_NARROW) else "float32"
        for ending, shape in (_ON_A_GPU if is_large else _ON_A_CPU)[name].items():
            case = Case(
                "steps",
                model.function,
                dtype,
                name + ending,
                shrunk(shape, 2**size),
                method="gradient" if model.cotangent_shape else "throughput",
                model=name,
            )
            yield case
            if case.name == "mamba":
                yield replace(case, name="mamba-forward", method="throughput")
                yield replace(case, name=HOST_CALL, shape=(1, 8, 16), method="latency")


def first_steps(size: int) -> Iterator[Case]:
    for case in steps(size):
        if case.name == case.model:
            yield replace(case, suite="first-steps", method="startup")
