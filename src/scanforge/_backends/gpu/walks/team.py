"""Spells out a few steps of a walk for one member of the team of threads that shares a lane.

Members split the core dimensions of one size among them. Work without a core would be the same in
each, so they split that by step: each prepares the inputs of its own step, and finishes its
outputs.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

from scanforge._backends.gpu.walks import shuffles
from scanforge._backends.gpu.walks.dependence import Dependence
from scanforge._dtypes import BOOL, INT64
from scanforge._expr import core, numbers, unroll
from scanforge._expr.costs import cost_of
from scanforge._expr.graph import Value, leaf
from scanforge._expr.lowering import lower
from scanforge._expr.numbers import Number
from scanforge._expr.walk import state
from scanforge._layout import Shape

# In place of a step's number: the step that is this member's own.
OWN_STEP = -1


class Own(NamedTuple):
    """In an index: this far into the member's own part of a dimension."""

    offset: int


# Each entry is an int, but one may be an Own.
Index = tuple[Any, ...]
_Request = tuple[Value, Index, int]
_Work = Generator[_Request, Number, Number]


class Team(NamedTuple):
    size: int = 1
    # The size of the core dimensions that its members split.
    split: int = 0
    # How many steps they take at once, each one its own. Further members repeat those.
    steps: int = 1

    def home(self, shape: Shape) -> int | None:
        """The dimension along which the members hold an array of this shape, if they split it."""
        return max((dim for dim, size in enumerate(shape) if 0 < size == self.split), default=None)

    def indices(self, shape: Shape) -> list[Index]:
        """The entries that a member holds."""
        ranges: list[Sequence[Any]] = list(map(range, shape))
        if (home := self.home(shape)) is not None:
            ranges[home] = list(map(Own, range(self.split // self.size)))
        return list(itertools.product(*ranges))

    def text(self, entry: int | Own) -> str:
        if isinstance(entry, Own):
            return f"(member * {self.split // self.size:d} + {entry.offset:d})"
        return f"{entry:d}"


class Steps:
    """`count` adjacent steps, numbered in the order of the forward pass."""

    def __init__(
        self,
        team: Team,
        dependence: Dependence,
        count: int,
        read: Callable[[Value, Index, int], Number],
        held: Callable[[int, Index, int], Number],
        nexts: Mapping[int, Value],
        is_back: bool = False,
        guards: bool = True,
    ):
        """`held` gives a part of the state before a step, and `nexts` the parts that move on.

        Unless it `guards`, steps past the end move them on too.
        """
        self._team, self._dependence, self._count = team, dependence, count
        self._read, self._held, self._nexts, self._is_back = read, held, nexts, is_back
        self._guards = guards
        self._numbers: dict[_Request, Number] = {}
        # Of what has been made for the steps, shuffles included.
        self.operations = self.cost = 0

    def at(self, node: Value, index: Index = (), step: int = 0) -> Number:
        answer: Any = self._numbers.get((node, index, step))
        stack = [] if answer else [((node, index, step), self._entry(node, index, step))]
        while stack:  # generators in place of recursion: a step may be thousands of nodes deep
            request, work = stack[-1]
            try:
                need = work.send(answer)
            except StopIteration as done:
                answer = self._numbers[request] = done.value
                stack.pop()
            else:
                if not (answer := self._numbers.get(need)):
                    stack.append((need, self._entry(*need)))
        return self._numbers[node, index, step]

    def after(self, number: int, index: Index, step: int) -> Number:
        """A part of the state after a step."""
        new = self._nexts[number]
        old = self.at(state(number, new.type, new.shape), index, step)
        return numbers.choose(self.exists(step), self.at(new, index, step), old)

    def exists(self, step: int) -> Value:
        return leaf(f"(WHOLE || first + {self.text(step)} < count)", BOOL)

    def text(self, step: int) -> str:
        return f"(member & {self._team.steps - 1:d})" if step == OWN_STEP else f"{step:d}"

    def _entry(self, node: Value, index: Index, step: int) -> _Work:
        team, dependence = self._team, self._dependence
        is_stateful = node in dependence.stateful or node.op == "state"
        varies = node in dependence.varying or is_stateful
        if step and not varies:
            return (yield node, index, 0)
        if team.size > 1 and varies and not node.shape and step != OWN_STEP and not is_stateful:
            return self._from_member((yield node, (), OWN_STEP), step)
        if step == OWN_STEP and is_stateful:
            if node.op == "state" and node.attr in dependence.tallies:
                return self._held(node.attr, index, step)
            if self._is_split_reduction(node, index) and node not in dependence.chain:
                return (yield from self._own_total(node))
            if node in dependence.chain or not node.args or any(arg.shape for arg in node.args):
                return (yield from self._pick([(node, (), k) for k in range(team.steps)]))
        if node.op == "argument":
            return self._read(node, index, step)
        if node.op in core.MOVES or node.op == "iota":
            return (yield from self._moved(node, index, step))

        # What varies is made once, by the member that holds it.
        home, own = team.home(node.shape), _own_dim(index)
        if varies and step != OWN_STEP and home is not None and own is None:
            member, offset = divmod(index[home], team.split // team.size)
            return self._from_member((yield node, _with(index, home, Own(offset)), step), member)
        if node.op == "state" or (self._is_back and node in dependence.redone):
            if own != home:
                return (yield from self._pick_entry(node, index, step))
            return (yield from self._state(node, index, step))
        if varies and step != OWN_STEP and self._is_split_reduction(node, index):
            partial = yield from self._partial(node, index, step)
            return self._folded(node, partial, shuffles.bits_below(team.size))
        return (yield from self._computed(node, index, step, unroll.needs(node, index)))

    def _computed(
        self, node: Value, index: Index, step: int, needs: Sequence[tuple[Value, Index]]
    ) -> _Work:
        args = []
        for arg, own_index in needs:
            args.append((yield arg, own_index, step))
        if node in self._dependence.varying and node.op not in core.MOVES:
            self._count_in(len(args) if node.op in core.REDUCTIONS else 1, cost_of(node))
        return unroll.number_of(node, index, args)

    def _count_in(self, operations: int, each: int = 1) -> None:
        self.operations += operations
        self.cost += operations * each

    def _moved(self, node: Value, index: Index, step: int) -> _Work:
        own = _own_dim(index)
        if node.op == "iota" and own is not None:
            return (leaf(f"(i64){self._team.text(index[0])}", INT64),)
        if node.op != "expand" and own is not None and own == _moved_dim(node):
            return (yield from self._pick_entry(node, index, step))
        return (yield from self._computed(node, index, step, unroll.needs(node, index)))

    def _state(self, node: Value, index: Index, step: int) -> _Work:
        if node.op != "state":
            return self._held(self._dependence.redone[node], index, step + 1)
        previous = step + 1 if self._is_back else step - 1
        if node.attr not in self._nexts or previous == (self._count if self._is_back else -1):
            return self._held(node.attr, index, step)
        new, old = (yield self._nexts[node.attr], index, previous), (yield node, index, previous)
        return numbers.choose(self.exists(previous), new, old) if self._guards else new

    def _pick_entry(self, node: Value, index: Index, step: int) -> _Work:
        """Makes every member's entry, and keeps its own."""
        dim, share = _own_dim(index) or 0, self._team.split // self._team.size
        entries = range(index[dim].offset, self._team.split, share)
        return (yield from self._pick([(node, _with(index, dim, k), step) for k in entries]))

    def _pick(self, requests: Sequence[_Request]) -> _Work:
        choices = []
        for request in requests:
            choices.append((yield request))
        self._count_in(len(choices) - 1)
        for bit in shuffles.bits_below(len(choices)):
            is_high, pairs = shuffles.has_bit(bit), zip(choices[::2], choices[1::2], strict=True)
            choices = [numbers.choose(is_high, high, low) for low, high in pairs]
        return choices[0]

    def _from_member(self, number: Number, member: int) -> Number:
        self._count_in(1)
        return shuffles.from_member(number, member, self._team.size)

    def _is_split_reduction(self, node: Value, index: Index) -> bool:
        is_folded = node.op in core.FOLDS and node.op != "argmax"
        is_split = is_folded and 0 < node.args[0].shape[node.attr] == self._team.split
        return is_split and _own_dim(index) is None

    def _partial(self, node: Value, index: Index, step: int) -> _Work:
        """Over the member's own terms."""
        (x,), dim, share = node.args, node.attr, self._team.split // self._team.size
        terms: list[tuple[Value, Index]]
        terms = [(x, (*index[:dim], Own(k), *index[dim:])) for k in range(share)]
        if unroll.is_dot(node):
            terms = [need for term in terms for need in unroll.needs(*term)]
        return (yield from self._computed(node, index, step, terms))

    def _own_total(self, node: Value) -> _Work:
        team, fold, partials = self._team, functools.partial(_fold, node), []
        for step in range(team.steps):
            partials.append((yield from self._partial(node, (), step)))
        for bit in shuffles.bits_below(team.steps):
            pairs = zip(partials[::2], partials[1::2], strict=True)
            partials = [shuffles.traded(fold, low, high, bit) for low, high in pairs]
        self._count_in(3 * team.steps)
        return self._folded(node, partials[0], shuffles.bits_below(team.size, team.steps))

    def _folded(self, node: Value, partial: Number, bits: Sequence[int]) -> Number:
        self._count_in(2 * len(bits))
        return shuffles.folded(functools.partial(_fold, node), partial, bits)


def _fold(node: Value, a: Number, b: Number) -> Number:
    return lower(core.FOLDS[node.op], node.type, (a, b))


def _own_dim(index: Index) -> int | None:
    return next((dim for dim, entry in enumerate(index) if isinstance(entry, Own)), None)


def _moved_dim(node: Value) -> int:
    dim: int = node.attr if node.op == "concatenate" else node.attr[0]
    return dim


def _with(index: Index, dim: int, entry: int | Own) -> Index:
    return (*index[:dim], entry, *index[dim + 1 :])
