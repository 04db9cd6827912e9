"""Renders a scan program as the struct that the kernels call `Op`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from scanforge._backends.gpu import words
from scanforge._backends.gpu.render import (
    fields,
    function,
    state_struct,
    struct_of,
    type_name,
)
from scanforge._backends.gpu.source import elements, traits
from scanforge._dtypes import BOOL, INT32
from scanforge._expr.graph import State, Value, const, is_constant, leaf, where
from scanforge._expr.numbers import choose
from scanforge._expr.order import Moves, Order, follow, settled
from scanforge._expr.program import Element, Operands, ScanProgram, Steps

_COMBINE = "State combine(const State& earlier, const State& later)"
_START = "State start(const LineInputs::Items& line)"


def takes_steps(program: ScanProgram) -> bool:
    """Whether a run's results are a plain loop from its carry."""
    return bool(program.loop and program.loop.steps)


def handover_like(program: ScanProgram) -> State:
    """What a loop goes on from, and its place in the tile, or -1 for none. See `handover.cuh`."""
    loop = program.loop
    if not (loop and loop.steps):
        return ()
    return (*loop.plain.identity()[: loop.steps.parts], const(-1, INT32))


def _flat(elements: Sequence[Element]) -> State:
    return tuple(itertools.chain(*elements))


def _monoid(like: State, combined: State, reverse: bool, is_chained: bool) -> Iterator[str]:
    """What teams and look-backs need. `combined` is that of the states `earlier` and `later`."""
    state = fields("state", like)
    encoded = words.encode(state)
    yield from traits(REVERSE=reverse, WORDS=len(encoded))
    yield "const Arguments& args;"
    yield state_struct("State", like)
    yield "struct Words { u64 word[WORDS]; };"
    yield function("State identity()", like)
    yield function(_COMBINE, combined, is_repeated=is_chained)
    moved = (leaf(f"shuffle({part.attr}, from)", part.type) for part in state)
    yield function("State shuffled(const State& state, int from)", moved)
    yield function("Words encode(const State& state)", encoded)
    given = (leaf(f"words[{k}]", word.type) for k, word in enumerate(encoded))
    yield function("State decode(const u64* words)", words.decode(given, like))


class OperatorSource:
    def __init__(
        self,
        program: ScanProgram,
        operands: Operands,
        passed: Sequence[Element],
        *,
        is_chained: bool,
        is_outward: bool = False,
    ):
        self._program, self._is_chained, self._is_outward = program, is_chained, is_outward
        self._inputs = [*passed, *elements("inputs", operands.inputs)]
        del self._inputs[len(program.operands.inputs) :]
        first = len(operands.inputs + operands.outputs)
        self._line_inputs = elements("line", program.operands.line_inputs, first)
        first = len(operands.arrays) - len(operands.checkpoints)
        self._checkpoints = elements("checkpoints", operands.checkpoints, first)

    def struct(self, name: str) -> str:
        program = self._program
        like, loop = program.identity(), program.loop
        order = None if self._is_outward else program.order
        combined = program.combine(fields("earlier", like), fields("later", like))
        members = [
            *_monoid(like, combined, program.reverse, self._is_chained),
            *self._walker(program),
            *traits(ORDERED=order is not None, HAS_LOOP=loop is not None),
            *traits(STEPS=takes_steps(program)),
            function(_START, program.start(self._line_inputs)),
        ]
        members += self._ordering(order) if order else traits(Level="u32")
        if loop:
            plain = loop.plain.identity()
            own = [
                *traits(REVERSE=program.reverse),
                "const Arguments& args;",
                state_struct("State", plain),
                function("State identity()", plain),
                *self._walker(loop.plain),
                *(self._checkpointing(loop.plain) if self._checkpoints else ()),
            ]
            state, quick = fields("state", like), fields("quick", plain)
            if loop.steps:
                own.append(function(_START, loop.plain.start(self._line_inputs)))
            else:
                joined = loop.plain.combine(fields("earlier", plain), fields("later", plain))
                own.append(function(_COMBINE, joined))
            members += [
                struct_of("Loop", own),
                "DEVICE Loop loop() const { return {args}; }",
                function("Loop::State to_loop(const State& state)", loop.enter(state)),
                function("State from_loop(const Loop::State& quick)", loop.leave(quick)),
                function("bool is_in_range(const Loop::State& quick)", loop.is_in_range(quick)),
                *(self._handover(loop.steps, plain) if loop.steps else ()),
            ]
        return struct_of(name, members)

    def _walker(self, program: ScanProgram) -> Iterator[str]:
        """What a walk along a run needs."""
        like, position = program.identity(), "const Inputs::Items& inputs, const Passed& passed"
        state, before = fields("state", like), fields("before", like)
        appended = program.combine(state, program.lift(self._inputs))
        append = function(f"State append(const State& state, {position})", appended)
        # A monotone operator's results must be rounded as its run's total is.
        is_monotone = bool(program.order and program.order.is_monotone)
        is_free = program is self._program and not (program.loop or is_monotone)
        has_narrow_results = bool(program.order) and program.operands.outputs[0].itemsize == 2
        yield from traits(
            OUTWARD=self._is_outward,
            LIFTS_PASSED="passed." in append,
            BY_CHUNKS=is_free and program.heavy and not program.is_wide,
            HAS_SPARE_DIGITS=is_free and (program.is_wide or has_narrow_results),
        )
        yield function(f"State lift({position})", program.lift(self._inputs))
        yield append
        results = "Passed" if self._is_outward else "Outputs::Items"
        yield function(
            f"{results} emit(const State& before, const State& state, {position})",
            _flat(program.emit(before, state, self._inputs)),
        )
        yield function(
            "LineOutputs::Items end(const State& state, const LineInputs::Items& line)",
            _flat(program.end(state, self._line_inputs)),
        )

    def _handover(self, steps: Steps, plain: State) -> Iterator[str]:
        program = self._program
        like = handover_like(program)
        earlier, later = fields("earlier", like), fields("later", like)
        latest = choose(later[-1] < 0, earlier, later)
        yield struct_of("Handover", _monoid(like, latest, program.reverse, self._is_chained))
        yield function(
            "bool is_sound(const State& state)", steps.is_sound(fields("state", program.identity()))
        )
        yield function(
            "Handover::State hand_over(const Loop::State& quick, int at)",
            (*fields("quick", like[:-1]), leaf("at", INT32)),
        )
        yield function("int place_of(const Handover::State& given)", fields("given", like)[-1])
        yield function(
            "Loop::State take_over(const Handover::State& given)",
            (*fields("given", like[:-1]), *plain[steps.parts :]),
        )

    def _checkpointing(self, program: ScanProgram) -> Iterator[str]:
        kept = _flat(program.checkpoint(fields("state", program.identity())))
        yield function("Checkpoints::Items checkpoint(const State& state)", kept)
        yield function(
            "State resume(const Checkpoints::Items& checkpoints)", program.resume(self._checkpoints)
        )

    def _ordering(self, order: Order) -> Iterator[str]:
        program, like = self._program, self._program.identity()
        bounds, state = _clamps_like(program, order), fields("state", like)
        type = bounds[0].type
        level, previous = leaf("level", type), leaf("previous", type)
        moves = order.moves(program.lift(self._inputs), level)
        yield from traits(
            Level=type_name(type),
            MONOTONE=order.is_monotone,
            CAN_FALL=not is_constant(moves.down, False),
        )
        later = fields("later", bounds)
        clamped = tuple(_clamped(bound, *later) for bound in fields("earlier", bounds))
        yield struct_of("Clamps", _monoid(bounds, clamped, program.reverse, self._is_chained))
        (encoded,) = words.encode((level,))
        (decoded,) = words.decode([leaf("words[0]", encoded.type)], (level,))
        yield "struct LevelWord { u64 word[1]; };"
        yield function("LevelWord encode_level(Level level)", [encoded])
        yield function("Level decode_level(const u64* words)", decoded)
        yield function("Level level(const State& state)", order.level(state))
        yield function("Moves moves(const Inputs::Items& inputs, Level level)", moves)
        yield function("Moves moves(const State& state, Level level)", order.moves(state, level))
        given = Moves(leaf("moves.up", BOOL), leaf("moves.down", BOOL))
        yield function(
            "Level follow(Level previous, Level level, Moves moves)", follow(previous, level, given)
        )
        yield function(
            "Clamps::State clamp(Level level, Moves moves)",
            (follow(bound, level, given) for bound in bounds),
        )
        kept = settled(order, state, level)
        yield function("State settled(const State& state, Level level)", kept)
        # Any further outputs are the final values of segments, which keep all their digits.
        before = order.state_at(previous)
        values = program.emit(before, order.state_at(level), self._inputs)[:1]
        yield function(
            "Outputs::Items emit_levels(Level previous, Level level, const State& state, "
            "const Inputs::Items& inputs)",
            _flat([*values, *program.emit(before, kept, self._inputs)[1:]]),
        )


def _clamped(x: Value, low: Value, high: Value) -> Value:
    """A NaN stays, unless the bounds meet, as they do at the start of a segment."""
    return where(~(low < high) | (x < low), low, where(x > high, high, x))


def _clamps_like(program: ScanProgram, order: Order) -> State:
    """The state of the second scan: the lowest and the highest result that a stretch can end on."""
    type = order.level(program.identity()).type
    return const(-math.inf, type), const(math.inf, type)
