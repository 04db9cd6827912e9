"""A user's function, as a list of typed steps that can be replayed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from scanforge._dtypes import DType

T = TypeVar("T")


class Step(NamedTuple):
    """`op` is "constant", "cast", "where", "real", "imag" or the name of a NumPy ufunc.

    `args` are the numbers of earlier values. They have the types that `op` computes in, except
    for a cast, and for a comparison of an int64 with a uint64.
    """

    op: str
    type: DType
    args: tuple[int, ...] = ()


class Formula(NamedTuple):
    """The values are numbered from 0: the earlier slots, the later slots, then one for each step.

    It holds the constants' types but not their values.
    """

    slots: tuple[DType, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    @property
    def constant_types(self) -> tuple[DType, ...]:
        return tuple(step.type for step in self.steps if step.op == "constant")

    @property
    def types(self) -> tuple[DType, ...]:
        """Of every value."""
        return (*self.slots, *self.slots, *(step.type for step in self.steps))

    @property
    def varying(self) -> set[int]:
        """The values that depend on an element."""
        numbers = set(range(2 * len(self.slots)))
        for number, step in enumerate(self.steps, len(numbers)):
            if numbers.intersection(step.args):
                numbers.add(number)
        return numbers

    def replay(
        self,
        earlier: Sequence[T],
        later: Sequence[T],
        constants: Iterable[T],
        apply: Callable[[Step, list[T]], T],
    ) -> list[T]:
        """The results, in whatever form `apply` works on."""
        values, unused = [*earlier, *later], iter(constants)
        for step in self.steps:
            args = [values[number] for number in step.args]
            values.append(next(unused) if step.op == "constant" else apply(step, args))
        return [values[number] for number in self.results]
