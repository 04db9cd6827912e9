"""A scan with a user's `combine`, as walks: fold each chunk, scan the totals, scan each chunk.

The chunks are further lanes, so both the scan and its derivatives are parallel over time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from scanforge._dtypes import BOOL, FLOAT64, UINT8, UINT32, UINT64, DType, narrowed
from scanforge._expr import core
from scanforge._expr.compact import with_compact_state
from scanforge._expr.graph import Value, const, rewritten, where
from scanforge._expr.walk import Output, Pass, Port, Walk, argument, state
from scanforge._layout import Shape
from scanforge._operators.combine import WIDER, CombineOperator, Place
from scanforge._operators.marks import HIGHEST, LOWEST, STRAY

# Names an array: its role, and its number among those with that role.
Key = tuple[str, int]
MASK, MARKS = ("mask", 0), ("marks", 0)
_RESTARTED = ("restarted", 0)


class Form(NamedTuple):
    """All of a call but its sizes.

    Its arrays are "x", "outside", "identity", and perhaps "initial", MASK and MARKS. Its results
    are "y", and perhaps "final" and "last", which is the final value in the type of "y".
    """

    operator: CombineOperator
    places: tuple[tuple[Key, Place], ...]
    results: tuple[tuple[Key, DType], ...]
    axis: int
    reverse: bool
    exclusive: bool
    is_cut: bool
    # Whether the library has arrays of 64-bit floats.
    has_wide: bool


class Stage(NamedTuple):
    walk: Walk
    reads: tuple[Key, ...]
    writes: tuple[Key, ...]


def stages(form: Form) -> list[Stage]:
    """If it `is_cut`, an array that has the axis has two dimensions for it: chunks, then steps.

    A result that lacks the axis then has an entry for each chunk.
    """
    if not form.is_cut:
        return [_Builder(form, is_chunked=False).scan()]
    first, last = (_Builder(form, is_chunked=True) for _ in range(2))
    return [first.totals(), _Builder(form, is_chunked=False).carries(), last.scan()]


class _State(NamedTuple):
    """Until an element has been `seen`, the slots hold the identity, and `combine` is not used."""

    slots: Sequence[Value]
    seen: Value

    def unless(self, condition: Value, other: _State) -> _State:
        slots = [where(condition, *pair) for pair in zip(other.slots, self.slots, strict=True)]
        return _State(slots, where(condition, other.seen, self.seen))


class _Builder:
    """Of one stage. If it `is_chunked`, it steps within chunks; if not, along the whole axis."""

    def __init__(self, form: Form, *, is_chunked: bool):
        self._form, self._is_chunked = form, is_chunked
        self._places, self._wider = dict(form.places), WIDER if form.operator.is_wide else {}
        self._results = form.operator.graph.results
        self._zeros = [core.full(0, self._wide(x.type), x.shape) for x in self._results]
        self._rank = len(self._places["x", 0].dims)
        self._has_initial, self._has_marks = ("initial", 0) in self._places, MARKS in self._places
        self._reads: dict[Key, tuple[int, Port]] = {}
        self._writes: dict[Key, Output] = {}
        self._starts: list[Value] = []
        self._nexts: list[Value] = []

    def totals(self) -> Stage:
        held = self._held(_State(self._zeros, const(False, BOOL)))
        self._advance(held, self._step(held)[1])
        self._hand_on("total", held)
        if self._has_marks:
            restarted = self._part(const(False, BOOL))
            self._nexts.append(restarted | self._marked(last=False))
            self._write(_RESTARTED, restarted, BOOL, self._between(()))
        return self._stage()

    def carries(self) -> Stage:
        before = held = self._held(self._line_start())
        if self._has_marks:
            restarted = self._read(_RESTARTED, BOOL, (), self._between(()))
            before = held.unless(restarted, self._nothing())
        self._advance(held, self._combined(before, self._taken("total")))
        self._hand_on("carry", held)
        return self._stage()

    def scan(self) -> Stage:
        form, is_sure = self._form, self._has_initial and not self._has_marks
        held = self._held(
            self._taken("carry", is_sure=is_sure) if form.is_cut else self._line_start()
        )
        before, after = self._step(held)
        self._advance(held, after)
        for key, dtype in form.results:
            role, slot = key
            place = _full(self._rank, self._results[slot].shape)
            if role == "y":
                value = (before if form.exclusive else after).slots[slot]
            elif self._has_marks:
                value = where(self._marked(last=True) & self._is_proper(), after.slots[slot], 0)
            else:
                self._write(key, held.slots[slot], dtype, self._at_end(place))
                continue
            self._write(key, value, dtype, self._port(place))
        return self._stage()

    # The step.

    def _step(self, held: _State) -> tuple[_State, _State]:
        """The state before an element, and after it."""
        if self._has_marks:
            start = self._nothing()
            if self._has_initial:
                start = start.unless(self._is_proper(), self._initial())
            held = held.unless(self._marked(last=False), start)
        counts = self._given(MASK, BOOL, ()) if MASK in self._places else const(True, BOOL)
        return held, self._combined(held, _State(self._slots("x"), counts))

    def _combined(self, earlier: _State, later: _State) -> _State:
        slots = (*earlier.slots, *later.slots)

        def applied(node: Value) -> Value:
            type = self._wide(node.type)
            if node.op != "argument":
                op = "precise_exp" if node.op == "exp" and not node.shape else node.op
                return Value(op, type, node.args, node.attr, node.shape)
            number: int = node.attr
            if number < len(slots):
                return slots[number]
            key = "outside", number - len(slots)
            return self._given(key, node.type, node.shape).cast(type)

        seen = const(True, BOOL)
        merged = _State(rewritten(self._results, applied), seen)
        return earlier.unless(later.seen, later._replace(seen=seen).unless(earlier.seen, merged))

    def _wide(self, type: DType) -> DType:
        return self._wider.get(type, type)

    def _nothing(self) -> _State:
        return _State(self._slots("identity"), const(False, BOOL))

    def _initial(self) -> _State:
        return _State(self._slots("initial"), const(True, BOOL))

    def _line_start(self) -> _State:
        return self._initial() if self._has_initial and not self._has_marks else self._nothing()

    def _marked(self, *, last: bool) -> Value:
        """Whether this is a segment's first or last element, in the order of the scan."""
        end = HIGHEST if last != self._form.reverse else LOWEST
        return (self._given(MARKS, UINT8, ()) & end).differs(0)

    def _is_proper(self) -> Value:
        return (self._given(MARKS, UINT8, ()) & STRAY).equals(0)

    # The walk's state.

    def _part(self, start: Value) -> Value:
        self._starts.append(start)
        return state(len(self._starts) - 1, start.type, start.shape)

    def _held(self, first: _State) -> _State:
        is_sure = first.seen.op == "const" and first.seen.attr
        slots = list(map(self._part, first.slots))
        return _State(slots, first.seen if is_sure else self._part(first.seen))

    def _advance(self, held: _State, after: _State) -> None:
        self._nexts += [*after.slots, after.seen] if held.seen.op == "state" else after.slots

    def _stage(self) -> Stage:
        forward = Pass(tuple(self._starts), tuple(self._nexts), tuple(self._writes.values()))
        lanes = self._rank - (not self._is_chunked)
        ports = tuple(port for _, port in self._reads.values())
        walk = Walk(lanes, ports, with_compact_state(forward), self._form.reverse)
        return Stage(walk, tuple(self._reads), tuple(self._writes))

    # The call's arrays.

    def _slots(self, role: str) -> list[Value]:
        given = (self._given((role, n), x.type, x.shape) for n, x in enumerate(self._results))
        return [x.cast(self._wide(x.type)) for x in given]

    def _given(self, key: Key, type: DType, shape: Shape) -> Value:
        place = self._places[key]
        dims = [dim for dim, own in enumerate(place.core) if own is not None]
        value = self._read(key, type, tuple(shape[dim] for dim in dims), self._port(place))
        return core.expand(value, shape, dims)

    def _read(self, key: Key, type: DType, shape: Shape, port: Port) -> Value:
        return argument(self._reads.setdefault(key, (len(self._reads), port))[0], type, shape)

    def _write(self, key: Key, value: Value, dtype: DType, port: Port) -> None:
        self._writes[key] = Output(port, value, dtype)

    def _port(self, place: Place) -> Port:
        rank, dims, axis = place.rank, place.dims, self._form.axis
        time, cores = dims[axis], tuple(dim for dim in place.core if dim is not None)
        if not self._is_chunked:
            return Port(rank, time, (*dims[:axis], *dims[axis + 1 :]), cores)
        if time is None:
            return Port(rank, None, dims, cores)
        lanes = tuple(dim if dim is None else dim + (dim > time) for dim in dims)
        return Port(rank + 1, time + 1, lanes, tuple(dim + (dim > time) for dim in cores))

    def _at_end(self, place: Place) -> Port:
        """Of an output after the last step."""
        lanes = self._rank - (not self._is_chunked)
        rank = lanes + len(place.core)
        return Port(rank, None, tuple(range(lanes)), tuple(range(lanes, rank)))

    # The arrays between stages, which have a state for each chunk.

    def _between(self, shape: Shape) -> Port:
        place = _full(self._rank, shape)
        return self._at_end(place) if self._is_chunked else self._port(place)

    def _hand_on(self, role: str, held: _State) -> None:
        if held.seen.op == "state":
            self._write((f"{role} seen", 0), held.seen, BOOL, self._between(()))
        for number, x in enumerate(held.slots):
            port, type = self._between(x.shape), self._stored(x.type)
            self._write((role, number), x, type, port)
            for place, word in enumerate(() if type is x.type else _words(x)):
                self._write((f"{role} word {place}", number), word, UINT32, port)

    def _taken(self, role: str, *, is_sure: bool = False) -> _State:
        slots = []
        for number, x in enumerate(self._zeros):
            port = self._between(x.shape)
            value = self._read((role, number), x.type, x.shape, port)
            if self._stored(x.type) is not x.type:
                keys = ((f"{role} word {place}", number) for place in range(x.type.bits // 32))
                exact = _from_words(
                    [self._read(key, UINT32, x.shape, port) for key in keys], x.type
                )
                value = Value("with_slopes", x.type, (exact, value, value.like(1)))
            slots.append(value)
        if is_sure:
            return _State(slots, const(True, BOOL))
        return _State(slots, self._read((f"{role} seen", 0), BOOL, (), self._between(())))

    def _stored(self, type: DType) -> DType:
        """A narrower one only carries the derivative; the value goes beside it, as bits."""
        return type if self._form.has_wide or not type.is_inexact else narrowed(type)


def _full(rank: int, core: Shape) -> Place:
    return Place(rank + len(core), tuple(range(rank)), tuple(range(rank, rank + len(core))))


def _words(x: Value) -> list[Value]:
    parts = [Value(op, FLOAT64, (x,)) for op in ("real", "imag")] if x.type.bits > 64 else [x]
    return [word.cast(UINT32) for part in parts for word in _halves(part.bitcast(UINT64))]


def _halves(bits: Value) -> tuple[Value, Value]:
    return bits, Value("right_shift", UINT64, (bits, bits.like(32)))


def _from_words(words: Sequence[Value], type: DType) -> Value:
    pairs = zip(words[::2], words[1::2], strict=True)
    parts = [(low.cast(UINT64) + high.cast(UINT64) * 2**32).bitcast(FLOAT64) for low, high in pairs]
    return Value("complex", type, tuple(parts)) if type.kind == "complex" else parts[0]
