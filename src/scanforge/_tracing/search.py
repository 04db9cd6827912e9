"""Looks for three elements on which a combine's two groupings differ by more than rounding."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from scanforge._dtypes import BOOL
from scanforge._expr.graph import Value
from scanforge._tracing import samples
from scanforge._tracing.bounds import Bounded, evaluate
from scanforge._tracing.combiner import Combiner
from scanforge._tracing.samples import Samples

# Most counterexamples turn up among the first few triples. One that needs a tie takes the most.
_FEW, _MANY, _MOST = 256, 4096, 16384
# Triples times a combine's values, which are all in memory at once.
_MOST_VALUES = 2**21
# Many triples may overflow, but a condition that rounding often decides could hide anything.
_LEAST_VALID_SHARE, _MOST_UNDECIDED_SHARE = 0.1, 0.1
# A branch that was hardly taken was hardly tried.
_LEAST_OUTCOME_SHARE = 0.001
# After these, a sum that has wrapped may be small again, and look right.
_HIDES_WRAPPING = frozenset({"remainder", "floor_divide", "right_shift"})


def passes(combiner: Combiner, constants: Sequence[complex | None], results: Sequence[int]) -> bool:
    """Whether those results always agreed, in a search that saw each condition go both ways."""
    compares = any(node.type is BOOL and node.args for node in combiner.nodes)
    many = min(
        max(_MOST_VALUES // (len(combiner.nodes) + len(combiner.slots)), 2 * _FEW),
        _MOST if compares else _MANY,
    )
    with np.errstate(all="ignore"):
        if _Trials(combiner, constants, _FEW).refute(results):
            return False
        trials = _Trials(combiner, constants, many)
        return not trials.refute(results) and trials.are_thorough()


class _Trials:
    """Many triples at once. The two groupings are the two rows of each array."""

    def __init__(self, combiner: Combiner, constants: Sequence[complex | None], count: int):
        self._combiner, self._varying = combiner, combiner.varying
        self._is_valid = np.ones(count, bool)
        self._undecided_share = 0.0
        self._conditions: dict[Value, list[Samples]] = {}
        with_headroom = not any(node.op in _HIDES_WRAPPING for node in combiner.nodes)
        fixed = [x.attr for x in combiner.nodes if x.op == "const" and math.isfinite(x.attr)]
        fixed += [math.inf] * any(map(_is_isinf, combiner.nodes))
        typed = list(zip(constants, combiner.constant_types, strict=True))
        # A constant that may be anything is drawn like an element, once for each triple.
        types = (*combiner.slots, *(type for number, type in typed if number is None))
        known = [number for number in (*constants, *fixed) if number is not None]
        drawn = iter(samples.triples(types, known, count, with_headroom))
        triples = [next(drawn) for _ in combiner.slots]
        self._constants = [
            Bounded(next(drawn)[:1] if x is None else np.full((1, 1), x, samples.host_type(type)))
            for x, type in typed
        ]
        inner = self._combine([Bounded(x[:2]) for x in triples], [Bounded(x[1:]) for x in triples])
        pairs = list(zip(triples, inner, strict=True))
        self._results = self._combine(
            [_with_row(pair, 1, x[0]) for x, pair in pairs],
            [_with_row(pair, 0, x[2]) for x, pair in pairs],
        )

    def refute(self, results: Sequence[int]) -> bool:
        for (left, right), error in (self._results[index] for index in results):
            differs = (left != right) & ((left == left) | (right == right))
            if error is not None:
                differs &= ~(abs(left - right) <= 2 * error.sum(0))
            if (differs & self._is_valid).any():
                return True
        return False

    def are_thorough(self) -> bool:
        outcomes = (np.concatenate(seen)[:, self._is_valid] for seen in self._conditions.values())
        return (
            self._is_valid.mean() >= _LEAST_VALID_SHARE
            and self._undecided_share <= _MOST_UNDECIDED_SHARE
            and all(abs(outcome.mean() - 0.5) <= 0.5 - _LEAST_OUTCOME_SHARE for outcome in outcomes)
        )

    def _combine(self, earlier: Sequence[Bounded], later: Sequence[Bounded]) -> list[Bounded]:
        results = self._combiner.evaluate(earlier, later, self._constants, self._apply)
        shape = earlier[0].value.shape
        return [Bounded(np.broadcast_to(value, shape), error) for value, error in results]

    def _apply(self, node: Value, args: list[Bounded]) -> Bounded:
        result, is_void = evaluate(node, args)
        if is_void is not None:
            is_lost = is_void.any(0) & self._is_valid
            self._is_valid &= ~is_lost
            if node.type is BOOL:
                self._undecided_share = max(self._undecided_share, is_lost.mean())
        if node.type is BOOL and node in self._varying and not _is_guard(node):
            self._conditions.setdefault(node, []).append(result.value)
        return result


def _is_guard(node: Value) -> bool:
    """A test for NaN, or one of `logsumexp`'s for an infinity, which may well be rare."""
    return node.op == "isnan" or any(x.op == "const" and math.isinf(x.attr) for x in node.args)


def _is_isinf(node: Value) -> bool:
    """A combine that asks for infinities expects them."""
    return node.op == "eq" and any(x.op == "const" and x.attr == math.inf for x in node.args)


def _with_row(pair: Bounded, row: int, element: Samples) -> Bounded:
    value = pair.value.copy()
    value[row] = element
    if pair.error is None:
        return Bounded(value)
    error = np.broadcast_to(pair.error, value.shape).copy()
    error[row] = 0
    return Bounded(value, error)
