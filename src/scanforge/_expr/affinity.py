"""Finds out from a walk's graph whether its steps are affine in the state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scanforge._expr import core
from scanforge._expr.graph import Value, ordered
from scanforge._expr.walk import Walk

# These are linear in one of their first two arguments, and the others in all together.
_SCALINGS = frozenset({"mul", "fma", "div"})
_ELEMENTWISE = frozenset({"add", "sub", "neg", "select", "cast", "stop_gradient"})
_MIXING = frozenset({"sum", "real", "imag", "complex", "conjugate", *core.MOVES})


class Affinity(NamedTuple):
    """The parts of the state of the pass that has the outputs, by their numbers."""

    # A step maps these affinely, whatever the totals are.
    carried: tuple[int, ...]
    # A step only adds to these, and nothing sees them before the end.
    totals: tuple[int, ...]
    # Whether each carried number depends on no other.
    is_diagonal: bool


def affinity_of(walk: Walk) -> Affinity | None:
    one = walk.back or walk.forward
    nexts = dict(enumerate(one.nexts, len(walk.starts) - len(one.nexts)))
    timed = [output.value for output in one.outputs if output.port.time is not None]
    reads = _reads([*nexts.values(), *timed], nexts)

    seen = {number for number, _ in walk.saved}.union(*(reads[value] for value in timed))
    seen = seen.union(*(reads[value] - {number} for number, value in nexts.items()))
    # A sum of the inputs alone is better carried, which keeps more of its digits.
    totals = tuple(
        number
        for number, value in nexts.items()
        if number not in seen and (walk.back or len(reads[value]) > 1)
        if _only_adds(value, number, reads)
    )
    carried = {number: value for number, value in nexts.items() if number not in totals}
    nodes = [node for node in ordered(carried.values()) if reads[node]]
    if not all(x.type.is_inexact and 0 not in x.shape for x in (*carried.values(), *nodes)):
        return None
    if not (carried and all(_is_affine(node, reads) for node in nodes)):
        return None
    is_diagonal = all(reads[value] <= {number} for number, value in carried.items())
    is_diagonal &= not any(node.op in _MIXING for node in nodes)
    return Affinity(tuple(carried), totals, is_diagonal)


_Reads = Mapping[Value, frozenset[int]]


def _reads(values: Sequence[Value], parts: Mapping[int, Value]) -> _Reads:
    """Which of these parts each node depends on."""
    reads: dict[Value, frozenset[int]] = {}
    for node in ordered(values):
        own = [node.attr] if node.op == "state" and node.attr in parts else []
        reads[node] = frozenset(own).union(*(reads[arg] for arg in node.args))
    return reads


def _only_adds(value: Value, number: int, reads: _Reads) -> bool:
    for node in ordered([value]):
        places = [place for place, arg in enumerate(node.args) if number in reads[arg]]
        allowed = {"add": ([0], [1]), "sub": ([0],), "fma": ([2],), "select": ([1, 2],)}
        if places and places not in allowed.get(node.op, ()):
            return False
    return number in reads[value] and value.type.kind != "bool"


def _is_affine(node: Value, reads: _Reads) -> bool:
    if node.op in _SCALINGS:
        first, second = node.args[:2]
        return not (reads[second] and (reads[first] or node.op == "div"))
    return node.op == "state" or node.op in _ELEMENTWISE or node.op in _MIXING
