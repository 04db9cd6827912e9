"""Walks whose steps are affine in the state, cut into chunks of time that run side by side.

1. Each chunk composes the map of its steps.
2. The maps give the state before each chunk: its carry.
3. Lanes whose maps are not to be trusted get their carries from a walk in order.
4. Each chunk is walked from its carry.

All of these are plain walks, in which a chunk is one more lane.
"""

from __future__ import annotations

from scanforge._backends.base import Backend, Launch
from scanforge._engine.cuts import choice
from scanforge._engine.cuts.plan import stages_of
from scanforge._expr.walk import WalkProgram
from scanforge._layout import Shape, WalkLayout


def launch(backend: Backend, program: WalkProgram, layout: WalkLayout, lanes: Shape) -> Launch:
    """`lanes` are the walk's own, which the layout may have merged."""
    cutting, width = backend.cutting, choice.width_of(program.walk, lanes)
    if cutting and (cut := choice.cut_for(cutting, program.walk, layout.time.size, width)):
        return stages_of(program, layout, width, cut, cutting.most_maps).launch(backend)
    return backend.walk(program, layout)
