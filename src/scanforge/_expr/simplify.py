"""Makes the nodes of a derivative cheaper. They may be reordered and fused, as a user's may not."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from scanforge._expr import core
from scanforge._expr.graph import Value, fma, is_constant, ordered, rewritten, where


def shared(results: Sequence[Value]) -> list[Value]:
    """The same graph, with one node for each that are alike."""
    nodes: dict[Hashable, Value] = {}
    return rewritten(results, lambda node: nodes.setdefault(_key(node), node))


def simplified(results: Sequence[Value], primal: Sequence[Value]) -> list[Value]:
    """What leads to `primal`, which must be `shared`, keeps its nodes and so its rounding."""
    simplifier = _Simplifier(ordered(primal))
    results = simplifier.each(results, lambda node: node)
    return simplifier.each(simplifier.regrouped(results), simplifier.fused)


def _key(node: Value) -> Hashable:
    return node.op, node.type, node.args, repr(node.attr), node.shape


def _dims(*values: Value) -> tuple[int, ...]:
    """Those along which any of them varies."""
    own = (x.attr if x.op == "expand" else range(len(x.shape)) for x in values)
    return tuple(sorted({dim for dims in own for dim in dims if dim is not None}))


def _within(x: Value, dims: Sequence[int]) -> Value:
    """`x` with only these dimensions. It does not vary along the others."""
    if x.op != "expand" or not x.shape:
        return x
    places = [None if place is None else dims.index(place) for place in x.attr]
    return core.expand(x.args[0], tuple(x.shape[dim] for dim in dims), places)


def _cost(a: Value, b: Value) -> int:
    return math.prod((a.shape or b.shape)[dim] for dim in _dims(a, b))


def _is_zero(x: Value) -> bool:
    return is_constant(x.args[0] if x.op == "expand" else x, 0)


class _Simplifier:
    def __init__(self, primal: Sequence[Value]):
        self._primal = set(primal)
        self._nodes = {_key(node): node for node in primal}
        # What became of each node that was seen. A result stands for itself.
        self._done = {node: node for node in primal}

    def each(self, results: Sequence[Value], rule: Callable[[Value], Value]) -> list[Value]:
        """Like `rewritten`, but what `rule` makes is simplified."""
        return rewritten(results, lambda x: x if x in self._primal else self._simple(rule(x)))

    def _simple(self, result: Value) -> Value:
        done = self._done
        for old in ordered([result], done):
            node = Value(old.op, old.type, tuple(done[x] for x in old.args), old.attr, old.shape)
            key = _key(node)
            if key not in self._nodes and node.op == "mul":
                key = _key(Value("mul", node.type, node.args[::-1]))
                key = key if key in self._nodes else _key(node)
            if key not in self._nodes:
                better = self._better(node)
                if better is not None:
                    node = self._simple(core.broadcast(better, node.shape))
                self._nodes[key] = done[node] = node
            done[old] = self._nodes[key]
        return done[result]

    def _better(self, node: Value) -> Value | None:
        op, args = node.op, node.args
        if op == "sum":
            return self._hoisted(node)
        if op == "expand":
            better = core.expand(args[0], node.shape, node.attr)
            return None if better.args == args else better
        if not args or op in core.MOVES or op in core.REDUCTIONS:
            return None
        if len(dims := _dims(*args)) < len(node.shape):
            narrow = Value(op, node.type, tuple(_within(x, dims) for x in args), node.attr)
            return core.expand(narrow, node.shape, dims)
        if any(x.shape and not _dims(x) for x in args):
            args = tuple(x if _dims(x) else _within(x, ()) for x in args)
            return Value(op, node.type, args, node.attr)
        return _arithmetic(node) if node.type.is_inexact else None

    def _hoisted(self, node: Value) -> Value | None:
        """A sum without the factors that all its terms have."""
        (x,), dim = node.args, node.attr
        others = [other for other in range(len(x.shape)) if other != dim]
        if x.op == "neg":
            return -core.reduce("sum", x.args[0], dim)
        if x.op == "expand" and dim in x.attr:
            places = [None if p is None else others.index(p) for p in x.attr if p != dim]
            return core.expand(core.reduce("sum", x.args[0], x.attr.index(dim)), node.shape, places)
        varying, constant = [], []
        for side in x.args if x.op == "mul" else (x,):
            factors = side.args if side.op == "mul" and dim in _dims(side) else (side,)
            own = [factor for factor in factors if dim in _dims(factor)]
            varying += [side] if len(own) == len(factors) else own
            constant += [factor for factor in factors if factor not in own]
        if not constant:
            return None
        result = node.like(x.shape[dim])
        if varying:
            terms = core.broadcast(functools.reduce(Value.__mul__, varying), x.shape)
            result = core.reduce("sum", terms, dim)
        return functools.reduce(Value.__mul__, (_within(c, others) for c in constant), result)

    def regrouped(self, results: Sequence[Value]) -> list[Value]:
        """(a * b) * c as (a * c) * b, where a * c is there anyway or has fewer entries."""
        nodes = ordered(results)
        uses = Counter([*results, *(arg for node in nodes for arg in node.args)])
        products = {frozenset(x.args): x for x in nodes if x.op == "mul"}
        new: dict[Value, Value] = {}

        def choices(node: Value) -> list[tuple[int, Value, Value, Value, Value]]:
            return [
                (_cost(a, c) * (frozenset((a, c)) not in products) - _cost(a, b), inner, a, c, b)
                for inner, c in (node.args, node.args[::-1])
                if inner.op == "mul" and uses[inner] == 1 and inner not in self._primal
                for a, b in (inner.args, inner.args[::-1])
                if frozenset((a, c)) != frozenset((a, b))
            ]

        for node in nodes:
            options = choices(node) if node.op == "mul" and node not in self._primal else []
            best = min(options, key=lambda option: option[0], default=None)
            if best and best[0] < 0:
                _, inner, a, c, b = best
                products.pop(frozenset(inner.args), None)
                if (reused := products.get(frozenset((a, c)))) is not None:
                    uses[reused] += 1
                new[node] = self._simple(new[a] * new[c] * new[b])
            else:
                args = tuple(new[arg] for arg in node.args)
                new[node] = self._simple(Value(node.op, node.type, args, node.attr, node.shape))
        return [new[result] for result in results]

    def fused(self, node: Value) -> Value:
        if node.op not in ("add", "sub") or not node.type.is_inexact:
            return node
        a, b = node.args
        for term, other in ((b, a), (a, b)):
            is_guarded = term.op == "select" and _is_zero(term.args[2])
            product = term.args[1] if is_guarded else term
            if product.op != "mul" or product in self._primal:
                continue
            large, small = sorted(product.args, key=lambda x: -len(_dims(x)))
            if node.op == "sub":
                small, other = (-small, other) if term is b else (small, -other)
            result = fma(large, small, other)
            return where(term.args[0], result, other) if is_guarded else result
        return node


def _arithmetic(node: Value) -> Value | None:
    """Moves signs and padding outwards, where sums absorb them."""
    op, a, b = node.op, node.args[0], node.args[-1]
    if op == "neg" and a.op == "neg":
        return a.args[0]
    if op in ("add", "sub") and b.op == "neg":
        return a - b.args[0] if op == "add" else a + b.args[0]
    if op == "add" and a.op == "neg":
        return b - a.args[0]
    if op in ("mul", "div") and a.op == "neg":
        return -Value(op, node.type, (a.args[0], b))
    if op in ("mul", "div") and a.op == "pad":
        (part,), (dim, start, step) = a.args, a.attr
        entries = range(start, start + step * part.shape[dim], step)
        part = Value(op, node.type, (part, core.take(b, dim, entries) if b.shape else b))
        return core.pad(part, dim, entries, node.shape[dim])
    if op == "div" and len(_dims(b)) < len(_dims(a)):
        return a * (b.like(1) / b)
    return None
