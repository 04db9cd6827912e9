"""Finds which dimensions of a step are lanes, and gives the graph of one lane.

Dimensions that an operation pairs off form a class. A class is core if it is sliced, joined or
reduced, or met twice in one value. Any other is a lane, and so is one of size 0.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from scanforge._expr import core
from scanforge._expr.compact import Compact, compacted, moved_dim
from scanforge._expr.graph import Value, ordered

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
        dim = moved_dim(node)
        own = self.new(shape[dim]) if shape[dim] != 1 else None
        self._mixed += [labels[dim] for labels in args] + [own]
        others = self._paired([labels[:dim] + labels[dim + 1 :] for labels in args])
        return (*others[:dim], own, *others[dim:])

    def _paired(self, all_labels: Sequence[Labels]) -> Labels:
        return tuple(map(self.join, zip(*all_labels, strict=True)))


def in_one_lane(classes: Classes) -> dict[Value, Compact]:
    """Each node without its lanes, and without the dimensions along which it repeats."""
    known: dict[Value, Compact] = {}
    work = 0
    for node in classes.nodes:
        if node.op in _LEAVES:
            dims = classes.core_dims(node)
            shape = tuple(node.shape[dim] for dim in dims)
            known[node] = Compact(Value(node.op, node.type, (), node.attr, shape), dims)
        else:
            known[node] = compacted(node, [known[arg] for arg in node.args])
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
