"""The scan operator of a traced `combine`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from scanforge._dtypes import BOOL, BY_NAME, UINT8, DType
from scanforge._expr.costs import cost_of
from scanforge._expr.graph import Value, const, scalar
from scanforge._expr.lowering import cast, lower
from scanforge._expr.numbers import Number, choose, constant
from scanforge._expr.program import State
from scanforge._operators.combine import WIDER, CombineOperator
from scanforge._operators.rolling import rolled
from scanforge._tracing.combiner import Combiner

_HEAVY_COST = 8
# The schedules of scans hold many copies of a combine, and a larger one takes long to compile.
_MOST_SLOTS = 24


@dataclass(frozen=True)
class CustomOperator(CombineOperator):
    """The state is the parts of each slot, then a flag that is 1 once an element has been seen.

    The flag makes an exact identity for any combine. The scalars are the combiner's constants, then
    the user's identity for each slot.
    """

    combiner: Combiner = field(compare=False, repr=False)

    @property
    def heavy(self) -> bool:
        return sum(map(cost_of, self.combiner.nodes)) >= _HEAVY_COST

    @property
    def is_walked(self) -> bool:
        return len(self.dtypes) > _MOST_SLOTS and rolled(self.graph, self.dtypes) is not None

    @functools.cached_property
    def _state_slots(self) -> tuple[DType, ...]:
        return tuple(WIDER.get(slot, slot) if self.is_wide else slot for slot in self.initial_types)

    def identity(self) -> State:
        parts = [part for slot in self._state_slots for part in _parts(slot)]
        return (*(const(0, part) for part in parts), self._flag(0))

    def lift(self, *inputs: Number) -> State:
        return (*_pack(map(cast, inputs, self._state_slots)), self._flag(1))

    def combine(self, earlier: State, later: State) -> State:
        parts = (part for slot in self.combiner.slots for part in _parts(slot))
        is_widened = any(a.type is not part for a, part in zip(earlier, parts, strict=False))
        wider = WIDER if is_widened else {}

        def apply(node: Value, args: list[Number]) -> Number:
            type = wider.get(node.type, node.type)
            if node.op == "const":
                return constant(node.attr, type)
            # A combine's is within 4 ulp everywhere, subnormal results included.
            return lower("precise_exp" if node.op == "exp" else node.op, type, args)

        constants = (cast(number, wider.get(type, type)) for number, type in self._scalars())
        results = self.combiner.evaluate(
            self._unpack(earlier), self._unpack(later), constants, apply
        )
        merged = choose(_has_seen(earlier), _pack(results), later[:-1])
        return (*choose(_has_seen(later), merged, earlier[:-1]), _either(earlier[-1], later[-1]))

    def finish(self, state: State) -> tuple[Number, ...]:
        identity = [number for number, _ in self._scalars()][-len(self.dtypes) :]
        parts = (a.cast(b.type) for a, b in zip(_pack(identity), state, strict=False))
        return tuple(self._unpack(choose(_has_seen(state), state[:-1], tuple(parts))))

    def _flag(self, value: int) -> Value:
        """As wide as the other parts where it can be, so that it shares their lanes."""
        widest = max(slot.part.bits for slot in self.combiner.slots)
        return const(value, BY_NAME[f"uint{min(widest, 32)}"])

    def _scalars(self) -> Iterator[tuple[Number, DType]]:
        words = itertools.count()
        for type in self.input_types[len(self.dtypes) :]:
            yield cast(tuple(scalar(next(words), part) for part in _parts(type)), type), type

    def _unpack(self, state: State) -> list[Number]:
        parts = iter(state)
        return [
            (next(parts).cast(BOOL),) if slot is BOOL else tuple(next(parts) for _ in _parts(slot))
            for slot in self.combiner.slots
        ]


def _parts(type: DType) -> Sequence[DType]:
    """How a number is held in a state or in scalar words."""
    return (UINT8,) if type is BOOL else (type.part,) * (type.bits // type.part.bits)


def _pack(numbers: Iterable[Number]) -> State:
    return tuple(x.cast(UINT8) if x.type is BOOL else x for number in numbers for x in number)


def _has_seen(state: State) -> Value:
    """A constant for a lifted element or for padding, which then need no selection."""
    flag = state[-1]
    return const(flag.attr, BOOL) if flag.op == "const" else flag.differs(0)


def _either(a: Value, b: Value) -> Value:
    for known, other in ((a, b), (b, a)):
        if known.op == "const":
            return known if known.attr else other
    return a | b
