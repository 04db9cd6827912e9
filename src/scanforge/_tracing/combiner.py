"""A `combine`'s graph, spelled out for one number at a time, with its functions still whole."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from scanforge._dtypes import BOOL, INT64, DType
from scanforge._engine.arrays import CACHE_SIZE
from scanforge._expr import core
from scanforge._expr.core import FOLDS
from scanforge._expr.graph import Value, const, ordered, where
from scanforge._expr.unroll import Index, indices, needs
from scanforge._expr.walk import argument
from scanforge._operators.combine import Combine

T = TypeVar("T")


class Combiner:
    """Its `argument` nodes are the earlier slots, the later slots, then the constants.

    A slot or a constant is one number, so an array gives one for each entry, in C order.
    """

    def __init__(self, slots: Sequence[DType], constants: Sequence[DType], results: list[Value]):
        self.slots, self.constant_types, self.results = tuple(slots), tuple(constants), results
        self.nodes = ordered(results)
        # The nodes that depend on an element.
        self.varying: set[Value] = set()
        for node in self.nodes:
            is_slot = node.op == "argument" and node.attr < 2 * len(slots)
            if is_slot or not self.varying.isdisjoint(node.args):
                self.varying.add(node)

    def evaluate(
        self,
        earlier: Iterable[T],
        later: Iterable[T],
        constants: Iterable[T],
        apply: Callable[[Value, list[T]], T],
    ) -> list[T]:
        """The results, in whatever form `apply` works on."""
        arguments, values = [*earlier, *later, *constants], dict[Value, T]()
        for node in self.nodes:
            args = [values[arg] for arg in node.args]
            values[node] = arguments[node.attr] if node.op == "argument" else apply(node, args)
        return [values[result] for result in self.results]


@functools.lru_cache(CACHE_SIZE)
def combiner_of(combine: Combine) -> Combiner:
    slots = [(x.type, x.shape) for x in combine.results]
    types: list[DType] = []
    leaves: dict[tuple[int, Index], Value] = {}
    for number, (type, shape) in enumerate([*slots, *slots, *(x[:2] for x in combine.outside)]):
        for index in indices(shape):
            leaves[number, index] = argument(len(types), type)
            types.append(type)
    count = sum(math.prod(shape) for _, shape in slots)
    return Combiner(types[:count], types[2 * count :], _spelled_out(combine.results, leaves))


def _spelled_out(results: Sequence[Value], leaves: dict[tuple[int, Index], Value]) -> list[Value]:
    entries: dict[tuple[Value, Index], Value] = {}
    alike: dict[Hashable, Value] = {}
    wanted = [(result, index) for result in results for index in indices(result.shape)]
    pending = wanted[::-1]
    while pending:
        node, index = entry = pending[-1]
        sources = [] if entry in entries else needs(node, index)
        if missing := [source for source in sources if source not in entries]:
            pending += missing[::-1]
        elif pending.pop() not in entries:
            args = [entries[source] for source in sources]
            x = leaves[node.attr, index] if node.op == "argument" else _entry(node, index, args)
            entries[entry] = alike.setdefault((x.op, x.type, x.args, repr(x.attr)), x)
    return [entries[entry] for entry in wanted]


def _entry(node: Value, index: Index, args: list[Value]) -> Value:
    if node.op == "iota":
        return const(index[0], INT64)
    if node.op == "with_slopes":
        return args[0].args[0] if args[0].op == "stop_gradient" else args[0]
    if node.op in core.MOVES or (node.op, node.attr) == ("stop_gradient", "logsumexp"):
        return args[0] if args else const(0, node.type)
    if node.op not in core.REDUCTIONS:
        return Value(node.op, node.type, tuple(args), node.attr)
    if len(args) > node.args[0].shape[node.attr]:  # the factors of a product of matrices
        args = [a * b for a, b in zip(args[::2], args[1::2], strict=True)]
    total, place = args[0], const(0, INT64)
    for position, term in enumerate(args[1:], 1):
        if node.op == "argmax":
            is_nan = [Value("isnan", BOOL, (x,)) for x in (total, term)]
            place = where((total < term) | (is_nan[0] < is_nan[1]), position, place)
        total = Value(FOLDS[node.op], total.type, (total, term))
    return place if node.op == "argmax" else total
