"""Core dimensions as loops, where spelling them out would take too much code.

A graph falls into stages, each of which is one nest of loops. What a later stage needs is stored
in a local array. All else is computed where it is used, and `expand` and `slice` only change the
index at which an array is read.
"""

from __future__ import annotations

import collections
import itertools
import math
import sys
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

from scanforge._dtypes import INT32, INT64
from scanforge._expr import numbers
from scanforge._expr.core import FOLDS, REDUCTIONS
from scanforge._expr.graph import Value, const, ordered, where
from scanforge._expr.lowering import lower
from scanforge._expr.numbers import Number
from scanforge._expr.unroll import beats, is_dot
from scanforge._layout import Shape

# Each entry is an int, or a back end's run-time integer that has `* int` and `+ int`.
Index = tuple[Any, ...]
# The number at an index of one of a stage's `reads`, which may be an `iota`. None for any other.
Reader = Callable[[Value, Index], Number | None]
# Each node to compute, in order, with its operands and whether they may share its loops.
_Needs = dict[Value, list[tuple[Value, bool]]]

JOINS = frozenset({"concatenate", "pad"})
_VIEWS = frozenset({"expand", "slice"})


class Stage(NamedTuple):
    """Loops over `shape`. Its reductions drop `dim`. One of `JOINS` has a stage to itself.

    An entry needs other nodes of its stage only at the same index, and none of its reductions. So
    the nodes may share their loops, or each have their own, in this order.
    """

    shape: Shape
    dim: int | None
    stored: list[Value]
    # The nodes from outside that it reads, and whether it does so only at its own index.
    reads: dict[Value, bool]
    # The operations for one index.
    operations: list[Value]


class _Slot(NamedTuple):
    """Of a stage in the order. Single numbers have the even levels, so they delay no array."""

    level: int
    number: int
    shape: Shape
    dim: int | None


def stages(
    roots: Sequence[Value], known: Container[Value], longest: int = sys.maxsize
) -> list[Stage]:
    """In order, each of at most `longest` operations.

    They store each root that is neither known, a constant, an `iota` nor a view.
    """
    needs = _needs(roots, known)
    earliest: dict[Value, int] = {}
    for node, operands in needs.items():
        bounds = (earliest[x] + (not fuses) for x, fuses in operands if x in needs)
        earliest[node] = _level(max(bounds, default=0), _domain(node), 1)

    found: dict[tuple[int, Shape], list[_Slot]] = collections.defaultdict(list)
    counter = itertools.count()

    def slot(level: int, shape: Shape, dim: int | None = None) -> _Slot:
        same = found[level, shape]
        if not any(dim in (None, other.dim) for other in same):
            same.append(_Slot(level, next(counter), shape, dim))
        return next(other for other in same if dim in (None, other.dim))

    # Reductions and roots come as early as they can, so that they share loops. All else comes as
    # late as it can, so that it is not stored.
    slots = {x: slot(earliest[x], _domain(x), x.attr) for x in needs if x.op in REDUCTIONS}
    slots |= {x: _Slot(earliest[x], next(counter), x.shape, None) for x in needs if x.op in JOINS}
    results = {_viewed(root, known) for root in roots}
    users: dict[Value, list[tuple[_Slot, bool]]] = collections.defaultdict(list)
    for node in reversed(needs):
        if node not in slots:
            options = [user for user, fuses in users[node] if fuses]
            levels = [_level(x.level - 1, node.shape, -1) for x, fuses in users[node] if not fuses]
            if levels := levels + [earliest[node]] * (node in results):
                options.append(slot(min(levels), node.shape))
            slots[node] = min(options)
        for operand, fuses in needs[node]:
            users[operand].append((slots[node], fuses))

    members: dict[_Slot, list[Value]] = collections.defaultdict(list)
    for node in needs:
        members[slots[node]].append(node)
    parts = [
        (one, nodes[first : first + longest])
        for one, nodes in sorted(members.items())
        for first in range(0, len(nodes), longest)
    ]
    reads = [_reads(nodes, needs) for _, nodes in parts]
    stored = results.union(*reads)
    return [
        Stage(
            one.shape,
            one.dim if any(node.op in REDUCTIONS for node in nodes) else None,
            [node for node in nodes if node in stored],
            own,
            nodes,
        )
        for (one, nodes), own in zip(parts, reads, strict=True)
    ]


def _needs(roots: Sequence[Value], known: Container[Value]) -> _Needs:

    def operands(node: Value) -> Iterator[tuple[Value, bool]]:
        for arg in _arguments(node):
            if arg not in known and node.op not in JOINS and _is_outer(arg, known):
                yield from operands(arg)
            else:
                is_aligned = node.op not in JOINS and arg.shape == _domain(node)
                base = _viewed(arg, known)
                is_whole = base not in known and base.op in REDUCTIONS | JOINS
                yield base, is_aligned and base is arg and not is_whole

    needs = {}
    wanted = {_viewed(root, known) for root in roots}
    for node in reversed(ordered(roots)):
        if node in wanted and node.args and node not in known:
            needs[node] = list(operands(node))
            wanted.update(operand for operand, _ in needs[node])
    return dict(reversed(needs.items()))


def _reads(nodes: list[Value], needs: _Needs) -> dict[Value, bool]:
    own = set(nodes)
    reads: dict[Value, bool] = {}
    for operand, is_aligned in (pair for node in nodes for pair in needs[node]):
        if operand not in own:
            reads[operand] = is_aligned and reads.get(operand, True)
    return reads


def _level(bound: int, shape: Shape, direction: int) -> int:
    return bound if bound % 2 == bool(shape) else bound + direction


def _domain(node: Value) -> Shape:
    return node.args[0].shape if node.op in REDUCTIONS else node.shape


def _arguments(node: Value) -> Sequence[Value]:
    return node.args[0].args if is_dot(node) else node.args


def _viewed(node: Value, known: Container[Value]) -> Value:
    while node.op in _VIEWS and node not in known:
        node = node.args[0]
    return node


def _is_outer(node: Value, known: Container[Value]) -> bool:
    """Whether it is one cheap operation on views, which is better done again than stored."""
    is_cheap = node.op in ("add", "sub", "mul") and len(node.shape) > 1
    others = [arg for arg in node.args if arg.op not in _VIEWS]
    return is_cheap and len(others) < 2 and all(arg in known for arg in others)


class Point:
    """The numbers at one index of a stage's loops. Each is made once."""

    def __init__(self, index: Index, read: Reader):
        self._index = index
        self._read = read
        self._numbers: dict[Value, Number] = {}

    def number(self, root: Value) -> Number:
        made, pending = self._numbers, [root]
        while pending:  # not recursive: a step may be thousands of nodes deep
            node = pending[-1]
            if node not in made and (given := self._given(node)):
                made[node] = given
            if node in made:
                pending.pop()
            elif missing := [arg for arg in node.args if arg not in made]:
                pending += missing[::-1]
            else:
                made[pending.pop()] = lower(node.op, node.type, [made[x] for x in node.args])
        return made[root]

    def folded(self, node: Value, total: Number, position: Value) -> Number:
        """A reduction's total with this index's term, which is at that int32 position."""
        terms = [self.number(arg) for arg in _arguments(node)]
        if is_dot(node):
            return numbers.multiply_add(terms[0], terms[1], total)
        if node.op != "argmax":
            return joined(node, total, terms[0])
        place = where(beats(terms[0][0], total[0]), position.cast(total[1].type), total[1])
        return *joined(node, total[:1], terms[0]), place

    def _given(self, node: Value) -> Number | None:
        index = self._index if node.shape else ()
        while not (number := self._read(node, index)) and node.op in _VIEWS:
            if node.op == "expand":
                index = tuple(0 if place is None else index[place] for place in node.attr)
            else:
                index = moved(index, *node.attr)
            node = node.args[0]
        return numbers.constant(node.attr, node.type) if node.op == "const" else number


def moved(index: Index, dim: int, start: int, step: int) -> Index:
    return (*index[:dim], index[dim] * step + start, *index[dim + 1 :])


def pieces(node: Value) -> Iterator[tuple[Value, tuple[int, int, int]]]:
    """The arguments of one of `JOINS`, and how their indices are `moved` in it. The rest is 0."""
    if node.op == "pad":
        yield node.args[0], node.attr
        return
    start = 0
    for arg in node.args:
        yield arg, (node.attr, start, 1)
        start += arg.shape[node.attr]


def identity(node: Value) -> Number:
    """A reduction's total before its first term. That of `argmax` ends with the position."""
    type = node.args[0].type
    if node.op == "sum":
        zero = -0.0 if node.args[0].shape[node.attr] else 0.0
        return tuple(part.like(zero) for part in numbers.constant(0, type))
    lowest, highest = (-math.inf, math.inf) if type.is_inexact else type.bounds
    total = (const(highest if node.op == "min" else lowest, type),)
    return (*total, const(0, INT64 if type.bits == 64 else INT32)) if node.op == "argmax" else total


def joined(node: Value, a: Number, b: Number) -> Number:
    """Two totals as one. Not for those of `argmax`."""
    return lower(FOLDS[node.op], node.args[0].type, (a, b))


def finished(node: Value, total: Number) -> Number:
    return (total[1].cast(INT64),) if node.op == "argmax" else total
