"""Applies a rule to inputs that have the same keys and numbers each time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import compress

from scanforge._adapters.base import Adapter
from scanforge._derivatives.rule import Arrays, Rule
from scanforge._engine import replay
from scanforge._engine.arrays import Array, Scalar
from scanforge._engine.devices import plan_cache


class Repeated:
    """Many inputs come only once, so it takes a second call to prepare a quicker way."""

    def __init__(self, rule: Rule, adapter: Adapter):
        self._rule, self._adapter = rule, adapter
        self._noted = replay.Entry()
        self.apply: Callable[..., Arrays] = self._first

    def _first(self, *inputs: Array) -> Arrays:
        self.apply = self._second
        return self._adapter.ops.apply(self._rule, *inputs)

    def _second(self, *inputs: Array) -> Arrays:
        ops = self._adapter.ops
        self._is_array = [type(x) is not Scalar for x in inputs]
        self.apply = ops.prepared(self._rule, inputs) if ops.records(*inputs) else self._replay
        return self.apply(*inputs)

    def _replay(self, *inputs: Array) -> Arrays:
        arrays, noted = list(compress(inputs, self._is_array)), self._noted
        results: Arrays = noted.replay(arrays) if noted.replay else self._note(inputs, arrays)
        return results

    def _note(self, inputs: Arrays, arrays: Arrays) -> Array:
        run = partial(self._rule.run, self._adapter, inputs)
        return replay.first_run(self._noted, self._adapter, arrays, run)


def apply_to_one(adapter: Adapter, rule: Rule, array: Array) -> Arrays:
    """For any array: it is looked up by its key."""
    if adapter.ops.compiles or not (key := adapter.key(array)):
        return adapter.ops.apply(rule, array)
    return _repeated(rule, adapter, key).apply(array)


@plan_cache
def _repeated(rule: Rule, adapter: Adapter, key: object) -> Repeated:
    return Repeated(rule, adapter)
