"""Finds which dimensions of a step are lanes, and gives the graph of one lane.

Dimensions that an operation pairs off form a class. A class is core if it is sliced, joined or
reduced, or met twice in one value. Any other is a lane, and so is one of size 0.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from scanforge._expr import core
from scanforge._expr.graph import Value, const, ordered
from scanforge._layout import Shape, without_item

# The class of each dimension of a value. None where it has size 1, or only repeats one entry.
Labels = tuple[int | None, ...]

# Of operations on single numbers in one lane's step. It bounds a lane's scratch memory too.
MOST_WORK = 2**25

_LEAVES = ("argument", "state")


class Classes:
    """The classes of all dimensions that lead to a step's results."""

    def __init__(self, states: Sequence[Value], nexts: Sequence[Value], ys: Sequence[Value]):
        self._parents: list[int] = []
        self._sizes: list[int] = []
        self._mixed: list[int | None] = []
        self._leaves: dict[tuple[str, int], Labels] = {}
        self._labels: dict[Value, Labels] = {}
        self._core: set[int] = set()
        self.nodes = ordered([*states, *nexts, *ys])
        for node in self.nodes:
            self._labels[node] = self._follow(node)
        for old, new in zip(states, nexts, strict=True):
            self._paired([self._labels[old], self._labels[new]])
        self.settle()

    def new(self, size: int) -> int:
        self._parents.append(len(self._parents))
        self._sizes.append(size)
        return self._parents[-1]

    def join(self, labels: Iterable[int | None]) -> int | None:
        """Makes one class of these. `settle` must follow."""
        roots = [self.find(label) for label in labels if label is not None]
        for root in roots:
            self._parents[root] = roots[0]
        return roots[0] if roots else None

    def settle(self) -> None:
        mixed = {self.find(label) for label in self._mixed if label is not None}
        for labels in set(self._labels.values()):
            roots = [self.find(label) for label in labels if label is not None]
            mixed.update(root for root in roots if roots.count(root) > 1)
        self._core = set(filter(self.size, mixed))

    def find(self, label: int) -> int:
        parents = self._parents
        while parents[label] != label:
            parents[label] = label = parents[parents[label]]
        return label

    def size(self, label: int) -> int:
        return self._sizes[label]

    def is_core(self, label: int | None) -> bool:
        return label is not None and self.find(label) in self._core

    def of(self, node: Value) -> Labels:
        return tuple(None if label is None else self.find(label) for label in self._labels[node])

    def core_dims(self, node: Value) -> tuple[int, ...]:
        return tuple(dim for dim, label in enumerate(self._labels[node]) if self.is_core(label))

    def _follow(self, node: Value) -> Labels:
        op, shape, args = node.op, node.shape, [self._labels[arg] for arg in node.args]
        if op in _LEAVES:
            if (op, node.attr) not in self._leaves:
                self._leaves[op, node.attr] = tuple(None if n == 1 else self.new(n) for n in shape)
            return self._leaves[op, node.attr]
        if op == "expand":
            moved = dict(zip(node.attr, args[0], strict=True))
            return tuple(map(moved.get, range(len(shape))))
        if op in core.REDUCTIONS:
            self._mixed.append(args[0][node.attr])
            return args[0][: node.attr] + args[0][node.attr + 1 :]
        if op not in (*core.MOVES, "iota"):
            return self._paired([labels for labels in args if labels]) or (None,) * len(shape)
        dim = _moved_dim(node)
        own = self.new(shape[dim]) if shape[dim] != 1 else None
        self._mixed += [labels[dim] for labels in args] + [own]
        others = self._paired([labels[:dim] + labels[dim + 1 :] for labels in args])
        return (*others[:dim], own, *others[dim:])

    def _paired(self, all_labels: Sequence[Labels]) -> Labels:
        return tuple(map(self.join, zip(*all_labels, strict=True)))


def _moved_dim(node: Value) -> int:
    dim: int = node.attr[0] if node.op in ("slice", "pad") else node.attr or 0
    return dim


class InLane(NamedTuple):
    """A value as one lane has it."""

    value: Value
    # For each of its dimensions, that of the whole value.
    dims: tuple[int, ...]

    def spread(self, dims: Sequence[int], shape: Shape) -> Value:
        """With exactly these dimensions of the whole value, which has that shape."""
        sizes = tuple(shape[dim] for dim in dims)
        return core.expand(self.value, sizes, [dims.index(dim) for dim in self.dims])


def in_one_lane(classes: Classes) -> dict[Value, InLane]:
    """Each node without its lanes, and without the dimensions along which it repeats."""
    known: dict[Value, InLane] = {}
    work = 0
    for node in classes.nodes:
        if node.op in _LEAVES:
            dims = classes.core_dims(node)
            shape = tuple(node.shape[dim] for dim in dims)
            known[node] = InLane(Value(node.op, node.type, (), node.attr, shape), dims)
        else:
            known[node] = _in_lane(node, [known[arg] for arg in node.args])
            work = _with_work(work, node, known[node].value)
    return known


def _with_work(work: int, node: Value, value: Value) -> int:
    """Adds what one lane spends on `node`, which it has as `value`."""
    if node.op == "expand":
        return work
    value = value.args[0] if value.op == "expand" else value
    work += math.prod((value.args[0] if value.op in core.REDUCTIONS else value).shape)
    # A slice is small, but a back end may lay out the broadcast that it is taken from.
    most = max([work, *(math.prod(x.shape) for x in value.args if x.op == "expand")])
    if most > MOST_WORK:
        shape = max((x.shape for x in (node, *node.args)), key=math.prod)
        raise ValueError(
            f"one lane would compute at least {most:,} numbers in a step, but the limit is "
            f"{MOST_WORK:,}. It is passed at a value of shape {shape}; compute large sums and "
            "products outside the scan"
        )
    return work


def _in_lane(node: Value, args: Sequence[InLane]) -> InLane:
    if node.op == "expand":
        return InLane(args[0].value, tuple(node.attr[dim] for dim in args[0].dims))
    if node.op in core.REDUCTIONS:
        return _reduced(node, args[0])
    if node.op == "iota":
        return InLane(node, (0,)) if node.shape[0] > 1 else InLane(const(0, node.type), ())
    if node.op in core.MOVES:
        return _moved(node, args)
    dims = sorted({dim for arg in args for dim in arg.dims})
    values = tuple(arg.spread(dims, node.shape) if arg.dims else arg.value for arg in args)
    return InLane(Value(node.op, node.type, values, node.attr), tuple(dims))


def _reduced(node: Value, x: InLane) -> InLane:
    dim, shape = node.attr, node.args[0].shape
    if shape[dim] == 0 or (shape[dim] == 1 and node.op == "argmax"):
        return InLane(const(0, node.type), ())
    if shape[dim] > 1:
        dims = x.dims if dim in x.dims else (*x.dims, dim)
        x = InLane(core.reduce(node.op, x.spread(dims, shape), dims.index(dim)), dims)
    return InLane(x.value, tuple(own - (own > dim) for own in x.dims if own != dim))


def _moved(node: Value, args: Sequence[InLane]) -> InLane:
    dim = _moved_dim(node)
    parts = [(x, old.shape) for x, old in zip(args, node.args, strict=True) if old.shape[dim]]
    if not parts or not node.shape[dim]:
        return InLane(const(0, node.type), ())
    dims = sorted({dim}.union(*(x.dims for x, _ in parts)))
    values, place = [x.spread(dims, shape) for x, shape in parts], dims.index(dim)
    if node.op == "concatenate":
        moved = core.concatenate(values, place)
    else:
        shape = tuple(node.shape[own] for own in dims)
        moved = Value(node.op, node.type, (values[0],), (place, *node.attr[1:]), shape)
    if node.shape[dim] > 1:
        return InLane(moved, tuple(dims))
    places = [None if own == place else own - (own > place) for own in range(len(dims))]
    dropped = core.expand(moved, without_item(moved.shape, place), places)
    return InLane(dropped, without_item(tuple(dims), place))
