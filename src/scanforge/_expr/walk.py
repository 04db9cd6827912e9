"""A walk: one graph, applied step after step in each of many lanes that never meet.

The graph is that of one lane, so its nodes have only core dimensions. Its leaves are `argument`
and `state` nodes. A walk holds no length and no lane's size, so one serves all of those.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from scanforge._dtypes import DType
from scanforge._expr.encoding import Encoding, Source
from scanforge._expr.graph import Value, listing
from scanforge._layout import Shape

# A walk saves its state before every so many steps.
INTERVAL = 16


def argument(number: int, type: DType, shape: Shape = ()) -> Value:
    """What a lane reads from that input at this step, cast to `type`."""
    return Value("argument", type, attr=number, shape=shape)


def state(number: int, type: DType, shape: Shape = ()) -> Value:
    """That part of a lane's state. The parts of `back` are numbered after those of `forward`."""
    return Value("state", type, attr=number, shape=shape)


class Port(NamedTuple):
    """Where an array has the time, each lane and each core dimension. Its others have size 1.

    None means that an input is the same all along, and that an output is summed over that lane.
    """

    rank: int
    time: int | None
    lanes: tuple[int | None, ...]
    core: tuple[int, ...] = ()
    # The number of an input that says, for each step, which entry along `time` it reads or writes.
    # That input is an integer and has no lanes. Where it is negative, a step reads 0 and writes
    # nothing. Such an output is never summed, and holds zeros where no step wrote. In a walk that
    # is cut, the input has the lane of the chunks, and the output lacks it.
    entry: int | None = None


class Output(NamedTuple):
    """With a time, `value` sees the state before each step. Without, that after the last one."""

    port: Port
    value: Value
    dtype: DType


class Pass(NamedTuple):
    # The state before the first step, from the inputs that have no time.
    starts: tuple[Value, ...]
    # The state after a step. Each part has exactly the type and shape of its start.
    nexts: tuple[Value, ...]
    outputs: tuple[Output, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Walk:
    """Walks with the same graph are equal, and `repr` names all that their code depends on.

    Without `back`, it runs `forward` and writes the `saves`. With it, it reads them: for each block
    of INTERVAL steps, last first, it redoes `forward` from the saved state, and then runs `back`
    over those steps, last first. `back.nexts` and its outputs with a time may then use the state
    that `forward` had before the step. `forward` has no outputs, and its starts give only types.
    """

    lanes: int
    inputs: tuple[Port, ...]
    forward: Pass
    # Whether `forward` goes from the last position to the first.
    reverse: bool = False
    back: Pass | None = None
    # Empty, or for each part of the forward state an array with all lanes, or None. Entry i along
    # its time is the state before step i * INTERVAL, counted in the order of `forward`. None is
    # for a part that nothing in `back` depends on. The parts of `back` may follow, and are written:
    # entry i is then the state with which `back` enters that block.
    saves: tuple[Port | None, ...] = ()
    # The number of a bool input without a time. Where it is false, results may be anything.
    only: int | None = None

    @property
    def outputs(self) -> tuple[Output, ...]:
        return (self.back or self.forward).outputs

    @property
    def starts(self) -> tuple[Value, ...]:
        """Of every part of the state, by its number."""
        return self.forward.starts + (self.back.starts if self.back else ())

    @property
    def saved(self) -> list[tuple[int, Port]]:
        return [(number, port) for number, port in enumerate(self.saves) if port]

    @property
    def restored(self) -> list[int]:
        """The parts whose saves are read."""
        return [n for n, _ in self.saved if self.back and n < len(self.forward.starts)]

    def values(self) -> Iterator[Value]:
        for one in filter(None, (self.forward, self.back)):
            yield from (*one.starts, *one.nexts, *(output.value for output in one.outputs))

    @functools.cached_property
    def _text(self) -> str:
        ends = [(output.port, output.dtype) for output in self.outputs]
        frame = self.lanes, self.inputs, len(self.forward.starts), self.back is None, ends
        options = self.reverse, self.saves, self.only
        return f"Walk{frame, options, listing(self.values())}"

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Walk) and self._text == other._text)


class WalkProgram(NamedTuple):
    """A launch's words are the addresses of `arrays`, then the scalars of the by-value sources."""

    walk: Walk
    sources: tuple[Source, ...]

    @property
    def arrays(self) -> list[tuple[Port, Encoding]]:
        """The inputs that are arrays, the outputs, then the saves."""
        walk = self.walk
        given = zip(walk.inputs, self.sources, strict=True)
        return [
            *((port, source.encoding) for port, source in given if not source.by_value),
            *((output.port, Encoding(output.dtype)) for output in walk.outputs),
            *((port, Encoding(walk.starts[number].type)) for number, port in walk.saved),
        ]
