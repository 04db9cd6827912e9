"""The map of a chunk of affine steps: how it is made, stored and applied.

A map that is not to be trusted gets a NaN, which then reaches the last carry of its lane. That is
one in which the state grows too much over some stretch, since the rounding errors of the maps
grow with it, and the loop may make none: h = 2h - 1 stays at 1.

Terms and carries are scaled up, so that they overflow before the loop's state could. The loop does
not come back from that, even if later terms would cancel.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from scanforge._dtypes import BOOL, FLOAT64
from scanforge._engine.cuts.stages import Grid, Stage, Stages, View
from scanforge._expr import core, halves
from scanforge._expr.affine_steps import NO_TERMS, TERMS, AffineStep, Precision
from scanforge._expr.graph import Value, const, fma, isnan, where
from scanforge._expr.halves import Halves
from scanforge._expr.walk import state
from scanforge._layout import Shape

# How far below overflow a state is still trusted. Within a chunk, it may grow beyond its carry.
_HEADROOM_BITS = 32


class Maps(NamedTuple):
    """A table for each half of each block of the state. A stage may make only some of the three."""

    gates: list[View]
    terms: list[View]
    probes: list[View]

    def at(self, chunk: int) -> Maps:
        return Maps(*([view.at(chunk) for view in views] for views in self))


class Structure(ABC):
    """The maps of one walk. They act on its state as blocks, which do not depend on each other."""

    def __init__(self, parts: Sequence[Value], precision: Precision):
        self.precision = precision
        self._parts = parts
        # Maps have so many more bits than results. Growth costs them in a chunk, in the carries,
        # and in the chunk again.
        self._spare_bits = 53 if precision.halves == 2 else 29
        self._most_growth: float = 2 ** (self._spare_bits / 3)
        spare_range = np.finfo(float).maxexp - min(np.finfo(x.type.name).maxexp for x in parts)
        # A state that is wider than its sequences, as a filter's is, has headroom already.
        is_roomy = precision.halves == 1 and not spare_range
        self.scale = 1 if is_roomy else math.ldexp(1, spare_range + _HEADROOM_BITS)

    @abstractmethod
    def packed(self, parts: Sequence[Halves]) -> list[Halves]: ...

    @abstractmethod
    def unpacked(self, blocks: Sequence[Halves]) -> list[Halves]: ...

    @abstractmethod
    def columns(self, gates: bool, terms: bool) -> int:
        """How many lanes make one map."""

    @abstractmethod
    def new_maps(self, stages: Stages, grid: Grid, gates: bool, terms: bool) -> Maps: ...

    @abstractmethod
    def compose(self, stage: Stage, step: AffineStep, maps: Maps) -> None:
        """Has the stage write the map of all its steps."""

    @abstractmethod
    def step(self, stage: Stage, maps: Maps) -> AffineStep:
        """One that applies a map to the blocks."""

    @abstractmethod
    def watch(self, stages: Stages, stage: Stage, maps: Maps) -> list[Value]:
        """Nodes that are not finite after the stage's last step if the state grows too much."""

    @property
    def blocks(self) -> list[Halves]:
        """Zeros."""
        return self.packed([self.precision.filled(0, x) for x in self._parts])

    def read(self, stage: Stage, views: Sequence[View]) -> list[Halves]:
        given = iter(views)
        return [tuple(stage.read(next(given), x.shape) for x in block) for block in self.blocks]

    def widened(self, parts: Sequence[Value]) -> list[Halves]:
        return self.packed([halves.scaled(self.precision.of(x), self.scale) for x in parts])

    def rounded(self, blocks: Sequence[Halves]) -> list[Value]:
        parts = zip(self.unpacked(blocks), self._parts, strict=True)
        return [halves.rounded(halves.scaled(x, 1 / self.scale), like.type) for x, like in parts]

    def run(
        self, stage: Stage, step: AffineStep, starts: Sequence[Halves], has_terms: Value = TERMS
    ) -> list[Halves]:
        """Adds to the stage a state that the step moves."""
        parts = [tuple(map(stage.carry, start)) for start in starts]
        stage.move(flat(parts), flat(step.advanced(parts, self.precision, has_terms)))
        return parts

    def _filled(self, number: float, step: AffineStep) -> list[Halves]:
        return [self.precision.filled(number, x) for x in step.nexts.values()]


class Diagonal(Structure):
    """Each number of the state has a gate and a term."""

    def packed(self, parts: Sequence[Halves]) -> list[Halves]:
        return list(parts)

    def unpacked(self, blocks: Sequence[Halves]) -> list[Halves]:
        return list(blocks)

    def columns(self, gates: bool, terms: bool) -> int:
        return 1

    def new_maps(self, stages: Stages, grid: Grid, gates: bool, terms: bool) -> Maps:
        likes = flat(self.blocks)
        return Maps(stages.tables(grid, likes * gates), stages.tables(grid, likes * terms), [])

    def compose(self, stage: Stage, step: AffineStep, maps: Maps) -> None:
        if maps.terms:
            stage.write(maps.terms, flat(self.run(stage, step, self._filled(0, step))))
        if maps.gates:
            gates = self.run(stage, step, self._filled(1, step), NO_TERMS)
            pairs = zip(gates, self._growths(stage, step), strict=True)
            stage.write(maps.gates, flat(_spoilt(x, growth < math.inf) for x, growth in pairs))

    def step(self, stage: Stage, maps: Maps) -> AffineStep:
        gates, terms = self.read(stage, maps.gates), self.read(stage, maps.terms)
        nexts = {
            number: fma(gate, state(number, gate.type, gate.shape), term)
            for number, ((gate, *_), (term, *_)) in enumerate(zip(gates, terms, strict=True))
        }
        return AffineStep(nexts, _lows([*gates, *terms]))

    def watch(self, stages: Stages, stage: Stage, maps: Maps) -> list[Value]:
        return self._growths(stage, self.step(stage, maps))

    def _growths(self, stage: Stage, step: AffineStep) -> list[Value]:
        """The largest product of the latest gates, scaled so that too much overflows for good."""
        growths = []
        for gate in step.gates():
            parts, type = halves.parts_of(gate), gate.type.part
            size = abs(gate) if len(parts) == 1 else fma(parts[0], parts[0], parts[1] * parts[1])
            least = float(np.finfo(type.name).max) / self._most_growth ** len(parts)
            growths.append(stage.carry(core.full(least, type, gate.shape)))
            grown = growths[-1] * size
            stage.move(growths[-1:], [where(grown < least, least, grown)])
        return growths


class Coupled(Structure):
    """The state is one real vector. Each column of a map is what a lane makes of a unit vector.

    The terms are one more column. Growth shows on the matrix's diagonal, whatever the units of the
    state are. Gates that vary could hide it behind a decay, so then a last column, the probe, is
    kept from dying away.
    """

    # What each step adds to the probe, as a share of its start.
    _KICK = 2.0**-16
    # A matrix is off by the square of its growth, once in about 2 ** 10 steps.
    _ERROR_SPACING_BITS = 10

    def __init__(self, parts: Sequence[Value], precision: Precision, length: int, has_probe: bool):
        super().__init__(parts, precision)
        # Where growth lasts for the whole line, the errors of all its matrices add up.
        lasting = 2 ** ((self._spare_bits + self._ERROR_SPACING_BITS - length.bit_length()) / 2)
        self._most_lasting_growth = min(lasting, self._most_growth)
        self._has_probe = has_probe
        self._size: int = self.blocks[0][0].shape[0]
        self._units: View | None = None

    def packed(self, parts: Sequence[Halves]) -> list[Halves]:
        def vector(half: Iterable[Value]) -> Value:
            reals = (core.broadcast(part, x.shape) for x in half for part in halves.parts_of(x))
            return core.concatenate(list(map(_flattened, reals)), 0)

        return [tuple(map(vector, zip(*parts, strict=True)))]

    def unpacked(self, blocks: Sequence[Halves]) -> list[Halves]:
        return _like(blocks[0], self._parts, self.precision)

    def columns(self, gates: bool, terms: bool) -> int:
        return self._size * gates + terms + (gates and terms and self._has_probe)

    def new_maps(self, stages: Stages, grid: Grid, gates: bool, terms: bool) -> Maps:
        if gates and not self._units:
            self._units = self._unit_vectors(stages, grid)
        tables = stages.tables(grid, self.blocks[0])
        if not (gates and terms):
            return Maps(tables * gates, tables * terms, [])
        rest = (
            [x._replace(offset=x.offset + column * x.column, column=0) for x in tables]
            for column in (self._size, self._size + 1)
        )
        return Maps(tables, next(rest), next(rest)[: self._has_probe])

    def compose(self, stage: Stage, step: AffineStep, maps: Maps) -> None:
        if not maps.gates:
            parts = self.run(stage, step, self._filled(0, step))
            stage.write(maps.terms, self.packed(parts)[0])
        else:
            self._compose_columns(stage, step, maps, self._most_growth)

    def _compose_columns(self, stage: Stage, step: AffineStep, maps: Maps, limit: float) -> None:
        assert self._units
        size, likes = self._size, list(step.nexts.values())
        unit = stage.read(self._units, (size + 2,))
        start = core.take(unit, 0, range(size)).cast(FLOAT64)
        is_probe = core.entry(unit, 0, size + 1) if maps.probes else const(False, BOOL)
        # No mode of a real system should be orthogonal to this.
        irregular = const(1, FLOAT64) / (core.iota(size).cast(FLOAT64) + math.e)
        start = where(is_probe, irregular, start)

        starts = _like(self.precision.of(start), likes, self.precision)
        parts = [tuple(map(stage.carry, x)) for x in starts]
        has_terms = core.entry(unit, 0, size) if maps.terms else NO_TERMS
        nexts = step.advanced(parts, self.precision, has_terms)
        if maps.probes:
            kicks = _like((where(is_probe, start * self._KICK, 0),), likes, self.precision)
            nexts = [(x + kick, *low) for (x, *low), (kick,) in zip(nexts, kicks, strict=True)]
        stage.move(flat(parts), flat(nexts))

        is_tame, watched = stage.carry(const(True, BOOL)), self.packed(nexts)[0][0] * start
        stage.move([is_tame], [is_tame & (abs(_sum(watched)) <= limit)])
        stage.write(maps.gates, _spoilt(self.packed(parts)[0], is_tame))

    def step(self, stage: Stage, maps: Maps) -> AffineStep:
        gates, (terms,) = self._matrix(stage, maps.gates, self._size), self.read(stage, maps.terms)
        for view in maps.probes:
            terms = (fma(stage.read(view, (self._size,)), 0, terms[0]), *terms[1:])
        vector = core.expand(state(0, FLOAT64, (self._size,)), gates[0].shape, (0,))
        new = core.reduce("sum", vector * gates[0], 0) + terms[0]
        return AffineStep({0: new}, _lows([gates, terms]))

    def watch(self, stages: Stages, stage: Stage, maps: Maps) -> list[Value]:
        """That takes the map of all the steps, from a stage of its own."""
        whole = Stage(stage.grid._replace(columns=self.columns(True, True)), stage.steps)
        total = self.new_maps(stages, whole.grid, True, True)
        self._compose_columns(whole, self.step(whole, maps), total, self._most_lasting_growth)
        stages.append(whole)
        return [self._matrix(stage, total.gates[:1], whole.grid.columns)[0]]

    def _matrix(self, stage: Stage, views: Sequence[View], columns: int) -> Halves:
        whole = (view._replace(core=(view.column, *view.core), column=0) for view in views)
        return tuple(stage.read(view, (columns, self._size)) for view in whole)

    def _unit_vectors(self, stages: Stages, grid: Grid) -> View:
        """Each column sees another window of a row of zeros with a one in its middle."""
        stage, middle = Stage(grid.along([])._replace(chunks=1, columns=1), 0), self._size + 1
        row = core.iota(2 * middle + 1).equals(middle)
        table = stages.table(stage.grid, row)
        stage.write([table], [row])
        stages.append(stage)
        return table._replace(offset=table.offset + middle, column=-1)


def flat(blocks: Iterable[Halves]) -> list[Value]:
    return list(itertools.chain(*blocks))


def is_not_finite(values: Iterable[Value]) -> Value:
    return functools.reduce(operator.or_, (isnan(_sum(x - x)) for x in values))


def _sum(x: Value) -> Value:
    while x.shape:
        x = core.reduce("sum", x, 0)
    return x


def _spoilt(x: Halves, is_tame: Value) -> Halves:
    return where(is_tame, x[0], math.nan), *x[1:]


def _lows(numbers: Iterable[Halves]) -> dict[Value, Value]:
    return {x[0]: x[1] for x in numbers if len(x) == 2}


def _flattened(x: Value) -> Value:
    if len(x.shape) < 2:
        return core.broadcast(x, x.shape or (1,))
    return core.concatenate([_flattened(core.entry(x, 0, i)) for i in range(x.shape[0])], 0)


def _reshaped(vector: Value, first: int, shape: Shape) -> Value:
    """From its entries that begin there."""
    if not shape:
        return core.entry(vector, 0, first)
    if len(shape) == 1:
        return core.take(vector, 0, range(first, first + shape[0]))
    size, row = math.prod(shape[1:]), (1, *shape[1:])
    rows = (_reshaped(vector, first + i * size, shape[1:]) for i in range(shape[0]))
    return core.concatenate([core.broadcast(x, row) for x in rows], 0)


def _like(vector: Halves, likes: Sequence[Value], precision: Precision) -> list[Halves]:
    """Takes it apart into parts with their shapes."""
    parts, first = [], 0
    for like in likes:
        size, count = math.prod(like.shape), len(halves.parts_of(like))
        reals = [[_reshaped(x, first + i * size, like.shape) for i in range(count)] for x in vector]
        type = precision.type_for(like.type)
        parts.append(tuple(Value("complex", type, (*x,)) if count == 2 else x[0] for x in reals))
        first += size * count
    return parts
