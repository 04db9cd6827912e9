"""Hands the states that walks save from a graph's forward operator to its backward one.

A graph must know every shape before any walk is planned. So it has a slot of bytes for each leaf
of the state, and a walk whose saves do not all fit slots is run again in the backward pass.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch

from scanforge._derivatives.rule import Arrays, Rule
from scanforge._derivatives.walk import WalkRule
from scanforge._engine.walk import results_of
from scanforge._libraries.torch.autograd import blank


class Slots:
    """Both passes meet the same walks in the same order, and so choose alike."""

    def __init__(self, sizes: Sequence[int], tensors: Sequence[torch.Tensor] = ()):
        self._free = dict(enumerate(sizes))
        self.tensors = dict(enumerate(tensors))

    def fill(self, rule: Rule, inputs: Arrays, run: Callable[[Arrays], Arrays]) -> Arrays:
        outputs = run(inputs)
        for place, save in zip(self._places(rule) or (), outputs[::-1], strict=False):
            self.tensors[place] = save.detach().view(-1).view(torch.uint8)
        return outputs

    def use(self, rule: Rule, inputs: Arrays, run: Callable[[Arrays], Arrays]) -> Arrays:
        places = self._places(rule)
        if places is None:
            return run(inputs)
        assert isinstance(rule, WalkRule)
        outputs = list(blank(results_of(rule.walk, rule.extent), inputs))
        for number, place in enumerate(places, 1):
            model = outputs[-number]
            outputs[-number] = self.tensors[place].view(model.dtype).view(model.shape)
        return tuple(outputs)

    def _places(self, rule: Rule) -> list[int] | None:
        """Of its saves, from the last to the first."""
        if not isinstance(rule, WalkRule):
            return None
        places = []
        for shape, dtype in results_of(rule.walk, rule.extent)[len(rule.walk.outputs) :][::-1]:
            size = math.prod(shape) * dtype.itemsize
            place = next((place for place, own in self._free.items() if own == size), None)
            if place is None or not size:
                return None
            places.append(place)
            del self._free[place]
        return places
