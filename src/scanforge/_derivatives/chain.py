"""Starts to compile walks that will be applied in turn, so that none waits for another."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from scanforge._derivatives.rule import ArrayOps
from scanforge._derivatives.walk import Kinds, WalkRule
from scanforge._engine import walk as engine
from scanforge._engine.arrays import Array, Scalar
from scanforge._engine.devices import is_first_time

_Key = TypeVar("_Key", bound=Hashable)


class Link(NamedTuple, Generic[_Key]):
    """A walk in a chain, with names for its inputs and its outputs."""

    rule: WalkRule
    reads: Sequence[_Key]
    writes: Sequence[_Key]


def prepared(
    ops: ArrayOps, links: Sequence[Link[_Key]], arrays: Mapping[_Key, Array]
) -> Sequence[Link[_Key]]:
    """The links to apply. A backward pass that was guessed wrong also compiles all at once."""
    if ops.traces(*arrays.values()):
        return links
    library, first, last = ops.library, links[0], links[-1]
    like = next(x for x in map(arrays.get, first.reads) if type(x) is not Scalar)
    device = library.describe(like, "array").device
    if not engine.compiles_ahead(device):
        return links
    moving = {key for key, x in arrays.items() if ops.pulls(x)}
    if not is_first_time(first.rule.walk, frozenset(moving), device):
        return links

    kinds = {key: library.argument(x)[1] for key, x in arrays.items()}
    for rule, reads, writes in links:
        specs = engine.specs_of(rule.walk, rule.extent, library, device)
        results = dict(zip(writes, specs, strict=True))
        kinds.update(results)
        if not moving.isdisjoint(reads):
            moving.update(key for key, x in results.items() if x.dtype.is_inexact)

    recorded: list[tuple[Link[_Key], Kinds]] = []
    for rule, reads, writes in reversed(links):  # the last one takes longest to compile
        rule = rule.for_gradients([() if key in moving else None for key in reads])
        recorded.append((Link(rule, reads, writes), own := [kinds[key] for key in reads]))
        engine.prepare(rule.walk, rule.extent, library, device, own)
        is_first_time(rule.walk, rule.wanted, device)  # so that it makes no guess of its own

    def prepare_backward(given: tuple[bool, ...]) -> None:
        pulled = set(itertools.compress(last.writes, given))
        for (rule, reads, writes), own in recorded:
            given = tuple(key in pulled for key in writes)
            if any(given) and is_first_time(rule.walk, rule.wanted, device, given):
                numbers = rule.prepare_backward(library, device, own, given)
                pulled.update(reads[number] for number in numbers)

    if not moving:
        return links
    prepare_backward(last.rule.likely_cotangents)
    return [*links[:-1], last._replace(rule=replace(last.rule, on_pull=prepare_backward))]
