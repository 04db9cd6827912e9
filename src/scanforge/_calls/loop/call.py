"""A warm call traces its step once, on the state that the last like call settled on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from scanforge._adapters import adapter_of, imported_adapters
from scanforge._calls import trees
from scanforge._calls.arguments import Placement
from scanforge._calls.loop import state
from scanforge._calls.loop.arguments import NUMBERS, Arguments, Given, checked
from scanforge._calls.loop.plan import Plan
from scanforge._calls.loop.state import TracedStep
from scanforge._calls.outside import with_outside
from scanforge._engine.arrays import Array
from scanforge._engine.devices import plan_cache
from scanforge._tracing.tracer import Graph, Leaf

OUTSIDE = "an array that step takes from outside"


class Call(NamedTuple):
    given: Given
    placement: Placement
    plan: Plan
    step: TracedStep

    def result(self, leaves: Sequence[Array]) -> tuple[Any, Any]:
        rest = iter(leaves)
        return trees.build(self.given.state_tree, rest), trees.build(self.step.y_tree, rest)


def scan(given: Given) -> tuple[Any, Any]:
    call = bind(given)
    return call.result(call.plan.run(given, call.placement, call.step.outside))


class _Memo:
    """Of the calls with one key: what the latest found out."""

    known: tuple[Placement, list[Leaf]] | None = None


class _Slot:
    plan: Plan | None = None


@plan_cache
def _memo(*key: object) -> _Memo:
    return _Memo()


@plan_cache
def _slot(memo: _Memo, graph: Graph, adapter: object) -> _Slot:
    return _Slot()


def bind(given: Given) -> Call:
    arguments = None
    if (key := _key(given)) is None:
        arguments = checked(given, given.placement())
        key = _key(given)
    memo = _memo(*key) if key else _Memo()
    if memo.known and (call := _again(given, memo, *memo.known)):
        return call
    arguments, step, leaves = _settled(given, arguments or checked(given, given.placement()))
    placement = arguments.placement
    slot = _slot(memo, step.graph, placement.adapter)
    plan = slot.plan = slot.plan or Plan(arguments, step)
    # JAX drops a cast or a broadcast that changes nothing. So a step without one could pass for an
    # earlier step with one, on the state that only that step widens.
    is_sure = leaves == arguments.leaves or not placement.adapter.ops.compiles
    if is_sure and arguments.has_library:
        memo.known = placement.copy(), leaves
    return Call(given, with_outside(placement, step.outside, OUTSIDE), plan, step)


def _key(given: Given) -> list[object] | None:
    """All that the checks look at, and a hint at the step. None unless all is numbers or arrays."""
    step, offsets = given.step, given.offsets
    key: list[object] = [id(getattr(step, "__code__", type(step))), given.states]
    key += given.axis, given.length, given.reverse
    try:
        key.append(None if offsets is None else len(offsets))
        for place, value in enumerate((*given.values, given.where, given.segments)):
            if value is None:
                part: object = None
            elif adapter := adapter_of(value):
                if not (part := adapter.key(value)):
                    part, given.has_keys = adapter.describe(value, ""), False
            elif place < given.states and isinstance(value, NUMBERS):
                part = type(value)
            else:
                return None
            key.append(part)
    except TypeError:  # the checks know the argument's name
        return None
    return key


def _again(given: Given, memo: _Memo, placement: Placement, leaves: list[Leaf]) -> Call | None:
    try:
        step = state.traced(given, leaves, placement)
    except Exception:  # it may be another step, which needs another state
        return None
    plan = _slot(memo, step.graph, placement.adapter).plan
    return Call(given, with_outside(placement, step.outside, OUTSIDE), plan, step) if plan else None


def _settled(given: Given, arguments: Arguments) -> tuple[Arguments, TracedStep, list[Leaf]]:
    """Without an array among the arguments, the library is the first that can trace the step."""
    placement, errors = arguments.placement, []
    for adapter in (placement.adapter,) if arguments.has_library else imported_adapters():
        placement.adapter = adapter
        try:
            return arguments, *state.settled(given, arguments)
        except TypeError as error:
            errors.append(error)
    raise errors[0]
