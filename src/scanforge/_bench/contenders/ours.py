"""scanforge itself, on the device's own arrays."""

from __future__ import annotations

import functools

import scanforge
from scanforge._bench import filters
from scanforge._bench.cases import Array, Case
from scanforge._bench.contenders.base import Contender, Implementation
from scanforge._bench.steps.models import our_call

_ENTRIES = [(row, column) for row in range(4) for column in range(4)]


def public_call(case: Case) -> Implementation:
    if case.suite == filters.SUITE:
        return filters.our_call
    if case.model:
        return our_call(case)
    if case.variant == "user-written":
        return functools.partial(scanforge.associative_scan, _add, identity=0.0, **case.keywords)
    if case.variant == "4x4 matrices":
        identity = tuple(float(row == column) for row, column in _ENTRIES)
        return lambda *entries: scanforge.associative_scan(
            _multiply_matrices, entries, identity=identity, **case.keywords
        )
    if case.variant == "300 arrays":
        return lambda *arrays: scanforge.all_finite(arrays)
    call = functools.partial(getattr(scanforge, case.function), **case.keywords)
    if case.variant == "initial and final":
        return lambda x, initial: call(x, initial=initial, return_final=True)
    if (option := case.marks) is None:
        return call
    return lambda *arrays: call(*arrays[:-1], **{option: arrays[-1]})


def _add(earlier: Array, later: Array) -> Array:
    return earlier + later


def _multiply_matrices(earlier: Array, later: Array) -> Array:
    def entry(row: int, column: int) -> Array:
        return functools.reduce(
            _add, (later[4 * row + k] * earlier[4 * k + column] for k in range(4))
        )

    return tuple(entry(row, column) for row, column in _ENTRIES)


class Scanforge(Contender):
    def implement(self, case: Case) -> Implementation:
        return public_call(case)
