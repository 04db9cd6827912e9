"""Finds the vectors and matrices in a combine of many scalars, so that it compiles as loops.

Results whose graphs are alike form one array. Their operations are then taken side by side.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from scanforge._dtypes import DType
from scanforge._expr import core
from scanforge._expr.graph import Value
from scanforge._expr.walk import argument
from scanforge._layout import Shape
from scanforge._operators.combine import Combine, Outside, Place

# The numbers of nodes, one for each entry of an array.
_Grid = np.ndarray[Any, Any]

_DEEPEST = 200


class Group(NamedTuple):
    """The slots, or the numbers from outside, that fill an array in C order."""

    members: tuple[int, ...]
    shape: Shape


class Rolled(NamedTuple):
    combine: Combine
    slots: Sequence[Group]
    outside: Sequence[Group]


@functools.lru_cache(64)
def rolled(combine: Combine, dtypes: tuple[DType, ...]) -> Rolled | None:
    """None if it has no such form."""
    if any(node.shape for node in combine.nodes):
        return None
    try:
        return _Roller(combine, dtypes).result()
    except _IrregularError:
        return None


class _IrregularError(Exception):
    pass


class _Roller:
    def __init__(self, combine: Combine, dtypes: Sequence[DType]):
        self._nodes, self._count = combine.nodes, len(dtypes)
        self._numbers = {node: number for number, node in enumerate(self._nodes)}
        forms: dict[Value, int] = {}
        known: dict[Hashable, int] = {}
        for x in self._nodes:
            attr = min(x.attr // self._count, 2) if x.op == "argument" else repr(x.attr)
            form = x.op, x.type, attr, *map(forms.get, x.args)
            forms[x] = known.setdefault(form, len(known))
        alike: dict[Hashable, list[int]] = {}
        for slot, (result, dtype) in enumerate(zip(combine.results, dtypes, strict=True)):
            alike.setdefault((forms[result], dtype), []).append(slot)
        if 4 * len(alike) > self._count:
            raise _IrregularError
        lines = [np.array([self._numbers[combine.results[n]] for n in x]) for x in alike.values()]
        self._grids = [line.reshape(self._shape(line)) for line in lines]
        shapes = (grid.shape for grid in self._grids)
        self._slots = list(map(Group, map(tuple, alike.values()), shapes))
        self._outside: list[tuple[Group, DType]] = []
        self._vectors: dict[Hashable, Value] = {}

    def result(self) -> Rolled:
        results = [self._vector(grid, 0) for grid in self._grids]
        outside = [
            Outside(type, shape, Place(len(shape), (), tuple(range(len(shape)))))
            for (_, shape), type in self._outside
        ]
        return Rolled(Combine(results, outside), self._slots, [x for x, _ in self._outside])

    def _operands(self, grid: _Grid) -> list[_Grid]:
        args = [[self._numbers[x] for x in self._nodes[number].args] for number in grid.flat]
        return [np.reshape(column, grid.shape) for column in zip(*args, strict=True)]

    def _shape(self, line: _Grid) -> Shape:
        """The entries of a matrix's row share an operand."""
        pending, seen = [line], set[bytes]()
        while pending and len(seen) < len(self._nodes):
            operands = pending.pop()
            row = int((operands != operands[0]).argmax())
            if row > 1 and line.size % row == 0:
                return line.size // row, row
            if row and operands.tobytes() not in seen:
                seen.add(operands.tobytes())
                pending += self._operands(operands)
        return (line.size,)

    def _vector(self, grid: _Grid, depth: int) -> Value:
        dims = [dim for dim in range(grid.ndim) if (grid != grid.take([0], dim)).any()]
        own = grid[(*(slice(None) if dim in dims else 0 for dim in range(grid.ndim)), ...)]
        if (key := (own.shape, own.tobytes())) not in self._vectors:
            if depth > _DEEPEST or len(self._vectors) > len(self._nodes):
                raise _IrregularError
            first = self._nodes[own.flat[0]]
            args = tuple(self._vector(operands, depth + 1) for operands in self._operands(own))
            op = "precise_exp" if first.op == "exp" else first.op
            value = Value(op, first.type, args, first.attr, own.shape)
            self._vectors[key] = self._leaf(own, first.type) if op == "argument" else value
        return core.expand(self._vectors[key], grid.shape, dims)

    def _leaf(self, grid: _Grid, type: DType) -> Value:
        numbers, arrays = [self._nodes[number].attr for number in grid.flat], len(self._slots)
        side = min(numbers[0] // self._count, 2)
        members = tuple(number - side * self._count for number in numbers)
        if side == 2:
            self._outside.append((Group(members, grid.shape), type))
            return argument(2 * arrays + len(self._outside) - 1, type, grid.shape)
        for place, (slots, shape) in enumerate(self._slots):
            if set(slots).issuperset(members):
                flat = np.reshape(list(map(slots.index, members)), grid.shape)
                return _view(argument(side * arrays + place, type, shape), flat)
        raise _IrregularError


def _view(x: Value, flat: _Grid) -> Value:
    """Those entries of `x`, if they are all of it, a row or a column, perhaps transposed."""
    places: list[int | None] = []
    for dim, positions in enumerate(np.unravel_index(flat, x.shape)):
        start, along = int(positions.flat[0]), enumerate(np.indices(flat.shape))
        place = next((d for d, own in along if (positions == start + own).all()), None)
        if (positions != start).any() if place is None else place in places:
            raise _IrregularError
        x = core.take(x, dim, range(start, start + (1 if place is None else flat.shape[place])))
        places.append(place)
    return core.expand(x, flat.shape, places)
