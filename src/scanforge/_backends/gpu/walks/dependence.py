"""What each node of a walk depends on, and what depends on it."""

from __future__ import annotations

import collections
import functools
import math

from scanforge._expr import core
from scanforge._expr.graph import Value, ordered
from scanforge._expr.walk import Walk


class Dependence:
    def __init__(self, walk: Walk):
        forward, back = walk.forward, walk.back
        numbered = dict(enumerate(forward.nexts))
        # The parts of each pass's state that are computed, by their numbers.
        self.forward = {n: numbered[n] for n in walk.restored} if back else numbered
        self.back = dict(enumerate(back.nexts, len(numbered))) if back else {}
        self.timed = [output.value for output in walk.outputs if output.port.time is not None]
        self.nodes = ordered([*self.forward.values(), *self.back.values(), *self.timed])

        self.varying: set[Value] = set()
        # Those that must be computed step by step.
        self.stateful: set[Value] = set()
        for node in ordered(walk.values()):
            port = walk.inputs[node.attr] if node.op == "argument" else None
            is_picked = port is not None and port.entry is not None
            if node.op == "state" or is_picked or not self.stateful.isdisjoint(node.args):
                self.stateful.add(node)
            is_timed = port is not None and port.time is not None
            if node.op == "state" or is_timed or not self.varying.isdisjoint(node.args):
                self.varying.add(node)

        # The backward pass finds these in the state after the step.
        self.redone = {x: n for n, x in self.forward.items() if x in self.stateful and x.args}
        self._saved = dict(walk.saved)

    @functools.cached_property
    def tallies(self) -> set[int]:
        """The single numbers of the back state to which steps only add, so that order is free."""
        uses = collections.Counter(
            arg.attr if arg.op == "state" else arg
            for arg in (*(x for node in self.nodes for x in node.args), *self._roots)
        )
        return {
            number
            for number, node in self.back.items()
            if not node.shape
            and number not in self._saved
            and uses[number] == uses[node] == 1
            and any(x.op == "state" and x.attr == number for x in _summands(node))
        }

    @property
    def _roots(self) -> list[Value]:
        return [*self.back.values(), *self.timed]

    @functools.cached_property
    def chain(self) -> set[Value]:
        """What the next step waits for."""
        moving = [x for n, x in (self.back or self.forward).items() if n not in self.tallies]
        return {*ordered(moving, self.redone if self.back else ()), *self.redone}

    @functools.cached_property
    def operations(self) -> int:
        """In a step, if each is done once."""
        return sum(
            math.prod((node.args[0] if node.op in core.REDUCTIONS else node).shape)
            for node in self.nodes
            if node in self.varying and node.op not in core.MOVES
        )


def _summands(node: Value) -> tuple[Value, ...]:
    return {"add": node.args, "sub": node.args[:1], "fma": node.args[2:]}.get(node.op, ())
