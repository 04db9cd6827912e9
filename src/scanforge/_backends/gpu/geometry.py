"""The sizes and strides of one launch. Kernels take them as arguments, so none is compiled in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scanforge._expr.program import Storage
from scanforge._layout import Dim

VECTOR_BYTES = 16
# The dimensions that a tile spans. The others are called batch0, batch1 and so on.
STACK, AXIS, LANE = "stack", "axis", "lane"


class Geometry(NamedTuple):
    dims: Mapping[str, Dim]
    # How many values each index takes that a program derives from its number, and the like.
    counts: Mapping[str, int]


class Access(NamedTuple):
    """What the compiler may assume about an operand's strides."""

    # The tile dimension along which elements are adjacent, if any.
    contiguous: str | None = None
    # How many of them form an aligned vector.
    vector: int = 1
    # Whether a scan's input is the same all along each line.
    steady: bool = False


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def batch_names(rank: int) -> list[str]:
    return [f"batch{d}" for d in range(rank)]


def name_batch(batch: Sequence[Dim]) -> dict[str, Dim]:
    return dict(zip(batch_names(len(batch)), batch, strict=True))


def take_largest(dims: Sequence[Dim], operands: int) -> tuple[Dim, list[Dim]]:
    """The longest dimension, or one of size 1 if there is none, and the others."""
    rest = list(dims)
    if not rest:
        return Dim(1, (0,) * operands), rest
    return rest.pop(max(range(len(rest)), key=lambda d: (rest[d].size, d))), rest


def classify(
    operand: int,
    storage: Storage,
    dims: Mapping[str, Dim],
    extents: Mapping[str, int],
    vector: int,
) -> Access:
    """How a tile of these extents reaches an operand whose address is a multiple of 16."""
    strides = {name: dim.strides[operand] for name, dim in dims.items() if dim.size > 1}
    for name in reversed(list(extents)):
        if extents[name] > 1 and strides.get(name) == storage.itemsize:
            vector = min(vector, extents[name])
            del strides[name]
            aligned = all(stride % (vector * storage.itemsize) == 0 for stride in strides.values())
            return Access(name, vector if aligned else 1)
    return Access()
