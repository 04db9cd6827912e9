"""A shortcut for states that hold a scaled product: multiply plainly, and look afterwards.

Keeping an exponent apart costs ten times the multiplication itself, yet the product of a few
dozen factors is nearly always in range. Where one is not, the step is done again with care.
Which way a result was found depends only on the values, so the bits do not vary.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence

from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.codegen.vectors import StateVariable, VectorFunction
from scanforge._backends.cpu.scans import growth
from scanforge._backends.cpu.scans.plain_products import (
    Multiplication,
    combine_finite,
    combine_plainly,
    has_products,
    range_bits,
    signed_if_in_range,
)
from scanforge._dtypes import FLOAT64, UINT64
from scanforge._expr import affine, numbers
from scanforge._expr.composite import expanded
from scanforge._expr.elementary import bits_of
from scanforge._expr.graph import Value, const, is_rare, leaf, rewritten, where
from scanforge._expr.program import ScanProgram, State

# A carry within this factor of 1, times a plain product, still makes a mantissa.
_MODERATE = 2.0**48


class Combiner:
    """The program's own `combine`, under a name for each of its uses."""

    def __init__(self, program: ScanProgram):
        self.program = program

    def fold(self, elements: Sequence[State]) -> list[State]:
        """The prefixes of up to 8 elements. Only the last may be joined with anything."""
        return list(itertools.accumulate(elements, self.program.combine))

    def join(self, earlier: State, later: State) -> State:
        """Of states that cover part of a chunk."""
        return self.program.combine(earlier, later)

    def link(self, total: State, later: State) -> State:
        """Of a state that may cover any number of elements, and a joined one."""
        return self.program.combine(total, later)

    def extend(self, carry: State, later: State) -> State:
        """For results only: the new state may not be the later one of any combine."""
        return self.program.combine(carry, later)

    def resume(self, state: State) -> State:
        """A state that an earlier step has joined."""
        return state


class Shortcut(Combiner):
    """Combines without exponents or infinite gates, and notes what must hold for that."""

    def __init__(self, program: ScanProgram):
        super().__init__(program)
        # Each product must be in range, unless one of its factors is 0.
        self.checks: list[Multiplication] = []
        self.zeros: list[Value] = []

    def fold(self, elements: Sequence[State]) -> list[State]:
        prefixes, done = [elements[0]], []
        for element in elements[1:]:
            prefix, multiplications = combine_plainly(self.program, prefixes[-1], element)
            prefixes.append(prefix)
            done += multiplications
        if first := done[0].a if done and done[0].a.low else None:
            self.checks += [Multiplication(first, first, first), *done]
        else:  # so few single-precision factors cannot leave float64's range and come back
            self.checks += done[-1:]
        return prefixes

    def join(self, earlier: State, later: State) -> State:
        state, done = combine_plainly(self.program, earlier, later)
        self.checks += done
        return state

    def link(self, total: State, later: State) -> State:
        return self._trusting(total, combine_finite(self.program, total, later))

    def extend(self, carry: State, later: State) -> State:
        return self._trusting(carry, combine_plainly(self.program, carry, later)[0])

    def resume(self, state: State) -> State:
        inputs = [(leaf(None, s.type),) * s.parts for s in self.program.operands.inputs]
        lifted = self.program.lift(inputs)
        plain = self._trusting(state, combine_plainly(self.program, lifted, lifted)[0])
        return tuple(x if x.op == "const" else own for own, x in zip(state, plain, strict=True))

    def holds(self, code: VectorFunction) -> Word:
        """Whether every lane is right. This is quick, but takes a 0 for an underflow."""
        verdicts = [code.all_signs(signs) for signs in self._signs_of_zeros()]
        if self.checks:
            bits = _all_of([range_bits(self.program, check.product) for check in self.checks])
            verdicts.append(code.all_signs(signed_if_in_range(bits)))
        return functools.reduce(operator.and_, verdicts, Word(code, "true", "i1"))

    def passes(self) -> Value:
        """Which lanes are right, as sign bits."""
        signs = self._wide_signs_of_zeros()
        for check in self.checks:
            a, b, product = (_all_of([*map(_signed_if_zero, x.high)]) for x in check)
            is_in_range = signed_if_in_range(range_bits(self.program, check.product))
            signs.append((a | b) & product | is_in_range)
        return _all_of(signs)

    def _trusting(self, state: State, result: State) -> State:
        """A part that comes out as a constant, such as an exponent, was taken to be 0."""
        pairs = zip(state, result, strict=True)
        self.zeros += [part for part, new in pairs if new.op == "const" and part.op != "const"]
        return result

    def _wide_signs_of_zeros(self) -> list[Value]:
        return [x.cast(UINT64) << 64 - x.type.bits for x in self._signs_of_zeros()]

    def _signs_of_zeros(self) -> Iterator[Value]:
        for type in dict.fromkeys(part.type for part in self.zeros):
            words = (part.bitcast(type.unsigned) for part in self.zeros if part.type is type)
            yield _signed_if_zero(functools.reduce(operator.or_, words).bitcast(type))


class _Halfway(Shortcut):
    """For gates that shrink fast, or are 0: only a few elements are joined without exponents."""

    def __init__(self, program: ScanProgram):
        super().__init__(program)
        self._joined: list[State] = []

    def join(self, earlier: State, later: State) -> State:
        self._joined.append(self.link(earlier, later))
        return self._joined[-1]

    def growths(self) -> Iterator[Value]:
        yield from (numbers.squared_size(check.product.high) for check in self.checks)
        yield from (self.program.grown(growth.NONE, state) for state in self._joined)


class _Moderate(Shortcut):
    """For a carry, which may do without an exponent only if it is near 1 anyway."""

    def passes(self) -> Value:
        signs = self._wide_signs_of_zeros()
        for check in self.checks:
            size = abs(check.product.high[0]).bitcast(UINT64)
            signs += [bits_of(1 / _MODERATE, FLOAT64) - size, size - bits_of(_MODERATE, FLOAT64)]
        return _all_of(signs)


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
        if program.may_grow:
            growth.watch(code, *halfway.growths())
        with code.when(~code.all_signs(halfway.passes()), is_rare=True):
            try_again(Combiner(program))
    return [variable.get() for variable in variables]


def compute_lanewise(
    code: VectorFunction,
    program: ScanProgram,
    step: Callable[[Combiner], State],
    kind: type[Shortcut] = Shortcut,
) -> State:
    """Each lane chooses for itself: its neighbours depend on the batch and on the threads."""
    if not has_products(program):
        return step(Combiner(program))
    guess = step(shortcut := kind(program))
    if not (shortcut.checks or shortcut.zeros):
        return guess
    variable, passes = StateVariable(code, guess), shortcut.passes()
    with code.when(~code.all_signs(passes)):
        keeps = passes >= 1 << passes.type.bits - 1
        variable.set(numbers.choose(keeps, guess, careful := step(Combiner(program))))
        if program.may_grow and shortcut.checks:
            growth.watch(code, program.grown(growth.NONE, careful))
    return variable.get()


def is_real_product(program: ScanProgram) -> bool:
    return program.order is not None and has_products(program)


def combine_moderately(
    code: VectorFunction, program: ScanProgram, earlier: State, later: State
) -> State:
    """For a real product: the value of `combine`, with an exponent of 0 while that will do."""
    return compute_lanewise(
        code, program, lambda c: c.join(c.resume(earlier), c.resume(later)), _Moderate
    )


def combine_branching(
    code: VectorFunction, program: ScanProgram, earlier: State, later: State
) -> State:
    """The very bits of `combine`, without computing what is `rarely` needed unless it is."""
    conditions: dict[Value, None] = {}

    def usually(node: Value) -> Value | None:
        if not is_rare(node):
            return None
        conditions[node.args[0]] = None
        return node.args[2]

    forms, inputs = {affine.compose: affine.compose_carefully}, earlier + later
    careful = expanded(program.combine(earlier, later), inputs, forms)
    usual = tuple(rewritten(careful, usually, inputs))
    if not conditions:
        return usual
    variable = StateVariable(code, usual)
    signs = where(functools.reduce(operator.or_, conditions), 0, const(-1, UINT64))
    with code.when(~code.all_signs(signs), is_rare=True):
        variable.set(program.combine(earlier, later))
    return variable.get()


def _signed_if_zero(x: Value) -> Value:
    return abs(x).bitcast(x.type.unsigned) - 1


def _all_of(words: Sequence[Value]) -> Value:
    return functools.reduce(operator.and_, words)
