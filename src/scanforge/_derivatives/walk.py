"""A walk as a rule."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn

from scanforge._derivatives.rule import Arrays, Rule
from scanforge._engine import walk as engine
from scanforge._engine.arrays import CPU, Library, Spec
from scanforge._engine.walk import Extent
from scanforge._expr.walk import Walk


@dataclass(frozen=True)
class WalkRule(Rule):
    """From a forward walk's inputs, of which at least one is an array, to its outputs."""

    walk: Walk
    extent: Extent

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        arguments = list(map(library.argument, inputs))
        device = next((kind.device for _, kind in arguments if type(kind) is Spec), CPU)
        return tuple(engine.run(self.walk, self.extent, library, device, arguments))

    def takes_array(self, place: int) -> bool:
        return True

    def vjp(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError

    jvp = batch = vjp
