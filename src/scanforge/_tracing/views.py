"""Reads a slice of an input as an input of its own, so that the sliced dimension can be a lane."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from scanforge._expr import core
from scanforge._expr.graph import Value, rewritten
from scanforge._expr.walk import argument
from scanforge._layout import resized
from scanforge._tracing.lanes import Classes


class View(NamedTuple):
    """The entries along each dimension of the argument with this number."""

    number: int
    entries: tuple[range, ...]


class Viewed(NamedTuple):
    nexts: Sequence[Value]
    ys: Sequence[Value]
    classes: Classes
    # By the numbers of the arguments that read them, which are negative.
    views: dict[int, View]


def with_views(states: Sequence[Value], nexts: Sequence[Value], ys: Sequence[Value]) -> Viewed:
    """A view costs its gradient a pass over the whole input, so only those that give lanes stay."""

    def attempt(chosen: Container[tuple[int, int]] | None) -> tuple[Viewed, _Viewer]:
        viewer = _Viewer(chosen)
        values = rewritten([*nexts, *ys], viewer.rule)
        own = values[: len(nexts)], values[len(nexts) :]
        return Viewed(*own, Classes(states, *own), viewer.views), viewer

    viewed, viewer = attempt(None)
    classes = viewed.classes
    useful = {
        (viewed.views[node.attr].number, dim)
        for node in classes.nodes
        if node.op == "argument" and node.attr in viewed.views
        for dim, label in enumerate(classes.of(node))
        if label is not None and not classes.is_core(label)
    }
    return viewed if viewer.cut <= useful else attempt(useful)[0]


class _Viewer:
    def __init__(self, chosen: Container[tuple[int, int]] | None):
        """Only the `chosen` dimensions are cut: (argument, dimension), or None for all."""
        self._chosen = chosen
        self._numbers: dict[View, int] = {}
        self.views: dict[int, View] = {}
        self.cut: set[tuple[int, int]] = set()

    def rule(self, node: Value) -> Value | None:
        if node.op != "slice" or node.attr[2] < 0:  # PyTorch has no view that runs backwards
            return None
        dim, start, step = node.attr
        return self._sliced(node.args[0], dim, slice(start, start + step * node.shape[dim], step))

    def _sliced(self, x: Value, dim: int, part: slice) -> Value | None:
        """With the slice moved in to an argument, if only moves and casts lie between."""
        around: list[tuple[Value, int]] = []
        while x.op != "argument":
            is_moved = dim in x.attr if x.op == "expand" else x.op == "slice" and x.attr[0] != dim
            if not (is_moved or x.op in ("cast", "stop_gradient")):
                return None
            around.append((x, dim))
            x, dim = x.args[0], x.attr.index(dim) if x.op == "expand" else dim
        number, entries = self.views.get(x.attr) or View(x.attr, tuple(map(range, x.shape)))
        if self._chosen is not None and (number, dim) not in self._chosen:
            return None
        self.cut.add((number, dim))
        kept = entries[dim][part]
        view = View(number, (*entries[:dim], kept, *entries[dim + 1 :]))
        self.views[self._numbers.setdefault(view, -1 - len(self._numbers))] = view
        x = argument(self._numbers[view], x.type, resized(x.shape, dim, len(kept)))
        for node, dim in reversed(around):
            shape = resized(node.shape, dim, len(kept))
            is_expand = node.op == "expand"
            x = (
                core.expand(x, shape, node.attr)
                if is_expand
                else Value(node.op, node.type, (x,), node.attr, shape)
            )
        return x
