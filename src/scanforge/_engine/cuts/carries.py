"""From the chunks' maps to their carries. Very many maps are first composed in groups."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from scanforge._engine.cuts.choice import even_size
from scanforge._engine.cuts.maps import Maps, Structure, flat, is_not_finite
from scanforge._engine.cuts.stages import Grid, Span, Stage, Stages, View, spans_of
from scanforge._expr.graph import Value
from scanforge._expr.halves import Halves


class Carries:
    """`begin` makes a stage for some steps, and gives its nodes for the first state."""

    def __init__(
        self,
        stages: Stages,
        structure: Structure,
        grid: Grid,
        most_maps: int,
        begin: Callable[[int], tuple[Stage, Sequence[Value]]],
    ):
        self._stages, self._structure, self._grid = stages, structure, grid
        self._most_maps, self._begin = most_maps, begin
        # Whether a lane's carries are not to be trusted.
        self.flags = stages.table(grid, is_not_finite(flat(structure.blocks)))

    def of(self, maps: Maps, count: int) -> list[View]:
        """For each part of the state, in its own type."""
        return self._carries(maps, count, self._structure.rounded)

    def _carries(
        self, maps: Maps, count: int, stored: Callable[[Sequence[Halves]], list[Value]]
    ) -> list[View]:
        stages, structure = self._stages, self._structure
        carries = stages.tables(self._grid._replace(chunks=count), stored(structure.blocks))

        def walk(stage: Stage, span: Span, starts: Sequence[Halves]) -> list[Halves]:
            blocks = structure.run(stage, structure.step(stage, _along(maps, span)), starts)
            stage.write([view.across_chunks().cut(span) for view in carries], stored(blocks))
            return blocks

        if count <= self._most_maps:
            (stage, parts), span = self._begin(count), Span(0, 1, count)
            blocks = walk(stage, span, structure.widened(parts))
            growths = structure.watch(stages, stage, _along(maps, span))
            stage.write([self.flags], [is_not_finite([*flat(blocks), *growths])])
            stages.append(stage)
            return carries

        # Each level adds errors, which long groups let die away.
        levels = math.ceil(math.log(count, self._most_maps))
        least = max(math.ceil(count ** (1 / levels)), self._most_maps // 2)
        spans = spans_of(count, even_size(count, min(least, count // 2)))
        groups = sum(span.chunks for span in spans)
        starts = self._carries(self._composed(maps, spans, groups), groups, flat)
        for first, span in zip((0, groups - 1), spans, strict=False):
            stage = Stage(self._grid._replace(chunks=span.chunks), span.steps)
            walk(stage, span, structure.read(stage, [view.at(first) for view in starts]))
            stages.append(stage)
        return carries

    def _composed(self, maps: Maps, spans: Sequence[Span], groups: int) -> Maps:
        structure = self._structure
        grid = self._grid._replace(chunks=groups, columns=structure.columns(True, True))
        composed = structure.new_maps(self._stages, grid, True, True)
        for first, span in zip((0, groups - 1), spans, strict=False):
            stage = Stage(grid._replace(chunks=span.chunks), span.steps)
            step = structure.step(stage, _along(maps, span))
            structure.compose(stage, step, composed.at(first))
            self._stages.append(stage)
        return composed


def _along(maps: Maps, span: Span) -> Maps:
    """With a step for each map."""
    return Maps(*([view.across_chunks().cut(span) for view in views] for views in maps))
