"""The walk that turns graphs into a back end's code."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from scanforge._expr.composite import Expander, Instructions
from scanforge._expr.graph import Value


class Emitter(ABC):
    """Writes each node once, after its arguments."""

    def __init__(self, instructions: Instructions):
        self.expand = Expander(instructions)
        self._names: dict[Value, str] = {}

    @abstractmethod
    def write_node(self, node: Value, args: Sequence[str]) -> str:
        """Write the code for one node and return how later code refers to it."""

    def needs(self, node: Value) -> Sequence[Value]:
        """What must be written before it."""
        return node.args

    def name(self, value: Value) -> str:
        names = self._names
        pending = [value]
        while pending:  # not recursive: an unrolled scan is thousands of nodes deep
            node = pending[-1]
            is_composite = node.op == "composite"
            args = [self.expand(node)] if is_composite else self.needs(node)
            missing = [arg for arg in args if arg not in names]
            if missing:
                pending.extend(reversed(missing))
                continue
            pending.pop()
            if is_composite:
                names[node] = names[args[0]]
            elif node not in names:
                names[node] = self.write_node(node, [names[arg] for arg in args])
        return names[value]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget, on leaving, the nodes written inside a branch or a loop body."""
        outside = dict(self._names)
        yield
        self._names.clear()  # in place, since `name` may be at work on it
        self._names.update(outside)
