"""Spells out core dimensions: one number for each entry, made of nodes that a back end writes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from scanforge._dtypes import INT64
from scanforge._expr import numbers
from scanforge._expr.core import FOLDS
from scanforge._expr.graph import Value, const, isnan, where
from scanforge._expr.lowering import lower
from scanforge._expr.numbers import Number
from scanforge._layout import Shape, resized, with_item

Index = tuple[int, ...]
_Entry = tuple[Value, Index]


def indices(shape: Shape) -> Iterator[Index]:
    return itertools.product(*map(range, shape))


def needs(node: Value, index: Index) -> list[_Entry]:
    """The entries that an entry is made from."""
    if node.op == "expand":
        return [(node.args[0], tuple(0 if place is None else index[place] for place in node.attr))]
    if node.op == "slice":
        dim, start, step = node.attr
        return [(node.args[0], resized(index, dim, start + step * index[dim]))]
    if node.op == "pad":
        (x,), (dim, start, step) = node.args, node.attr
        position, rest = divmod(index[dim] - start, step)
        return (
            [] if rest or not 0 <= position < x.shape[dim] else [(x, resized(index, dim, position))]
        )
    if node.op == "concatenate":
        position = index[node.attr]
        for x in node.args:
            if position < x.shape[node.attr]:
                return [(x, resized(index, node.attr, position))]
            position -= x.shape[node.attr]
    if node.op in FOLDS:
        (x,) = node.args
        terms = [(x, with_item(index, node.attr, i)) for i in range(x.shape[node.attr])]
        return [need for term in terms for need in needs(*term)] if is_dot(node) else terms
    return [(arg, index if arg.shape else ()) for arg in node.args]


def is_dot(node: Value) -> bool:
    """Whether it is a sum that fuses its products."""
    return node.op == "sum" and node.args[0].op == "mul" and node.type.is_inexact


def number_of(node: Value, index: Index, args: Sequence[Number]) -> Number:
    """An entry, from those that it `needs`."""
    if node.op == "const":
        return numbers.constant(node.attr, node.type)
    if node.op == "iota":
        return (const(index[0], INT64),)
    if node.op in ("expand", "slice", "pad", "concatenate"):
        return args[0] if args else numbers.constant(0, node.type)
    if is_dot(node):
        total = lower("mul", node.type, args[:2])
        for a, b in zip(args[2::2], args[3::2], strict=True):
            total = numbers.multiply_add(a, b, total)
        return total
    if node.op in FOLDS:
        return _folded(node, args)
    return lower(node.op, node.type, args)


def _folded(node: Value, terms: Sequence[Number]) -> Number:
    total, place = terms[0], const(0, INT64)
    for position, term in enumerate(terms[1:], 1):
        if node.op == "argmax":
            place = where(beats(term[0], total[0]), position, place)
        total = lower(FOLDS[node.op], node.args[0].type, (total, term))
    return (place,) if node.op == "argmax" else total


def beats(later: Value, best: Value) -> Value:
    """Whether `argmax` moves on to a later term."""
    (is_larger,) = lower("lt", best.type, ((best,), (later,)))
    return is_larger | (isnan(later) & ~isnan(best)) if best.type.kind == "float" else is_larger
