"""A walk for logarithms of sums, which takes one exponential an element instead of two.

Terms are measured from an *origin*: the largest so far, rounded to a coarse grid. While that stays
put, combining is plain addition. The largest term is still kept apart from the rest, so that a
small rest keeps its digits. An origin follows from its own lane's values, and a lane whose origin
stays is only ever multiplied by 1, so no bit depends on the other lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from scanforge._backends.cpu import tuning
from scanforge._backends.cpu.codegen.ir import WORD, Word
from scanforge._backends.cpu.codegen.states import StateList
from scanforge._backends.cpu.codegen.vectors import StateVariable
from scanforge._backends.cpu.scans.walks import Walk
from scanforge._expr.composite import applies
from scanforge._expr.elementary import add_logarithms, largest, short_exp
from scanforge._expr.graph import Value, fma, leaf, where
from scanforge._expr.program import ScanProgram, State

# By width of float. exp(-spacing) is a normal number and exp(-1.5 spacing) is not, so a factor
# between origins underflows only if the terms that it scales would.
_SPACING = {32: 64, 64: 512}


def is_log_sum(program: ScanProgram) -> bool:
    """Whether `combine` is just `add_logarithms`, and each element a single term."""
    earlier, later = (tuple(leaf(None, x.type) for x in program.identity()) for _ in range(2))
    joined = program.combine(earlier, later)
    if not all(applies(x, [add_logarithms]) and x.args == earlier + later for x in joined):
        return False
    inputs = [(leaf(None, storage.type),) * storage.parts for storage in program.operands.inputs]
    return _is_zero(program.lift(inputs)[1])


def _is_zero(x: Value) -> bool:
    return all(map(_is_zero, x.args[1:])) if x.op == "select" else x.op == "const" and x.attr == 0


class LogSumWalk(Walk):
    """A prefix is (top, peak, rest): `peak` is exp(top - origin), and `rest` the other terms."""

    def total(self, lifted: Callable[[Word], State]) -> State:
        code, (lowest, zero) = self.code, self.program.identity()
        # Before the first term the peak is 1, to divide by. That term's origin scales it to 0.
        prefix = StateVariable(code, (lowest, zero.like(1), zero))
        origin = StateVariable(code, (zero.like(-largest(zero.type)),))
        self._prefixes = StateList(code, prefix.get(), tuning.CHAIN_LENGTH)
        # The origin is noted only at the steps that move it.
        self._origins = StateList(code, origin.get(), tuning.CHAIN_LENGTH)
        self._moves = code.stack_memory(WORD * tuning.CHAIN_LENGTH)
        with code.loop(0, self.steps) as step:
            x, (old,) = lifted(step)[0], origin.get()
            height = StateVariable(code, (x - old,))
            outgrows = height.get()[0] > _reach(x)
            moves = code.any_lane(outgrows) | step.equals(0)
            if self.has_results:
                code.store(self._moves + step * WORD, moves.choose(1, 0))
            with code.when(moves, is_rare=True):
                new = where(outgrows, _origin_near(x), old)
                top, *sums = prefix.get()
                factor = short_exp(old - new)
                prefix.set((top, *(part * factor for part in sums)))
                origin.set((new,))
                height.set((_height(x, new),))
                if self.has_results:
                    self._origins.set(step, (new,))
            top, peak, rest = prefix.get()
            term = short_exp(*height.get())
            prefix.set((_larger(top, x), _larger(peak, term), rest + _smaller(peak, term)))
            if self.has_results:
                self._prefixes.set(step, prefix.get())
        top, peak, rest = prefix.get()
        return top, rest / peak

    @contextmanager
    def results(self, carry: State) -> Iterator[tuple[Word, State, State]]:
        code, (carried_top, carried_ratio) = self.code, carry
        # The carry's peak and rest, and the factor for a prefix's, from their common origin.
        scaled = StateVariable(code, (carried_ratio,) * 3)
        self._states = StateList(code, carry, tuning.CHAIN_LENGTH)
        with code.loop(0, self.steps) as step:
            with code.when(code.load(self._moves + step * WORD).differs(0), is_rare=True):
                (own,) = self._origins.get(step)
                common = _larger(_origin_near(carried_top), own)
                peak = short_exp(_height(carried_top, common))
                scaled.set((peak, carried_ratio * peak, short_exp(own - common)))
            carried_peak, carried_rest, factor = scaled.get()
            top, peak, rest = self._prefixes.get(step)
            peak = peak * factor
            rest = fma(rest, factor, carried_rest) + _smaller(carried_peak, peak)
            peak = _larger(carried_peak, peak)
            self._states.set(step, (_larger(carried_top, top), rest / peak))
        before = StateVariable(code, carry)
        with code.loop(0, self.steps) as step:
            after = self._states.get(step)
            yield step, before.get(), after
            before.set(after)

    def state_after(self, step: Word) -> State:
        return self._states.get(step)


def _reach(x: Value) -> float:
    return _SPACING[x.type.bits] / 2


def _origin_near(x: Value) -> Value:
    """Finite, unless x is NaN. Subtracting it from a term near x is exact."""
    coarse = _SPACING[x.type.bits] * 2.0**x.type.format.fraction_bits
    finite = _smaller(x.like(largest(x.type)), _larger(x.like(-largest(x.type)), x))
    return where(abs(x) < coarse / 2, (x + 1.5 * coarse) - 1.5 * coarse, finite)


def _height(x: Value, origin: Value) -> Value:
    """Finite for +inf too."""
    return _smaller(x.like(_reach(x)), x - origin)


# One instruction each. They return `b` if either is NaN, and so a NaN term ends up in the rest.


def _larger(a: Value, b: Value) -> Value:
    return where(a > b, a, b)


def _smaller(a: Value, b: Value) -> Value:
    return where(a < b, a, b)
