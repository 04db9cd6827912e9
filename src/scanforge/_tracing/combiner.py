"""A `combine`'s graph, spelled out for one number at a time, with its functions still whole."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from scanforge._dtypes import BOOL, INT64, DType
from scanforge._engine.arrays import CACHE_SIZE
from scanforge._expr import core
from scanforge._expr.graph import Value, const, ordered, where
from scanforge._expr.unroll import Index, indices, needs
from scanforge._expr.walk import argument
from scanforge._tracing.tracer import Graph

T = TypeVar("T")

_FOLDS = {"sum": "add", "max": "maximum", "min": "minimum", "argmax": "maximum"}


class Combiner:
    """Its `argument` nodes are the earlier slots, the later slots, then the constants.

    A slot or a constant is one number, so an array gives one for each entry, in C order. Equal
    graphs make equal combiners, and `repr` names all that their code depends on.
    """

    def __init__(self, slots: Sequence[DType], constants: Sequence[DType], results: list[Value]):
        self.slots, self.constant_types, self.results = tuple(slots), tuple(constants), results
        self.nodes = ordered(results)
        # The nodes that depend on an element.
        self.varying: set[Value] = set()
        numbers: dict[Value, int] = {}
        lines = []
        for node in self.nodes:
            is_slot = node.op == "argument" and node.attr < 2 * len(slots)
            if is_slot or not self.varying.isdisjoint(node.args):
                self.varying.add(node)
            numbers[node] = len(numbers)
            lines.append(f"{node.op} {node.type} {[numbers[x] for x in node.args]} {node.attr!r}")
        self._text = (
            f"Combiner{self.slots, self.constant_types, lines, [numbers[x] for x in results]}"
        )

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Combiner) and self._text == other._text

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
def combiner_of(graph: Graph) -> tuple[Combiner, list[int]]:
    """Also which of the graph's arguments from outside give the constants: those that it uses."""
    count, results = len(graph.results), [result.value for result in graph.results]
    used = {node.attr: node.type for node in ordered(results) if node.op == "argument"}
    outside = [number for number in sorted(used) if number >= 2 * count]
    types: list[DType] = []
    leaves: dict[tuple[int, Index], Value] = {}
    for number in (*range(2 * count), *outside):
        leaf = graph.leaves[number]
        for index in indices(leaf.shape):
            leaves[number, index] = argument(len(types), used.get(number, leaf.dtype))
            types.append(leaves[number, index].type)
    slots = sum(math.prod(result.shape) for result in results)
    combiner = Combiner(types[:slots], types[2 * slots :], _spelled_out(results, leaves))
    return combiner, [number - 2 * count for number in outside]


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
    if node.op in core.MOVES or node.op in ("stop_gradient", "with_slopes"):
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
        total = Value(_FOLDS[node.op], total.type, (total, term))
    return place if node.op == "argmax" else total
