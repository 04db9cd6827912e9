"""A heavy operator's way through a chunk: each lane's prefixes first, and the results afterwards.

In one loop, the chain of instructions would be too long for the processor to overlap two steps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from scanforge._backends.cpu import tuning
from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.codegen.states import StateList
from scanforge._backends.cpu.codegen.vectors import StateVariable, VectorFunction
from scanforge._expr.program import ScanProgram, State


class Walk:
    """Up to `CHAIN_LENGTH` steps. Only if it `has_results` may `results` follow `total`."""

    def __init__(self, code: VectorFunction, program: ScanProgram, steps: Word, has_results: bool):
        self.code = code
        self.program = program
        self.steps = steps
        self.has_results = has_results

    def total(self, lifted: Callable[[Word], State]) -> State:
        """Of the states that `lifted` gives for each step."""
        code, program = self.code, self.program
        self._prefixes = StateList(code, program.identity(), tuning.CHAIN_LENGTH + 1)
        self._prefixes.set(0, program.identity())
        running = StateVariable(code, program.identity())
        with code.loop(0, self.steps) as step:
            running.set(program.combine(running.get(), lifted(step)))
            if self.has_results:
                self._prefixes.set(step + 1, running.get())
        return running.get()

    @contextmanager
    def results(self, carry: State) -> Iterator[tuple[Word, State, State]]:
        """Loop over the steps, with the states before and after each."""
        self._carry = StateVariable(self.code, carry)
        with self.code.loop(0, self.steps) as step:
            yield step, self.state_after(step - 1), self.state_after(step)

    def state_after(self, step: Word) -> State:
        """For final values: the very state that `results` gave."""
        return self.program.combine(self._carry.get(), self._prefixes.get(step + 1))
