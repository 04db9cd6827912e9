"""Runs a step that is affine in its state with more digits than it has itself."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scanforge._dtypes import BOOL, COMPLEX128, FLOAT64, DType
from scanforge._expr import halves
from scanforge._expr.graph import Value, const, ordered, where
from scanforge._expr.halves import Halves


class Precision(NamedTuple):
    halves: int
    is_widened: bool = True

    def type_for(self, type: DType) -> DType:
        if not self.is_widened:
            return type
        return COMPLEX128 if type.kind == "complex" else FLOAT64

    def of(self, x: Value) -> Halves:
        type = self.type_for(x.type)
        return halves.shaped((x.cast(type), const(0, type))[: self.halves], x)

    def filled(self, number: float, like: Value) -> Halves:
        return halves.shaped(self.of(const(number, self.type_for(like.type))), like)


OWN = Precision(1, is_widened=False)
DOUBLE = Precision(1)
PAIRED = Precision(2)
TERMS, NO_TERMS = const(True, BOOL), const(False, BOOL)


class AffineStep(NamedTuple):
    """What multiplies the state is a gate, and what is added to it a term."""

    # By the numbers of the parts of the state.
    nexts: Mapping[int, Value]
    # For the gates and terms that have a low half.
    lows: Mapping[Value, Value]
    # The terms, and so the state, are multiplied by this power of two.
    scale: float = 1

    def advanced(
        self, state: Sequence[Halves], precision: Precision, has_terms: Value
    ) -> list[Halves]:
        parts = dict(zip(self.nexts, state, strict=True))
        known: dict[Value, Halves] = {}

        def given(x: Value) -> Halves:
            return (x, self.lows[x])[: precision.halves] if x in self.lows else precision.of(x)

        def summand(x: Value) -> Halves | None:
            if x in known:
                return known[x]
            if has_terms.op == "const" and not has_terms.attr:
                return None
            return tuple(where(has_terms, half, 0) for half in halves.scaled(given(x), self.scale))

        def whole(x: Value) -> Halves:
            return summand(x) or precision.filled(0, x)

        def product(a: Value, b: Value) -> Halves | None:
            if a in known or b in known:
                return halves.times(known.get(a) or given(a), known.get(b) or given(b))
            return summand(a * b)

        def applied(node: Value) -> Halves:
            op, args, type = node.op, node.args, precision.type_for(node.type)
            if op in ("add", "sub"):
                first, second = map(summand, args)
                return _total(first, halves.negated(second) if second and op == "sub" else second)
            if op in ("mul", "fma"):
                return _total(product(*args[:2]), *map(summand, args[2:]))
            if op == "div":
                return halves.divided(known[args[0]], given(args[1]))
            if op == "sum":
                return halves.summed(known[args[0]], node.attr)
            if op == "cast":
                return tuple(x.cast(type) for x in known[args[0]])
            if op == "select":
                return tuple(where(args[0], *x) for x in zip(*map(whole, args[1:]), strict=True))
            each = zip(*map(whole, args), strict=True)
            return tuple(Value(op, type, x, node.attr, node.shape) for x in each)

        for node in ordered(self.nexts.values()):
            if node.op == "state" and node.attr in parts:
                known[node] = parts[node.attr]
            elif any(arg in known for arg in node.args):
                known[node] = halves.shaped(applied(node), node)
        return [halves.balanced(whole(x)) for x in self.nexts.values()]

    def gates(self) -> list[Value]:
        """Of a diagonal step. For any other, they only show what its gates depend on."""
        ones = [OWN.filled(1, x) for x in self.nexts.values()]
        return [gate for (gate,) in self.advanced(ones, OWN, NO_TERMS)]


def _total(*terms: Halves | None) -> Halves:
    return functools.reduce(halves.plus, filter(None, terms))
