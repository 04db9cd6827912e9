"""Holds a state's flags in the form that a blend takes.

Without mask registers, a narrow flag is compared and widened again before each choice that it
makes. As the sign of a word as wide as the values, it needs neither.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from scanforge._dtypes import BOOL, INT32, INT64
from scanforge._expr.graph import Value, const, leaf, where
from scanforge._expr.order import Order, WrappedOrder
from scanforge._expr.program import Element, Operands, ScanProgram, State, Wrapper


@functools.cache
def with_sign_flags(program: ScanProgram) -> ScanProgram:
    flags = _flags(program)
    return _SignFlags(program, flags) if flags else program


def _flags(program: ScanProgram) -> set[int]:
    """The parts that combine by OR, and that nothing else does more with than compare with 0."""
    earlier, later = (tuple(leaf(None, p.type) for p in program.identity()) for _ in range(2))
    operands, joined = program.operands, program.combine(earlier, later)
    inputs, lines = (
        [(leaf(None, storage.type),) * storage.parts for storage in storages]
        for storages in (operands.inputs, operands.line_inputs)
    )
    results = [*program.emit(earlier, later, inputs), *program.end(later, lines)]

    def is_flag(index: int) -> bool:
        part, pair = joined[index], {earlier[index], later[index]}
        others = [*joined[:index], *joined[index + 1 :], *(x for one in results for x in one)]
        return part.op == "or" and {*part.args} == pair and not pair & {*_read_in_full(others)}

    return {*filter(is_flag, range(len(joined)))}


def _read_in_full(roots: Sequence[Value]) -> Iterator[Value]:
    """Every node of a graph, but for leaves that are only compared with 0."""
    pending, seen = [*roots], {*roots}
    while pending:
        yield (node := pending.pop())
        is_test = node.op == "ne" and [x.op for x in node.args] == ["leaf", "const"]
        if not (is_test and node.args[1].attr == 0):
            pending += {*node.args} - seen
            seen.update(node.args)


class _SignFlags(Wrapper, ScanProgram):
    inner: ScanProgram
    loop = None

    def __init__(self, inner: ScanProgram, flags: set[int]):
        self.inner = inner
        self._flags = flags
        self._types = [part.type for part in inner.identity()]
        self._word = INT64 if any(type.bits == 64 for type in self._types) else INT32

    @property
    def operands(self) -> Operands:
        return self.inner.operands

    @property
    def reverse(self) -> bool:
        return self.inner.reverse

    @property
    def order(self) -> Order | None:
        inner = self.inner.order
        return inner and WrappedOrder(inner, self._as_given, self._as_signs)

    def grown(self, growth: Value, stretch: State) -> Value:
        return self.inner.grown(growth, self._as_given(stretch))

    def identity(self) -> State:
        return self._as_signs(self.inner.identity())

    def start(self, line_inputs: Sequence[Element]) -> State:
        return self._as_signs(self.inner.start(line_inputs))

    def lift(self, inputs: Sequence[Element]) -> State:
        return self._as_signs(self.inner.lift(inputs))

    def combine(self, earlier: State, later: State) -> State:
        joined = self.inner.combine(self._as_given(earlier), self._as_given(later))
        return tuple(earlier[i] | later[i] if i in self._flags else x for i, x in enumerate(joined))

    def emit(self, before: State, after: State, inputs: Sequence[Element]) -> Sequence[Element]:
        return self.inner.emit(self._as_given(before), self._as_given(after), inputs)

    def end(self, state: State, line_inputs: Sequence[Element]) -> Sequence[Element]:
        return self.inner.end(self._as_given(state), line_inputs)

    def _as_signs(self, state: State) -> State:
        def sign(flag: Value) -> Value:
            is_set = const(bool(flag.attr), BOOL) if flag.op == "const" else flag.differs(0)
            return where(is_set, const(-1, self._word), 0)

        return tuple(sign(x) if i in self._flags else x for i, x in enumerate(state))

    def _as_given(self, state: State) -> State:
        return tuple(
            (x < 0).cast(self._types[i]) if i in self._flags else x for i, x in enumerate(state)
        )
