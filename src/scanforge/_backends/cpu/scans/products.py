"""A shortcut for states that hold a scaled product: multiply plainly, and look afterwards.

Keeping an exponent apart costs ten times the multiplication itself, yet the product of a few
dozen factors is nearly always in range. Where one is not, the step is done again with care.
Which way a result was found depends only on the values, so the bits do not vary.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.codegen.vectors import StateVariable, VectorFunction
from scanforge._dtypes import DType
from scanforge._expr import numbers
from scanforge._expr.graph import Value, const, leaf
from scanforge._expr.numbers import Number
from scanforge._expr.overrides import overriding
from scanforge._expr.program import ScanProgram, State
from scanforge._expr.scaled import normalized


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


class _Range(NamedTuple):
    """2^-`narrowing` of a type's exponents. It starts `depth` of the way from 1 to underflow."""

    narrowing: int
    depth: float


# A carry's mantissa times a number from each is still exact to scale, so that needs no check.
# Gates shrink far more often than they grow.
_JOINED, _FEW = _Range(1, 3 / 4), _Range(2, 3 / 16)


class _Check(NamedTuple):
    """`number` must lie within `range`, unless one of its factors is 0."""

    number: Number
    factors: tuple[Number, ...]
    range: _Range

    def moved(self) -> Value:
        """Its bits, with the range moved to where the exponent starts with `narrowing` ones."""
        real, *imaginary = self.number
        size = abs(real) + abs(imaginary[0]) if imaginary else real
        shift = size.type.format.fraction_bits
        exponents = 1 << size.type.bits - 1 - shift
        lowest = int(exponents // 2 * (1 - self.range.depth)) - 1
        distance = exponents - (exponents >> self.range.narrowing) - lowest
        return size.bitcast(size.type.unsigned) + (distance << shift)


def _in_range(checks: Sequence[_Check]) -> list[Value]:
    """Words whose sign bits are all set if all checks pass. Each costs two instructions."""
    return [
        _all_of([check.moved() for check in checks if check.range.narrowing > bit]) << bit + 1
        for bit in range(max((check.range.narrowing for check in checks), default=0))
    ]


class Shortcut(Combiner):
    """Combines without exponents, and notes what must hold for that to be right."""

    few = _FEW

    def __init__(self, program: ScanProgram):
        super().__init__(program)
        self.checks: list[_Check] = []
        self.exponents: list[Value] = []

    def join(self, earlier: State, later: State) -> State:
        state, products = self._multiply(earlier, later)
        self.checks += [_Check(product, (a, b), _JOINED) for a, b, product in products]
        return state

    def join_few(self, earlier: State, later: State) -> State:
        state, products = self._multiply(earlier, later)
        for a, b, product in products:
            self.checks += [_Check(a, (a,), self.few), _Check(product, (a, b), self.few)]
        return state

    def extend(self, carry: State, later: State) -> State:
        return self._multiply(carry, later)[0]

    def resume(self, state: State) -> State:
        """The exponents are the parts that come out of a plain join as constants."""
        inputs = [(leaf(None, s.type),) * s.parts for s in self.program.operands.inputs]
        lifted = self.program.lift(inputs)
        pairs = list(zip(state, self.extend(lifted, lifted), strict=True))
        self.exponents += [part for part, plain in pairs if plain.op == "const"]
        return tuple(plain if plain.op == "const" else part for part, plain in pairs)

    def _multiply(self, earlier: State, later: State) -> tuple[State, list[tuple[Number, ...]]]:
        products: list[tuple[Number, ...]] = []
        zeros: dict[DType, Value] = {}

        def unnormalized(a: Number, b: Number, unit: float) -> tuple[list[Number], Value]:
            products.append((a, b, numbers.multiply(a, b)))
            return [a, b], zeros.setdefault(a[0].type, const(0, a[0].type))

        def simplified(part: Value) -> Value:
            """LLVM may not drop `0 + exponent`, and would then scale by both."""
            is_idle = part.op == "add" and part.args[0] is zeros.get(part.type)
            return part.args[1] if is_idle else part

        with overriding({normalized: unnormalized}):
            return tuple(map(simplified, self.program.combine(earlier, later))), products

    def holds(self, code: VectorFunction) -> Word:
        """Whether every lane is right. This is quick, but takes a 0 for an underflow."""
        signs = [*_in_range(self.checks), *map(_signed_if_zero, self.exponents)]
        return code.all_signs(_all_of(signs)) if signs else Word(code, "true", "i1")

    def passes(self) -> Value:
        """Which lanes are right, as sign bits."""
        signs = [*map(_signed_if_zero, self.exponents)]
        for check in self.checks:
            zeros = (_all_of([*map(_signed_if_zero, factor)]) for factor in check.factors)
            signs.append(functools.reduce(operator.or_, zeros, _all_of(_in_range([check]))))
        return _all_of(signs)


class _Halfway(Shortcut):
    """For gates that shrink fast, or are 0: only a few elements are joined without exponents."""

    few = _JOINED

    def join(self, earlier: State, later: State) -> State:
        return self.program.combine(earlier, later)


def has_products(program: ScanProgram) -> bool:
    state = tuple(leaf(None, part.type) for part in program.identity())
    shortcut = Shortcut(program)
    shortcut.join(state, state)
    return bool(shortcut.checks)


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
    return abs(x).bitcast(x.type.unsigned) - 1


def _all_of(signs: Sequence[Value]) -> Value:
    return functools.reduce(operator.and_, signs)
