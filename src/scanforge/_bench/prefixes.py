"""The scan behind the references, on NumPy arrays or tensors and without scanforge.

It takes a logarithmic number of whole-array steps, so it is quick along any axis, where the
libraries' own scans can take a thousand times longer. Its rounding is that of a pairwise sum.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from scanforge._bench.cases import Array

# Folds the earlier arrays into the later ones, in place.
Absorb = Callable[[Sequence[Array], Sequence[Array]], None]


def scan(xp: Any, absorb: Absorb, arrays: Sequence[Array], axis: int) -> list[Array]:
    """The inclusive forward scan of arrays of one shape."""
    results = [xp.asarray(array, copy=True) for array in arrays]
    _sweep(absorb, [xp.moveaxis(result, axis, 0) for result in results])
    return results


def _sweep(absorb: Absorb, lines: Sequence[Array]) -> None:
    if len(lines[0]) < 2:
        return
    odd = [line[1::2] for line in lines]
    absorb([line[:-1:2] for line in lines], odd)
    _sweep(absorb, odd)
    absorb([line[1:-1:2] for line in lines], [line[2::2] for line in lines])


def add(earlier: Sequence[Array], later: Sequence[Array]) -> None:
    (total,) = later
    total += earlier[0]


def multiply(earlier: Sequence[Array], later: Sequence[Array]) -> None:
    (product,) = later
    product *= earlier[0]


def recur(earlier: Sequence[Array], later: Sequence[Array]) -> None:
    gate, state = later
    state += gate * earlier[1]
    gate *= earlier[0]


def keep_extreme(xp: Any, beats: Callable[[Array, Array], Array]) -> Absorb:
    """The first array decides and the others follow. A tie goes to the later element."""

    def absorb(earlier: Sequence[Array], later: Sequence[Array]) -> None:
        stays = beats(earlier[0], later[0])
        for source, target in zip(earlier, later, strict=True):
            target[...] = xp.where(stays, source, target)

    return absorb


def shifted(xp: Any, array: Array, axis: int, first: float, by: int = 1) -> Array:
    """Moved one place along the axis, forward (1) or back (-1), with `first` in the gap."""
    moved = xp.roll(array, by, axis)
    xp.moveaxis(moved, axis, 0)[0 if by == 1 else -1] = first
    return moved
