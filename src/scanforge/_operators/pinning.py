"""Programs that keep results in order across blocks that lie apart.

The states between the blocks are put in order first. Each block is scanned from the one before
it, and its results are then *pinned* to the one after it: none goes beyond that state's result,
and those after which nothing moves equal it. So the next block goes on from where this one ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from scanforge._dtypes import UINT8, UINT32
from scanforge._expr.graph import Value, const, where
from scanforge._expr.numbers import choose
from scanforge._expr.order import Moves, Order, follow, strays
from scanforge._expr.program import (
    Element,
    MapProgram,
    Operands,
    ScanProgram,
    State,
    Storage,
    narrow,
)
from scanforge._operators.blocks import loaded, storages
from scanforge._operators.scan_program import Scan

_UP, _DOWN = 1, 2


def _order(scan: Scan) -> Order:
    assert scan.order
    return scan.order


def _state(scan: Scan, words: Sequence[Element]) -> State:
    """As a block's scan starts from it."""
    return narrow(loaded(words, scan.identity()), scan.identity())


@dataclass(frozen=True)
class Follow(MapProgram):
    """From a neighbouring state, a state, and the total between them: the state, if it is in order.

    Otherwise the neighbour takes its place with all its digits. It is then at least as accurate.
    """

    scan: Scan
    neighbour_is_later: bool

    @property
    def operands(self) -> Operands:
        return Operands(storages(self.scan) * 3, storages(self.scan))

    def apply(self, inputs: Sequence[Element]) -> Sequence[Element]:
        order, size = _order(self.scan), len(inputs) // 3
        neighbour, own, total = (inputs[i * size : (i + 1) * size] for i in range(3))
        bound, level = (order.level(_state(self.scan, words)) for words in (neighbour, own))
        earlier, later = (level, bound) if self.neighbour_is_later else (bound, level)
        yields = strays(earlier, later, order.moves(_state(self.scan, total), later))
        return [choose(yields, a, b) for a, b in zip(neighbour, own, strict=True)]


@dataclass(frozen=True)
class Result(MapProgram):
    """The output that a stored state stands for."""

    scan: Scan

    @property
    def operands(self) -> Operands:
        return Operands(storages(self.scan), (self.scan.outputs[0].storage,))

    def apply(self, inputs: Sequence[Element]) -> Sequence[Element]:
        return [self.scan.outputs[0].write((_order(self.scan).level(_state(self.scan, inputs)),))]


@dataclass(frozen=True)
class Pin(ScanProgram):
    """Walks a block backwards, with the ways in which its remaining elements move the result.

    After those of `scan`, its inputs are the block's results and the result after the block.
    """

    scan: Scan

    @property
    def operands(self) -> Operands:
        own, result = self.scan.operands, self.scan.outputs[0].storage
        return Operands((*own.inputs, result, result), (result,), scalars=own.scalars)

    @property
    def reverse(self) -> bool:
        return not self.scan.reverse

    def identity(self) -> State:
        return (const(0, UINT32),)

    def start(self, line_inputs: Sequence[Element]) -> State:
        return self.identity()

    def lift(self, inputs: Sequence[Element]) -> State:
        # The end serves for the element's own level: until a sign changes, they have the same one.
        up, down = _order(self.scan).moves(self.scan.lift(inputs[:-2]), self._read(inputs[-1]))
        ways = where(up, const(_UP, UINT32), 0) | where(down, const(_DOWN, UINT32), 0)
        return (ways | self._freed(inputs),)

    def combine(self, earlier: State, later: State) -> State:
        return (earlier[0] | later[0],)

    def emit(self, before: State, after: State, inputs: Sequence[Element]) -> Sequence[Element]:
        ways = after[0] if self.scan.exclusive else before[0] | self._freed(inputs)
        backwards = Moves(up=(ways & _DOWN).differs(0), down=(ways & _UP).differs(0))
        pinned = follow(self._read(inputs[-1]), self._read(inputs[-2]), backwards)
        return [self.scan.outputs[0].write((pinned,))]

    def end(self, state: State, line_inputs: Sequence[Element]) -> Sequence[Element]:
        return []

    def _freed(self, inputs: Sequence[Element]) -> Value:
        """A segment that ends here has given its final value, and no block goes on from it."""
        return where(self.scan.ends_segment(inputs[:-2]), const(_UP | _DOWN, UINT32), 0)

    def _read(self, result: Element) -> Value:
        encoding = self.scan.outputs[0]
        return encoding.read(result, encoding.dtype)[0]


@dataclass(frozen=True)
class WouldPin(MapProgram):
    """From the inputs of `pin` at a block's last position: whether it would change any result.

    The others follow one another, and so need pinning only if the last does.
    """

    pin: Pin

    @property
    def operands(self) -> Operands:
        return self.pin.operands._replace(outputs=(Storage(UINT8),))

    def apply(self, inputs: Sequence[Element]) -> Sequence[Element]:
        ((pinned,),) = self.pin.emit(self.pin.identity(), self.pin.lift(inputs), inputs)
        word = pinned.type.unsigned
        return [(pinned.bitcast(word).differs(inputs[-2][0].bitcast(word)).cast(UINT8),)]
