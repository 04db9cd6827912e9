"""A shortcut for states that hold a scaled product: multiply plainly, and look afterwards.

Keeping an exponent apart costs ten times the multiplication itself, yet the product of a few
dozen factors is nearly always in range. Where one is not, the step is done again with care.
Which way a result was found depends only on the values, so the bits do not vary.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.codegen.vectors import StateVariable, VectorFunction
from scanforge._dtypes import FLOAT64, UINT64
from scanforge._expr import numbers
from scanforge._expr.graph import Value, leaf
from scanforge._expr.plain_products import (
    FEW,
    JOINED,
    Check,
    all_of,
    combine_plainly,
    has_products,
    in_range,
)
from scanforge._expr.program import ScanProgram, State


class Combiner:
    """The program's own `combine`, under a name for each of its uses."""

    def __init__(self, program: ScanProgram):
        self.program = program

    def join(self, earlier: State, later: State) -> State:
        """Of states that cover part of a chunk."""
        return self.program.combine(earlier, later)

    def join_few(self, earlier: State, later: State) -> State:
        """Of a few elements, which may later extend a carry that a `join` has extended."""
        return self.program.combine(earlier, later)

    def extend(self, carry: State, later: State) -> State:
        """For results only: the new state may not be the later one of any combine."""
        return self.program.combine(carry, later)

    def resume(self, state: State) -> State:
        """A state that an earlier step has joined."""
        return state


class Shortcut(Combiner):
    """Combines without exponents, and notes what must hold for that to be right."""

    few = FEW

    def __init__(self, program: ScanProgram):
        super().__init__(program)
        self.checks: list[Check] = []
        self.exponents: list[Value] = []

    def join(self, earlier: State, later: State) -> State:
        state, products = combine_plainly(self.program, earlier, later)
        self.checks += [Check(product, (a, b), JOINED) for a, b, product in products]
        return state

    def join_few(self, earlier: State, later: State) -> State:
        state, products = combine_plainly(self.program, earlier, later)
        for a, b, product in products:
            self.checks += [Check(a, (a,), self.few), Check(product, (a, b), self.few)]
        return state

    def extend(self, carry: State, later: State) -> State:
        state = combine_plainly(self.program, carry, later)[0]
        pairs = zip(carry, state, strict=True)
        self.exponents += [part for part, new in pairs if new.op == "const" != part.op]
        return state

    def resume(self, state: State) -> State:
        """The exponents are the parts that come out of a plain join as constants."""
        inputs = [(leaf(None, s.type),) * s.parts for s in self.program.operands.inputs]
        lifted = self.program.lift(inputs)
        pairs = list(zip(state, combine_plainly(self.program, lifted, lifted)[0], strict=True))
        self.exponents += [part for part, plain in pairs if plain.op == "const"]
        return tuple(plain if plain.op == "const" else part for part, plain in pairs)

    def holds(self, code: VectorFunction) -> Word:
        """Whether every lane is right. This is quick, but takes a 0 for an underflow."""
        signs = [*in_range(self.checks), *map(_signed_if_zero, self.exponents)]
        return code.all_signs(all_of(signs)) if signs else Word(code, "true", "i1")

    def passes(self) -> Value:
        """Which lanes are right, as sign bits."""
        signs = [*map(_signed_if_zero, self.exponents)]
        for check in self.checks:
            zeros = (all_of([*map(_signed_if_zero, factor)]) for factor in check.factors)
            is_zero = functools.reduce(operator.or_, zeros)
            is_zero &= all_of([*map(_signed_if_zero, check.number)])
            signs.append(is_zero | all_of(in_range([check])))
        return all_of(signs)


class _Halfway(Shortcut):
    """For gates that shrink fast, or are 0: only a few elements are joined without exponents."""

    few = JOINED

    def join(self, earlier: State, later: State) -> State:
        return self.program.combine(earlier, later)


def compute(
    code: VectorFunction, program: ScanProgram, step: Callable[[Combiner], Sequence[State]]
) -> Sequence[State]:
    """What `step` returns: by the shortcut, unless that fails in any lane."""
    if not has_products(program):
        return step(Combiner(program))
    shortcut = Shortcut(program)
    variables = [StateVariable(code, guess) for guess in step(shortcut)]

    def try_again(combiner: Combiner) -> None:
        code.forget_memory()  # starting over from memory leaves the usual path its registers
        for variable, result in zip(variables, step(combiner), strict=True):
            variable.set(result)

    with code.when(~shortcut.holds(code), is_rare=True):
        try_again(halfway := _Halfway(program))
        with code.when(~code.all_signs(halfway.passes()), is_rare=True):
            try_again(Combiner(program))
    return [variable.get() for variable in variables]


def compute_lanewise(
    code: VectorFunction, program: ScanProgram, step: Callable[[Combiner], State]
) -> State:
    """Each lane chooses for itself: its neighbours depend on the batch and on the threads."""
    if not has_products(program):
        return step(Combiner(program))
    guess = step(shortcut := Shortcut(program))
    if not (shortcut.checks or shortcut.exponents):
        return guess
    variable, passes = StateVariable(code, guess), shortcut.passes()
    with code.when(~code.all_signs(passes)):
        keeps = passes >= 1 << passes.type.bits - 1
        variable.set(numbers.choose(keeps, guess, step(Combiner(program))))
    return variable.get()


def _signed_if_zero(x: Value) -> Value:
    return abs(x.cast(FLOAT64)).bitcast(UINT64) - 1
