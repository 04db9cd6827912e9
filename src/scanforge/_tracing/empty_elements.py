"""Lets a combine join two empty elements, such as masked scores or groups without samples.

A left fold meets those one at a time, but a parallel scan also joins them with each other, where
-inf - -inf or 0 / 0 is NaN. Such an operation gives 0 instead, if that makes the groupings agree.
If it does not, the combine runs in order.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Sequence

import numpy as np

from scanforge._expr.graph import Value, ordered, where
from scanforge._operators.combine import Combine
from scanforge._tracing import bounds
from scanforge._tracing.combiner import combiner_of
from scanforge._tracing.samples import Samples, host_type

# What one array may hold in an empty element.
_EMPTY = (0, -math.inf, math.inf)
# An operation gives NaN where both its arguments are one of these.
_SINGULAR = {"div": (0,), "sub": (-math.inf, math.inf)}
# Without one of these, empty elements make no NaN.
_INVERSES = frozenset({"div", "sub", "neg", "power"})
_MOST_OPERATIONS, _MOST_GUARDS = 2000, 24
# Which of three elements are empty, in four draws each.
_ARE_EMPTY = np.array([*itertools.product((False, True), repeat=3)] * 4).T[:, None]

_Guard = tuple[Value, float]


def guarded(combine: Combine, constants: Sequence[complex | None]) -> Combine | None:
    """For an associative one, or None if in order. A constant that may be anything is None."""
    inverses = [x for x in combine.nodes if x.type.is_inexact and x.op in _INVERSES]
    if not inverses or combine.operations > _MOST_OPERATIONS:
        return combine
    trials = _Trials(combine, constants)
    left, right = trials.groupings(combine)
    is_spurious = (~np.isnan(left).any(0) & np.isnan(right).any(0)).any(-1)
    if not is_spurious.any():
        return combine
    guards = [(node, value) for node in inverses for value in _SINGULAR.get(node.op, ())]
    guards = guards if len(guards) <= _MOST_GUARDS else []
    is_mended = is_spurious & trials.agree(_with(combine, guards))
    if (is_spurious & ~is_mended & trials.are_skipped(combine)).any():
        return None
    for guard in list(guards):
        others = [other for other in guards if other is not guard]
        if trials.agree(_with(combine, others))[is_mended].all():
            guards = others
    return _with(combine, guards)


class _Trials:
    """Triples of elements, with a row for each array and each value that may make it empty."""

    def __init__(self, combine: Combine, constants: Sequence[complex | None]):
        arrays = [x.type for x in combine.results]
        rows = [
            (place, value)
            for place, type in enumerate(arrays)
            for value in _EMPTY[: None if type.kind == "float" else 1]
        ]
        random, shape = np.random.default_rng(0), (3, len(rows), _ARE_EMPTY.shape[-1])
        places, values = (np.array(column)[:, None] for column in zip(*rows, strict=True))
        # The array that each row makes empty, and that of each slot.
        self._places = places
        self._owners = np.repeat(range(len(arrays)), [math.prod(x.shape) for x in combine.results])
        self._slots = [
            np.where((places == place) & _ARE_EMPTY, values, random.uniform(1, 4, shape)).astype(
                host_type(array.type)
            )
            for place, array in enumerate(combine.results)
            for _ in range(math.prod(array.shape))
        ]
        self._constants = [
            np.full((1, 1), 0.7 if x is None else x).astype(host_type(type))
            for x, type in zip(constants, combiner_of(combine).constant_types, strict=True)
        ]

    def groupings(self, combine: Combine) -> tuple[Samples, Samples]:
        """(a b) c and a (b c), each as [slot, row, triple]."""
        joined = functools.partial(self._joined, combine)
        a, b, c = zip(*self._slots, strict=True)
        both = np.broadcast_arrays(*joined(joined(a, b), c), *joined(a, joined(b, c)), a[0])
        return np.stack(both[: len(a)]), np.stack(both[len(a) : -1])

    def are_skipped(self, combine: Combine) -> Samples:
        """For each row, whether its empty element leaves that array of an earlier one as it is."""
        a, b, _ = zip(*self._slots, strict=True)
        is_same = np.array(list(map(np.isclose, self._joined(combine, a, b), a)))
        is_same = (is_same | (self._owners[:, None, None] != self._places)).all(0)
        return np.asarray(is_same[:, ~_ARE_EMPTY[0, 0] & _ARE_EMPTY[1, 0]].all(1))

    def _joined(
        self, combine: Combine, earlier: Sequence[Samples], later: Sequence[Samples]
    ) -> Sequence[Samples]:
        with np.errstate(all="ignore"):
            return combiner_of(combine).evaluate(earlier, later, self._constants, bounds.computed)

    def agree(self, combine: Combine) -> Samples:
        """For each row. A NaN agrees with nothing."""
        return np.asarray(np.isclose(*self.groupings(combine)).all((0, 2)))


def _with(combine: Combine, guards: Collection[_Guard]) -> Combine:
    new: dict[Value, Value] = {}
    for old in ordered(combine.results):
        args = tuple([new[arg] for arg in old.args])
        node = Value(old.op, old.type, args, old.attr, old.shape)
        for value in (value for own, value in guards if own is old):
            node = where(args[0].equals(value) & args[1].equals(value), 0, node)
        new[old] = node
    return Combine([new[result] for result in combine.results], combine.outside)
