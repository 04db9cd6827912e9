"""Writes the code that computes nodes from places, into places."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from scanforge._backends.cpu.walks.places import Place
from scanforge._expr.graph import Value
from scanforge._expr.unroll import Unroller, indices

Assignment = tuple[Value, Place]


def assign(
    known: Mapping[Value, Place], results: Sequence[Assignment], states: Sequence[Assignment] = ()
) -> None:
    """The places of `states` may be among the known ones."""
    unroller = Unroller(lambda node, index: known[node].load(index) if node in known else None)
    late = [
        (x, index, unroller.at(node, index)) for node, x in states for index in indices(node.shape)
    ]
    for node, place in results:
        for index in indices(node.shape):
            place.store(index, unroller.at(node, index))
    for place, index, number in late:
        place.store(index, number)


def copy(node: Value, source: Place, target: Place) -> None:
    assign({node: source}, [(node, target)])
