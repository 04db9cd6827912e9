"""A thread's own run of elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, chain

from scanforge._backends.gpu.teams import Teams
from scanforge._dtypes import INT32
from scanforge._expr.graph import Value, leaf, where
from scanforge._expr.plain_products import JOINED, Check, combine_plainly, in_range
from scanforge._expr.program import Element, ScanProgram, State

# What is wanted from the states around a run: before its first element, then after each.
Results = Callable[[list[State]], Sequence[Element]]


class Prefixes:
    """The states that a run's elements, in scan order, make among themselves."""

    def __init__(self, program: ScanProgram, run: Sequence[State]):
        self._program, self._own = program, list(accumulate(run, program.combine))

    def total(self) -> State:
        return self._own[-1]

    def states(self, before: State) -> list[State]:
        # Not a second walk from `before`: that would round the carry once for each element.
        return [before, *(self._program.combine(before, state) for state in self._own)]

    def after(self, before: State, results: Results) -> Sequence[Element]:
        return results(self.states(before))


class PlainPrefixes(Prefixes):
    """For states that hold a scaled product: multiply plainly, and look afterwards.

    If a product leaves the safe range, the whole tile is done again with exponents. Each thread
    then chooses for itself, so that its bits do not depend on the other lines in the tile.
    """

    def __init__(
        self, program: ScanProgram, run: Sequence[State], teams: Teams, whole: Value, idle: Value
    ):
        """A thread's run is `whole` if it lies inside the array, and `idle` if it lies outside."""
        super().__init__(program, run)
        self._teams, self._plain = teams, [run[0]]
        checks: list[Check] = []
        for state in run[1:]:
            joined, products = combine_plainly(program, self._plain[-1], state)
            numbers = [product for *_, product in products]
            if not checks:
                numbers += [first for first, *_ in products]
            checks += [Check(number, (), JOINED) for number in numbers]
            self._plain.append(joined)
        (signs,) = in_range(checks)
        self._is_safe = (whole & (signs >= 1 << signs.type.bits - 1)) | idle
        safe = teams.source.spread(self._is_safe.cast(INT32), teams.shape)
        self._all_safe = teams.source.let(f"tl.min({safe})", "all_safe")

    def total(self) -> State:
        return self._checked([self._plain[-1]], [super().total()])[0]

    def after(self, before: State, results: Results) -> Sequence[Element]:
        program, source = self._program, self._teams.source
        # An identity that cannot be seen to be one brings the mantissa close to 1.
        one = tuple(leaf(source.name(part), part.type) for part in program.identity())
        scaled = program.combine(before, one)
        states = [combine_plainly(program, scaled, state)[0] for state in self._plain]
        return self._checked(results([before, *states]), super().after(before, results))

    def _checked(self, guesses: Sequence[Element], careful: Sequence[Element]) -> list[Element]:
        source, shape = self._teams.source, self._teams.shape
        variables = [tuple(leaf(source.spread(x, shape), x.type) for x in xs) for xs in guesses]
        with source.block(f"if {self._all_safe} == 0"):
            for variable, value in zip(chain(*variables), chain(*careful), strict=True):
                chosen = source.spread(where(self._is_safe, variable, value), shape)
                source.line(f"{variable.attr} = {chosen}")
        return variables
