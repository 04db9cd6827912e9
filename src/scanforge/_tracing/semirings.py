"""Proves that a combine of logarithms is associative, such as a product of log-probabilities.

A float stands for the logarithm of a residue, so that `+` multiplies and `logaddexp` adds. That
gives rational functions without a subtraction, whose identities also hold with `maximum` for
`logaddexp`. Any other operation gives a new random number, which must cancel, as a shift does.
"""

from __future__ import annotations

import functools
import random
from collections.abc import Sequence
from typing import NamedTuple

from scanforge._expr.graph import Value
from scanforge._tracing.algebra import PRIME
from scanforge._tracing.combiner import Combiner


class _Number(NamedTuple):
    residue: int
    is_log: bool = True


_ZERO = _Number(1)


def proves(combiner: Combiner, constants: Sequence[complex | None], results: set[int]) -> bool:
    """Whether both groupings agree on those results. A constant is None if it may be anything."""
    ops = {node.op for node in combiner.nodes}
    for plus, signs in (("logaddexp", {"logaddexp", "log"}), ("maximum", {"maximum", "minimum"})):
        if results and ops & signs:
            results = results.difference(_Trial(plus).agreeing(combiner, constants))
    return not results


class _Trial:
    def __init__(self, plus: str):
        self._plus, self._random = plus, random.Random(0)
        self._constant = functools.cache(lambda number: self._new() if number else _ZERO)
        self._inverse = functools.cache(lambda residue: pow(residue, -1, PRIME))

    def agreeing(self, combiner: Combiner, constants: Sequence[complex | None]) -> list[int]:
        known = [self._new() if x is None else self._constant(x) for x in constants]

        def combine(earlier: Sequence[_Number], later: Sequence[_Number]) -> list[_Number]:
            return combiner.evaluate(earlier, later, known, self._apply)

        a, b, c = ([self._new() for _ in combiner.slots] for _ in range(3))
        pairs = zip(combine(combine(a, b), c), combine(a, combine(b, c)), strict=True)
        return [index for index, (left, right) in enumerate(pairs) if left == right]

    def _new(self) -> _Number:
        return _Number(self._random.getrandbits(254) + 1)

    def _apply(self, node: Value, args: list[_Number]) -> _Number:
        if node.op == "const":
            return self._constant(node.attr)
        if node.op == "select" and node.attr == "logsumexp":
            return args[2]
        if any(x.type.kind != "float" for x in (node, *node.args)):
            return self._new()
        if node.op == "cast" or (node.op == "add" and _ZERO in args):
            return args[-1] if args[0] == _ZERO else args[0]
        if all(x.is_log for x in args):
            return self._of_logs(node.op, args[0].residue, args[-1].residue) or self._new()
        if not any(x.is_log for x in args):
            return self._of_positives(node.op, args[0].residue, args[-1].residue) or self._new()
        return self._new()

    def _of_logs(self, op: str, a: int, b: int) -> _Number | None:
        if op == "add":
            return _Number(a * b % PRIME)
        if op in ("sub", "neg"):
            return _Number((a if op == "sub" else 1) * self._inverse(b) % PRIME)
        if op == self._plus:
            return _Number((a + b) % PRIME)
        if self._plus == "maximum":  # the minimum is a + b - maximum(a, b)
            return _Number(a * b * self._inverse(a + b) % PRIME) if op == "minimum" else None
        return _Number(a, is_log=False) if op == "exp" else None

    def _of_positives(self, op: str, a: int, b: int) -> _Number | None:
        if op == "add":
            return _Number((a + b) % PRIME, is_log=False)
        return _Number(a) if op == "log" else None
