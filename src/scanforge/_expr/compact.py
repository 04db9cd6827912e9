"""Computes a value without the dimensions along which it only repeats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from scanforge._expr import core
from scanforge._expr.graph import Value, const, ordered
from scanforge._expr.walk import Pass, state
from scanforge._layout import Shape, without_item


class Compact(NamedTuple):
    value: Value
    # For each of its dimensions, that of the whole value. None of them has size 1.
    dims: tuple[int, ...]

    def spread(self, dims: Sequence[int], shape: Shape) -> Value:
        """With exactly these dimensions of the whole value, which has that shape."""
        sizes = tuple(shape[dim] for dim in dims)
        return core.expand(self.value, sizes, [dims.index(dim) for dim in self.dims])


def with_compact_state(one: Pass) -> Pass:
    """A state that starts as a broadcast may stay one, such as equal rows times matrices."""
    starts = _compacted_graph(one.starts, [])
    dims, whole = [sorted(x.dims) for x in starts], [_sized(x.shape) for x in one.starts]
    while dims != whole:
        values = _compacted_graph([*one.nexts, *(x.value for x in one.outputs)], dims)
        wider = [sorted({*own, *x.dims}) for own, x in zip(dims, values, strict=False)]
        if wider == dims:
            break
        dims = wider
    else:
        return one

    def parts(values: Sequence[Compact]) -> tuple[Value, ...]:
        triples = zip(values, dims, one.starts, strict=False)
        return tuple(x.spread(own, start.shape) for x, own, start in triples)

    outputs = (
        output._replace(value=core.expand(x.value, output.value.shape, x.dims))
        for output, x in zip(one.outputs, values[len(starts) :], strict=True)
    )
    return Pass(parts(starts), parts(values), tuple(outputs))


def _compacted_graph(results: Sequence[Value], states: Sequence[Sequence[int]]) -> list[Compact]:
    """`states` has the dimensions along which each part of the state varies."""
    known: dict[Value, Compact] = {}
    for node in ordered(results):
        if node.op not in ("argument", "state"):
            known[node] = compacted(node, [known[arg] for arg in node.args])
            continue
        dims = tuple(states[node.attr] if node.op == "state" else _sized(node.shape))
        shape = tuple(node.shape[dim] for dim in dims)
        if node.op == "state":
            known[node] = Compact(state(node.attr, node.type, shape), dims)
        else:
            places = [dims.index(dim) if dim in dims else None for dim in range(len(node.shape))]
            known[node] = Compact(core.expand(node, shape, places), dims)
    return [known[result] for result in results]


def _sized(shape: Shape) -> list[int]:
    return [dim for dim, size in enumerate(shape) if size != 1]


def moved_dim(node: Value) -> int:
    dim: int = node.attr[0] if node.op in ("slice", "pad") else node.attr or 0
    return dim


def compacted(node: Value, args: Sequence[Compact]) -> Compact:
    """Of any node but an argument or a part of the state."""
    if node.op == "expand":
        return Compact(args[0].value, tuple(node.attr[dim] for dim in args[0].dims))
    if node.op in core.REDUCTIONS:
        return _reduced(node, args[0])
    if node.op == "iota":
        return Compact(node, (0,)) if node.shape[0] > 1 else Compact(const(0, node.type), ())
    if node.op in core.MOVES:
        return _moved(node, args)
    dims = sorted({dim for arg in args for dim in arg.dims})
    values = tuple(arg.spread(dims, node.shape) if arg.dims else arg.value for arg in args)
    return Compact(Value(node.op, node.type, values, node.attr), tuple(dims))


def _reduced(node: Value, x: Compact) -> Compact:
    dim, shape = node.attr, node.args[0].shape
    if shape[dim] == 0 or (shape[dim] == 1 and node.op == "argmax"):
        return Compact(const(0, node.type), ())
    if shape[dim] > 1:
        dims = x.dims if dim in x.dims else (*x.dims, dim)
        x = Compact(core.reduce(node.op, x.spread(dims, shape), dims.index(dim)), dims)
    return Compact(x.value, tuple(own - (own > dim) for own in x.dims if own != dim))


def _moved(node: Value, args: Sequence[Compact]) -> Compact:
    dim = moved_dim(node)
    parts = [(x, old.shape) for x, old in zip(args, node.args, strict=True) if old.shape[dim]]
    if not parts or not node.shape[dim]:
        return Compact(const(0, node.type), ())
    dims = sorted({dim}.union(*(x.dims for x, _ in parts)))
    values, place = [x.spread(dims, shape) for x, shape in parts], dims.index(dim)
    if node.op == "concatenate":
        moved = core.concatenate(values, place)
    else:
        shape = tuple(node.shape[own] for own in dims)
        moved = Value(node.op, node.type, (values[0],), (place, *node.attr[1:]), shape)
    if node.shape[dim] > 1:
        return Compact(moved, tuple(dims))
    places = [None if own == place else own - (own > place) for own in range(len(dims))]
    dropped = core.expand(moved, without_item(moved.shape, place), places)
    return Compact(dropped, without_item(tuple(dims), place))
